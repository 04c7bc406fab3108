"""From what the user names to a list of data files."""
