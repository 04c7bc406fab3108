"""`Unparsed`: records that have been found, and have yet to be checked and parsed."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from ..._core.arrays import Ints
from ..._storage.records.gather import Gather
from ..._storage.records.refs import RecordRefs
from ..decoding import Decode, TypedDecoder
from ..numbering import Number
from .base import NUMPY, Table, Tensors


class Unparsed(Table):
    def __init__(
        self, found: RecordRefs | Gather, decode: Decode, is_large: bool, number: Number | None
    ) -> None:
        """A large record is best read while it is parsed, which saves a copy."""
        self._found, self._decode, self._is_large, self._number = found, decode, is_large, number

    def parsed(self, tensors: Tensors = NUMPY) -> Table:
        found, decode, table = self._found, self._decode, None
        if self._is_large and isinstance(found, Gather) and isinstance(decode, TypedDecoder):
            take_room = tensors.room if decode.has_single_strings else None
            room = take_room(len(found), found.size()) if take_room else None
            table = found.lend(functools.partial(decode.from_files, room))
        table = table or decode(self._refs())
        return self._number(table, found.origins()) if self._number else table

    def take(self, rows: Ints) -> Table:
        return self._of(self._found.take(rows))

    def copy(self) -> Table:
        return self._of(self._refs().compacted())

    def merged(self, tables: Sequence[Table]) -> Table | None:
        """The records of several lanes or windows are then parsed in one call."""
        kind = type(self._found)
        parts: list[Any] = [each._found for each in tables if isinstance(each, Unparsed)]
        if list(map(type, parts)) != [kind] * len(tables):
            return None
        return self._of(kind.join(parts))

    def sizes(self) -> Ints:
        """About the bytes of each record."""
        return self._found.sizes()

    def offsets(self) -> Ints:
        """In their files. They may be -1 until the records have been read."""
        return self._found.origins()[:, 2]

    def row_bytes(self) -> int:
        return int(self.sizes().sum()) // len(self._found) if len(self._found) else 0

    def records(self) -> list[Any]:
        return self.parsed().records()

    def columns(self, tensors: Tensors = NUMPY) -> Any:
        return self.parsed().columns(tensors)

    def _of(self, found: RecordRefs | Gather) -> Table:
        return Unparsed(found, self._decode, self._is_large, self._number)

    def _refs(self) -> RecordRefs:
        self._found = refs = self._found.frames()
        return refs
