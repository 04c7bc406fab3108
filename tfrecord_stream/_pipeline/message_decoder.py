"""Runs the walker on frames, and nests its columns as their paths say."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.descriptor import Descriptor
from numpy.typing import NDArray

from .._codec.messages import Cause, Leaf, Tables
from .._codec.paths import MOST_DEPTH, Hop, is_repeated
from .._core.arrays import Ints
from .._core.errors import Fault, FeatureError, Remedy, RowFaults, damage
from .._core.features import Feature, is_stack
from .._core.ragged import Ragged
from .._storage.index.catalog import Catalog
from .._storage.records.refs import SIZE, START, RecordRefs
from .columns import Shapes
from .decoding import TypedDecoder, frame_fault
from .field_stacks import routes_of
from .fields import FieldColumn
from .shaping import owners
from .tables.columns import Columns

_CHECK = "Check that message= is the type that wrote it", Remedy.SKIP
_FRAMED = Leaf(None, is_framed=True)


class _Place(NamedTuple):
    """Where the walker puts a path's values."""

    path: str
    leaf: int
    # The repeated nodes on the way, and whether the last field is repeated too.
    nodes: list[int]
    is_list: bool

    @classmethod
    def add(cls, tables: Tables, hops: Sequence[Hop], leaf: Leaf) -> _Place:
        nodes = tables.add(hops, leaf)
        return cls(hops[-1].path, len(tables.leaves) - 1, nodes, is_repeated(hops[-1].field))

    def levels(self, of_leaves: list[Ints], of_nodes: list[Ints]) -> list[Ints]:
        """The offsets of each, from the outermost on."""
        return [of_nodes[node] for node in self.nodes] + [of_leaves[self.leaf]] * self.is_list


class MessageDecoder:
    """Thread-safe. It raises RowFaults unless every row is good."""

    def __init__(self, message: Descriptor, features: Mapping[str, str | Feature], limit: int):
        self._names, self._tables = list(features), Tables(message)
        self._fields: dict[str, list[tuple[_Place, FieldColumn]]] = {}
        self._stacks = {n for n, e in features.items() if isinstance(e, Feature) and is_stack(e)}
        groups: dict[str, tuple[list[Hop], dict[str, Feature]]] = {}
        for name, each in features.items():
            feature = None if isinstance(each, str) else each
            hops, key, fields = routes_of(message, name, each, limit)
            if key is None:
                self._fields[name] = [(_Place.add(self._tables, h, c.leaf), c) for h, c in fields]
                continue
            assert feature
            own = groups.setdefault(hops[-1].path if hops else "", (hops, {}))[1]
            own[name] = dataclasses.replace(feature, key=key)
        # The Example parser reads the features of those. Without a place, they are the records.
        self._examples = [
            (_Place.add(self._tables, hops, _FRAMED) if hops else None, TypedDecoder(own, None))
            for hops, own in groups.values()
        ]
        self._walker = self._tables.walker() if self._tables.leaves else None

    def __call__(self, frames: RecordRefs, catalog: Catalog | None) -> Columns:
        leaves, of_leaves, of_nodes, faults = (
            self._walker.walk(frames.buffers, frames.table) if self._walker else ([], [], [], [])
        )
        if faults:
            raise RowFaults({row: self._fault(frames, catalog, row, *why) for row, *why in faults})
        values, shapes = {}, dict[str, Shapes]()
        for name, fields in self._fields.items():
            parts = []
            for place, column in fields:
                levels = place.levels(of_leaves, of_nodes)
                outer = levels[: len(levels) - column.takes_a_level]
                with _in_rows(outer, ""):
                    cells, own = column.cells(leaves[place.leaf], levels[-1] if levels else None)
                parts.append(cells)
            values[name] = _nested(np.stack(parts, 1) if name in self._stacks else cells, outer)
            shapes |= {name: _nested_shapes(own, outer)} if own else {}
        for where, decoder in self._examples:
            levels = where.levels(of_leaves, of_nodes) if where else []
            with _in_rows(levels, f"in {where.path!r}, " if where else ""):
                table = decoder.with_absent(refs_of(*leaves[where.leaf]) if where else frames)[0]
            values |= {name: _nested(each, levels) for name, each in table.values.items()}
            shapes |= {name: _nested_shapes(each, levels) for name, each in table.shapes.items()}
        return Columns({name: values[name] for name in self._names}, shapes=shapes)

    def _fault(self, frames: RecordRefs, catalog: Catalog | None, row: int, *why: int) -> Fault:
        cause, node, number = why
        if cause == Cause.FRAME:
            return frame_fault(frames, row, catalog) or damage("its frame is damaged")
        root, owner = self._tables.nodes[0].message, self._tables.nodes[node]
        field = owner.message.fields_by_number.get(number)
        path = ".".join(filter(None, [owner.path, field.name if field else ""]))
        place = repr(path) if path else "the record"
        place += f", at its unknown field {number}," * bool(number and not field)
        words = {
            Cause.MALFORMED: f"{place} is cut short or malformed",
            Cause.WIRE_TYPE: f"{place} is stored as another type than is declared",
            Cause.TOO_DEEP: f"{place} nests more than {MOST_DEPTH} levels deep",
            Cause.OTHER_MESSAGE: "its fields are those of another message, such as an Example",
        }
        return Fault(FeatureError, f"it is no valid {root.name}: {words[Cause(cause)]}", _CHECK)


def refs_of(buffer: NDArray[np.uint8], bounds: Ints) -> RecordRefs:
    """Of frames that lie end to end, and in no file."""
    table = np.zeros((len(bounds) - 1, 6), dtype=np.int64)
    table[:, START], table[:, SIZE] = bounds[:-1], np.diff(bounds)
    return RecordRefs([buffer], table, {})


def examples_in(message: Descriptor, hops: Sequence[Hop], frames: RecordRefs) -> RecordRefs:
    """Those that the hops lead to, in the records that can be read."""
    if not hops:
        return frames
    (tables := Tables(message)).add(hops, _FRAMED)
    walker = tables.walker()
    bad = [row for row, *_ in walker.walk(frames.buffers, frames.table)[3]]
    return refs_of(*walker.walk(frames.buffers, np.delete(frames.table, bad, axis=0))[0][0])


def _nested(column: Any, levels: Sequence[Ints]) -> Any:
    for offsets in reversed(levels):
        column = Ragged(column, offsets)
    return column


def _nested_shapes(shapes: Shapes, levels: Sequence[Ints]) -> Shapes:
    return shapes._replace(found=_nested(shapes.found, levels))


@contextlib.contextmanager
def _in_rows(levels: Sequence[Ints], place: str) -> Iterator[None]:
    """Turns the faults of what lies inside the levels into those of its records."""
    try:
        yield
    except RowFaults as failure:
        raise in_rows(failure, levels, place) from None


def in_rows(failure: RowFaults, levels: Sequence[Ints], place: str) -> RowFaults:
    faults: dict[int, Fault] = {}
    for row, fault in sorted(failure.faults.items()):
        for offsets in reversed(levels):
            row = int(owners(offsets, row))
        faults.setdefault(row, fault._replace(cause=place + fault.cause))
    return RowFaults(faults)
