"""Deals the positions of a pass to ranks, in equal numbers of steps."""

from __future__ import annotations

import numpy as np

from .._core.arrays import Ints
from .spec import LastBatch


class BatchSchedule:
    """Positions from `start` up to `end`, or for `steps` steps, or for ever.

    The rule looks only at what is left, so dealing again from the start of any step gives the same
    batches.
    """

    def __init__(
        self,
        start: int,
        end: int | None,
        size: int,
        ranks: int,
        last_batch: LastBatch,
        steps: int | None = None,
    ) -> None:
        self._start, self._end, self._size, self.ranks = start, end, size, ranks
        self.steps = steps
        self.repeats = 0
        # The records in each step after the full ones.
        self._tail: list[int] = []
        if end is None:
            return
        full, rest = divmod(max(0, end - start), size * ranks)
        if rest and last_batch != "drop":
            self._tail = [rest]
            if rest < ranks and last_batch != "pad":
                if full and size > 1:
                    full, pooled = full - 1, size * ranks + rest
                    self._tail = [pooled - pooled // 2, pooled // 2]
                else:
                    self.repeats = ranks - rest
        self.steps = full + len(self._tail)

    def position(self, step: int) -> int:
        """Where `step` begins: everything before it has been dealt."""
        full = step if self.steps is None else min(step, self.steps - len(self._tail))
        return self._start + full * self._size * self.ranks + sum(self._tail[: step - full])

    def batches(self, steps: Ints, rank: int) -> tuple[Ints, Ints]:
        """The first position and the size of the rank's batch in each step.

        A size is 0 only under "pad".
        """
        firsts = self._start + (steps * self.ranks + rank) * self._size
        sizes = np.full_like(firsts, self._size)
        for step, records in enumerate(self._tail, (self.steps or 0) - len(self._tail)):
            each, extra = divmod(records, self.ranks)
            first, size = (
                self.position(step) + each * rank + min(rank, extra),
                each + (rank < extra),
            )
            if self.repeats and not size and self._end:
                first, size = (rank - extra) % self._end, 1
            firsts[steps == step], sizes[steps == step] = first, size
        return firsts, sizes
