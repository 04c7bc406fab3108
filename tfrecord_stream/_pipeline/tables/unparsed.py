"""`Unparsed`: records that have been found, and have yet to be checked and parsed."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from ..._core.arrays import Ints
from ..._storage.records.gather import Gather
from ..._storage.records.refs import RecordRefs
from ..decoding import Decode, TypedDecoder
from .base import NUMPY, Table, Tensors


class Unparsed(Table):
    def __init__(self, found: RecordRefs | Gather, decode: Decode, is_large: bool) -> None:
        """A large record is best read while it is parsed, which saves a copy."""
        self._found, self._decode, self._is_large = found, decode, is_large

    def parsed(self, tensors: Tensors = NUMPY) -> Table:
        found, decode = self._found, self._decode
        if self._is_large and isinstance(found, Gather) and isinstance(decode, TypedDecoder):
            take_room = tensors.room if decode.has_single_strings else None
            room = take_room(len(found), found.size()) if take_room else None
            if table := found.lend(functools.partial(decode.from_files, room)):
                return table
        return decode(self._refs())

    def take(self, rows: Ints) -> Table:
        return Unparsed(self._found.take(rows), self._decode, self._is_large)

    def copy(self) -> Table:
        return Unparsed(self._refs().compacted(), self._decode, self._is_large)

    def merged(self, tables: Sequence[Table]) -> Table | None:
        """The records of several lanes or windows are then parsed in one call."""
        kind = type(self._found)
        parts: list[Any] = [each._found for each in tables if isinstance(each, Unparsed)]
        if list(map(type, parts)) != [kind] * len(tables):
            return None
        return Unparsed(kind.join(parts), self._decode, self._is_large)

    def sizes(self) -> Ints:
        """About the bytes of each record."""
        return self._found.sizes()

    def row_bytes(self) -> int:
        return int(self.sizes().sum()) // len(self._found) if len(self._found) else 0

    def records(self) -> list[Any]:
        return self.parsed().records()

    def columns(self, tensors: Tensors = NUMPY) -> Any:
        return self.parsed().columns(tensors)

    def _refs(self) -> RecordRefs:
        self._found = refs = self._found.frames()
        return refs
