"""Helpers for the integer arrays that every layer passes around."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

Ints: TypeAlias = NDArray[np.int64]


def ints(values: ArrayLike) -> Ints:
    return np.asarray(values, dtype=np.int64)


def bounds_of(lengths: ArrayLike) -> Ints:
    """[2, 3] -> [0, 2, 5]."""
    sizes = ints(lengths)
    bounds = np.zeros(len(sizes) + 1, dtype=np.int64)
    np.cumsum(sizes, out=bounds[1:])
    return bounds


def ranges(starts: Ints, lengths: Ints) -> Ints:
    """range(start, start + length) for each pair, joined."""
    bounds = bounds_of(lengths)
    return np.arange(bounds[-1], dtype=np.int64) + np.repeat(starts - bounds[:-1], lengths)


def equal_runs(values: Ints) -> Iterator[tuple[int, slice]]:
    """Each stretch of equal neighbours, as its value and its place."""
    if len(values):
        edges = [0, *(np.flatnonzero(values[1:] != values[:-1]) + 1).tolist(), len(values)]
        for start, stop in pairwise(edges):
            yield int(values[start]), slice(start, stop)


def groups(values: Ints) -> Iterator[tuple[int, Ints]]:
    """Each distinct value in ascending order, with the indices that hold it."""
    if len(values) and (values == values[0]).all():
        yield int(values[0]), np.arange(len(values), dtype=np.int64)
        return
    order = stable_order(values - values.min(initial=0))
    for value, place in equal_runs(values[order]):
        yield value, order[place]


def stable_order(values: Ints) -> Ints:
    """Of values that are not negative. A stable sort of int64 is several times slower."""
    most, bits = int(values.max(initial=0)), len(values).bit_length()
    if most < 1 << 16:  # NumPy sorts these by radix.
        return np.argsort(values.astype(np.uint16), kind="stable")
    if most < 1 << (63 - bits):
        return ints(np.sort(values << bits | np.arange(len(values))) & ((1 << bits) - 1))
    return np.argsort(values, kind="stable")
