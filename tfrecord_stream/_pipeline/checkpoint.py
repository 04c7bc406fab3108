"""A place in a stream, and what the versions of its saved state have in common."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

from .._core.errors import ConfigError
from .._order.spec import OrderSpec
from .source import Source

OrderT = TypeVar("OrderT")
# Version 1 has fixed keys, and streams without steps write it. Version 3 is 2 with fixed keys.
_VERSIONS = (1, 2, 3)
_PUBLIC = ("epoch", "position", "step")
# torch.distributed.checkpoint drops "subset" for a stream that has none, and keeps "weights".
_OF_A_SUBSET = " of a subset"
AFRESH = 'leave the state out, and start a new order with set_epoch(state["epoch"] + 1)'
_DIFFERENCES = {
    "files": "the number of files",
    "bytes": "the size of the files in bytes",
    "names": "the names or the order of the files",
    "content": "the content of the files",
    "weights": "the sources or their weights",
}


class Mark(NamedTuple):
    """Where a window lies in its lane, for streams whose rows are not their records."""

    window: int
    first_row: int
    rows: int
    # What its input needs to start reading there.
    bookmark: Any = None

    @property
    def end(self) -> int:
        return self.first_row + self.rows


Marks: TypeAlias = Mapping[str, Mark]


@dataclass(frozen=True)
class Checkpoint(Generic[OrderT]):
    # Every number that decides the order.
    order: OrderT
    # The order's epoch too, except where steps_per_epoch cuts one endless order into passes.
    epoch: int
    position: int = 0
    # The steps that each rank has taken in this pass.
    step: int = 0
    # Whether the epoch before this one was just completed.
    follows_whole_pass: bool = False
    # The latest known window of each lane. They only save reading.
    marks: Marks = field(default_factory=dict)


def latest_marks(known: Marks, news: Marks) -> Marks:
    later = {key: new for key, new in news.items() if key not in known or new[0] > known[key][0]}
    return {**known, **later} if later else known


def save_place(checkpoint: Checkpoint[Any]) -> dict[str, Any]:
    names = ("epoch", "position", "step", "follows_whole_pass")
    return {name: getattr(checkpoint, name) for name in names}


def load_place(state: Mapping[str, Any], order: OrderT) -> Checkpoint[OrderT]:
    epoch, position, step = (number(state, name, 0) for name in ("epoch", "position", "step"))
    return Checkpoint(order, epoch, position, step, bool(state["follows_whole_pass"]))


def save_order(order: OrderSpec) -> dict[str, Any]:
    fields = dict(vars(order))
    fields["order_epoch"], fields["count_mode"] = fields.pop("epoch"), fields.pop("mode")
    return fields


def load_order(state: Mapping[str, Any]) -> OrderSpec:
    if state["count_mode"] not in ("offsets", "counts", "none"):
        raise ValueError(f"count_mode is {state['count_mode']!r}")
    return OrderSpec(
        seed=state["seed"],
        epoch=number(state, "order_epoch", 0),
        shuffle=state["shuffle"],
        stop=state["stop"],
        mode=state["count_mode"],
        **{name: number(state, name, 1) for name in ("lanes", "run", "window", "tracks")},
    )


def save_identity(identity: Mapping[str, Any]) -> dict[str, Any]:
    return {**identity, "weights": identity["weights"] + _OF_A_SUBSET * ("subset" in identity)}


def load_identity(state: Mapping[str, Any]) -> dict[str, Any]:
    identity = {name: state["dataset"][name] for name in _DIFFERENCES}
    weights, mark, _ = identity["weights"].partition(_OF_A_SUBSET)
    return {**identity, "weights": weights, "subset": state["dataset"].get("subset", mark or None)}


def sealed(plain: Mapping[str, Any]) -> dict[str, Any]:
    """Version 3. torch.distributed.checkpoint loads only the keys that a fresh state has.

    Versions 1 and 2 have these keys too, so they reach `states_in`, which can explain them.
    """
    rest = {name: value for name, value in plain.items() if name not in _PUBLIC}
    public = {name: plain[name] for name in _PUBLIC}
    return {"version": 3, **public, "run": json.dumps(rest, separators=(",", ":"))}


def unsealed(state: Mapping[str, Any]) -> Mapping[str, Any]:
    """As version 1 or 2."""
    if state["version"] != 3:
        return state
    with reading_state():
        return {**state, **json.loads(state["run"]), "version": 2}


def number(state: Mapping[str, Any], name: str, least: int) -> int:
    value = state[name]
    if type(value) is not int or not least <= value < 1 << 62:
        raise ValueError(f"{name} is {value!r}")
    return value


def states_in(given: Any, version: int) -> list[Mapping[str, Any]]:
    """One rank's state or a list of several, which must be from the same step."""
    states = list(given) if isinstance(given, list | tuple) else [given]
    if not states or not all(isinstance(each, Mapping) and "version" in each for each in states):
        raise ConfigError("This is not a stream's state", remedy="Pass what state_dict() returned")
    if later := [each["version"] for each in states if each["version"] not in _VERSIONS]:
        raise ConfigError(
            f"The state has version {later[0]!r}, and this release reads up to version "
            f"{_VERSIONS[-1]}",
            remedy="Upgrade tfrecord-stream",
        )
    states = list(map(unsealed, states))
    for state in states:
        if state["version"] != version:
            then, now = ("has", "none") if state["version"] > version else ("has no", "some")
            raise of_another_stream(
                [
                    f"the steps (the saved stream {then} steps that change the number of rows, "
                    f"such as filter, pack or mix, and this one has {now})"
                ]
            )
        if version == 2 and "stream" not in state:
            raise ConfigError(
                "This is only a part of a state of version 2, which torch.distributed.checkpoint "
                "cannot load whole",
                remedy=(
                    'Read it with the function under "States of version 2 in a distributed '
                    "checkpoint\" in the manual's docs/checkpoints.md, and pass the result to "
                    "load_state_dict"
                ),
            )
        if names := [
            k for k in {*state, *states[0]} - {"marks"} if state.get(k) != states[0].get(k)
        ]:
            raise ConfigError(
                f"The states in the list differ in {', '.join(sorted(names))}",
                remedy="Save every rank's state after the same step of one job",
            )
    return states


@contextlib.contextmanager
def reading_state() -> Iterator[None]:
    try:
        yield
    except (KeyError, TypeError, ValueError, AttributeError, IndexError) as error:
        raise ConfigError(
            f"The state is damaged ({type(error).__name__}: {error})",
            remedy="Pass what state_dict() returned, unchanged",
        ) from None


def differences(source: Source, order: OrderSpec, identity: Mapping[str, Any]) -> list[str]:
    found = []
    for name in ("seed", "shuffle", "stop"):
        saved, now = getattr(order, name), getattr(source.options, name)
        if saved != now:
            found.append(f"{name} (saved {saved!r}, now {now!r})")
    for name, words in _DIFFERENCES.items():
        saved, now = identity[name], source.identity[name]
        if saved != now:
            found.append(f"{words} (saved {saved}, now {now})" if isinstance(now, int) else words)
    if identity.get("subset") != source.identity.get("subset"):
        found.append("the subset")
    return found


def of_another_stream(found: list[str]) -> ConfigError:
    return ConfigError(
        f"The state is of another stream. These differ: {'; '.join(found)}",
        remedy=("Create the stream as it was", AFRESH),
    )
