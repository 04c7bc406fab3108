"""Keeps an edit in place to the row that it was meant for.

A function may return a constant, or views of one array, for many rows. Those are copied when they
are next handed to a user's code, and not before, since a window of overlapping views is small.
"""

from __future__ import annotations

import copy
import sys
from collections.abc import Container
from sys import getrefcount
from typing import Any

import numpy as np

from .._core.errors import Refusal
from .._core.ragged import Ragged

IMMUTABLE = frozenset([bytes, str, int, float, bool, type(None), *np.sctypeDict.values()])
# Of a larger array, `Returned` compares only this many values.
_SAMPLED = 1024
# A row with more features than this is likely to hold only single values.
_FEW = 8


def _references(holder: Any, key: Any) -> int:
    return getrefcount(holder[key])


# What that gives for a value that only its holder refers to.
_ALONE = _references([object()], 0)


def unshared(holder: Any, key: Any, kept: Container[int] = ()) -> Any:
    """`holder[key]`, with a copy of each part that something else can reach.

    The values whose ids are in `kept` are known to be its own.
    """
    is_alone = getrefcount(holder[key]) <= _ALONE
    value = holder[key]
    if kept and id(value) in kept:
        return value
    if not is_alone:
        return copied(value)
    if isinstance(value, np.ndarray):
        return value if _is_own(value) else copied(value)
    if isinstance(value, (dict, list, tuple)):
        return with_unshared_parts(value, kept)
    if type(value) is Ragged:
        return Ragged(**with_unshared_parts(vars(value), kept))
    is_whole = _is_tensor(value) and getattr(value, "_base", value) is None
    return value if is_whole and not _is_borrowed(value) else copied(value)


def with_unshared_parts(value: Any, kept: Container[int] = ()) -> Any:
    """For a dict, list or tuple that nothing else will change."""
    if type(value) is dict and kept:
        new = [name for name, each in value.items() if id(each) not in kept]
        return value | {name: unshared(value, name, kept) for name in new}
    if type(value) is dict:
        if len(value) > _FEW and IMMUTABLE.issuperset(map(type, value.values())):
            return value
        own = {}
        for name in value:
            is_fixed = type(value[name]) in IMMUTABLE
            own[name] = value[name] if is_fixed else unshared(value, name)
        return own
    if isinstance(value, dict):
        return _like(value, {name: unshared(value, name, kept) for name in value})
    if IMMUTABLE.issuperset(map(type, value)):
        return value
    return _like(value, [unshared(value, index, kept) for index in range(len(value))])


def copied(value: Any) -> Any:
    """Of arrays, tensors and their containers. Any other object may be costly, or meant as one."""
    if type(value) is dict:
        return {k: each if type(each) in IMMUTABLE else copied(each) for k, each in value.items()}
    if isinstance(value, np.ndarray):
        dtype = value.dtype
        return value.copy("K") if dtype.isnative else value.astype(dtype.newbyteorder("="))
    if isinstance(value, (list, tuple)):
        return _like(value, [each if type(each) in IMMUTABLE else copied(each) for each in value])
    if isinstance(value, dict):
        return _like(value, copied(dict(value)))
    if type(value) is Ragged:
        return Ragged(copied(value.values), copied(value.offsets))
    return value.clone() if _is_tensor(value) else value


def with_own_lists(column: Any) -> Any:
    """For a new list, or a Ragged of one, that may hold the same inner list many times."""
    if type(column) is Ragged:
        return Ragged(with_own_lists(column.values), column.offsets)
    if not isinstance(column, list) or not column or type(first := column[0]) in IMMUTABLE:
        return column
    is_shallow = type(first) is list and first and type(first[0]) is bytes
    return list(map(list, column)) if is_shallow and _are_lists(column) else copied(column)


def _are_lists(values: list[Any]) -> bool:
    return set(map(type, values)) == {list}


class Returned:
    """The arrays of a function's first row, to tell whether it fills them again for later rows."""

    def __init__(self, row: Any) -> None:
        self._arrays = [(name, each, _sample(each)) for name, each in _arrays_in(row, "")]

    def require_unchanged(self) -> None:
        for name, array, sample in self._arrays:
            if _sample(array) != sample:
                raise Refusal(
                    f"the function changed {repr(name) if name else 'an array'} after it had "
                    "returned it for an earlier row",
                    "Return a copy for each row, as .copy() or .clone() makes",
                )


def _arrays_in(value: Any, name: Any) -> list[tuple[Any, Any]]:
    if isinstance(value, np.ndarray):
        return [(name, np.asarray(value))]
    if _is_tensor(value):
        try:
            return [(name, value.numpy())]
        except (TypeError, RuntimeError):
            return []
    parts = list(value.items()) if isinstance(value, dict) else []
    parts += [(name, each) for each in value] if isinstance(value, tuple) else []
    return [found for k, v in parts if type(v) not in IMMUTABLE for found in _arrays_in(v, k)]


def _sample(array: Any) -> bytes:
    step = array.size // _SAMPLED
    return bytes((array.flat[:: step | 1] if step else array).tobytes())


def _is_own(array: Any) -> bool:
    """Whether nothing else can reach its memory, and torch can view it as it is."""
    flags = array.flags
    if not (flags.writeable and array.dtype.isnative):
        return False
    if flags.owndata:
        return True
    if array.ndim and min(array.strides) <= 0:
        return False
    while getrefcount(array.base) <= _ALONE and isinstance(array.base, np.ndarray):
        # A field of a structured array may have strides that torch refuses.
        if array.base.dtype != array.dtype:
            return False
        array = array.base
    return bool(array.flags.owndata)


def _is_tensor(value: Any) -> bool:
    """This layer does not import torch."""
    return hasattr(value, "untyped_storage")


def _is_borrowed(tensor: Any) -> bool:
    """torch can resize only the memory that it has allocated itself, unless that is pinned."""
    try:
        if tensor.untyped_storage().resizable():
            return False
    except RuntimeError:  # A sparse tensor has no single storage.
        return True
    # Asking may start CUDA, which a forked worker cannot.
    return not (sys.modules["torch"].cuda.is_initialized() and tensor.is_pinned())


def _like(container: Any, parts: Any) -> Any:
    """One of its own type with other contents. The type may tell collation what to do."""
    if type(container) is tuple:
        return tuple(parts)
    if isinstance(container, tuple):
        return container._make(parts) if hasattr(container, "_make") else container
    if type(container) is list:
        return parts
    other = copy.copy(container)
    if isinstance(other, dict):
        for name, part in parts.items():  # A Counter's update would add.
            other[name] = part
    else:
        other[:] = parts
    return other
