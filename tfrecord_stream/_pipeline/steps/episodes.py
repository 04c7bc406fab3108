"""The time steps of episodes. Each value is held once, however many rows show it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..._core.arrays import Ints, bounds_of, ints
from ..._core.errors import Fault, Refusal, RowFaults
from ..._core.ragged import Ragged
from .. import columns
from ..misfit import Path
from ..outline import outline_of_batch
from ..references import References, size_of
from ..shaping import owners, rows_of
from ..tables.columns import Plan

_SAMPLED = 16


@dataclass(frozen=True)
class Episodes(Plan):
    """Its rows are the steps, counted through all the episodes."""

    # A member of the group has a row for each step, and any other feature one for each episode.
    values: dict[Path, Any]
    # Each member's key in `offsets`, or None.
    members: dict[Path, str | None]
    offsets: Mapping[str, Sequence[int]]
    # Where each episode's steps begin.
    bounds: Ints
    references: References

    def __len__(self) -> int:
        return int(self.bounds[-1])

    def row_bytes(self) -> int:
        widths = {path: len(self.offsets[key]) for path, key in self.members.items() if key}
        return sum(widths.get(path, 1) * _mean_size(each) for path, each in self.values.items())

    def __getitem__(self, rows: Ints) -> dict[str, Any]:
        episodes = owners(self.bounds, rows)
        firsts, lasts = self.bounds[episodes, None], self.bounds[episodes + 1, None] - 1
        steps: dict[str | None, Ints] = {None: rows}
        masks, flat, faults = {}, {}, dict[int, Fault]()
        for key, offsets in self.offsets.items():
            wanted = rows[:, None] + ints(offsets)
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

    def joined(self, plans: Sequence[Episodes]) -> Plan | None:
        """A batch would otherwise be gathered from nearly as many tables as it has rows."""
        outline = outline_of_batch(self.values)
        if any(outline_of_batch(each.values) != outline for each in plans):
            return None
        try:
            values = columns.join([each.values for each in plans])
        except Refusal:  # The batch in which they meet will say so.
            return None
        lengths = np.concatenate([np.diff(each.bounds) for each in plans])
        return replace(self, values=values, bounds=bounds_of(lengths))

    def _member(self, path: Path, steps: Ints) -> Any:
        taken, width = columns.take(self.values[path], steps.ravel()), steps.size // len(steps)
        if isinstance(taken, list) and isinstance(taken[0], bytes):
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
