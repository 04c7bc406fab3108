"""Pipelines whose rows are not their records: each window of a lane is made into rows."""
