"""Runs a stream: its source, its steps and its state. Nothing here imports torch."""
