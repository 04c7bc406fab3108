"""The Spark format "tfrecord_stream". It needs PySpark 4, and does not import torch."""

from __future__ import annotations

try:
    import pyarrow  # noqa: F401
    import pyspark.sql.datasource  # noqa: F401
except ImportError as error:
    from .._core.errors import placed
    from .._core.extras import install_command

    _remedy = install_command("spark")
    _error = ImportError(f"Using Spark needs: {_remedy} ({error})")
    raise placed(_error, remedy=_remedy, path=None) from None

from ._source import register

__all__ = ["register"]
