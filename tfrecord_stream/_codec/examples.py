"""Reads one Example with the protobuf library, and words what is wrong with one.

Both backends take their error messages from here.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple, TypeAlias, TypeVar

import numpy as np
from google.protobuf.message import DecodeError, Message
from google.protobuf.unknown_fields import UnknownFieldSet

from .._core.errors import FeatureError, Refusal, Remedies, Remedy
from . import wire_pb2
from .ids import Ids
from .inference import describe_keys, type_of
from .interface import Column, StoredRecord, Values
from .tensors import AS_BYTES, advice, recognised

_M = TypeVar("_M", bound=Message)
# For each key, the serialised parts of its value.
_Map: TypeAlias = dict[str, Sequence[bytes]]


class Cell(NamedTuple):
    values: Values
    is_absent: bool


def _unreadable(cause: str, remedy: Remedies, misdeclared: str | None = None) -> Refusal:
    """`misdeclared` is the key of a value that is there, but not as its column says."""
    return Refusal(cause, remedy, FeatureError, key=misdeclared)


def read_record(payload: bytes, names: Sequence[str] | None) -> StoredRecord:
    features, lists = _split(payload)
    return (
        {key: _values(parts) for key, parts in features.items() if names is None or key in names},
        {
            key: [_values([step]) for step in _merge(wire_pb2.Steps, parts).feature]
            for key, parts in lists.items()
            if names is None or key in names
        },
    )


def read_keys(payload: bytes) -> list[str]:
    return [key for entries in _split(payload) for key in entries]


def stacks_in(columns: Sequence[Column]) -> list[Sequence[Column]]:
    """Each column that is not stacked, with those that are stacked on it."""
    starts = [number for number, column in enumerate(columns) if not column.stacked]
    return [columns[start:stop] for start, stop in pairwise([*starts, len(columns)])]


def read_cells(
    payload: bytes, columns: Sequence[Column], exhaustive: bool = False
) -> list[list[Cell] | None]:
    """The cells of each of `stacks_in`, step by step. None if its feature lists are missing."""
    features, lists = _split(payload)
    if exhaustive:
        _refuse_unread(payload, columns)
    return [_stacked_cells(stack, features, lists) for stack in stacks_in(columns)]


def _stacked_cells(stack: Sequence[Column], features: _Map, lists: _Map) -> list[Cell] | None:
    if stack[0].sequence and not any(column.key in lists for column in stack):
        return None
    cells = [_cells(column, features, lists) for column in stack]
    for column, own in zip(stack, cells, strict=True):
        if len(own) != len(cells[0]):
            raise _unreadable(
                f"the feature lists {stack[0].key!r} and {column.key!r} have {len(cells[0]):,} and "
                f"{len(own):,} steps, so they cannot be stacked",
                "Give each a Feature of its own",
            )
    return [cell for step in zip(*cells, strict=True) for cell in step]


def _cells(column: Column, features: _Map, lists: _Map) -> list[Cell]:
    if column.sequence:
        steps = _merge(wire_pb2.Steps, lists.get(column.key, ())).feature
        places = [(f"step {n} of {column.key!r}", [step]) for n, step in enumerate(steps)]
    else:
        places = [(f"the feature {column.key!r}", list(features.get(column.key, ())))]
    return [_cell(column, *place, features, lists) for place in places]


def join_cells(column: Column, cells: list[Values]) -> Values:
    if column.type == "byte" and not column.joined and not column.ids:
        return [value for cell in cells for value in cell]
    dtype = {"int": np.int64, "float": np.float32, "byte": np.uint8}[column.type]
    return np.concatenate([np.empty(0, np.int64 if column.ids else dtype), *cells])


def _refuse_unread(payload: bytes, columns: Sequence[Column]) -> None:
    record, read = _merge(wire_pb2.Record, [payload]), {(c.key, c.sequence) for c in columns}
    for is_list, entries in enumerate([record.features.entry, record.feature_lists.entry]):
        for entry in entries:
            if any(entry.value) and (entry.key, is_list) not in read:
                raise _unreadable(f"the feature {entry.key!r} has no column", "Add it to features")


def _cell(column: Column, name: str, parts: list[bytes], features: _Map, lists: _Map) -> Cell:
    stored = _values(parts)
    if stored is not None and type_of(stored) != column.type:
        _refuse_tensor(name, stored, column)
        declared = "tensor" if column.is_tensor else column.type
        hint = "Feature(dtype=...) converts numbers"
        if isinstance(stored, list):
            hint = "if it is a raw array, give it the dtype that it was written with"
        raise _unreadable(
            f'{name} is declared as "{declared}" but holds "{type_of(stored)}" values',
            f'Declare it as "{type_of(stored)}"; {hint}',
            column.key,
        )
    if column.ids and stored is not None:
        stored = _ids_of(column.ids, name, stored)
    cell = _as_cell(column, stored)
    is_absent = not len(cell) and (stored is None or not column.variable)
    if column.fallback is not None and is_absent:
        cell = _as_cell(column, _values([column.fallback]))
    if len(cell) % column.width == 0 if column.variable else len(cell) == column.width:
        return Cell(cell, is_absent)
    if stored is None and column.key in lists and not column.sequence:
        raise _unreadable(f"{column.key!r} is a feature list", "Pass Feature(..., sequence=True)")
    if not len(cell):
        state = "is missing" if stored is None else "is empty"
        present = describe_keys([*features, *lists])
        raise _unreadable(
            f"{name} {state}; the record has {present}",
            "Correct the name, give its Feature a default, or give it the shape (None,)",
        )
    if column.is_tensor:
        raise _unreadable(f"{name} holds {len(cell):,} strings, and not one tensor", AS_BYTES)
    _refuse_tensor(name, stored, column)
    unit = "bytes" if column.joined else "values"
    expected = f"a multiple of {column.width:,}" if column.variable else f"{column.width:,}"
    remedy = "Correct the shape of its Feature; a None in it allows any length"
    if column.joined:  # With a None in the shape, a wrong dtype would give wrong numbers.
        remedy = "Check that its dtype is the one it was written with, and only then its shape"
    raise _unreadable(
        f"{name} holds {len(cell):,} {unit}, but its shape needs {expected}",
        remedy,
        column.key,
    )


def _ids_of(ids: Ids, name: str, strings: Values) -> Values:
    found = list(map(ids.find, strings))
    if None in found:
        raise _unreadable(
            f"{name} holds {strings[found.index(None)][:80]!r}, which is not in its vocabulary",
            "Add it, or give the Feature a default or hash_buckets for such strings",
        )
    return np.array(found, np.int64)


def _refuse_tensor(name: str, stored: Values | None, column: Column) -> None:
    """For a value that does not fit. Any other advice would make its header pass for numbers."""
    if isinstance(stored, list) and stored and (tensor := recognised(stored[0])):
        remedy = advice(tensor, sequence=column.sequence) if len(stored) == 1 else AS_BYTES
        raise _unreadable(f"{name} was written by tf.io.serialize_tensor", remedy)


def _as_cell(column: Column, stored: Values | None) -> Values:
    if stored is None:
        return join_cells(column, [])
    return np.frombuffer(b"".join(stored), np.uint8) if column.joined else stored


def _split(payload: bytes) -> tuple[_Map, _Map]:
    record = _merge(wire_pb2.Record, [payload])
    entries = [*record.features.entry, *record.feature_lists.entry]
    if not any(entry.value for entry in entries):
        messages = [record, record.features, record.feature_lists, *entries]
        if any(len(UnknownFieldSet(message)) for message in messages):
            raise not_an_example()
    return (
        {entry.key: entry.value for entry in record.features.entry},
        {entry.key: entry.value for entry in record.feature_lists.entry},
    )


def _values(parts: Iterable[bytes]) -> Values | None:
    feature = _merge(wire_pb2.Feature, parts)
    match feature.WhichOneof("kind"):
        case "strings":
            return list(feature.strings.value)
        case "floats":
            return np.array(feature.floats.value[:], dtype=np.uint32).view(np.float32)
        case "integers":
            return np.array(feature.integers.value[:], dtype=np.int64)
    return None


def _merge(kind: type[_M], parts: Iterable[bytes]) -> _M:
    message = kind()
    try:
        for part in parts:
            message.MergeFromString(part)
    except (DecodeError, UnicodeDecodeError):
        raise not_an_example() from None
    return message


def not_an_example() -> Refusal:
    return _unreadable(
        "the payload is no Example or SequenceExample, though its checksum is right",
        Remedy.READ_RAW,
    )
