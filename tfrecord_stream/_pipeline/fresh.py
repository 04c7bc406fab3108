"""Chooses the lanes and the windows of a fresh epoch."""

from __future__ import annotations

from msgspec.structs import replace

from .._core.features import as_given
from .._order.spec import OrderSpec, Phase
from .._order.state import State
from .mix import Mix
from .pipeline import Pipeline
from .source import Source

# Parsed, a list of whole numbers takes about this many times the bytes that it is stored in.
_PARSED_GROWTH = 4


def fresh_state(pipeline: Pipeline, epoch: int, readers: int) -> State:
    """`readers` counts the workers of all ranks."""
    lanes = 1 if has_one_order(pipeline) else pipeline.options.lanes or readers
    run = pipeline.batch_size or 1
    order = fresh_order(pipeline, epoch, lanes, pipeline.tuning.window_bytes)
    return State.fresh(replace(order, run=run) if pipeline.is_plain else order, epoch, run)


def has_one_order(pipeline: Pipeline) -> bool:
    """Whether all readers pick their rows out of one lane.

    File order demands that. Records in a global shuffle allow it, as they are read singly anyway.
    """
    source, shuffle = pipeline.source, pipeline.options.shuffle
    is_single = isinstance(source, Source) and len(source.groups) == 1 and source.has_offsets
    return is_single and (not shuffle or (shuffle == "global" and pipeline.is_plain))


def fresh_order(stream: Pipeline, epoch: int, lanes: int, budget: int) -> OrderSpec:
    """`budget` is the bytes that one of its windows may take."""
    source = stream.source
    if isinstance(source, Source):
        if stream.episode_bytes:
            return _of_episodes(source, stream.episode_bytes, epoch, lanes, budget)
        return source.fresh_order(epoch, lanes, budget // growth(stream))
    share = stream_budget(source, budget)
    streams = {
        name: fresh_order(each, epoch, lanes, share) for name, each in source.streams.items()
    }
    window = min(
        max(1, budget // source.record_bytes),
        sum(streams[name].window * streams[name].span for name in source.periods),
        source.tuning.window_records,
    )
    options, nothing = source.options, [0] * lanes
    phase = Phase(source.periods, nothing, dict.fromkeys(streams, nothing))
    numbers = options.seed, epoch, options.shuffle, options.stop
    return OrderSpec(*numbers, "none", lanes, 1, window, 1, streams=streams, phases=(phase,))


def _of_episodes(source: Source, held: int, epoch: int, lanes: int, budget: int) -> OrderSpec:
    """A window is read in several parts, each of which shrinks as it is unrolled."""
    options, size, tuning = source.options, source.record_bytes, source.tuning
    fitting = min(budget // held, budget * tuning.referenced_windows // size, tuning.window_records)
    if options.stop == "never" and source.records:
        fitting = min(fitting, -(-source.records // lanes))
    part = max(1, min(budget // tuning.reads_per_window // max(size, held), fitting))
    episodes = options.shuffle_buffer or (max(1, fitting) if options.shuffle else part)
    span = -(-episodes // part)
    order = source.fresh_order(epoch, lanes, tuning.window_bytes)
    return replace(order, window=-(-episodes // span), span=span)


def stream_budget(mix: Mix, budget: int) -> int:
    return max(budget // len(mix.periods), mix.tuning.smallest_window_bytes)


def growth(stream: Pipeline) -> int:
    """How many times their stored size the records of a window may take."""
    features = getattr(stream.source, "selection", "raw")
    if not stream.window_steps or features == "raw":
        return 1
    typed = list(map(as_given, features.values())) if isinstance(features, dict) else None
    has_lists = not typed or any(f.type == "int" and (f.shape or f.sequence) for f in typed)
    return _PARSED_GROWTH if has_lists else 1
