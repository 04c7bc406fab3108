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
    order = np.argsort(values, kind="stable")
    for value, place in equal_runs(values[order]):
        yield value, order[place]
