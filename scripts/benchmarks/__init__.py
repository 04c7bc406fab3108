"""The benchmarks that scripts/benchmark runs. docs/benchmarks.md describes them."""
