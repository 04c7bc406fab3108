"""Moves a loader past training steps without building their batches."""

from __future__ import annotations

import contextlib
from collections.abc import Callable

import numpy as np

from .._order.deal import Deal
from .._order.state import State
from . import epochs, fetching
from .loader_state import LoaderState
from .options import ReaderId
from .pipeline import Pipeline


def skipped(
    pipeline: Pipeline,
    state: LoaderState,
    count: int,
    ranks: int,
    start_of: Callable[[LoaderState], State],
) -> LoaderState:
    """After so many steps, in whichever epoch that is. `state` has delivered none."""
    while count:
        start = start_of(state)
        state, running = state.begun(start, deal := epochs.deal(pipeline, start, ranks))
        if deal.steps is None and not pipeline.is_endless:
            found, steps = _by_reading(pipeline, deal, count)
        else:
            found = steps = count if deal.steps is None else min(count, deal.steps)
        before, count = state.epoch, count - found
        state = state.delivered(running, steps - 1).used() if steps else state
        if count and state.epoch == before:
            state = state.finished(running)
        if not (found or start.position):  # All epochs may be empty.
            break
    return state


def _by_reading(pipeline: Pipeline, deal: Deal, count: int) -> tuple[int, int]:
    """How many of the items there are, and the steps up to the last. Lanes end unforeseen."""
    reader, found, steps = ReaderId(), 0, 0
    least = deal.size if pipeline.options.last_batch == "drop" else 1
    lanes = fetching.lanes_for(pipeline, deal, reader, pipeline.options.threads_for(reader))
    with contextlib.closing(lanes):
        for numbers, _, bounds, _ in fetching.tasks(lanes, deal, reader, 0, False, lambda: 1):
            for index in np.flatnonzero(np.diff(bounds) >= least).tolist():
                found, steps = found + 1, numbers[index] + 1
                if found == count:
                    return found, steps
    return found, steps
