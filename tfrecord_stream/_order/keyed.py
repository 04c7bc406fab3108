"""Randomness as a pure function of integers.

Checkpoints depend on every bit produced here, so nothing comes from NumPy's or Python's
generators, whose streams may change between releases.
"""

from __future__ import annotations

import enum
import functools

import numpy as np
from numpy.typing import NDArray

from .._core.arrays import Ints, ints

_MASK = (1 << 64) - 1
# The constants of SplitMix64.
_GAMMA = 0x9E3779B97F4A7C15
_FIRST = 0xBF58476D1CE4E5B9
_SECOND = 0x94D049BB133111EB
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


def derive(*parts: int) -> int:
    """A 64-bit key that depends on each part and on their order."""
    key = 0
    for part in parts:
        key = ((key ^ (int(part) & _MASK)) + _GAMMA) & _MASK
        key = ((key ^ (key >> 30)) * _FIRST) & _MASK
        key = ((key ^ (key >> 27)) * _SECOND) & _MASK
        key ^= key >> 31
    return key


def draws(key: int | NDArray[np.uint64], counters: Ints) -> NDArray[np.uint64]:
    """64 random bits for each counter."""
    bits = counters.astype(np.uint64)
    bits *= np.uint64(_GAMMA)
    bits += np.asarray(key, dtype=np.uint64)
    _mix(bits)
    bits ^= bits >> np.uint64(31)
    return bits


def _mix(bits: NDArray[np.uint64]) -> None:
    """It leaves the highest 31 bits of a draw final."""
    bits ^= bits >> np.uint64(30)
    bits *= np.uint64(_FIRST)
    bits ^= bits >> np.uint64(27)
    bits *= np.uint64(_SECOND)


@functools.lru_cache(maxsize=1)
def _strides(size: int) -> NDArray[np.uint64]:
    return np.arange(size, dtype=np.uint64) * np.uint64(_GAMMA)


def permutation(key: int, size: int) -> Ints:
    """A random permutation of range(size)."""
    index = np.arange(size, dtype=np.int64)
    if size < 2:
        return index
    return _sorted_by(draws(key, index), index, size)


def permutation_at(key: int, size: int, places: Ints) -> Ints:
    """`permutation(key, size)[places]`. It sorts only the buckets that hold those places."""
    bits = _strides(size) + np.uint64(key)
    _mix(bits)
    bits >>= np.uint64(64 - max(1, size.bit_length() - 6))
    buckets = bits.view(np.int64)
    counts = np.bincount(buckets)
    own = counts.cumsum().searchsorted(places, side="right")
    is_wanted = np.zeros(len(counts), dtype=bool)
    is_wanted[own] = True
    kept = np.flatnonzero(is_wanted.take(buckets))
    passed = (counts * ~is_wanted).cumsum()
    return ints(_sorted_by(draws(key, kept), kept, size)[places - passed[own]])


def _sorted_by(bits: NDArray[np.uint64], index: Ints, size: int) -> Ints:
    """Numbers below `size` in the order of their bits, which are overwritten."""
    # The index fills the low bits, so no two values tie and any sort gives the same result.
    low = np.uint64((1 << size.bit_length()) - 1)
    bits &= ~low
    bits |= index.view(np.uint64)
    bits.sort()
    bits &= low
    return bits.view(np.int64)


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
