"""Paths, compression and indexes: from what the user names to frames in memory."""
