"""The lanes of a pass: records, steps over another lane, and mixes."""
