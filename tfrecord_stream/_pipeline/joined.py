"""Tables whose rows lie in several other tables."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from .._core.arrays import Ints, groups, ints
from .._core.cached import cached_property
from .._core.errors import Fault, Place, RowFaults
from . import columns
from .misfit import Blame, Misfit
from .rows import NUMPY, Columns, Records, Rows, Table, Tensors


class Joined(Table):
    """Row i is the next row of `tables[owners[i]]`. Each table is used up."""

    def __init__(self, tables: Mapping[int, Table], owners: Ints) -> None:
        self.tables, self.owners = tables, owners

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

    def changed(self, change: Callable[[int, Table, Ints], Table]) -> Joined:
        """The same rows with other values. It raises the faults of all the tables together."""
        tables, faults = {}, dict[int, Fault]()
        for owner, table, rows in self.parts():
            try:
                tables[owner] = change(owner, table, rows)
            except RowFaults as failure:
                faults.update({int(rows[row]): fault for row, fault in failure.faults.items()})
        if faults:
            raise RowFaults(faults)
        return type(self)(tables, self.owners)

    def take(self, rows: Ints) -> Table:
        taken = self._taken(rows)
        return next(iter(taken.tables.values())) if len(taken.tables) == 1 else taken

    def parsed(self, tensors: Tensors = NUMPY) -> Table:
        return self.changed(lambda _, table, __: table.parsed())

    def copy(self) -> Table:
        return self.changed(lambda _, table, __: table.copy())

    def size(self) -> int:
        return sum(table.size() for table in self.tables.values())

    def row_bytes(self) -> int:
        sizes = [table.row_bytes() for table in self.tables.values()]
        return max(sizes, default=0) if all(sizes) else 0

    def holds_records(self) -> bool:
        return any(table.holds_records() for table in self.tables.values())

    def records(self) -> list[Any]:
        records: list[Any] = self.in_order([table.records() for _, table, _ in self.parts()])
        return records

    def held(self) -> list[Any]:
        records: list[Any] = self.in_order([table.held() for _, table, _ in self.parts()])
        return records

    def columns(self, tensors: Tensors = NUMPY) -> Any:
        if self.holds_records():
            return columns.to_numpy(self.batch(tensors))
        return self.in_order([table.columns(tensors) for _, table, _ in self.parts()])

    def batch(self, tensors: Tensors) -> Any:
        if self.holds_records():
            return Records(self.held(), self.blame).batch(tensors)
        return super().batch(tensors)

    def split(self, bounds: list[int], tensors: Tensors) -> list[Table]:
        """Where the tables follow each other, only a batch that spans two is copied."""
        if self.holds_records() or not self._is_sorted:
            return super().split(bounds, tensors)
        pieces: list[list[Any]] = [[] for _ in bounds[1:]]
        # The row at which each piece starts.
        starts: list[list[int]] = [[] for _ in pieces]
        for _, table, rows in self.parts():
            edges = (ints(bounds) - rows[0]).clip(0, len(rows))
            filled = np.flatnonzero(np.diff(edges)).tolist()
            own = columns.cut(table.columns(tensors), [*edges[filled].tolist(), len(rows)])
            for batch, piece in zip(filled, own, strict=True):
                pieces[batch].append(piece)
                starts[batch].append(max(bounds[batch], rows[0]))
        tables: list[Table] = []
        for each, firsts in zip(pieces, starts, strict=True):
            try:
                tables.append(Columns(columns.join(each)) if each else Records([]))
            except Misfit as misfit:
                raise self._blamed(misfit, firsts) from None
        return tables

    def in_order(self, parts: Sequence[Any]) -> Any:
        """Puts together what each of `parts()` gave."""
        try:
            if self._is_sorted:
                return columns.join(parts)
            return columns.interleave(parts, [rows for _, rows in groups(self.owners)])
        except Misfit as misfit:
            raise self._blamed(misfit, [rows[0] for _, rows in groups(self.owners)]) from None

    def _blamed(self, misfit: Misfit, firsts: Sequence[int]) -> Exception:
        """`firsts` has the first row of each of the parts that were joined."""
        misfit.row = int(firsts[misfit.row])
        return misfit.blamed(self.blame)

    @cached_property
    def _is_sorted(self) -> bool:
        return bool((self.owners[1:] >= self.owners[:-1]).all())

    def _taken(self, rows: Ints) -> Joined:
        owners, indices = self.owners[rows], self._indices[rows]
        tables = {owner: self.tables[owner].take(indices[own]) for owner, own in groups(owners)}
        return type(self)(tables, owners)


class Mixed(Joined):
    """The rows of a mix, whose owners are its streams. They stay apart until `Merge`."""

    def take(self, rows: Ints) -> Table:
        return self._taken(rows)

    def split(self, bounds: list[int], tensors: Tensors) -> list[Table]:
        return [self.take(np.arange(*bounds[n : n + 2])) for n in range(len(bounds) - 1)]


def no_rows() -> Rows:
    return Rows(Records([]), np.empty((0, 3), dtype=np.int64), ints([]))


def concat_rows(parts: Sequence[Rows]) -> Rows:
    """One after the other. It copies values only where a table asks for that."""
    parts = [part for part in parts if len(part)]
    if len(parts) < 2:
        return parts[0] if parts else no_rows()
    origins = [part.origins for part in parts]
    if len({each.shape[1] for each in origins}) > 1:  # Only some have been unrolled.
        origins = [np.column_stack([each, np.full(len(each), -1)])[:, :4] for each in origins]
    return Rows(
        join_tables([part.table for part in parts], list(map(len, parts))),
        np.concatenate(origins),
        np.concatenate([part.positions for part in parts]),
    )


def join_tables(tables: Sequence[Table], sizes: Sequence[int]) -> Table:
    if len(tables) == 1:
        return tables[0]
    if merged := tables[0].merged(tables):
        return merged
    mixes = [table for table in tables if isinstance(table, Mixed)]
    if not mixes:
        return Joined(dict(enumerate(tables)), np.repeat(np.arange(len(tables)), ints(sizes)))
    streams: dict[int, list[tuple[Table, int]]] = {}
    for mix in mixes:
        for stream, table, rows in mix.parts():
            streams.setdefault(stream, []).append((table, len(rows)))
    joined = {stream: join_tables(*zip(*own, strict=True)) for stream, own in streams.items()}
    return Mixed(joined, np.concatenate([mix.owners for mix in mixes]))
