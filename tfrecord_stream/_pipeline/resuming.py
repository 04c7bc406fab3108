"""Where a loader goes on from a stored state, in the saved order or with what has not been seen."""

from __future__ import annotations

from typing import Any, Literal, TypeAlias

import numpy as np
from msgspec.structs import replace

from .._core.warn import warn
from .._order.deal import Deal
from .._order.state import State
from . import epochs, state_formats, states
from .fresh import fresh_state
from .pipeline import Pipeline
from .sharing import Share
from .unseen import unseen

Resume: TypeAlias = Literal["exact", "unseen"]
# Times the work of a fresh job, above which an exact resume warns.
_COSTLY = 2.5
# The ranks, and the most steps, from which that is judged.
_SAMPLED_RANKS, _SAMPLED_STEPS = 8, 1024


def resumed(
    pipeline: Pipeline, given: Any, resume: Resume, ranks: int, workers: int, share: Share
) -> State:
    if resume == "unseen":
        saved = state_formats.opened(given)
        if not _is_exact_enough(pipeline, saved, ranks):
            return unseen(pipeline, saved, ranks, workers, share)
    state = states.fitted(pipeline, states.opened(pipeline, given), ranks)
    if resume == "exact" and (cost := _cost(pipeline, state, ranks, max(1, workers))) > _COSTLY:
        end = "For good" if pipeline.is_endless else "Until its epoch ends"
        warn(
            f"The saved order has {state.order.lanes} lanes and batches of {state.run}. {end}, "
            f"this job will run its steps about {cost:.1f} times as often as a fresh one would. "
            'For full speed in another order, pass resume="unseen" to StreamLoader.'
        )
    return state


def _is_exact_enough(pipeline: Pipeline, saved: State, ranks: int) -> bool:
    """Records are cheap to read in any order. And an epoch's split batches stay as they are."""
    is_ending = bool(saved.tail) and saved.position > saved.tail[0].position
    is_cheap = epochs.is_direct(pipeline, saved.order) and bool(saved.position)
    return (is_ending or is_cheap) and states.can_go_on(pipeline, saved, ranks)


def _cost(pipeline: Pipeline, state: State, ranks: int, workers: int) -> float:
    if not any(stream.window_steps for stream, _ in pipeline.walk(state.order)):
        return 1
    fresh = replace(fresh_state(pipeline, 0, ranks * workers), ranks=ranks)
    saved, new = (_readers_of_a_lane(pipeline, each, ranks, workers) for each in (state, fresh))
    return saved / new


def _readers_of_a_lane(pipeline: Pipeline, state: State, ranks: int, workers: int) -> float:
    """Each of them runs the steps on all of it."""
    state, size = replace(state, order=replace(state.order, lengths=None)), pipeline.batch_size or 1
    deal = Deal(state, None, size, ranks, "drop", None, epochs.keeps_turns(pipeline, state, ranks))
    lanes, met = state.order.lanes, []
    steps = workers * np.arange(min(4 * lanes * -(-state.run // size), _SAMPLED_STEPS))
    for rank in range(0, ranks, -(-ranks // _SAMPLED_RANKS)):
        firsts, counts, _ = deal.batches(steps, rank)
        met.append(sum(1 for _ in deal.locate(firsts, counts)))
    return sum(met) / len(met) * ranks * workers / lanes
