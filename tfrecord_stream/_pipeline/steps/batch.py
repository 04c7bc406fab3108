"""`batch`. The deal puts a batch's rows together, so all that is left here is padding."""

from __future__ import annotations

import dataclasses
from collections.abc import MutableMapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..._core.features import VALID
from ..rows import Rows
from ..tables.base import Tensors
from .base import Context, Step


@dataclass(frozen=True)
class Batch(Step):
    kind = "batch"
    makes_batches = True
    size: int

    def __str__(self) -> str:
        return f"batch({self.size})"

    def apply(self, rows: Rows, context: Context) -> Rows:
        """Fills the places that have no row with a copy of the first."""
        places = rows.dealt.searchsorted(rows.positions)
        chosen, valid = np.zeros(self.size, dtype=np.int64), np.zeros(self.size, dtype=bool)
        chosen[places] = np.arange(len(rows))
        valid[places] = not rows.is_filler
        padded = rows if len(rows) == self.size else rows.take(chosen)
        return dataclasses.replace(padded, valid=valid)


def with_mask(rows: Rows, tensors: Tensors) -> Any:
    """The batch as it is delivered."""
    batch = rows.batch(tensors)
    if rows.valid is not None:
        if not isinstance(batch, MutableMapping):
            raise TypeError(
                'last_batch="pad" puts its mask under the key tfs.VALID, but the batch is a '
                f"{type(batch).__name__}. Pass a transform that returns a dict."
            )
        batch.setdefault(VALID, tensors.wrap_array(rows.valid))
    return batch
