"""Turns NumPy batches into tensors."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from .._core.ragged import Ragged, convert, register_ragged
from .._pipeline.pipeline import Pipeline
from .._pipeline.tables.base import Tensors
from .collation import collate
from .ipc import segments, transport
from .views import slicer


def to_tensors(batch: Any) -> Any:
    """Without a copy."""
    if not isinstance(batch, dict):
        return batch
    wrap = torch.from_numpy if set(map(type, batch.values())) == {np.ndarray} else _tensors
    return dict(zip(batch, map(wrap, batch.values()), strict=True))


def for_sending(pipeline: Pipeline) -> Pipeline | None:
    """The same for a worker in which nothing looks at a batch. None if a step would.

    Its batches get their tensors and bytes objects when they arrive.
    """
    size = pipeline.batch_size
    is_plain = pipeline.is_plain and size and len(pipeline.steps) == 1
    if not is_plain or pipeline.options.last_batch == "pad":
        return None

    def room(rows: int, needed: int) -> NDArray[np.uint8] | None:
        """A segment holds one batch."""
        return segments.take(needed) if size and rows <= size else None

    return replace(pipeline, tensors=TORCH._replace(slicer=transport.slicer, room=room))


def _tensors(column: Any) -> Any:
    if isinstance(column, np.ndarray):
        return torch.from_numpy(column)
    return convert(column, _tensors) if isinstance(column, Ragged) else to_tensors(column)


register_ragged()  # Now, since a worker may be forked while a reading thread holds its lock.
TORCH = Tensors(to_tensors, collate, torch.from_numpy, slicer)
