"""The pieces of protobuf's wire format that an Example is made of.

Joining bytes is several times as fast as building a message for each feature.
"""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from .._codec import example_pb2

# The tags of the length-delimited fields 1, 2 and 3.
FIRST, SECOND, THIRD = b"\x0a", b"\x12", b"\x1a"

# Varints by 14 bits: those that end a number, and those that more bits follow.
_ENDS = [bytes((low,)) for low in range(128)] + [
    bytes((low, high)) for high in range(1, 128) for low in range(128, 256)
]
_MIDDLES = [bytes((low, high)) for high in range(128, 256) for low in range(128, 256)]


def varint(number: int) -> bytes:
    """For a number of 0 or more."""
    start = b""
    while number > 16383:
        start += _MIDDLES[number & 16383]
        number >>= 14
    return start + _ENDS[number]


def field(tag: bytes, content: bytes) -> bytes:
    return tag + varint(len(content)) + content


def map_entry(key: str, value: bytes) -> bytes:
    name = field(FIRST, key.encode()) + SECOND + varint(len(value))
    return FIRST + varint(len(name) + len(value)) + name + value


def bytes_feature(values: Iterable[bytes]) -> bytes:
    return field(FIRST, b"".join([field(FIRST, value) for value in values]))


def float_feature(packed: bytes) -> bytes:
    """From little-endian float32 values, whose every bit is kept."""
    return field(SECOND, field(FIRST, packed) if packed else b"")


def int_feature(values: list[int]) -> bytes:
    """Raises ValueError for a value outside int64."""
    return field(THIRD, example_pb2.Int64List(value=values).SerializeToString())


def int_array_feature(values: NDArray[np.int64]) -> bytes:
    """For a flat array."""
    if len(values) < 256:
        return int_feature(values.tolist())
    # In steps, because the work takes up to 20 bytes for each value.
    steps = range(0, len(values), 1 << 16)
    packed = b"".join([_varints(values[n : n + (1 << 16)].view(np.uint64)) for n in steps])
    return field(THIRD, field(FIRST, packed))


def _varints(values: NDArray[np.uint64]) -> bytes:
    width = max(1, -(-int(values.max()).bit_length() // 7))
    groups = np.empty((len(values), width), np.uint8)
    is_used = np.ones((len(values), width), bool)
    for place in range(width - 1):
        low = values.astype(np.uint8)
        values = values >> np.uint64(7)
        is_used[:, place + 1] = has_more = values != 0
        # Without more bits, the eighth is 0 already.
        groups[:, place] = low | has_more.view(np.uint8) * np.uint8(128)
    groups[:, -1] = values
    return groups.ravel().compress(is_used.ravel()).tobytes()
