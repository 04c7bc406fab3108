"""`mix`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal

from .._pipeline.build import build
from .._pipeline.chain import Chain, Mix
from .dataset import Stream, pipeline_of, stream_of
from .tensors import TORCH


def mix(
    streams: Mapping[str, Stream],
    weights: Mapping[str, float],
    *,
    stop: Literal["all", "first"] = "all",
    source_key: str | None = None,
    **options: Any,
) -> Stream:
    """Draws rows from several streams, in proportion to their weights.

    A saved state resumes with other weights, and with streams added or removed.

    Args:
        streams: By name. Their rows must have the same features.
        weights: By the same names. They count rows, such as packed rows or steps of episodes.
        stop: With "all", a stream that ends drops out. With "first", the mix ends with it.
        source_key: The name of a new feature, which holds each row's index in `streams`.
        **options: `steps_per_epoch`, `last_batch`, `rank`, `world_size`, `lanes`, `count`,
            `threads` and `seed`, as for `TFRecordStream`. The default seed is the first's.
    """
    if not isinstance(streams, Mapping) or not streams:
        raise TypeError("mix takes a dict of names to streams, and one of those names to weights.")
    chains = {}
    for name, stream in streams.items():
        if not isinstance(name, str) or not isinstance(stream, Stream):
            raise TypeError(
                f"streams has {name!r}: {type(stream).__name__}. Use a str as the name, and a "
                "tfs.TFRecordStream or another tfs.Stream as its value."
            )
        pipeline = pipeline_of(stream)
        chains[name] = Chain(pipeline.source, pipeline.steps)
    return stream_of(Stream, build(Mix.of(chains, weights, stop, source_key, **options), (), TORCH))


mix.__module__ = "tfrecord_stream"
