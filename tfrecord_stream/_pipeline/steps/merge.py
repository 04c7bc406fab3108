"""The steps that a mix adds: its streams' own last maps, and making one table of their rows."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ..._core.arrays import Ints
from ..._core.errors import ConfigError
from ..outline import Outline, outline_of_batch, outline_of_record, require_agreement
from ..rows import Rows
from ..tables.base import Table
from ..tables.columns import Columns
from ..tables.records import Records
from ..tables.view import View
from .base import Context, Step


@dataclass(frozen=True)
class Within(Step):
    """Runs the steps of each stream of a mix on that stream's rows."""

    kind = "within"
    # By the stream's number. All of them are parallel, or none is.
    steps: Mapping[int, tuple[Step, Context]]

    @property
    def is_parallel(self) -> bool:
        return next(iter(self.steps.values()))[0].is_parallel

    def apply(self, rows: Rows, context: Context) -> Rows:
        def change(stream: int, table: Table, own: Ints) -> Table:
            if stream not in self.steps:
                return table
            step, named = self.steps[stream]
            with named.meter.timing(named.name):
                return step.apply(Rows(table, rows.origins[own], rows.positions[own]), named).table

        assert isinstance(rows.table, View)
        return rows.holding(rows.table.changed(change))


@dataclass(frozen=True)
class Merge(Step):
    kind = "mix"
    is_bulk = True
    names: tuple[str, ...]
    source_key: str | None
    # The first stream that was seen in this pass. Two may never meet in one batch.
    _first: dict[None, tuple[str, Outline]] = field(default_factory=dict)

    def apply(self, rows: Rows, context: Context) -> Rows:
        mixed = rows.table
        assert isinstance(mixed, View)
        as_records, parts = mixed.holds_records(), []
        for stream, table, _ in mixed.parts():
            parts.append(part := table.held() if as_records else table.columns(context.tensors))
            outline = outline_of_record(part[0]) if as_records else outline_of_batch(part)
            own = self.names[stream], outline
            if (first := self._first.setdefault(None, own))[0] != own[0]:
                require_agreement(*first, *own)
            self._require_room(outline, part[0] if as_records else part)
        merged, key = mixed.in_order(parts), self.source_key
        are_made = all(table.blame for table in mixed.tables.values())
        blame = mixed.blame if are_made else context.blame(rows.origins)
        if not as_records:
            numbers = {key: mixed.owners.copy()} if key else {}
            return rows.holding(Columns(merged | numbers, blame=blame))
        if key:
            merged = [{**row, key: n} for row, n in zip(merged, mixed.owners, strict=True)]
        return rows.holding(Records(merged, blame))

    def _require_room(self, outline: Outline, value: Any) -> None:
        if self.source_key and (self.source_key in outline or not isinstance(value, Mapping)):
            raise ConfigError(
                f"source_key={self.source_key!r} needs rows that are dicts without that feature",
                remedy="Choose another name, or have each stream's map return a dict",
            )
