"""TFRecord files as Arrow tables, for pyarrow, pandas, Polars and DuckDB. It needs no torch."""

from .._core.extras import install_command

try:
    from ._reader import read
except ModuleNotFoundError as error:
    if error.name != "pyarrow":
        raise
    raise ImportError(
        f"tfrecord_stream.arrow needs pyarrow. Run: {install_command('arrow')}"
    ) from error

__all__ = ["read"]
