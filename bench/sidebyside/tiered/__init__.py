"""Benchmarks of history in a bucket."""
