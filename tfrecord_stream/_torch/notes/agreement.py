"""Raises where ranks would each take their part of another order, and so lose records."""

from __future__ import annotations

import json
from typing import Any, TypeAlias

from msgspec.structs import replace

from ..._core.errors import ConfigError
from ..._order.spec import OrderSpec
from ..._order.state import State
from ..._pipeline.pipeline import Pipeline
from ..._pipeline.source import Source
from ..._storage.io.names import split
from .identity import Origin, digest
from .store import Notes

# Whatever decides which rank gets which rows, by name and in words.
Facts: TypeAlias = dict[str, str]
# Each comparison leaves a note for good.
_MOST_COMPARISONS, _MOST_KINDS = 10_000, 256
LOADED = "whether a state was loaded"
_ALIKE = "Create the stream with the same arguments on every rank"
# Of several differences, the first of these is named, since it may have caused the others.
_REMEDIES = {
    "files": "Give every rank all the files, which the stream divides by itself. To divide them "
    "yourself, pass rank=0, world_size=1",
    "seed": "Pass the same seed on every rank. Each still gets other records and random numbers",
    LOADED: "Load the loader's state on every rank",
    "epoch": "Loop over the stream equally often on every rank, or call set_epoch with the same "
    "number on all of them",
    "record counts": "Make the same index files available to every rank",
    "lanes": "Use the same num_workers on every rank, or pass the same lanes to the stream",
}
_OPTIONS = ("shuffle", "shuffle_buffer", "stop", "last_batch", "steps_per_epoch")


def require_agreement(
    notes: Notes, origin: Origin, occasion: str, facts: Facts, ranks: tuple[int, int]
) -> None:
    """Compares the n-th such occasions of the ranks, however far apart in time they are.

    The later of two ranks sees the difference. Where a stream has fewer ranks than the group, as
    under tensor parallelism, there are several teams, and each may read its own order.
    """
    (rank, size), key = ranks, f"{occasion}/{ranks[1]}"
    number = notes.count(f"{key}/of/{notes.rank}")
    if not (teams := notes.ranks // size) or not 0 < number <= _MOST_COMPARISONS:
        return
    key, own = f"{key}/{number}", digest(facts)
    team = notes.count(f"{key}/{own}/{rank}") if teams > 1 else 1  # It has each rank once.
    if notes.count(f"{key}/{own}.{team}") != 1:
        return
    notes.add_line(
        key, json.dumps([notes.rank, facts, origin.kind, [*origin.siblings][:_MOST_KINDS]])
    )
    found = list(map(json.loads, notes.lines(key)))
    # One of two ranks may have both streams, and only have used them in another order.
    found = [
        (other, theirs)
        for other, theirs, kind, siblings in found
        if kind == origin.kind or not (kind in origin.siblings or origin.kind in siblings)
    ]
    for other, theirs in found if len(found) > teams else ():
        if theirs != facts:
            raise _disagreement(notes.rank, facts, other, theirs)


def facts_of_stream(pipeline: Pipeline) -> Facts:
    return _in_words({**_of_stream(pipeline), "batch size": pipeline.batch_size})


def facts_of_loop(pipeline: Pipeline, start: State) -> Facts:
    order, has_steps_per_epoch = start.order, bool(pipeline.options.steps_per_epoch)
    epoch = start.epoch if has_steps_per_epoch else order.epoch * _is_random(pipeline)
    own = {
        "epoch": epoch,
        "lanes": order.lanes,
        "the order's hash": digest(_numbers(order)),
    }
    return facts_of_stream(pipeline) | _in_words(own)


def _in_words(facts: dict[str, Any]) -> Facts:
    return {name: str(value) for name, value in facts.items()}


def _of_stream(stream: Pipeline) -> dict[str, Any]:
    found: dict[str, Any] = {"seed": stream.options.seed * _is_random(stream)}
    if isinstance(source := stream.source, Source):
        identity, first = source.identity, split(source.catalog.info(0).path)[1]
        found["files"] = f"{identity['files']:,} from {first!a} on, hash {digest(identity)[:6]},"
        found["record counts"] = source.count_mode
    else:
        found["periods of the weights"] = source.periods
    found["steps"] = ".".join(step.signature() for step in stream.window_steps) or None
    found |= {name: getattr(stream.options, name) for name in _OPTIONS}
    inner = (fact for each in stream.streams.values() for fact in _of_stream(each).items())
    return {stream.title + name: value for name, value in found.items()} | dict(inner)


def _is_random(stream: Pipeline) -> bool:
    """Whether the seed and the epoch decide which rows come when."""
    source, steps = stream.source, stream.window_steps
    is_single = isinstance(source, Source) and len(source.groups) == 1
    return bool(stream.options.shuffle) or not is_single or any(step.is_random for step in steps)


def _numbers(order: OrderSpec) -> OrderSpec:
    """Without those that have a name of their own, or that a dry run adds."""
    phases = tuple(replace(phase, ends_with=None) for phase in order.phases)
    streams = {name: _numbers(own) for name, own in order.streams.items()}
    return replace(order, seed=0, epoch=0, lengths=None, streams=streams, phases=phases)


def _disagreement(rank: int, facts: Facts, other: int, theirs: Facts) -> ConfigError:
    names = [name for name in facts | theirs if facts.get(name) != theirs.get(name)]
    known = ((name, _REMEDIES[kind]) for kind in _REMEDIES for name in names if name.endswith(kind))
    name, remedy = next(known, (names[0], _ALIKE))
    return ConfigError(
        f"The ranks disagree, so records would be lost and repeated. This differs: {name} "
        f"({facts.get(name)} on rank {rank}, and {theirs.get(name)} on rank {other})",
        remedy=remedy,
    )
