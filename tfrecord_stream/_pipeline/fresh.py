"""Chooses the lanes and the windows of a fresh epoch."""

from __future__ import annotations

import zlib

from msgspec.structs import replace

from .._core.draws import derive
from .._core.features import as_given
from .._order.spec import OrderSpec, Phase
from .._order.state import State
from .mix import Mix
from .pipeline import Pipeline
from .source import Source
from .steps.filter import Filter
from .steps.map import Map
from .steps.pack import Pack

# Parsed, a list of whole numbers takes about this many times the bytes that it is stored in.
_PARSED_GROWTH = 4
# Before `pack` or `batch_by_length`, a map is most likely a slow tokenizer, and a resume runs it
# over a window's beginning again. So such windows are this many times smaller.
_TOKENISED = 4
# Each window ends with a padded row, so it should give at least this many. A value takes at most
# about so many stored bytes, and a filter is taken to keep one row in so many.
_PACKED_ROWS, _STORED_VALUE_BYTES, _FILTERED = 32, 4, 4
# One part in so many of a mix's budget is divided evenly, since weights may change on a resume.
_EVEN_PART = 8
# A stream that gives less than one row in so many does not shorten the windows of its mix.
_MINOR_STREAM = 20
# Nor does any stream shorten them below this, or below the second for batches by length.
_SHORTEST_MIX, _SHORTEST_SORT = 256, 4096
_WHOLE = 1 << 60


def fresh_state(pipeline: Pipeline, epoch: int, readers: int) -> State:
    """`readers` counts the workers of all ranks."""
    lanes = fresh_lanes(pipeline, readers)
    run, budget = pipeline.batch_size or 1, pipeline.tuning.window_bytes
    if pipeline.is_plain:
        order = pipeline.sources[0].fresh_order(epoch, lanes, budget, ends_early(pipeline))
        order = replace(order, run=run, stripes=0)
    else:
        order = fresh_order(pipeline, epoch, lanes, budget)
    return State.fresh(order, epoch, run)


def fresh_lanes(pipeline: Pipeline, readers: int) -> int:
    return 1 if has_one_order(pipeline) else pipeline.options.lanes or readers


def has_one_order(pipeline: Pipeline) -> bool:
    """Whether all readers pick their rows out of one lane.

    File order demands that. Records in a global shuffle allow it, as they are read singly anyway.
    """
    source, shuffle = pipeline.source, pipeline.options.shuffle
    is_single = isinstance(source, Source) and len(source.groups) == 1 and source.has_offsets
    return is_single and (not shuffle or (shuffle == "global" and pipeline.is_plain))


