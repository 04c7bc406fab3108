"""Turns frames into records and batches of NumPy values, as the `features` argument asks."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any, NoReturn, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .._codec import codec, examples
from .._codec.features import columns_of, with_placeholder
from .._codec.frames import explain_payload, explain_span
from .._codec.inference import describe_keys
from .._codec.interface import HEADER_SIZE, Absent, FileRanges, ParsedColumn, Parser, StoredRecord
from .._codec.strings import Strings
from .._core.errors import Fault, FeatureError, Refusal, RowFaults, TFRecordError
from .._core.features import (
    Feature,
    Selection,
    as_given,
    holds_strings,
    is_stack,
    members,
    nesting_of,
    unstacked,
)
from .._storage.framing.cursor import MAX_RECORD_BYTES
from .._storage.index.catalog import Catalog
from .._storage.io.names import shown
from .._storage.records.refs import FILE, OFFSET, RecordRefs
from .described import Described, holds_raw_array, how_to_read
from .folder_features import with_folders
from .nested import Nested, stored_parts
from .shaping import Flat, Shaped, rows_of
from .stacks import Stacked
from .tables.base import Table
from .tables.columns import Columns
from .tables.records import Records
from .tensors import TensorColumn, misread_tensors

Decode: TypeAlias = Callable[[RecordRefs], Table]


def make_decoder(selection: Selection, catalog: Catalog, *, as_stored: bool = False) -> Decode:
    """A thread-safe function that raises RowFaults unless every row is good.

    With `as_stored`, an untyped record is the pair of its features and its feature lists.
    """
    make = functools.partial(_stored_decoder, catalog, as_stored)
    return make(selection) if as_stored else with_folders(selection, catalog, make)


def _stored_decoder(catalog: Catalog, as_stored: bool, selection: Selection) -> Decode:
    if selection == "raw":
        return functools.partial(_decode_payloads, catalog)
    if isinstance(selection, dict):
        return TypedDecoder(selection, catalog)
    return functools.partial(_decode_untyped, catalog, selection, as_stored)


def locate(fault: Fault, frames: RecordRefs, row: int, catalog: Catalog) -> TFRecordError:
    file, record, offset = frames.table[row, FILE:].tolist()
    return fault.at(shown(catalog.info(file).path), record, offset)


def frame_fault(frames: RecordRefs, row: int, catalog: Catalog | None) -> Fault | None:
    """What is wrong with a row's framing, if anything."""
    file, record, offset = frames.table[row, FILE : OFFSET + 1].tolist()
    if fault := frames.faults.get((file, record)):
        return fault
    frame = frames.bytes_of(row)
    ends_file = catalog is not None and offset + len(frame) == catalog.sizes[file]
    return explain_span(frame[:HEADER_SIZE], len(frame), ends_file) or explain_payload(frame)


