"""Turns frames into records and batches of NumPy values, as the `features` argument asks."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from itertools import pairwise
from typing import Any, NoReturn, Protocol

from .._codec import codec, examples
from .._codec.features import column_of
from .._codec.frames import explain_payload, explain_span
from .._codec.inference import describe_keys
from .._codec.interface import HEADER_SIZE, ParsedColumn, Parser, StoredRecord
from .._core.arrays import Ints
from .._core.errors import Fault, FeatureError, RowFaults, TFRecordError
from .._core.features import Feature, Selection
from .._storage.index.catalog import Catalog
from .._storage.io.names import shown
from .._storage.records.refs import FILE, OFFSET, RecordRefs
from .shaping import Shaped

Decode = Callable[[RecordRefs], "Rows"]


class Rows(Protocol):
    def records(self) -> list[Any]: ...

    def batches(self, bounds: list[int]) -> list[Any]: ...


def make_decoder(selection: Selection, catalog: Catalog, *, as_stored: bool = False) -> Decode:
    """A thread-safe function that raises RowFaults unless every row is good.

    With `as_stored`, an untyped record is the pair of its features and its feature lists.
    """
    if selection == "raw":
        return functools.partial(_decode_payloads, catalog)
    if isinstance(selection, dict):
        return TypedDecoder(selection, catalog)
    return functools.partial(_decode_untyped, catalog, selection, as_stored)


def locate(fault: Fault, frames: RecordRefs, row: int, catalog: Catalog) -> TFRecordError:
    file, record, offset = frames.table[row, FILE:].tolist()
    return fault.at(shown(catalog.info(file).path), record, offset)


def frame_fault(frames: RecordRefs, row: int, catalog: Catalog) -> Fault | None:
    """What is wrong with a row's framing, if anything."""
    file, record, offset = frames.table[row, FILE : OFFSET + 1].tolist()
    if fault := frames.faults.get((file, record)):
        return fault
    frame = frames.bytes_of(row)
    ends_file = offset + len(frame) == catalog.sizes[file]
    return explain_span(frame[:HEADER_SIZE], len(frame), ends_file) or explain_payload(frame)


class Listed:
    def __init__(self, rows: list[Any]) -> None:
        self._rows = rows

    def records(self) -> list[Any]:
        return self._rows

    def batches(self, bounds: list[int]) -> list[Any]:
        return [self._rows[start:stop] for start, stop in pairwise(bounds)]


class _Columns:
    def __init__(self, columns: dict[str, Shaped]) -> None:
        self._columns = columns

    def records(self) -> list[Any]:
        return self._dicts(column.records() for column in self._columns.values())

    def batches(self, bounds: list[int]) -> list[Any]:
        parts = [slice(start, stop) for start, stop in pairwise(bounds)]
        return self._dicts(
            map(each.batched().__getitem__, parts) for each in self._columns.values()
        )

    def _dicts(self, columns: Iterable[Iterable[Any]]) -> list[Any]:
        names = list(self._columns)
        return [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]


class TypedDecoder:
    def __init__(self, features: dict[str, Feature], catalog: Catalog) -> None:
        self._features, self._catalog = features, catalog
        self._columns = [column_of(name, feature) for name, feature in features.items()]
        self._parser: Parser = codec().ColumnParser(self._columns)

    def __call__(self, frames: RecordRefs) -> Rows:
        parsed, bad_rows = self._parser.parse(frames.buffers, frames.table)
        if bad_rows:
            _explain(
                frames, bad_rows, self._catalog, lambda p: examples.read_cells(p, self._columns)
            )
        return self._shape(parsed)

    def from_files(self, ranges: Ints) -> Rows | None:
        """Reads rows of (descriptor, offset, size) while it parses. None if one is bad."""
        parsed, bad_rows = self._parser.parse_files(ranges)
        return None if bad_rows else self._shape(parsed)

    def _shape(self, parsed: list[ParsedColumn]) -> Rows:
        limit = self._catalog.max_record_bytes
        pairs = zip(self._features.items(), parsed, strict=True)
        return _Columns({name: Shaped(name, spec, column, limit) for (name, spec), column in pairs})


def _decode_payloads(catalog: Catalog, frames: RecordRefs) -> Rows:
    payloads, bad_rows = codec().payloads(frames.buffers, frames.table)
    if bad_rows:
        _explain(frames, bad_rows, catalog, bytes)
    return Listed(payloads)


def _decode_untyped(
    catalog: Catalog, names: tuple[str, ...] | None, as_stored: bool, frames: RecordRefs
) -> Rows:
    stored, bad_rows = codec().records(frames.buffers, frames.table, names)
    if bad_rows:
        _explain(frames, bad_rows, catalog, lambda payload: examples.read_record(payload, names))
    if as_stored:
        return Listed(stored)
    records = [_flatten(record) for record in stored]
    faults = {}
    for row, (record, (features, lists)) in enumerate(zip(records, stored, strict=True)):
        if lists and (both := [key for key in lists if features.get(key) is not None]):
            faults[row] = Fault(
                FeatureError,
                f"{both[0]!r} names both a feature and a feature list",
                "Pass typed features, with Feature(key=..., sequence=True) for the list",
            )
        elif names and len(record) < len(names):
            faults[row] = _missing(next(n for n in names if n not in record), frames, row)
    if faults:
        raise RowFaults(faults)
    return Listed(records)


def _flatten(record: StoredRecord) -> dict[str, Any]:
    features, lists = record
    flat: dict[str, Any] = {key: value for key, value in features.items() if value is not None}
    for key, steps in lists.items():
        example = next((step for step in steps if step is not None), [])
        flat[key] = [example[:0] if step is None else step for step in steps]
    return flat


def _missing(name: str, frames: RecordRefs, row: int) -> Fault:
    present = describe_keys(examples.read_keys(frames.bytes_of(row)[HEADER_SIZE:-4]))
    return Fault(
        FeatureError,
        f"the feature {name!r} is missing; the record has {present}",
        "Correct the name, or pass typed features and give it a default",
    )


def _explain(
    frames: RecordRefs, rows: list[int], catalog: Catalog, parse: Callable[[bytes], object]
) -> NoReturn:
    faults = {}
    for row in rows:
        fault = frame_fault(frames, row, catalog)
        if fault is None:
            try:
                parse(frames.bytes_of(row)[HEADER_SIZE:-4])
            except examples.Unreadable as unreadable:
                fault = unreadable.fault
        # Releases of protobuf differ in what malformed bytes they let through.
        faults[row] = fault or examples.not_an_example().fault
    raise RowFaults(faults)
