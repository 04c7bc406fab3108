"""The datasets and the loader: the only core code that knows torch."""
