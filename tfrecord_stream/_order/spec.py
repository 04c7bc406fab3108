"""The numbers that decide an order."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Literal, TypeAlias

import numpy as np

from .._core.arrays import Ints, bounds_of
from .._core.cached import cached_property
from .._core.draws import derive
from .keyed import Use

Shuffle: TypeAlias = bool | Literal["global"]
Stop: TypeAlias = Literal["all", "first", "never"]
LastBatch: TypeAlias = Literal["smaller", "drop", "pad"]
# What is known of the files: where each record starts, how many there are, or neither.
CountMode: TypeAlias = Literal["offsets", "counts", "none"]

_SHORTEST_PERIOD = 1 << 20
_LONGEST_PERIOD = 1 << 50


@dataclass(frozen=True)
class OrderSpec:
    seed: int
    epoch: int
    shuffle: Shuffle
    stop: Stop
    mode: CountMode
    lanes: int
    # Consecutive positions that come from one lane.
    run: int
    # Records that a lane shuffles together.
    window: int
    # Places from which a lane reads at once.
    tracks: int

    def key(self, use: Use, *parts: int) -> int:
        return derive(self.seed, self.epoch, use, *parts)

    def locate(self, positions: Ints) -> tuple[Ints, Ints]:
        """The lane of each position, and its place in that lane."""
        if self.lanes == 1:
            return np.zeros_like(positions), positions
        runs = positions // self.run  # NumPy's divmod is several times slower.
        rounds = runs // self.lanes
        return runs - rounds * self.lanes, positions + (rounds - runs) * self.run

    def span_of(self, firsts: Ints, sizes: Ints) -> tuple[int, range] | None:
        """The lane and the places of these batches, if they follow each other in one lane."""
        lanes, places = self.locate(np.concatenate([firsts, firsts + sizes - 1]))
        bounds = bounds_of(sizes) + places[0]
        follow = (places == np.concatenate([bounds[:-1], bounds[1:] - 1])) & (lanes == lanes[0])
        if not (follow.all() and sizes.all()):
            return None
        return int(lanes[0]), range(bounds[0], bounds[-1])


def periods_of(weights: Sequence[float | Fraction]) -> list[int]:
    """A source offers one record in each period, so a period is a quantised 1 / weight."""
    heaviest = Fraction(max(weights))
    return [
        min(round(_SHORTEST_PERIOD * heaviest / Fraction(weight)), _LONGEST_PERIOD)
        for weight in weights
    ]


class Sources:
    """Weighted groups of files. Source s owns the files from file_bounds[s] to the next bound."""

    def __init__(self, weights: Sequence[float | Fraction], file_bounds: Ints) -> None:
        self.file_bounds, self.periods = file_bounds, periods_of(weights)

    @classmethod
    def of_periods(cls, periods: Sequence[int], file_bounds: Ints) -> Sources:
        return cls([Fraction(1, period) for period in periods], file_bounds)

    @cached_property
    def _rate(self) -> int:
        return sum(_LONGEST_PERIOD // period for period in self.periods)

    def __len__(self) -> int:
        return len(self.periods)

    def files(self, source: int) -> slice:
        return slice(int(self.file_bounds[source]), int(self.file_bounds[source + 1]))

    def tracks(self, source: int, layout: OrderSpec) -> int:
        """The source's part of a lane's tracks, by weight."""
        return max(1, layout.tracks * (_LONGEST_PERIOD // self.periods[source]) // self._rate)
