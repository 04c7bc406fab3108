"""Finds the schema that restores every record written so far."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from .._core.features import Feature, ValueType
from .encoder import Encoded, Refusal
from .values import FLOAT32, INT64, Form


class _Known(NamedTuple):
    """One key in the records so far. It has no type while they held only empty lists."""

    type: ValueType | None = None
    dtype: str | None = None
    shape: tuple[int | None, ...] = ()
    is_ever_absent: bool = False


class ShapeRefusal(Refusal):
    """The feature `key` could be stored if it were flat."""

    def __init__(self, key: str, problem: str) -> None:
        super().__init__(
            f"{key!r} {problem}", "Store it flattened, with its shape as another feature"
        )
        self.key, self.place = key, ""


class SchemaBuilder:
    def __init__(self) -> None:
        # By key, and by whether it names a feature list.
        self._known: dict[tuple[str, bool], _Known] = {}
        self._last: Encoded | None = None

    def add(self, record: Encoded) -> None:
        """Raises Refusal, and changes nothing, if no schema fits this record and the others."""
        last, known = self._last, self._known
        if last and record.forms == last.forms and record.step_forms == last.step_forms:
            return
        previous = last.forms if last else {}
        changes = {}
        for key, form in record.forms.items():
            if form is None or form != previous.get(key):
                before = known.get((key, False)) or _Known(is_ever_absent=last is not None)
                changes[key, False] = _merge(key, before, form)
        for key in previous.keys() - record.forms.keys():
            changes[key, False] = _merge(key, known[key, False], None)
        for key, forms in record.step_forms.items():
            merged = known.get((key, True), _Known())
            for form in forms:
                merged = _merge(key, merged, form)
            changes[key, True] = merged
        known.update(changes)
        self._last = record._replace(payload=b"")

    def features(self) -> dict[str, Feature]:
        features = {}
        for (key, is_sequence), known in self._known.items():
            if known.type is not None:
                name = key
                while is_sequence and (
                    (name, False) in self._known or (name != key and (name, True) in self._known)
                ):
                    name += "_steps"
                features[name] = _feature(known, None if name == key else key, is_sequence)
        return features


def _merge(key: str, known: _Known, form: Form | None) -> _Known:
    if form is None:
        return known._replace(is_ever_absent=True)
    # Only a variable axis can have the size 0.
    shape, dtype = tuple(size or None for size in form.shape), form.dtype
    if known.type is not None:
        if known.type == form.type == "int":
            dtype = np.result_type(known.dtype, form.dtype).str
        elif (known.type, known.dtype) != (form.type, form.dtype):
            raise Refusal(
                f"{key!r} holds {_name(form.dtype)}, but it held {_name(known.dtype)} before",
                "Convert it to one type in all records",
            )
        if len(known.shape) != len(shape):
            raise ShapeRefusal(key, f"has the shape {form.shape}, but it had {known.shape} before")
        shape = tuple(a if a == b else None for a, b in zip(known.shape, shape, strict=True))
    if shape.count(None) > 1:
        earlier = f", after {known.shape}" if known.type else ""
        raise ShapeRefusal(
            key, f"has the shape {form.shape}{earlier}, and only one axis may vary or be empty"
        )
    merged = _Known(form.type, dtype, shape, known.is_ever_absent)
    if known.type is None:
        try:
            _feature(merged, None, False)
        except ValueError:
            raise Refusal(
                f"{key!r} has the shape {form.shape}, and the limit is 2**28 values",
                "Divide it among several records",
            ) from None
    return merged


def _feature(known: _Known, key: str | None, is_sequence: bool) -> Feature:
    assert known.type is not None
    shape = known.shape
    if known.is_ever_absent and None not in shape:
        shape = (None, *shape[1:])
    is_implied = known.type != "byte" and known.dtype in (INT64, FLOAT32)
    dtype = None if is_implied else known.dtype
    return Feature(known.type, shape, dtype=dtype, key=key, sequence=is_sequence)


def _name(dtype: str | None) -> str:
    return "strings" if dtype is None else np.dtype(dtype).name
