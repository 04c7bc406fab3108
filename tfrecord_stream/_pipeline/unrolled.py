"""The steps of episodes as a table. Each value is held once, however many rows show it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._core.arrays import Ints, bounds_of, ints
from .._core.errors import Fault, RowFaults
from .._core.ragged import Ragged
from . import columns
from .misfit import Blame, Misfit, Path
from .outline import outline_of_batch
from .references import References, size_of
from .rows import NUMPY, Columns, Table, Tensors
from .shaping import rows_of

_SAMPLED = 16


@dataclass(frozen=True)
class Unrolled(Table):
    # A member of the group has a row for each step, and any other feature one for each episode.
    values: dict[Path, Any]
    # Each member's key in `offsets`, or None.
    members: dict[Path, str | None]
    offsets: Mapping[str, Sequence[int]]
    # Where each episode's steps begin.
    bounds: Ints
    references: References | None
    # The step that each row stands for, counted through all the episodes.
    steps: Ints
    # For each episode.
    episode_blame: Blame | None = None

    @property
    def blame(self) -> Blame | None:
        blame, bounds, steps = self.episode_blame, self.bounds, self.steps
        return blame and (lambda row: blame(int(bounds.searchsorted(steps[row], "right")) - 1))

    def take(self, rows: Ints) -> Table:
        return replace(self, steps=self.steps[rows])

    def parsed(self, tensors: Tensors = NUMPY) -> Table:
        return Columns(self.columns(), blame=self.blame)

    def row_bytes(self) -> int:
        widths = {path: len(self.offsets[key]) for path, key in self.members.items() if key}
        return sum(widths.get(path, 1) * _mean_size(each) for path, each in self.values.items())

    def records(self) -> list[Any]:
        return columns.split(self.columns())

    def columns(self, tensors: Tensors = NUMPY) -> Any:
        episodes = self.bounds.searchsorted(self.steps, side="right") - 1
        firsts, lasts = self.bounds[episodes, None], self.bounds[episodes + 1, None] - 1
        steps: dict[str | None, Ints] = {None: self.steps}
        masks, flat, faults = {}, {}, dict[int, Fault]()
        for key, offsets in self.offsets.items():
            wanted = self.steps[:, None] + ints(offsets)
            steps[key] = wanted.clip(firsts, lasts)
            masks[f"{key}_valid"] = steps[key] == wanted
        for path, column in self.values.items():
            try:
                is_member = path in self.members
                flat[path] = (
                    self._member(path, steps[self.members[path]])
                    if is_member
                    else columns.take(column, episodes)
                )
            except RowFaults as failure:
                faults = failure.faults | faults
        if faults:
            raise RowFaults(faults)
        return _nested(flat) | masks

    def merged(self, tables: Sequence[Table]) -> Table | None:
        """A batch would otherwise be gathered from nearly as many tables as it has rows."""
        parts = [table for table in tables if isinstance(table, Unrolled)]
        outline = outline_of_batch(self.values)
        if len(parts) < len(tables) or any(outline_of_batch(p.values) != outline for p in parts):
            return None
        try:
            values = columns.join([part.values for part in parts])
        except Misfit:  # The batch in which they meet will say so.
            return None
        starts = bounds_of([part.bounds[-1] for part in parts])[:-1]
        blames = [(part.episode_blame, n) for part in parts for n in range(len(part.bounds) - 1)]
        known = [(blame, n) for blame, n in blames if blame]
        return replace(
            self,
            values=values,
            episode_blame=(lambda n: known[n][0](known[n][1])) if known == blames else None,
            bounds=bounds_of(np.concatenate([np.diff(part.bounds) for part in parts])),
            steps=np.concatenate([p.steps + n for p, n in zip(parts, starts, strict=True)]),
        )

    def _member(self, path: Path, steps: Ints) -> Any:
        taken, width = columns.take(self.values[path], steps.ravel()), steps.size // len(steps)
        if self.references and isinstance(taken, list) and isinstance(taken[0], bytes):
            taken = self.references.follow("/".join(path), taken, width)
        if steps.ndim == 1:
            return taken
        if isinstance(taken, Ragged):
            return Ragged(taken, np.arange(len(steps) + 1) * width)
        if isinstance(taken, list):
            return rows_of(taken, (width,))
        return taken.reshape(*steps.shape, *taken.shape[1:])


def flattened(values: Mapping[str, Any], within: Path = ()) -> dict[Path, Any]:
    flat: dict[Path, Any] = {}
    for name, value in values.items():
        path = (*within, name)
        flat |= flattened(value, path) if isinstance(value, Mapping) else {path: value}
    return flat


def _mean_size(column: Any) -> int:
    if isinstance(column, list) and column and isinstance(column[0], bytes):
        sample = column[:: -(-len(column) // _SAMPLED)]
        return sum(map(size_of, sample)) // len(sample)
    return columns.bytes_in(column) // max(1, len(column))


def _nested(flat: Mapping[Path, Any]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for (*outer, name), value in flat.items():
        inner = values
        for key in outer:
            inner = inner.setdefault(key, {})
        inner[name] = value
    return values