def fresh_order(
    stream: Pipeline,
    epoch: int,
    lanes: int,
    budget: int,
    salt: int = 0,
    is_cut: bool = False,
    may_end: bool = False,
) -> OrderSpec:
    """Of a stream that has steps or is mixed. `budget` is the bytes that a window may take.

    It `is_cut` if the steps of a mix around it make rows by size. It `may_end` early if such a
    mix does.
    """
    source, steps = stream.source, stream.window_steps
    is_cut, may_end = is_cut or cuts_by_size(stream), may_end or ends_early(stream)
    if stream.has_maps and any(step.needs_window for step in steps) and not stream.episode_bytes:
        budget = max(1, budget // _TOKENISED)
    if not isinstance(source, Source):
        order = _of_mix(source, epoch, lanes, budget, salt, is_cut, may_end)
        shortest = _SHORTEST_SORT if stream.is_by_length else _SHORTEST_MIX
        cycles = (max(shortest, rows) for rows in _cycles(source, lanes))
        order = replace(order, window=min([order.window, *cycles]))
    elif stream.episode_bytes:
        order = _of_episodes(source, stream.episode_bytes, epoch, lanes, budget, may_end)
    else:
        stored = budget * source.record_bytes // parsed_bytes(stream, source)
        order = source.fresh_order(epoch, lanes, stored, may_end)
    if isinstance(source, Source) and source.options.shuffle_buffer:
        row_bytes = stream.episode_bytes or parsed_bytes(stream, source)
        budget = max(budget, order.window * order.span * row_bytes)
    elif not stream.episode_bytes and (lengths := [s.length for s in steps if isinstance(s, Pack)]):
        rows = _PACKED_ROWS * (_FILTERED if any(isinstance(s, Filter) for s in steps) else 1)
        least = rows * max(lengths) * _STORED_VALUE_BYTES // source.record_bytes
        order = replace(order, span=max(order.span, -(-least // order.window)))
    # Batches by length are sorted with all their values built.
    is_measured = stream.has_maps or (stream.is_by_length and bool(stream.episode_bytes))
    order = replace(order, budget=budget, is_measured=is_measured, salt=salt)
    return replace(order, balance="bytes" if is_cut else "records")


def stream_orders(
    mix: Mix, order: OrderSpec, names: list[str], budget: int, is_cut: bool, may_end: bool
) -> dict[str, OrderSpec]:
    """Fresh orders for these streams of the mix that has the `order`."""
    budgets = stream_budgets(mix, budget)
    return {
        name: fresh_order(
            *(mix.streams[name], order.epoch, order.lanes, budgets[name]),
            derive(order.seed, order.salt, zlib.crc32(name.encode())) >> 16,
            is_cut,
            may_end,
        )
        for name in names
    }


def stream_budgets(mix: Mix, budget: int) -> dict[str, int]:
    """By weight. A stream without one holds nothing now, and gets an even share for later."""
    even = budget // len(mix.periods)
    weighted = {name: budget * share // _WHOLE for name, share in _shares(mix).items()}
    return {
        name: max(1, (even + (_EVEN_PART - 1) * weighted.get(name, even)) // _EVEN_PART)
        for name in mix.streams
    }


def cuts_by_size(stream: Pipeline) -> bool:
    """Whether larger records are likely to give more rows."""
    return not all(isinstance(step, Filter | Map) for step in stream.window_steps)


def ends_early(stream: Pipeline) -> bool:
    """Whether a pass leaves out a part of some of its sources or streams."""
    source = stream.source
    parts = source.groups if isinstance(source, Source) else source.periods
    return stream.options.stop == "first" and len(parts) > 1


def _shares(mix: Mix) -> dict[str, int]:
    """Of the rows, in parts of `_WHOLE`."""
    rates = {name: _WHOLE // period for name, period in mix.periods.items()}
    total = sum(rates.values())
    return {name: rate * _WHOLE // total for name, rate in rates.items()}


def _cycles(mix: Mix, lanes: int) -> list[int]:
    """A lane's rows during one cycle of each endless stream. Steps should not mingle two."""
    streams = ((mix.streams[name], share) for name, share in _shares(mix).items())
    return [
        (stream.source.records * _WHOLE) // (lanes * share)
        for stream, share in streams
        if isinstance(stream.source, Source) and stream.source.records and stream.is_endless
        if share * _MINOR_STREAM >= _WHOLE and not cuts_by_size(stream)
    ]


def _of_mix(
    mix: Mix, epoch: int, lanes: int, budget: int, salt: int, is_cut: bool, may_end: bool
) -> OrderSpec:
    options, nothing = mix.options, [0] * lanes
    order = OrderSpec(options.seed, epoch, options.shuffle, options.stop, "none", lanes, 1, 1, 1)
    streams = stream_orders(
        mix, replace(order, salt=salt), list(mix.streams), budget, is_cut, may_end
    )
    sizes = {name: streams[name].window * streams[name].span for name in mix.periods}
    plain = (each for each in mix.streams.values() if each.is_plain)
    parsed = [_parsed_bytes(each, each.sources[0]) for each in plain]
    fitting = max(1, budget // max([mix.record_bytes, *parsed]))
    window = min(fitting, sum(sizes.values()), mix.tuning.window_records)
    phase = Phase(mix.periods, nothing, dict.fromkeys(streams, nothing))
    return replace(order, window=window, streams=streams, phases=(phase,))


def _of_episodes(
    source: Source, held: int, epoch: int, lanes: int, budget: int, may_end: bool
) -> OrderSpec:
    """A window is read in several parts, each of which shrinks as it is unrolled."""
    options, size, tuning = source.options, source.record_bytes, source.tuning
    fitting = min(budget // held, budget * tuning.referenced_windows // size, tuning.window_records)
    if options.stop == "never" and source.records:
        fitting = min(fitting, -(-source.records // lanes))
    part = max(1, min(budget // tuning.reads_per_window // max(size, held), fitting))
    episodes = options.shuffle_buffer or (max(1, fitting) if options.shuffle else part)
    span = -(-episodes // part)
    order = source.fresh_order(epoch, lanes, tuning.window_bytes, may_end)
    return replace(order, window=-(-episodes // span), span=span)


def parsed_bytes(stream: Pipeline, source: Source) -> int:
    """What a record may take in a window."""
    return _parsed_bytes(stream, source) if stream.window_steps else source.record_bytes


def _parsed_bytes(stream: Pipeline, source: Source) -> int:
    if (features := source.selection) == "raw":
        return source.record_bytes
    typed = list(map(as_given, features.values())) if isinstance(features, dict) else None
    has_lists = not typed or any(f.type == "int" and (f.shape or f.sequence) for f in typed)
    return max(source.record_bytes * (_PARSED_GROWTH if has_lists else 1), stream.default_bytes)
