"""`mix`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal

from .._pipeline.build import build
from .._pipeline.mix import Mix
from .dataset import Stream, follow, pipeline_of, stream_of
from .tensors import TORCH


def mix(
    streams: Mapping[str, Stream],
    weights: Mapping[str, float],
    *,
    stop: Literal["all", "first"] = "all",
    source_key: str | None = None,
    **options: Any,
) -> Stream:
    """Returns a stream that draws rows from several streams, in proportion to their weights.

    Each stream may have steps of its own. When you resume from a saved state, you may change the
    weights, and add or remove streams.

    Args:
        streams: A dict from names of your choice to streams. Their rows must have the same
            features.
        weights: A dict from the same names to weights, which need not sum to 1. Weights count
            rows, so pack the streams first if you want to weigh tokens.
        stop: With `"all"`, a stream that ends drops out and the others go on. With `"first"`, the
            mix ends with it. For an endless mix, give the streams `stop="never"`.
        source_key: The name of a feature to add, which tells where each row came from: 0 for the
            first of `streams`, 1 for the second, and so on.
        **options: `steps_per_epoch`, `last_batch`, `rank`, `world_size`, `lanes`, `threads`,
            `count` and `seed`, as for `TFRecordStream`. Give all but the last two to the mix, and
            not to its streams. The default seed is that of the first stream.
    """
    if not isinstance(streams, Mapping) or not streams:
        raise TypeError("mix takes a dict of names to streams, and one of those names to weights.")
    for name, stream in streams.items():
        if not isinstance(name, str) or not isinstance(stream, Stream):
            raise TypeError(
                f"streams has {name!r}: {type(stream).__name__}. Use a str as the name, and a "
                "tfs.TFRecordStream or another tfs.Stream as its value."
            )
    pipelines = {name: pipeline_of(stream) for name, stream in streams.items()}
    source = Mix.of(pipelines, weights, stop, source_key, **options)
    mixed = stream_of(Stream, build(source, (), TORCH))
    for name, stream in streams.items():
        follow(mixed, stream, source.streams[name].first_file)
    return mixed


mix.__module__ = "tfrecord_stream"
