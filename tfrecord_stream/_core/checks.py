"""Checks of arguments, which return the value in its plain form."""

from __future__ import annotations

import math
import numbers
from collections.abc import Iterable
from typing import Any, TypeAlias

Names: TypeAlias = str | Iterable[str]


def whole_number(name: str, value: Any, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be a whole number, not {value!r}.")
    if not least <= int(value) < 1 << 64:
        raise ValueError(f"{name} must be at least {least} and fit 64 bits, not {value}.")
    return int(value)


def real_number(name: str, value: Any, least: float, most: float) -> float:
    if not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, not {value!r}.")
    if not least <= float(value) <= most:
        raise ValueError(f"{name} must be from {least} to {most}, not {value}.")
    return float(value)


def one_of(name: str, value: Any, *choices: Any) -> Any:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")
    return choices[choices.index(value)]


def names_in(name: str, value: Any) -> tuple[str, ...]:
    names = tuple(value) if isinstance(value, Iterable) and not isinstance(value, str) else (value,)
    if not all(isinstance(each, str) for each in names):
        raise TypeError(f"{name} must be the name of a feature or a list of names, not {value!r}.")
    return tuple(dict.fromkeys(names))


def checked_weights(named: Iterable[tuple[object, Any]], noun: str = "weight") -> list[float]:
    weights = []
    for name, given in named:
        weight = given.item() if hasattr(given, "item") else given
        if not isinstance(weight, numbers.Real) or not 0 <= float(weight) < math.inf:
            # A URL in the weight's place may hold a password or a signature.
            text = f"a {type(given).__name__}" if ":/" in repr(given) else repr(given)
            raise ValueError(f"The {noun} of {name} is {text}. Use a finite number, 0 or more.")
        weights.append(float(weight))
    if not any(weights):
        raise ValueError(f"No source has a {noun} above 0. Give at least one a positive {noun}.")
    return weights
