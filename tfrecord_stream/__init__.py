"""Streams TFRecord files into PyTorch's DataLoader, without TensorFlow."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

from . import _old_modules
from ._codec import backend
from ._core.errors import (
    ConfigError,
    CorruptRecordError,
    FeatureError,
    StaleIndexError,
    TFRecordError,
)
from ._core.features import VALID, Feature
from ._core.ragged import Ragged

if TYPE_CHECKING:
    from ._torch.dataset import Stream
    from ._torch.indexed import IndexedDataset
    from ._torch.loader import StreamLoader
    from ._torch.mix import mix
    from ._torch.parse import parse
    from ._torch.record_stream import TFRecordStream
    from ._torch.tfds import tfds
    from ._writing.shards import ShardWriter
    from ._writing.writer import TFRecordWriter

__version__ = "0.2.0"
__all__ = [
    "VALID",
    "ConfigError",
    "CorruptRecordError",
    "Feature",
    "FeatureError",
    "IndexedDataset",
    "Ragged",
    "ShardWriter",
    "StaleIndexError",
    "Stream",
    "StreamLoader",
    "TFRecordError",
    "TFRecordStream",
    "TFRecordWriter",
    "backend",
    "mix",
    "parse",
    "tfds",
]

# These load on first use, so that the CLI and the writers start without torch.
_LAZY = {
    "IndexedDataset": "._torch.indexed",
    "StreamLoader": "._torch.loader",
    "Stream": "._torch.dataset",
    "TFRecordStream": "._torch.record_stream",
    "mix": "._torch.mix",
    "parse": "._torch.parse",
    "tfds": "._torch.tfds",
    "ShardWriter": "._writing.shards",
    "TFRecordWriter": "._writing.writer",
    # Only for pickles, which must name a place that never moves.
    "MessageFeatures": "._pipeline.messages",
    "StreamIterator": "._torch.stream_iterator",
    "StreamParts": "._torch.parts",
    "StringList": "._core.ragged",
    "VariableArray": "._core.ragged",
    "VariableList": "._core.ragged",
}

_old_modules.install()

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _LAZY:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(_LAZY[name], __name__), name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
