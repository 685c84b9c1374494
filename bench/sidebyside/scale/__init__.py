"""Very many partitions, topics, groups and nodes."""
