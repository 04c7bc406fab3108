"""Serialises the original's `{name: (value, type)}` dicts, with the package's own encoder."""

from __future__ import annotations

import operator
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .._core.errors import Refusal, problem_of
from .._writing.encoder import encode_example
from ._description import unknown_type

Datum: TypeAlias = Mapping[str, tuple[Any, str]]

_SINGLE = {"int": int, "float": float, "byte": bytes}
# Unlike an empty list, these have a type.
_EMPTY: dict[str, NDArray[Any]] = {
    "int": np.empty(0, np.int64),
    "float": np.empty(0, np.float32),
    "byte": np.empty(0, "S1"),
}


def serialize(datum: Datum, sequence_datum: Datum | None) -> bytes:
    """Raises the encoder's Refusal, with the type of error that the original raises."""
    features = {key: _typed(key, *_pair(key, pair)) for key, pair in datum.items()}
    lists = None
    if sequence_datum is not None:
        lists = {key: _steps(key, *_pair(key, pair)) for key, pair in sequence_datum.items()}
    return encode_example(features, lists).payload


def _pair(key: str, pair: Any) -> tuple[Any, str]:
    if not isinstance(key, str):
        raise Refusal(f"{key!r} cannot name a feature", "Use a str", TypeError)
    try:
        value, name = pair
    except (TypeError, ValueError) as error:
        raise Refusal(
            f"{key!r} is not a pair", 'Pass (value, type), as in (3, "int")', type(error)
        ) from None
    if not isinstance(name, str) or name not in _SINGLE:
        unknown = unknown_type(key, name)
        raise Refusal(problem_of(unknown), unknown.remedy or "", type(unknown))
    return value, name


def _steps(key: str, steps: Any, name: str) -> list[Any]:
    if not np.iterable(steps):
        raise Refusal(
            f"{key!r} is no sequence", "Pass a list with one item for each step", TypeError
        )
    return [_typed(key, step, name) for step in steps]


def _typed(key: str, value: Any, name: str) -> Any:
    """A value from which the encoder infers the type `name`."""
    single = _SINGLE[name]
    if type(value) is single:
        return value
    if isinstance(value, np.ndarray) and value.ndim == 1 and value.dtype == _EMPTY[name].dtype:
        return value
    items = value.tolist() if hasattr(value, "tolist") else value
    items = list(items) if isinstance(items, list | tuple | range) else [items]
    if set(map(type, items)) != {single}:
        items = [_converted(key, item, name) for item in items]
    return items or _EMPTY[name]


def _converted(key: str, item: Any, name: str) -> int | float | bytes:
    try:
        if name == "int":
            return int(operator.index(item))
        if name == "float" and not isinstance(item, str | bytes | bytearray | np.complexfloating):
            return float(item)
        if name == "byte" and isinstance(item, bytes | bytearray):
            return bytes(item)
    except (TypeError, ValueError):
        pass
    remedy = "Convert it, or declare its own type"
    if isinstance(item, list | tuple | np.ndarray):
        remedy = "Flatten it, since a feature has one axis"
    found = type(item).__name__
    raise Refusal(f'{key!r} is declared as "{name}" but holds {found} values', remedy, TypeError)
