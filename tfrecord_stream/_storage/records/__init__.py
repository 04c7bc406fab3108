"""The records of a whole dataset, by file and number."""
