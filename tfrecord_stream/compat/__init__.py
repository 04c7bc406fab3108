"""The API of the PyPI package `tfrecord` 1.14.6: `import tfrecord_stream.compat as tfrecord`.

docs/from-tfrecord.md lists the differences.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

from . import example_pb2, iterator_utils, reader, tools, writer
from .iterator_utils import cycle, sample_iterators, shuffle_iterator
from .reader import (
    example_loader,
    extract_feature_dict,
    multi_tfrecord_loader,
    process_feature,
    sequence_loader,
    tfrecord_iterator,
    tfrecord_loader,
)
from .writer import TFRecordWriter

if TYPE_CHECKING:
    from . import torch as torch

# Without "torch": a star import would load it, and shadow the user's own `torch`.
__all__ = [
    "TFRecordWriter",
    "cycle",
    "example_loader",
    "example_pb2",
    "extract_feature_dict",
    "iterator_utils",
    "multi_tfrecord_loader",
    "process_feature",
    "reader",
    "sample_iterators",
    "sequence_loader",
    "shuffle_iterator",
    "tfrecord_iterator",
    "tfrecord_loader",
    "tools",
    "writer",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name != "torch":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return importlib.import_module(".torch", __name__)

    def __dir__() -> list[str]:
        return [*__all__, "torch"]
