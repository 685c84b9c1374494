"""Measures chiplog and Kafka in turn, under the same loads."""
