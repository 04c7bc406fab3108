"""Finds the schema that restores every record written so far."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from .._core.features import Feature, ValueType, as_text, sometimes_absent
from .encoder import Encoded, Refusal
from .values import FLOAT32, INT64, UNSEEN, Form


class _Known(NamedTuple):
    """One key in the records so far. It has no type while they held only empty lists."""

    type: ValueType | None = None
    dtype: str | None = None
    shape: tuple[int | None, ...] = ()
    is_ever_absent: bool = False
    is_text: bool = False


class ShapeRefusal(Refusal):
    """The feature `key` could be stored if it were flat."""

    def __init__(self, key: str, problem: str) -> None:
        super().__init__(
            f"{key!r} {problem}", "Store it flattened, with its shape as another feature"
        )
        self.key, self.place = key, ""

    def __reduce__(self) -> tuple[object, ...]:
        return ShapeRefusal, (self.key, self.problem.removeprefix(f"{self.key!r} ")), vars(self)


class SchemaBuilder:
    """It holds only plain data, so it can be pickled and merged in another process."""

    def __init__(self) -> None:
        # By key, and by whether it names a feature list.
        self.known: dict[tuple[str, bool], _Known] = {}
        self.has_records = False
        # The forms of the last record, if it was added by itself.
        self._last: Encoded | None = None

    @classmethod
    def of(cls, forms: Mapping[tuple[str, bool], list[Form | None]]) -> SchemaBuilder:
        """For records whose keys have these forms among them. Raises Refusal."""
        built = cls()
        built.has_records = True
        for (key, is_sequence), own in forms.items():
            built.known[key, is_sequence] = _merge_all(key, _Known(), own)
        return built

    def add(self, record: Encoded) -> None:
        """Raises Refusal, and changes nothing, if no schema fits this record and the others."""
        last, known = self._last, self.known
        if last and (record.forms, record.step_forms) == (last.forms, last.step_forms):
            return
        previous = last.forms if last else {key: None for key, is_list in known if not is_list}
        changes = {}
        for key, form in record.forms.items():
            if form is None or form != previous.get(key):
                before = known.get((key, False)) or _Known(is_ever_absent=self.has_records)
                changes[key, False] = _merge(key, before, form)
        for key in previous.keys() - record.forms.keys():
            changes[key, False] = _merge(key, known[key, False], None)
        for key, forms in record.step_forms.items():
            changes[key, True] = _merge_all(key, known.get((key, True), _Known()), forms)
        known.update(changes)
        self._last, self.has_records = record._replace(frame=b""), True

    def merge(self, other: SchemaBuilder) -> None:
        """Like `add`, for all the records of `other`."""
        if not other.has_records or (self.has_records and other.known == self.known):
            return
        merged = {}
        for key, is_sequence in {**self.known, **other.known}:
            # A record without a feature list has no steps, so none of them is absent.
            ours = _Known(is_ever_absent=self.has_records and not is_sequence)
            ours = self.known.get((key, is_sequence), ours)
            theirs = other.known.get((key, is_sequence), _Known(is_ever_absent=not is_sequence))
            if theirs.type is not None and theirs != ours:
                ours = _merge(
                    key, ours, Form(theirs.type, theirs.dtype, theirs.shape, theirs.is_text)
                )
            merged[key, is_sequence] = _merge(key, ours, None) if theirs.is_ever_absent else ours
        self.known, self._last, self.has_records = merged, None, True

    def features(self) -> dict[str, Feature]:
        features = {}
        for (key, is_sequence), known in self.known.items():
            if known.type is not None:
                name = key
                while is_sequence and (
                    (name, False) in self.known or (name != key and (name, True) in self.known)
                ):
                    name += "_steps"
                feature = _feature(known, None if name == key else key, is_sequence)
                features[name] = as_text(feature) if known.is_text else feature
        return features


def _merge_all(key: str, known: _Known, forms: list[Form | None]) -> _Known:
    for form in forms:
        known = _merge(key, known, form)
    return known


# Batch after batch brings the same forms.
@functools.lru_cache(1 << 12)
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
            raise ShapeRefusal(
                key, f"has the shape {_shown(form)}, but it had {_shown(known)} before"
            )
        shape = tuple(map(_merge_sizes, known.shape, shape))
    if shape.count(None) > 1:
        earlier = f", after {_shown(known)}" if known.type else ""
        raise ShapeRefusal(
            key, f"has the shape {_shown(form)}{earlier}, and only one axis may vary or be empty"
        )
    is_text = form.is_text and (known.is_text or known.type is None)
    merged = _Known(form.type, dtype, shape, known.is_ever_absent, is_text)
    if known.type is None or UNSEEN in known.shape:
        try:
            _feature(merged, None, False)
        except ValueError:
            raise Refusal(
                f"{key!r} has the shape {form.shape}, and the limit is 2**28 values",
                "Divide it among several records",
            ) from None
    return merged


def _merge_sizes(one: int | None, other: int | None) -> int | None:
    return one if other in (one, UNSEEN) else other if one == UNSEEN else None


def _shown(form: Form | _Known) -> tuple[int | None, ...]:
    return tuple(None if size == UNSEEN else size for size in form.shape)


def _feature(known: _Known, key: str | None, is_sequence: bool) -> Feature:
    assert known.type is not None
    shape = known.shape
    while UNSEEN in shape:  # No value contradicts any size.
        axis = shape.index(UNSEEN)
        shape = (*shape[:axis], 1 if None in shape else None, *shape[axis + 1 :])
    is_implied = known.type != "byte" and known.dtype in (INT64, FLOAT32)
    dtype = None if is_implied else known.dtype
    if known.is_ever_absent and None not in shape:
        variable = (None, *shape[1:])
        feature = Feature(known.type, variable, dtype=dtype, key=key, sequence=is_sequence)
        return feature if is_sequence else sometimes_absent(feature, shape)
    return Feature(known.type, shape, dtype=dtype, key=key, sequence=is_sequence)


def _name(dtype: str | None) -> str:
    return "strings" if dtype is None else np.dtype(dtype).name
