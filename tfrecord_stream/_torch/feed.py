"""The dataset that a StreamLoader's workers really run."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from torch.utils.data import IterableDataset

from .._pipeline.checkpoint import Checkpoint
from .ipc.shared_ints import SharedInts
from .iterator import Parts, StreamIterator


def unchanged(value: Any) -> Any:
    return value


class Feed(IterableDataset[Any]):
    """Yields (step, is_empty, item) for every step of the pass that was posted last."""

    def __init__(self, parts: Parts) -> None:
        self._parts, self._board = parts, SharedInts(128)
        self._collate_fn: Callable[[Any], Any] = unchanged

    def post(
        self, start: Checkpoint, ranks: tuple[int, int], collate_fn: Callable[[Any], Any]
    ) -> None:
        """The rank is posted too: persistent workers may be older than the process group."""
        self._collate_fn = collate_fn
        cells, text = self._board.cells, json.dumps([start.flat(), *ranks])
        cells[:] = np.frombuffer(text.encode().ljust(cells.nbytes), np.int64)

    def __iter__(self) -> Iterator[tuple[int, bool, Any]]:
        # A copy now, parsed later: an error in __iter__ itself would kill a persistent worker.
        return self._run(self._board.cells.tobytes())

    def _run(self, posted: bytes) -> Iterator[tuple[int, bool, Any]]:
        start, rank, ranks = json.loads(posted)
        seat = self._parts.ranks.seat()._replace(rank=rank, ranks=ranks)
        iterator = StreamIterator(self._parts, Checkpoint.from_flat(start), seat)
        while True:
            try:
                step, is_empty, value = iterator.next_step()
            except StopIteration:
                return
            yield step, is_empty, None if is_empty else self._collate_fn(value)