class TypedDecoder:
    def __init__(
        self,
        features: dict[str, Feature],
        catalog: Catalog | None,
        *,
        nullable: bool = False,
        exhaustive: bool = False,
        joins_strings: bool = False,
    ) -> None:
        """`column_of` and `Codec.ColumnParser` explain the options.

        Without a catalog, the frames lie in no file.
        """
        self._features = {name: as_given(feature) for name, feature in features.items()}
        self._declared, self._catalog, self._exhaustive = features, catalog, exhaustive
        columns = {
            name: [
                column
                for part in stored_parts(name, feature)
                for column in columns_of(name, part, nullable and not nesting_of(feature))
            ]
            for name, feature in features.items()
        }
        self._columns = [column for own in columns.values() for column in own]
        self._parts = {
            name: stored_parts(name, as_given(members(each)[0])) for name, each in features.items()
        }
        self._parser: Parser = codec().ColumnParser(self._columns, exhaustive, joins_strings)
        self._limit = limit = MAX_RECORD_BYTES if catalog is None else catalog.max_record_bytes
        self._tensors = {
            name: TensorColumn(name, with_placeholder(feature) if nullable else feature, limit)
            for name, feature in features.items()
            if feature.type == "tensor"
        }
        self.has_single_strings = any(
            each.type == "byte" and holds_strings(each) and not (each.shape or each.sequence)
            for each in self._features.values()
        )
        # Tables have dozens of features that need no more than their shape.
        self._plain = {name for name, feature in self._features.items() if _is_plain(feature)}
        self._described = None if catalog is None else Described(catalog)
        # Each feature's first column, which holds its values.
        self._firsts = {name: own[0] for name, own in columns.items()}

    def __call__(self, frames: RecordRefs) -> Table:
        return self.with_absent(frames)[0]

    def with_absent(self, frames: RecordRefs) -> tuple[Columns, dict[str, Absent]]:
        """Also where the values of nullable features are missing."""
        parsed, bad_rows = self._parser.parse(frames.buffers, frames.table)
        if bad_rows:
            _explain(frames, bad_rows, self._catalog, self._read_cells)
        return self._shape(parsed)

    def from_files(self, room: NDArray[np.uint8] | None, frames: FileRanges) -> Table | None:
        """Reads them while it parses. None if one is bad."""
        parsed, bad_rows = self._parser.parse_files(*frames, room)
        return None if bad_rows else self._shape(parsed)[0]

    def _read_cells(self, payload: bytes) -> object:
        try:
            return examples.read_cells(payload, self._columns, self._exhaustive)
        except Refusal as refusal:
            if remedy := self._described_remedy(refusal.key):
                refusal.remedy = remedy
            raise

    def _described_remedy(self, key: str | None) -> str | None:
        """For a raw array that the user has declared otherwise. No record tells its dtype."""
        for name, feature in unstacked(self._declared).items():
            stored = self._raw_arrays(name, feature) if key == (feature.key or name) else []
            if stored and not (holds_raw_array(feature) and feature.dtype == stored[0].dtype):
                return (
                    f"The schema file says that it holds the bytes of {stored[0].dtype} numbers. "
                    + how_to_read(stored, feature)
                )
        return None

    def _raw_arrays(self, name: str, feature: Feature) -> list[Feature]:
        return self._described.raw_arrays(name, feature) if self._described else []

    def _checked(self, name: str, flat: Flat) -> Flat:
        """What can only be told from a feature's values and its description together."""
        feature, column = self._declared[name], self._firsts[name]
        if column.joined and (faults := misread_tensors(name, feature, column, flat)):
            if not all(self._raw_arrays(name, each) for each in members(feature)):
                raise RowFaults(faults)
        elif column.type == "int" and feature.dtype == np.uint64 and (flat[0] < 0).any():
            # TFDS stores a uint64 as the int64 with the same bits.
            are_bits = self._described and all(
                any(each.dtype == np.uint64 for each in self._described.of(name, member))
                for member in members(feature)
            )
            return (flat[0].view(np.uint64), flat[1], flat[2]) if are_bits else flat
        return flat

    def _shape(self, parsed: list[ParsedColumn]) -> tuple[Columns, dict[str, Absent]]:
        unused = iter(parsed)
        batched, shapes, absent = {}, {}, {}
        for name, feature in self._features.items():
            column = next(unused)
            if column[3]:
                absent[name] = column[3]
            if name in self._plain:
                batched[name] = rows_of(column[0], feature.shape)
                continue
            shape, declared = functools.partial(self._shaped, name, unused), self._declared[name]
            flat = _flat(column)
            shaped = Stacked(declared.key, flat, shape) if is_stack(declared) else shape(flat)
            batched[name] = shaped.batched()
            if own := shaped.shapes():
                shapes[name] = own
        return Columns(batched, shapes=shapes), absent

    def _shaped(self, name: str, later: Iterator[ParsedColumn], flat: Flat) -> Shaped | Nested:
        """A feature that has several parts takes the others from `later`."""
        if name in self._tensors:
            return self._tensors[name].shaped(flat)
        feature, limit, (first, *others) = self._features[name], self._limit, self._parts[name]
        parts = [Shaped(name, first, self._checked(name, flat), limit)]
        parts += [Shaped(name, part, _flat(next(later)), limit) for part in others]
        return Nested(name, feature, parts, limit) if nesting_of(feature) else parts[0]


def _is_plain(feature: Feature) -> bool:
    is_numbers = feature.type in ("int", "float") and feature.dtype is None
    return is_numbers and not (feature.sequence or None in feature.shape or nesting_of(feature))


def _flat(column: ParsedColumn) -> Flat:
    values, cells, steps, _ = column
    return Strings(*values) if isinstance(values, tuple) else values, cells, steps


def _decode_payloads(catalog: Catalog, frames: RecordRefs) -> Table:
    payloads, bad_rows = codec().payloads(frames.buffers, frames.table)
    if bad_rows:
        _explain(frames, bad_rows, catalog, bytes)
    return Records(payloads)


def _decode_untyped(
    catalog: Catalog, names: tuple[str, ...] | None, as_stored: bool, frames: RecordRefs
) -> Table:
    stored, bad_rows = codec().records(frames.buffers, frames.table, names)
    if bad_rows:
        _explain(frames, bad_rows, catalog, lambda payload: examples.read_record(payload, names))
    if as_stored:
        return Records(stored)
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
    return Records(records)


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
    frames: RecordRefs, rows: list[int], catalog: Catalog | None, parse: Callable[[bytes], object]
) -> NoReturn:
    faults = {}
    for row in rows:
        fault = frame_fault(frames, row, catalog)
        if fault is None:
            try:
                parse(frames.bytes_of(row)[HEADER_SIZE:-4])
            except Refusal as refusal:
                fault = refusal.fault()
        # Releases of protobuf differ in what malformed bytes they let through.
        faults[row] = fault or examples.not_an_example().fault()
    raise RowFaults(faults)
