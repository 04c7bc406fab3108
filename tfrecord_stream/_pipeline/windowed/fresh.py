"""Chooses the windows of a fresh epoch."""

from __future__ import annotations

import dataclasses

from ..._core.features import as_given
from ..._core.tuning import Tuning
from ..._order.row_order import Phase, StreamOrder
from ..._order.spec import OrderSpec
from ..chain import Chain, Mix
from ..source import Source

# Parsed, a list of whole numbers takes about this many times the bytes that it is stored in.
_PARSED_GROWTH = 4


def fresh_stream(chain: Chain, epoch: int, lanes: int, budget: int, tuning: Tuning) -> StreamOrder:
    """`budget` is the bytes that one of its windows may take."""
    source = chain.source
    if isinstance(source, Source):
        if chain.episode_bytes:
            return _of_episodes(source, chain.episode_bytes, epoch, lanes, budget, tuning)
        return StreamOrder(source.fresh_order(epoch, lanes, 1, budget // growth(chain)))
    share = stream_budget(source, budget, tuning)
    streams = {n: fresh_stream(s, epoch, lanes, share, tuning) for n, s in source.streams.items()}
    window = min(
        max(1, budget // source.record_bytes),
        sum(streams[name].spec.window * streams[name].span for name in source.periods),
        tuning.window_records,
    )
    options, nothing = source.options, [0] * lanes
    spec = OrderSpec(
        options.seed, epoch, options.shuffle, options.stop, "none", lanes, 1, window, 1
    )
    phase = Phase(source.periods, nothing, dict.fromkeys(streams, nothing))
    return StreamOrder(spec, streams=streams, phases=(phase,))


def _of_episodes(
    source: Source, held: int, epoch: int, lanes: int, budget: int, tuning: Tuning
) -> StreamOrder:
    """A window is read in several parts, each of which shrinks as it is unrolled."""
    options, size = source.options, source.record_bytes
    fitting = min(budget // held, budget * tuning.referenced_windows // size, tuning.window_records)
    if options.stop == "never" and source.records:
        fitting = min(fitting, -(-source.records // lanes))
    part = max(1, min(budget // tuning.reads_per_window // max(size, held), fitting))
    episodes = options.shuffle_buffer or (max(1, fitting) if options.shuffle else part)
    span = -(-episodes // part)
    spec = source.fresh_order(epoch, lanes, 1)
    return StreamOrder(dataclasses.replace(spec, window=-(-episodes // span)), span)


def stream_budget(mix: Mix, budget: int, tuning: Tuning) -> int:
    return max(budget // len(mix.periods), tuning.smallest_window_bytes)


def growth(chain: Chain) -> int:
    """How many times their stored size the records of a window may take."""
    features = getattr(chain.source, "selection", "raw")
    if not chain.window_steps or features == "raw":
        return 1
    typed = list(map(as_given, features.values())) if isinstance(features, dict) else None
    has_lists = not typed or any(f.type == "int" and (f.shape or f.sequence) for f in typed)
    return _PARSED_GROWTH if has_lists else 1
