"""Serialises dicts of values as Example and SequenceExample."""

from __future__ import annotations

import struct
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from .._core.errors import ConfigError, error_of
from . import wire
from .values import (
    FLOAT32,
    INT64,
    OUTSIDE_FLOAT32,
    OUTSIDE_INT64,
    Form,
    Unwritable,
    as_array,
    encode_value,
)

_INT, _FLOAT = Form("int", INT64, ()), Form("float", FLOAT32, ())
_pack_float = struct.Struct("<f").pack
_MOST_KEYS_KEPT = 1 << 14


class Encoded(NamedTuple):
    payload: bytes
    # None stands for an empty list, which has no type.
    forms: dict[str, Form | None]
    # The distinct forms among the steps of each feature list.
    step_forms: dict[str, list[Form | None]]


class Refusal(Exception):
    """A record cannot be stored. The writer adds the file and the record's number."""

    def __init__(self, problem: str, remedy: str, kind: type[Exception] = ConfigError) -> None:
        super().__init__(f"{problem}. {remedy}")
        self.problem, self.remedy, self.kind = problem, remedy, kind

    def at(self, path: str | None, record: int | None) -> Exception:
        problem = f"{path}, record {record}: {self.problem}" if path else self.problem
        return error_of(self.kind, problem, remedy=self.remedy, path=path, record=record)


class _Heads(dict[str, list[bytes]]):
    """For a key, its map entry up to a single value: a float at 0, and an n-byte varint at n."""

    def __missing__(self, key: str) -> list[bytes]:
        if len(self) >= _MOST_KEYS_KEPT:
            self.clear()
        heads = [_entry(key, wire.float_feature(bytes(4)))[:-4]]
        for size in range(1, 11):
            feature = wire.field(wire.THIRD, wire.field(wire.FIRST, bytes(size)))
            heads.append(_entry(key, feature)[:-size])
        self[key] = heads
        return heads


_heads = _Heads()


def encode_example(
    features: Mapping[str, Any],
    sequences: Mapping[str, Any] | None = None,
    *,
    has_schema: bool = False,
) -> Encoded:
    """An Example or, with `sequences`, a SequenceExample. Raises Refusal."""
    parts: list[bytes] = []
    forms: dict[str, Form | None] = {}
    step_forms: dict[str, list[Form | None]] = {}
    varint, int64, float32 = wire.varint, np.int64, np.float32
    try:
        # Single numbers are most of a tabular record, so they are handled without a call.
        for key, value in features.items():
            kind = type(value)
            if kind is int or kind is int64:
                number = int(value)
                if not -(1 << 63) <= number < 1 << 63:
                    raise Unwritable(*OUTSIDE_INT64)
                digits = varint(number if number >= 0 else number + (1 << 64))
                parts.append(_heads[key][len(digits)] + digits)
                forms[key] = _INT
            # A NaN's bits would not survive the way through a double.
            elif kind is float or (kind is float32 and value == value):
                try:
                    parts.append(_heads[key][0] + _pack_float(value))
                except OverflowError:
                    raise Unwritable(*OUTSIDE_FLOAT32) from None
                forms[key] = _FLOAT
            elif value is not None:
                feature, forms[key] = encode_value(value, has_schema)
                parts.append(_entry(key, feature))
        payload = wire.field(wire.FIRST, b"".join(parts))
        if sequences is not None:
            parts.clear()
            for key, steps in sequences.items():
                if steps is not None:
                    feature_list, step_forms[key] = _encode_steps(steps, has_schema)
                    parts.append(_entry(key, feature_list))
            payload += wire.field(wire.SECOND, b"".join(parts))
    except Unwritable as error:
        raise Refusal(f"{key!r} {error.problem}", error.remedy) from None
    return Encoded(payload, forms, step_forms)


def as_payload(record: object, sequences: object) -> bytes | None:
    """The record if it is a raw payload, or None if it is a dict of features. Raises Refusal."""
    if sequences is not None and not isinstance(sequences, Mapping):
        raise Refusal(
            f"sequences is a {type(sequences).__name__}", "Pass a dict of lists", TypeError
        )
    if type(record) is dict or isinstance(record, Mapping):
        return None
    if not isinstance(record, bytes | bytearray | memoryview):
        raise Refusal(
            f"a {type(record).__name__} is no record",
            "Pass a dict of features, or bytes, such as message.SerializeToString()",
            TypeError,
        )
    if sequences is not None:
        raise Refusal(
            "a raw payload cannot have sequences", "Pass a dict of features with them", TypeError
        )
    return bytes(record)


def _encode_steps(steps: Any, has_schema: bool) -> tuple[bytes, list[Form | None]]:
    if not isinstance(steps, list | tuple | range):
        if not hasattr(steps, "__array__") or not (steps := as_array(steps)).ndim:
            raise Unwritable(
                "is no sequence", "Pass a list or an array, with one item for each step"
            )
        if not len(steps) and steps.dtype.kind != "O":
            return b"", [encode_value(np.zeros(steps.shape[1:], steps.dtype), has_schema)[1]]
    encoded = [encode_value(step, has_schema) for step in steps]
    feature_list = b"".join([wire.field(wire.FIRST, feature) for feature, _ in encoded])
    return feature_list, list(dict.fromkeys(form for _, form in encoded))


def _entry(key: str, value: bytes) -> bytes:
    if not isinstance(key, str):
        raise Unwritable("cannot name a feature", "Use a str")
    try:
        return wire.map_entry(key, value)
    except UnicodeEncodeError:
        raise Unwritable(
            "cannot name a feature, since UTF-8 cannot encode it", "Rename it"
        ) from None
