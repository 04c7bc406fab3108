"""Bytes from local files and URLs. Only this package knows how the two differ."""
