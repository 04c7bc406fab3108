"""SplitMix64: random bits as a pure function of a key and a counter.

Checkpoints depend on every bit produced here, so nothing comes from NumPy's or Python's
generators, whose streams may change between releases.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from .arrays import Ints

_MASK = (1 << 64) - 1
_GAMMA = 0x9E3779B97F4A7C15
_FIRST = 0xBF58476D1CE4E5B9
_SECOND = 0x94D049BB133111EB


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
    bits ^= bits >> np.uint64(30)
    bits *= np.uint64(_FIRST)
    bits ^= bits >> np.uint64(27)
    bits *= np.uint64(_SECOND)
    bits ^= bits >> np.uint64(31)
    return bits
