"""Checks stored features against a `description`, and gives them the original's value types."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .._codec.inference import describe_keys, type_of
from .._codec.interface import Values
from .._core.checks import one_of
from .._core.errors import Refusal
from ._errors import FeatureKeyError, FeatureTypeError, NoKindError

Described: TypeAlias = Iterable[str] | Mapping[str, str | None] | None
BytesAs: TypeAlias = Literal["bytes", "array"]

_DTYPES: dict[str, np.dtype[Any]] = {"int": np.dtype(np.int64), "float": np.dtype(np.float32)}
_TYPES = ("byte", "float", "int")


def types_of(described: Described) -> dict[str, Any]:
    """The type name or None for each key. No keys at all means every feature."""
    if isinstance(described, str | bytes):
        raise TypeError(f"A description is a list or a dict. For one name, pass [{described!r}].")
    if isinstance(described, Mapping):
        return dict(described)
    return {} if described is None else dict.fromkeys(described)


def unknown_type(key: object, name: object, known: Iterable[str] = _TYPES) -> FeatureKeyError:
    return FeatureKeyError(
        f"The type of {key!r} is given as {name!r}",
        remedy=f"Use one of {', '.join(map(repr, known))}",
    )


class Description:
    def __init__(self, described: Described, bytes_as: BytesAs = "bytes") -> None:
        self.types = types_of(described)
        for key, name in self.types.items():
            if name is not None and name not in _TYPES:
                raise unknown_type(key, name)
        self._as_array = one_of("bytes_as", bytes_as, "bytes", "array") == "array"
        self._expected = [(key, name, _DTYPES.get(name)) for key, name in self.types.items()]

    def features(self, stored: Mapping[str, Values | None]) -> dict[str, Any]:
        # Numbers of the right type pass without a call, which counts with dozens in a record.
        if not self.types:
            return {
                key: values if type(values) is np.ndarray else self.value(key, None, values)
                for key, values in stored.items()
            }
        picked = {}
        for key, name, dtype in self._expected:
            if key not in stored:
                raise _missing("feature", key, stored)
            values = stored[key]
            fits = type(values) is np.ndarray and (values.dtype is dtype or name is None)
            picked[key] = values if fits else self.value(key, name, values)
        return picked

    def feature_lists(self, stored: Mapping[str, list[Values | None]]) -> dict[str, list[Any]]:
        picked = {}
        for key, name in (self.types or dict.fromkeys(stored)).items():
            if key not in stored:
                raise _missing("feature list", key, stored)
            picked[key] = [self.value(key, name, step) for step in stored[key]]
        return picked

    def value(self, key: str, name: str | None, values: Values | None) -> Any:
        if values is None:
            if name is None:
                raise Refusal(
                    f"{key!r} holds no values and has no type",
                    "Give its type in the description, and it comes as an empty array",
                    NoKindError,
                )
            values = [] if name == "byte" else np.empty(0, _DTYPES[name])
        elif name is not None and (found := type_of(values)) != name:
            raise Refusal(
                f'{key!r} is described as "{name}" but holds "{found}" values',
                f'Describe it as "{found}"',
                FeatureTypeError,
            )
        if not isinstance(values, list):
            return values
        if self._as_array:
            arrays = [np.frombuffer(bytearray(each), np.uint8) for each in values or [b""]]
            return arrays[0] if len(arrays) == 1 else arrays
        return values[0] if len(values) == 1 else _strings(values)


def _missing(kind: str, key: object, present: Iterable[str]) -> Refusal:
    return Refusal(
        f"the {kind} {key!r} is missing; among its {kind}s, the record has "
        f"{describe_keys(list(present))}",
        "Correct the name, or pass an empty description to get what each record holds",
        FeatureKeyError,
    )


def _strings(values: list[bytes]) -> NDArray[Any]:
    # NumPy's own strings drop the NULs at their ends.
    ends_in_nul = any(value[-1:] == b"\0" for value in values)
    return np.array(values, dtype=object if ends_in_nul else np.bytes_)
