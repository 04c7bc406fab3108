"""The shuffles of an order, each a pure function of a key."""

from __future__ import annotations

import enum

import numpy as np
from numpy.typing import NDArray

from .._codec import codec
from .._core.arrays import Ints
from .._core.draws import draws

_FEISTEL_ROUNDS = 8


class Use(enum.IntEnum):
    """Keeps the random numbers of different purposes apart."""

    FILES = 1
    ROTATION = 2
    SAMPLER = 3
    WINDOW = 4
    GLOBAL = 5
    SHARES = 6
    RECORD = 7
    BATCH = 8
    TRANSFORM = 9
    WORKERS = 10
    ROWS = 11
    ROW_SHUFFLE = 12


def permutation(key: int, size: int) -> Ints:
    """A random permutation of range(size)."""
    return codec().permutation(key, size)


def permute(keys: NDArray[np.uint64], index: Ints, size: int) -> Ints:
    """Where the permutation of range(size) under keys[i] sends index[i], without a table.

    A Feistel network permutes the next power of two, and is applied again to whatever lands
    outside the range.
    """
    width = max(4, (size - 1).bit_length())
    result = index.copy()
    outside = np.arange(len(index))
    while len(outside):
        values, round_keys = result[outside], keys[outside]
        high_bits, low_bits = width // 2, width - width // 2
        for turn in range(_FEISTEL_ROUNDS):
            low = values & ((1 << low_bits) - 1)
            noise = draws(round_keys, low * _FEISTEL_ROUNDS + turn) >> np.uint64(64 - high_bits)
            high = ((values >> low_bits) + noise.view(np.int64)) & ((1 << high_bits) - 1)
            values = (low << high_bits) | high
            high_bits, low_bits = low_bits, high_bits
        result[outside] = values
        outside = outside[values >= size]
    return result
