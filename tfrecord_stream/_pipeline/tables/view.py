"""`View`: rows that lie in several other tables."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from ..._core.arrays import Ints, groups, ints, stable_order
from ..._core.cached import cached_property
from ..._core.errors import Fault, Place, Refusal, RowFaults
from .. import columns
from ..misfit import Blame, blamed
from .base import NUMPY, Table, Tensors
from .columns import Columns
from .records import Records


class View(Table):
    """Row i is the next row of `tables[owners[i]]`. Each table is used up."""

    def __init__(self, tables: Mapping[int, Table], owners: Ints, is_mix: bool = False) -> None:
        """The owners of a mix are its streams, which stay apart until `Merge`."""
        self.tables, self.owners, self.is_mix = tables, owners, is_mix

    @cached_property
    def _indices(self) -> Ints:
        """Each row's number in its own table."""
        indices = np.empty_like(self.owners)
        for _, rows in groups(self.owners):
            indices[rows] = np.arange(len(rows))
        return indices

    @property
    def blame(self) -> Blame | None:
        """It holds no table, whose values would then outlive their batches."""
        blames, owners = {n: table.blame for n, table in self.tables.items()}, self.owners
        if not any(blames.values()):
            return None

        def blame(row: int) -> tuple[str, Place | None]:
            own = blames[int(owners[row])]
            return own(int((owners[:row] == owners[row]).sum())) if own else ("a batch", None)

        return blame

    def parts(self) -> Iterator[tuple[int, Table, Ints]]:
        """Each owner with its table and its rows."""
        return ((owner, self.tables[owner], rows) for owner, rows in groups(self.owners))

    def changed(self, change: Callable[[int, Table, Ints], Table]) -> View:
        """The same rows with other values. It raises the faults of all the tables together."""
        tables, faults = {}, dict[int, Fault]()
        for owner, table, rows in self.parts():
            try:
                tables[owner] = change(owner, table, rows)
            except RowFaults as failure:
                faults.update({int(rows[row]): fault for row, fault in failure.faults.items()})
        if faults:
            raise RowFaults(faults)
        return View(tables, self.owners, self.is_mix)

    def take(self, rows: Ints) -> Table:
        owners, indices = self.owners[rows], self._indices[rows]
        tables = {owner: self.tables[owner].take(indices[own]) for owner, own in groups(owners)}
        if len(tables) == 1 and not self.is_mix:
            return tables.popitem()[1]
        return View(tables, owners, self.is_mix)

    def parsed(self, tensors: Tensors = NUMPY) -> Table:
        return self.changed(lambda _, table, __: table.parsed())

    def copy(self) -> Table:
        return self.changed(lambda _, table, __: table.copy())

    def size(self) -> int:
        return sum(table.size() for table in self.tables.values())

    def row_bytes(self) -> int:
        counts = np.bincount(self.owners).tolist()
        size = sum(table.row_bytes() * counts[owner] for owner, table in self.tables.items())
        return int(size // max(1, len(self.owners)))

    def holds_records(self) -> bool:
        return any(table.holds_records() for table in self.tables.values())

    def records(self) -> list[Any]:
        records: list[Any] = self.in_order([table.records() for _, table, _ in self.parts()])
        return records

    def held(self) -> list[Any]:
        records: list[Any] = self.in_order([table.held() for _, table, _ in self.parts()])
        return records

    def columns(self, tensors: Tensors = NUMPY) -> Any:
        return self._as_one(tensors).columns(tensors)

    def batch(self, tensors: Tensors) -> Any:
        return self._as_one(tensors).batch(tensors)

    def split(self, bounds: list[int], tensors: Tensors) -> list[Table]:
        """Where long tables follow each other, only a batch that spans two is copied."""
        if self.is_mix:
            return super().split(bounds, tensors)
        if 2 * len(self.tables) >= len(bounds) or not self._is_sorted or self.holds_records():
            return self._as_one(tensors).split(bounds, tensors)
        whole: dict[int, Table] = {}
        for _, table, rows in self.parts():
            edges = ints(bounds) - rows[0]
            inside = np.flatnonzero((edges >= 0) & (edges <= len(rows))).tolist()
            own = table.split(edges[inside].tolist(), tensors) if len(inside) > 1 else []
            whole.update(zip(inside, own, strict=False))
        return [
            whole.get(n) or self.take(np.arange(start, stop)).split([0, stop - start], tensors)[0]
            for n, (start, stop) in enumerate(pairwise(bounds))
        ]

    def in_order(self, parts: Sequence[Any]) -> Any:
        """Puts together what each of `parts()` gave."""
        try:
            if self._is_sorted:
                return columns.join(parts)
            return columns.interleave(parts, np.argsort(stable_order(self.owners)))
        except Refusal as refusal:
            refusal.row = [int(rows[0]) for _, rows in groups(self.owners)][refusal.row]
            raise blamed(refusal, self.blame) from None

    @property
    def _is_sorted(self) -> bool:
        return bool((self.owners[1:] >= self.owners[:-1]).all())

    def _as_one(self, tensors: Tensors) -> Table:
        if self.holds_records():
            return Records(self.held(), self.blame)
        return Columns(self.in_order([table.columns(tensors) for _, table, _ in self.parts()]))


def join_tables(tables: Sequence[Table], sizes: Sequence[int]) -> Table:
    if len(tables) == 1:
        return tables[0]
    if merged := tables[0].merged(tables):
        return merged
    mixes = [table for table in tables if isinstance(table, View) and table.is_mix]
    if not mixes:
        return View(dict(enumerate(tables)), np.repeat(np.arange(len(tables)), ints(sizes)))
    streams: dict[int, list[tuple[Table, int]]] = {}
    for mix in mixes:
        for stream, table, rows in mix.parts():
            streams.setdefault(stream, []).append((table, len(rows)))
    joined = {stream: join_tables(*zip(*own, strict=True)) for stream, own in streams.items()}
    return View(joined, np.concatenate([mix.owners for mix in mixes]), is_mix=True)
