"""The steps that a mix adds: its streams' own last maps, and making one table of their rows."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..._core.arrays import Ints
from ..._core.errors import ConfigError
from ..._core.ragged import Ragged, depth_of
from ..joined import Mixed
from ..rows import Columns, Records, Rows, Table
from .base import Context, Step
from .partial import NeedsFeatures

# By name, what is known of each feature: its "kind", "dtype" and "shape".
Outline = Mapping[str, Mapping[str, Any]]


@dataclass(frozen=True)
class Within(Step):
    """Runs a step on the rows of one stream of a mix."""

    kind = "within"
    stream: int
    step: Step

    @property
    def is_parallel(self) -> bool:
        return self.step.is_parallel

    def apply(self, rows: Rows, context: Context) -> Rows:
        def change(stream: int, table: Table, own: Ints) -> Table:
            if stream != self.stream:
                return table
            part = Rows(table, rows.origins[own], rows.positions[own])
            return self.step.apply(part, context).table

        assert isinstance(rows.table, Mixed)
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
        assert isinstance(mixed, Mixed)
        as_records, parts = mixed.holds_records(), []
        for stream, table, _ in mixed.parts():
            parts.append(part := table.records() if as_records else table.columns(context.tensors))
            outline = _of_record(part[0]) if as_records else _of_columns(part)
            own = self.names[stream], outline
            if (first := self._first.setdefault(None, own))[0] != own[0]:
                if context.unread and outline.keys() != first[1].keys():
                    raise NeedsFeatures(context.unread)
                require_agreement(*first, *own)
            self._require_room(outline, part[0] if as_records else part)
        merged, key = mixed.in_order(parts), self.source_key
        if not as_records:
            return rows.holding(Columns(merged | ({key: mixed.owners.copy()} if key else {})))
        if key:
            merged = [{**row, key: n} for row, n in zip(merged, mixed.owners, strict=True)]
        return rows.holding(Records(merged))

    def _require_room(self, outline: Outline, value: Any) -> None:
        if self.source_key and (self.source_key in outline or not isinstance(value, Mapping)):
            raise ConfigError(
                f"source_key={self.source_key!r} needs rows that are dicts without that feature",
                remedy="Choose another name, or have each stream's map return a dict",
            )


def require_agreement(name: str, outline: Outline, other_name: str, other: Outline) -> None:
    found = [f"only {name!r} has {key!r}" for key in outline if key not in other]
    found += [f"only {other_name!r} has {key!r}" for key in other if key not in outline]
    found += [
        f"the {aspect} of {key!r} is {value} in {name!r} and {other[key][aspect]} in {other_name!r}"
        for key, aspects in outline.items()
        for aspect, value in aspects.items()
        if other.get(key, {}).get(aspect, value) != value
    ]
    if found:
        raise ConfigError(
            f"The features of the mixed streams disagree: {'; '.join(found)}",
            remedy="Give the streams the same features, or make them alike with a map on each",
        )


def _of_columns(batch: Any) -> Outline:
    outline: dict[str, Any] = {}
    for name, column in batch.items():
        depth = 0
        while isinstance(column, Ragged):
            column, depth = column.values, depth + 1
        outline[name] = {"kind": _kind(depth)}
        if isinstance(column, dict):
            outline.update({f"{name}/{key}": each for key, each in _of_columns(column).items()})
        elif len(column) and hasattr(column, "shape"):
            outline[name].update(dtype=str(column.dtype), shape=tuple(column.shape[1:]))
        elif len(column):
            outline[name].update(dtype="bytes")
    return outline


def _of_record(record: Any) -> Outline:
    """Shapes may still differ from row to row, for a later map to even out."""
    outline: dict[str, Any] = {}
    for name, value in record.items() if isinstance(record, Mapping) else ():
        outline[name] = {"kind": _kind(depth_of(value))}
        if isinstance(value, dict):
            outline.update({f"{name}/{key}": each for key, each in _of_record(value).items()})
        elif isinstance(value, np.ndarray | np.generic) and value.size:
            outline[name].update(dtype=str(value.dtype))
        elif isinstance(value, bytes):
            outline[name].update(dtype="bytes")
    return outline


def _kind(depth: int) -> str:
    return "dense" if not depth else "ragged" if depth == 1 else f"ragged in {depth} levels"
