"""`parse`."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from .._codec import example_pb2
from .._codec.messages import native
from .._codec.strings import with_bytes
from .._core.arrays import Ints, ints
from .._core.errors import Remedy, RowFaults, reworded
from .._core.features import Feature, Features
from .._core.ragged import Ragged
from .._pipeline.message_decoder import MessageDecoder, in_rows, refs_of
from .._pipeline.messages import MessageFeatures
from .._pipeline.steps.failures import with_culprits
from .._storage.framing.cursor import MAX_RECORD_BYTES
from .tensors import to_tensors

# A stream skips a row only if it can tell which one a payload came from.
_HOW_TO_SKIP = 'use on_error="skip" with one payload for each row, or a Ragged with their offsets'


def parse(
    payloads: Sequence[bytes] | Ragged, features: Features, *, message: Any = None
) -> dict[str, Any]:
    """Parses serialized messages into a batch, as a stream parses its records.

    Call it in a batched `map`, for messages that a record holds as bytes, perhaps compressed.

    Args:
        payloads: A list of `bytes`. A `Ragged` of those gives its levels to each feature.
        features: What to read, as for `TFRecordStream`.
        message: The messages' generated class, or its `Descriptor`. None reads Examples.
    """
    levels, flat = list[Ints](), payloads
    while isinstance(flat, Ragged):
        levels, flat = [*levels, ints(flat.offsets)], flat.values
    strings: list[Any] = [None] if isinstance(flat, bytes | str) else list(flat)
    if not all(isinstance(each, bytes | bytearray | memoryview) for each in strings):
        raise TypeError(
            "parse takes a list of bytes, or a Ragged of those. For one, pass [payload]."
        )
    frames = refs_of(*native("tfs.parse").frame(strings))
    chosen = MessageFeatures.of(message or example_pb2.Example, features, lambda: frames)
    try:
        values = _decoder(chosen.message, *chosen.features.items())(frames, None).values
    except RowFaults as failure:
        row, fault = min(failure.faults.items())
        error = fault.error(f"Payload {row} cannot be parsed: {fault.cause}", remedy=fault.remedy)
        error = reworded(error, {Remedy.SKIP: _HOW_TO_SKIP})
        faults = in_rows(failure, levels, "in a payload for tfs.parse, ").faults
        raise with_culprits(
            error, faults, [None] * len(payloads) if levels else [*strings]
        ) from None
    for offsets in reversed(levels):
        values = {name: Ragged(column, offsets) for name, column in values.items()}
    return to_tensors({name: with_bytes(column) for name, column in values.items()})  # type: ignore[no-any-return]


parse.__module__ = "tfrecord_stream"


@functools.lru_cache(64)
def _decoder(message: Any, *features: tuple[str, str | Feature]) -> MessageDecoder:
    return MessageDecoder(message, dict(features), MAX_RECORD_BYTES)
