"""`batch_by_length`."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from ..._core.arrays import Ints, bounds_of, ints, ranges
from ..._core.errors import Fault, FeatureError, RowFaults
from ..._core.features import Feature
from ..._order.keyed import permutation
from ..rows import Rows
from ..sequences import sequences_of
from .base import Context, Step


@dataclass(frozen=True)
class BatchByLength(Step):
    kind = "batch_by_length"
    changes_count = needs_window = makes_batches = True
    feature: str
    max_tokens: int
    max_rows: int | None

    def __str__(self) -> str:
        rows = f", max_rows={self.max_rows}" if self.max_rows else ""
        return f"batch_by_length({self.feature!r}, max_tokens={self.max_tokens}{rows})"

    def signature(self) -> str:
        return (
            f"batch_by_length(feature={self.feature!r}, max_tokens={self.max_tokens}, "
            f"max_rows={self.max_rows})"
        )

    def needs(self, features: Mapping[str, Feature]) -> Iterable[str]:
        return (self.feature,)

    def row_bytes(self, before: int) -> int:
        return max(before, 8 * self.max_tokens)

    def apply(self, rows: Rows, context: Context) -> Rows:
        """Only finds the rows that fit no batch."""
        lengths = sequences_of(rows.table, self.feature, context.name).lengths
        if len(long := np.flatnonzero(lengths > self.max_tokens)):
            cause = f"values are more than a batch of {context.name} holds"
            remedy = "Raise max_tokens, or truncate or filter such rows before it"
            raise RowFaults(
                {n: Fault(FeatureError, f"{lengths[n]:,} {cause}", remedy) for n in long.tolist()}
            )
        return rows

    def group(self, rows: Rows, key: int | None) -> tuple[Rows, Ints]:
        """The rows batch by batch, and the batches' bounds. A key shuffles the batches."""
        lengths = sequences_of(rows.table, self.feature, "").lengths
        by_length, edges = np.argsort(-lengths, kind="stable"), [0]
        while edges[-1] < len(rows):
            fitting = self.max_tokens // max(1, int(lengths[by_length[edges[-1]]]))
            edges.append(min(edges[-1] + min(fitting, self.max_rows or fitting), len(rows)))
        starts, sizes = ints(edges[:-1]), np.diff(edges)
        if key is None:
            batches = np.argsort(np.minimum.reduceat(by_length, starts))
        else:
            batches = permutation(key, len(starts))
        chosen = by_length[ranges(starts[batches], sizes[batches])]
        return rows.take(chosen), bounds_of(sizes[batches])


@dataclass(frozen=True)
class Mask(Step):
    """What last_batch="pad" leaves to do for batches by length, which have no size to fill."""

    kind = "mask"
    makes_batches = True

    def apply(self, rows: Rows, context: Context) -> Rows:
        return dataclasses.replace(rows, valid=np.full(len(rows), not rows.is_filler))
