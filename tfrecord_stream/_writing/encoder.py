"""Makes the frame of one record, from dicts of values."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from .._codec.encoding import Value, encoder
from .._codec.interface import HEADER_SIZE
from .._core.errors import Refusal
from .values import ABSENT, BOOL, FLOAT32, INT64, LISTS, Form, as_array, stored

_INT, _FLOAT, _STRING = Form("int", INT64, ()), Form("float", FLOAT32, ()), Form("byte", None, ())
# The encoder takes these as they are. They are most of a tabular record.
_SINGLE: dict[type, Form] = {
    int: _INT,
    np.int64: _INT,
    bool: Form("int", BOOL, ()),
    float: _FLOAT,
    np.float32: _FLOAT,
    bytes: _STRING,
    str: _STRING._replace(is_text=True),
}


class Encoded(NamedTuple):
    frame: bytes
    forms: dict[str, Form]
    # The distinct forms among the steps of each feature list.
    step_forms: dict[str, list[Form]]

    @property
    def payload(self) -> bytes:
        return self.frame[HEADER_SIZE:-4]


def encode_example(
    features: Mapping[str, Any],
    sequences: Mapping[str, Any] | None = None,
    *,
    has_schema: bool = False,
) -> Encoded:
    """An Example or, with `sequences`, a SequenceExample. Raises Refusal."""
    values = dict(features)
    forms, others = _single_forms(tuple(values), tuple(map(type, values.values())))
    forms = forms.copy() if others else forms
    lists: dict[str, list[Value]] = {}
    step_forms: dict[str, list[Form]] = {}
    try:
        for key in others:
            if values[key] is None:
                del values[key], forms[key]
            else:
                values[key], forms[key] = stored(values[key], has_schema)
        for key, steps in (sequences or {}).items():
            if steps is not None:
                lists[key], step_forms[key] = _stored_steps(steps, has_schema)
        try:
            frame = encoder().encode_record(values, None if sequences is None else lists)
        except (TypeError, ValueError, OverflowError):
            # Only keys and single values are still unchecked. The long way finds the cause.
            for key in [*values, *lists]:
                check_key(key)
                stored(values.get(key), has_schema)
            raise
    except Refusal as refusal:
        raise refusal.after(repr(key)) from None
    return Encoded(frame, forms, step_forms)


@functools.lru_cache(64)
def _single_forms(
    keys: tuple[str, ...], types: tuple[type, ...]
) -> tuple[dict[str, Form], list[str]]:
    """The forms of the single values, and the keys of the others. Both are shared."""
    forms = {key: _SINGLE.get(each, ABSENT) for key, each in zip(keys, types, strict=True)}
    return forms, [key for key, form in forms.items() if form is ABSENT]


def check_key(key: object) -> None:
    if not isinstance(key, str):
        raise Refusal("cannot name a feature", "Use a str")
    try:
        key.encode()
    except UnicodeEncodeError:
        raise Refusal("cannot name a feature, since UTF-8 cannot encode it", "Rename it") from None


def as_payload(record: object, sequences: object) -> bytes | None:
    """The record if it is a raw payload, or None if it is a dict of features. Raises Refusal."""
    if sequences is not None and not isinstance(sequences, Mapping):
        raise Refusal(
            f"sequences is a {type(sequences).__name__}", "Pass a dict of lists", TypeError
        )
    if type(record) is dict or isinstance(record, Mapping):
        return None
    if not isinstance(record, bytes | bytearray | memoryview):
        is_table = hasattr(record, "columns") or hasattr(record, "schema")
        raise Refusal(
            f"a {type(record).__name__} is no record",
            "Pass a table to write_batch, which makes a record of each row"
            if is_table
            else "Pass a dict of features, or bytes, such as message.SerializeToString(). "
            "For many records at once, call write_batch",
            TypeError,
        )
    if sequences is not None:
        raise Refusal(
            "a raw payload cannot have sequences", "Pass a dict of features with them", TypeError
        )
    return bytes(record)


def _stored_steps(steps: Any, has_schema: bool) -> tuple[list[Value], list[Form]]:
    if not isinstance(steps, LISTS):
        if not hasattr(steps, "__array__") or not (steps := as_array(steps)).ndim:
            raise Refusal("is no sequence", "Pass a list or an array, with one item for each step")
        if not len(steps) and steps.dtype.kind != "O":
            return [], [stored(np.zeros(steps.shape[1:], steps.dtype), has_schema)[1]]
    pairs = [stored(step, has_schema) for step in steps]
    return [value for value, _ in pairs], list(dict.fromkeys(form for _, form in pairs))
