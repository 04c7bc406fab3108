"""The steps of a pipeline. Each takes `Rows` and gives `Rows`."""
