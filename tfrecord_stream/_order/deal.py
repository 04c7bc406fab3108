"""`Deal`: which positions each rank gets in each step, and where in the lanes those lie."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from .._core.arrays import Ints, bounds_of, groups, ints, ranges
from .._core.cached import cached_property
from .slots import Slots
from .spec import LastBatch
from .state import State

# The most runs that are sorted at once.
_SORTED_RUNS = 1 << 18


class Deal:
    """From the state's position up to `end`, or for `steps` steps, or for ever.

    All ranks take equal steps. The rule looks only at what is left, so dealing again from the start
    of any step gives the same batches.
    """

    def __init__(
        self,
        state: State,
        end: int | None,
        size: int,
        ranks: int,
        last_batch: LastBatch,
        steps: int | None = None,
        keeps_turns: bool = False,
    ) -> None:
        """If it `keeps_turns`, consecutive runs go to consecutive ranks, whatever that costs."""
        self._keeps_turns = keeps_turns
        self.state, self.end, self.size, self.ranks = state, end, size, ranks
        self.steps = steps
        # How many ranks get one of the first rows again in the last step.
        self.repeats = 0
        # The rows in each step after the full ones.
        self._tail: list[int] = []
        if end is None:
            return
        full, rest = divmod(max(0, end - state.position), size * ranks)
        if rest and last_batch != "drop":
            self._tail = [rest]
            if rest < ranks and last_batch != "pad":
                if full and size > 1:
                    full, pooled = full - 1, size * ranks + rest
                    self._tail = [pooled - pooled // 2, pooled // 2]
                else:
                    self.repeats = ranks - rest
        self.steps = full + len(self._tail)

    @cached_property
    def slots(self) -> Slots:
        return Slots(self.state)

    @property
    def regular_steps(self) -> int | None:
        """Those before the first that is smaller, or that holds a part of a split batch."""
        if self.steps is None:
            return None
        full, state = self.steps - len(self._tail), self.state
        whole = (state.tail[0].position - state.position) // self.ranks if state.tail else full
        return max(0, min(full, whole))

    def position(self, step: int) -> int:
        """Where `step` begins: everything before it has been dealt."""
        full = step if self.steps is None else min(step, self.steps - len(self._tail))
        return self.state.position + full * self.size * self.ranks + sum(self._tail[: step - full])

    def is_repeat(self, step: int, rank: int) -> bool:
        return step + 1 == self.steps and rank >= self.ranks - self.repeats

    def batches(self, steps: Ints, rank: int) -> tuple[Ints, Ints, Ints]:
        """A rank's positions as spans, each with its first and its count; and each batch's size.

        A step that is not regular must come alone. Its size may be 0 under "pad".
        """
        step = int(steps[0])
        if self.steps is not None and step >= self.steps - len(self._tail):
            each, extra = divmod(self._tail[step - self.steps], self.ranks)
            first, size = (
                self.position(step) + each * rank + min(rank, extra),
                each + (rank < extra),
            )
            if self.end and self.is_repeat(step, rank):
                first, size = (rank - extra) % self.end, 1
            return ints([first][:size]), ints([size][:size]), ints([size])
        starts = self.state.position + steps * self.ranks * self.size
        sizes = np.full_like(starts, self.size)
        if self._is_in_turn:
            return starts + rank * self.size, sizes, sizes
        parts = np.array_split(starts, -(-len(starts) * self._runs_in_step // _SORTED_RUNS))
        firsts, counts = np.concatenate([self._by_lane(part, rank) for part in parts], axis=1)
        return firsts, counts, sizes

    def locate(self, firsts: Ints, counts: Ints) -> Iterator[tuple[int, Ints, Ints]]:
        """Each lane that the spans touch, with the indices of its positions and their places."""
        if counts.sum() == len(counts):
            lanes, places = self.slots.locate(firsts)
            return ((lane, own, places[own]) for lane, own in groups(lanes))
        lanes, places = self.slots.locate(np.column_stack([firsts, firsts + counts - 1]).ravel())
        if ((lanes[::2] != lanes[1::2]) | (places[1::2] - places[::2] != counts - 1)).any():
            positions = ranges(firsts, counts)
            return self.locate(positions, np.ones_like(positions))
        starts, places = bounds_of(counts), places[::2]
        return (
            (lane, ranges(starts[own], counts[own]), ranges(places[own], counts[own]))
            for lane, own in groups(lanes[::2])
        )

    def lanes_of(self, rank: int, worker: int, workers: int) -> Ints:
        """Those that a reader's batches come from until one ends. Exact on one rank."""
        state, lanes = self.state, self.state.order.lanes
        if not self._is_in_turn:
            met = -(-lanes // min(self.ranks, self._runs_in_step - 1)) + 1
            return np.sort(np.roll(np.argsort(self._keys), -(rank * lanes // self.ranks))[:met])
        stride = math.gcd(lanes, self.ranks * workers) if self._is_aligned else 1
        first = (state.position - state.origin) // state.run + worker * self.ranks + rank
        return np.arange(first % stride, lanes, stride, dtype=np.int64)

    @property
    def _is_aligned(self) -> bool:
        state = self.state
        return self.size == state.run and not (state.position - state.origin) % state.run

    @cached_property
    def _is_in_turn(self) -> bool:
        """Whether the ranks get the batches in turn: if asked, or if they keep their lanes so."""
        fewer, more = sorted([self.state.order.lanes, self.ranks])
        return fewer == 1 or (self._is_aligned and (self._keeps_turns or not more % fewer))

    @property
    def _runs_in_step(self) -> int:
        """At most."""
        return -(-self.size * self.ranks // self.state.run) + 1

    @cached_property
    def _keys(self) -> Ints:
        """An order of the slots in which those of any one step are spread evenly.

        A step takes consecutive slots, beside whole rounds. So the n-th of its rows in this order
        always comes from about the same slot.
        """
        lanes = self.state.order.lanes
        taken = round(self.size * self.ranks / self.state.run) % lanes
        common = math.gcd(lanes, taken)
        period, slots = lanes // common, np.arange(lanes, dtype=np.int64)
        return slots % common * period + slots // common * pow(taken // common, -1, period) % period

    def _by_lane(self, starts: Ints, rank: int) -> Ints:
        """Sorts each step's rows by `_keys`, and gives the spans of the rank's part of them."""
        run, origin = self.state.run, self.state.origin
        starts = starts[:, None] - origin
        runs = starts // run + np.arange(self._runs_in_step)
        runs = np.take_along_axis(
            runs, np.argsort(self._keys[runs % len(self._keys)], kind="stable"), axis=1
        )
        firsts = np.maximum(runs * run, starts)
        counts = (np.minimum((runs + 1) * run, starts + self.size * self.ranks) - firsts).clip(0)
        before = counts.cumsum(axis=1) - counts - rank * self.size
        low, high = (-before).clip(0), np.minimum(counts, self.size - before)
        is_own = low < high
        spans = np.stack([(firsts + low)[is_own] + origin, (high - low)[is_own]])
        return spans[:, np.argsort(spans[0])]
