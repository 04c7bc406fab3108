"""Changes of dtype that keep every value. Only floats may be rounded."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

# From here on, float64 skips whole numbers.
_EXACT_IN_FLOATS = 1 << 53


def cast(values: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """In the machine's byte order, which is the only one that torch takes. See `lost`."""
    with np.errstate(all="ignore"):
        return values.astype(dtype.newbyteorder("="), copy=False)


def lost(values: NDArray[Any], converted: NDArray[Any]) -> NDArray[np.bool_]:
    """Which values a cast has changed."""
    is_float = converted.dtype.kind in "fc"
    return np.asarray(np.isinf(converted) > np.isinf(values) if is_float else converted != values)


def holds(dtype: Any, values: Any) -> bool:
    given = np.asarray(values)
    if given.dtype == object:  # Such as an int beyond 64 bits.
        given = given.astype(np.float64)
    return not lost(given, cast(given, np.dtype(dtype))).any()


def array_of(values: Any) -> NDArray[Any]:
    """Like np.asarray, which would round a list of 64-bit hashes to floats. Raises ValueError."""
    array = np.asarray(values)
    is_list = isinstance(values, (list, tuple))
    if is_list and array.dtype == np.float64 and (abs(array) >= _EXACT_IN_FLOATS).any():
        items = np.array(values, object)
        if not any(isinstance(each, float) for each in items.flat):
            return items.astype(common_dtype(list(map(np.asarray, items.flat))))
    return array


def common_dtype(arrays: Sequence[Any], literals: Sequence[Any] = ()) -> np.dtype[Any]:
    """One that holds all their numbers. Raises ValueError if there is none.

    `literals` are Python's own numbers, which take the dtype of the arrays if they fit it.
    """
    typed = {each.dtype for each in arrays}
    if len(typed) == 1 and not literals:
        return _usual(typed.pop())
    everything = [*arrays, *map(np.asarray, literals)]
    found = {each.dtype for each in everything}
    if all(dtype.kind in "biufc" for dtype in found):
        # NumPy would make floats of int64 and uint64, and float64 of int64 and float32.
        kinds = next(each for each in ("c", "f", "iu", "b") if any(d.kind in each for d in found))
        preferred = [dtype for dtype in typed if dtype.kind in kinds]
        choices = [functools.reduce(np.promote_types, each) for each in (preferred, found) if each]
        for dtype in *choices, np.dtype(np.int64), np.dtype(np.uint64):
            if dtype.kind in kinds and all(_keeps(dtype, each) for each in everything):
                return _usual(dtype)
    names = " and ".join(sorted({dtype.name for dtype in found}))
    raise ValueError(f"no one dtype holds these {names} values")


def with_usual_dtype(array: NDArray[Any]) -> NDArray[Any]:
    """NumPy has two names for uint64, and gives large ints the one that torch does not know."""
    return array.view(np.uint64) if array.dtype.char == "Q" else array


def _usual(dtype: np.dtype[Any]) -> np.dtype[Any]:
    if dtype.char == "Q":
        return np.dtype(np.uint64)
    return dtype if dtype.isnative else dtype.newbyteorder("=")


def _keeps(dtype: np.dtype[Any], values: Any) -> bool:
    """Nobody has asked for floats here, so whole numbers must stay exact."""
    if values.dtype.kind in "iu" and dtype.kind in "fc":
        return bool((cast(cast(values, dtype).real, values.dtype) == values).all())
    return values.dtype == dtype or holds(dtype, values)
