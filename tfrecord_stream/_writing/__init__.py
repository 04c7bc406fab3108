"""Values to Examples, and Examples to files. Nothing here imports torch."""
