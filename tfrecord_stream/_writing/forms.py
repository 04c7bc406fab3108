"""Finds the schema that restores every record written so far."""

from __future__ import annotations

import functools
from collections.abc import Mapping

import numpy as np

from .._core.errors import Refusal
from .._core.features import Feature, as_text, sometimes_absent
from .encoder import Encoded
from .values import ABSENT, FLOAT32, INT64, UNSEEN, Form

_FLATTEN = "Store it flattened, with its shape as another feature"


class SchemaBuilder:
    """It holds only plain data, so it can be pickled and merged in another process."""

    def __init__(self) -> None:
        # By key, and by whether it names a feature list.
        self.known: dict[tuple[str, bool], Form] = {}
        self.has_records = False
        # The forms of the last record, if it was added by itself.
        self._last: Encoded | None = None

    @classmethod
    def of(cls, forms: Mapping[tuple[str, bool], Form]) -> SchemaBuilder:
        """For records whose keys have these forms. Raises Refusal."""
        built = cls()
        built.known = {place: _merge(place[0], Form(), form) for place, form in forms.items()}
        built.has_records = True
        return built

    def add(self, record: Encoded) -> None:
        """Raises Refusal, and changes nothing, if no schema fits this record and the others."""
        last, known = self._last, self.known
        if last and (record.forms, record.step_forms) == (last.forms, last.step_forms):
            return
        previous = last.forms if last else {key: None for key, is_list in known if not is_list}
        changes = {}
        for key, form in record.forms.items():
            if form != previous.get(key):
                before = known.get((key, False)) or Form(is_ever_absent=self.has_records)
                changes[key, False] = _merge(key, before, form)
        for key in previous.keys() - record.forms.keys():
            changes[key, False] = _merge(key, known[key, False], ABSENT)
        for key, forms in record.step_forms.items():
            before = known.get((key, True), Form())
            changes[key, True] = functools.reduce(functools.partial(_merge, key), forms, before)
        known.update(changes)
        self._last, self.has_records = record._replace(frame=b""), True

    def merge(self, other: SchemaBuilder) -> None:
        """Like `add`, for all the records of `other`."""
        if not other.has_records or (self.has_records and other.known == self.known):
            return
        merged = {}
        for key, is_sequence in {**self.known, **other.known}:
            # A record without a feature list has no steps, so none of them is absent.
            ours = Form(is_ever_absent=self.has_records and not is_sequence)
            ours = self.known.get((key, is_sequence), ours)
            theirs = other.known.get((key, is_sequence), Form(is_ever_absent=not is_sequence))
            merged[key, is_sequence] = ours if theirs == ours else _merge(key, ours, theirs)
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


# Batch after batch brings the same forms.
@functools.lru_cache(1 << 12)
def _merge(key: str, known: Form, form: Form) -> Form:
    is_ever_absent = known.is_ever_absent or form.is_ever_absent
    if form.type is None:
        return known._replace(is_ever_absent=is_ever_absent)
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
            cause = f"{key!r} has the shape {_shown(form)}, but it had {_shown(known)} before"
            raise Refusal(cause, _FLATTEN, key=key)
        shape = tuple(map(_merge_sizes, known.shape, shape))
    if shape.count(None) > 1:
        earlier = f", after {_shown(known)}" if known.type else ""
        cause = f"has the shape {_shown(form)}{earlier}, and only one axis may vary or be empty"
        raise Refusal(f"{key!r} {cause}", _FLATTEN, key=key)
    is_text = form.is_text and (known.is_text or known.type is None)
    merged = Form(form.type, dtype, shape, is_text, is_ever_absent)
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


def _shown(form: Form) -> tuple[int | None, ...]:
    return tuple(None if size == UNSEEN else size for size in form.shape)


def _feature(known: Form, key: str | None, is_sequence: bool) -> Feature:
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
