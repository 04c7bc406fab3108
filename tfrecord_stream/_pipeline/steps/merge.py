"""The steps that a mix adds: its streams' own last maps, and making one table of their rows."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..._core.errors import ConfigError
from ..outline import Outline, outline_of_batch, outline_of_record, require_agreement
from ..rows import Rows, Skipped
from ..tables.columns import Columns
from ..tables.records import Records
from ..tables.view import View
from .base import Context, Step, run_step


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
        return self.run(rows, context, [])

    def run(self, rows: Rows, context: Context, skipped: list[Skipped]) -> Rows:
        """Each stream leaves out its own failed rows, so that no other's function runs twice."""
        mixed = rows.table
        assert isinstance(mixed, View)
        tables, is_kept = {}, np.ones(len(rows), dtype=bool)
        for stream, table, own in mixed.parts():
            made = Rows(table, rows.origins[own], rows.positions[own])
            if stream in self.steps:
                made = run_step(*self.steps[stream], made, skipped)
            if len(made) < len(own):
                is_kept[own] = np.isin(rows.positions[own], made.positions)
            if len(made):
                tables[stream] = made.table
        kept = rows if is_kept.all() else rows.take(np.flatnonzero(is_kept))
        return kept.holding(View(tables, mixed.owners[is_kept], mixed.is_mix))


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
