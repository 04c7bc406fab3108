"""Version 2 of the saved state, for streams with a `RowOrder`. `checkpoint.sealed` wraps it.

Its empty dicts may be absent, since torch.distributed.checkpoint does not store those.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from ..._core.errors import ConfigError
from ..._order.row_order import Part, Phase, RowOrder, StreamOrder
from .. import checkpoint
from ..chain import Chain
from ..checkpoint import Checkpoint, Mark, Marks, number
from ..source import COUNT_REMEDY, Source
from .node import Node

VERSION = 2


def to_plain(place: Checkpoint[RowOrder], chain: Chain | None) -> dict[str, Any]:
    """With the chain, it also says what the steps and the files are, for which it reads files."""
    order = place.order
    return {
        **checkpoint.save_place(place),
        "run": order.run,
        "origin": order.origin,
        "used": list(order.used),
        "tail": list(map(list, order.tail)),
        "stream": _stream_to_plain(order.stream, chain),
        "marks": {name: list(mark) for name, mark in place.marks.items()},
    }


def from_plain(plain: Mapping[str, Any]) -> Checkpoint[RowOrder]:
    stream = _stream_from_plain(plain["stream"])
    tail = tuple(Part(*_numbers(part, 3)) for part in plain["tail"])
    used = _numbers(plain["used"], stream.spec.lanes)
    order = RowOrder(stream, number(plain, "run", 1), number(plain, "origin", 0), used, tail)
    place = checkpoint.load_place(plain, order)
    if place.position < order.origin:
        raise ValueError(f"position is {place.position}")
    return Checkpoint(**{**vars(place), "marks": marks_in(plain)})


def marks_in(plain: Mapping[str, Any]) -> Marks:
    marks = plain.get("marks", {}).items()
    return {name: Mark._make([*_numbers(mark[:3], 3), (*mark, None)[3]]) for name, mark in marks}


def differences(node: Node) -> Iterator[str]:
    """Between the pipeline and the one that saved the order. Weights are free to differ."""
    source, order, saved = node.chain.source, node.order, node.order.identity or {}
    found = []
    if node.is_mix != bool(order.phases):
        found.append(f"the source (saved {'files' if node.is_mix else 'a mix'})")
    elif isinstance(source, Source):
        found += checkpoint.differences(source, order.spec, saved["dataset"])
    elif source.options.stop != order.spec.stop:
        found.append(f"stop (saved {order.spec.stop!r}, now {source.options.stop!r})")
    if (steps := _signatures(node.chain)) != saved["steps"]:
        then, now = (".".join(each) or "none" for each in (saved["steps"], steps))
        found.append(f"the steps that decide the rows (saved {then}, now {now})")
    yield from (node.title + each for each in found)
    for stream in node.streams.values():
        yield from differences(stream)


def lost_counts(root: Node) -> ConfigError | None:
    for node in root.walk():
        if node.order.spec.mode != "none" and getattr(node.chain.source, "records", 0) is None:
            return ConfigError(
                f"In {node.title}the state was saved with record counts; now there are none"
                if node.path
                else "The state was saved with record counts; now there are none",
                remedy=(COUNT_REMEDY, checkpoint.AFRESH),
            )
    return None


def _signatures(chain: Chain) -> list[str]:
    return [step.signature() for step in chain.window_steps]


def _stream_to_plain(order: StreamOrder, chain: Chain | None) -> dict[str, Any]:
    identity = order.identity
    if chain:
        is_files = isinstance(chain.source, Source)
        dataset = dict(getattr(chain.source, "identity", {})) if is_files else None
        identity = {"steps": _signatures(chain), "dataset": dataset}
    chains = chain.streams if chain else {}
    return {
        **checkpoint.save_order(order.spec),
        "span": order.span,
        "lengths": order.lengths and list(order.lengths),
        "identity": identity and dict(identity),
        "streams": {n: _stream_to_plain(own, chains.get(n)) for n, own in order.streams.items()},
        "phases": [
            {
                "periods": dict(phase.periods),
                "starts": list(phase.starts),
                "used": {name: list(rows) for name, rows in phase.used.items()},
                "ends_with": phase.ends_with,
            }
            for phase in order.phases
        ],
    }


def _stream_from_plain(plain: Mapping[str, Any]) -> StreamOrder:
    spec = checkpoint.load_order(plain)
    streams = {name: _stream_from_plain(own) for name, own in plain.get("streams", {}).items()}
    phases = tuple(
        Phase(
            {name: number(phase["periods"], name, 1) for name in phase["periods"]},
            _numbers(phase["starts"], spec.lanes),
            {name: _numbers(rows, spec.lanes) for name, rows in phase["used"].items()},
            phase["ends_with"],
        )
        for phase in plain["phases"]
    )
    if any(not phase.periods.keys() <= phase.used.keys() <= streams.keys() for phase in phases):
        raise ValueError("a phase names other streams than its mix")
    lengths = plain["lengths"] and _numbers(plain["lengths"], spec.lanes)
    return StreamOrder(spec, number(plain, "span", 1), lengths, streams, phases, plain["identity"])


def _numbers(values: Any, count: int) -> list[int]:
    if len(values) != count or not all(type(n) is int and 0 <= n < 1 << 62 for n in values):
        raise ValueError(f"{values!r} is not {count} whole numbers")
    return list(values)
