"""Says where each of a pipeline's steps runs: on a lane's windows, or later on the batches."""

from __future__ import annotations

import functools
import itertools
from collections import defaultdict
from dataclasses import replace

from .._order.spec import OrderSpec
from .mix import Mix
from .pipeline import Pipeline
from .steps.base import Context, Parse, Step, Steps
from .steps.batch_by_length import Mask
from .steps.merge import Merge, Within


def window_steps(stream: Pipeline, order: OrderSpec, context: Context) -> Steps:
    own = _named(stream, order, context)[: len(stream.window_steps)]
    return own and [(Parse(), context), *_merging(stream, order, context), *own]


def batch_steps(pipeline: Pipeline, order: OrderSpec, context: Context) -> Steps:
    mask = [(Mask(), replace(context, name="mask"))] * pipeline.is_by_length
    return [(Parse(), context), *mask, *_later_steps(pipeline, order, context)]


def _later_steps(stream: Pipeline, order: OrderSpec, context: Context) -> Steps:
    """What is left to do to the rows that its lanes give."""
    own = _named(stream, order, context)[len(stream.window_steps) :]
    return own if stream.window_steps else _merging(stream, order, context) + own


def _named(stream: Pipeline, order: OrderSpec, context: Context) -> Steps:
    key = functools.partial(stream.key, order)
    return [
        (step, replace(context, key=key, name=f"{stream.title}step {number}, {step}"))
        for number, step in enumerate(stream.steps, 1)
    ]


def _merging(stream: Pipeline, order: OrderSpec, context: Context) -> Steps:
    if not isinstance(mix := stream.source, Mix):
        return []
    # The streams' steps go side by side, so that those that run ahead do so together.
    levels = defaultdict[tuple[int, int], dict[int, tuple[Step, Context]]](dict)
    for number, (name, inner) in enumerate(mix.streams.items()):
        steps = _later_steps(inner, order.streams[name], context) if name in order.streams else []
        stage = 0
        for is_parallel, own in itertools.groupby(steps, key=lambda each: each[0].is_parallel):
            stage += stage % 2 == is_parallel
            for level, step in enumerate(own):
                levels[stage, level][number] = step
    within: Steps = [(Within(levels[key]), replace(context, name="")) for key in sorted(levels)]
    merge = Merge(tuple(mix.streams), mix.source_key)
    return [*within, (merge, replace(context, name=f"{stream.title}mix"))]
