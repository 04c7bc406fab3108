"""`filter`."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..._core.errors import ConfigError, Fault, RowFaults
from .. import columns
from ..rows import Rows
from .base import Context, Interrupted
from .function import FunctionStep, inputs

# Where it keeps fewer than one row in so many, a copy is worth the memory that it frees.
_SPARSE = 4


@dataclass(frozen=True, kw_only=True)
class Filter(FunctionStep):
    kind = "filter"
    changes_count = True

    def apply(self, rows: Rows, context: Context) -> Rows:
        faults: dict[int, Fault] = {}
        if self.batched:
            mask = self._mask(rows, context)
        else:
            records = enumerate(map(inputs(rows), range(len(rows))))
            mask = [self._verdict(record, rows, row, context, faults) for row, record in records]
        kept = rows.take(np.flatnonzero(mask))
        kept = kept.holding(kept.table.compacted()) if len(kept) * _SPARSE < len(rows) else kept
        if faults:
            raise Interrupted(faults, kept, is_done=True)
        return kept

    def _mask(self, rows: Rows, context: Context) -> Any:
        result = self.call_on_batch(rows.table.batch(context.tensors), rows, context)
        mask = np.asarray(columns.to_numpy(result))
        if mask.shape != (len(rows),) or mask.dtype != bool:
            raise ConfigError(
                f"In {self.whereabouts(rows, 0, context)}: the function returned {mask.dtype} "
                f"values of the shape {mask.shape}, not a mask of {len(rows):,} bools",
                remedy="Return one bool for each row, as a comparison such as x > 0 gives",
            )
        return mask

    def _verdict(
        self, record: Any, rows: Rows, row: int, context: Context, faults: dict[int, Fault]
    ) -> bool:
        try:
            result = self.call_on(record, rows, row, context)
        except RowFaults as failure:
            faults |= failure.faults
            return False
        if math.prod(getattr(result, "shape", ())) == 1:
            return bool(result)
        raise ConfigError(
            f"In {self.whereabouts(rows, row, context)}: the function returned an array of the "
            f"shape {tuple(result.shape)}",
            remedy="Return one bool, as any() or all() gives",
        )
