"""A row's key is 64 random bits, from which everything that the decoder draws for it follows."""

from __future__ import annotations

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from .._core.arrays import Ints
from .._core.draws import derive, draws

Keys: TypeAlias = NDArray[np.uint64]
# What a branch is for. That of a decoder's seed has only the seed as its name.
OPERATION, VIEW = 1, 2


def branch(keys: Keys, *name: int) -> Keys:
    """Keys whose draws are independent of these, and of those under another name."""
    return draws(keys ^ np.uint64(derive(*name)), np.zeros(len(keys), np.int64))


def bits(keys: Keys, counters: Ints) -> Keys:
    """For each key, 64 bits per counter."""
    return draws(keys[:, None], np.tile(counters, (len(keys), 1)))


def uniform(keys: Keys, counters: Ints) -> NDArray[np.float64]:
    """For each key, one number in [0, 1) per counter."""
    return (bits(keys, counters) >> np.uint64(32)) / 2.0**32
