"""Runs an order: windows, prefetch threads and the error policy."""
