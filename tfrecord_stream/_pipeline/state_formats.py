"""A `State` as it is stored.

torch.distributed.checkpoint loads only the keys that a fresh state has, so they must not vary.

| Version | What it is |
|---|---|
| 1 | Of a plain stream, whose deal always starts at 0. The order's numbers stand beside the rest. |
| 2 | The fields of `State`. Pickles hold this, and older checkpoints. |
| 3 | Version 2, with all but the public numbers in one string. |
"""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from .._core.errors import ConfigError
from .._order.spec import OrderSpec
from .._order.state import Marks, State, latest_marks

_VERSIONS = (1, 2, 3)
_PUBLIC = ("epoch", "position", "step")
_ORDER_1 = (
    *("seed", "order_epoch", "shuffle", "stop", "count_mode"),
    *("lanes", "run", "window", "tracks"),
)
# A fresh state without a subset has no such key, and would drop it. It keeps "weights".
_OF_A_SUBSET = " of a subset"


def to_plain(state: State, version: int) -> dict[str, Any]:
    """Version 1 or 2, as JSON would hold it."""
    plain: dict[str, Any] = json.loads(json.dumps(msgspec.to_builtins(state)))
    if version == 2:
        return plain
    place = {name: plain[name] for name in (*_PUBLIC, "follows_whole_pass")}
    return place | {name: plain["stream"][name] for name in _ORDER_1}


def from_plain(plain: Mapping[str, Any], version: int) -> State:
    if version == 1:
        order = msgspec.convert({name: plain[name] for name in _ORDER_1}, OrderSpec)
        plain = {**plain, "stream": order, "origin": 0, "used": [0] * order.lanes, "tail": ()}
    return msgspec.convert(plain, State)


def stored(state: State, version: int) -> dict[str, Any]:
    """Version 1 or 3, of a state whose orders have their identities."""
    plain = to_plain(state, version)
    if version == 1:
        assert state.order.identity
        dataset = dict(state.order.identity["dataset"])
        dataset["weights"] += _OF_A_SUBSET * ("subset" in dataset)
        return {"version": 1, **plain, "dataset": dataset}
    public = {name: plain.pop(name) for name in _PUBLIC}
    return {"version": 3, **public, "run": json.dumps(plain, separators=(",", ":"))}


def opened(given: Any, version: int) -> State | None:
    """One rank's stored state, or a list of several. None if it is not of this version, 1 or 2."""
    listed = list(given) if isinstance(given, list | tuple) else [given]
    if not listed or not all(isinstance(each, Mapping) and "version" in each for each in listed):
        raise ConfigError("This is not a stream's state", remedy="Pass what state_dict() returned")
    with reading():
        if (first := _unsealed(listed[0]))["version"] != version:
            return None
        state = from_plain(first, version)
        marks = state.marks
        for other in map(_unsealed, listed[1:]):
            if names := [k for k in {*other, *first} - {"marks"} if other.get(k) != first.get(k)]:
                raise ConfigError(
                    f"The states in the list differ in {', '.join(sorted(names))}",
                    remedy="Save every rank's state after the same step of one job",
                )
            marks = latest_marks(marks, msgspec.convert(other.get("marks", {}), Marks))
        order = state.order
        if version == 1:
            dataset = dict(first["dataset"])
            dataset["weights"], is_subset, _ = dataset["weights"].partition(_OF_A_SUBSET)
            dataset.setdefault("subset", is_subset or None)
            order = msgspec.structs.replace(order, identity={"steps": [], "dataset": dataset})
        return msgspec.structs.replace(state, order=order, marks=marks)


@contextlib.contextmanager
def reading() -> Iterator[None]:
    try:
        yield
    except ConfigError:
        raise
    except (msgspec.ValidationError, LookupError, TypeError, ValueError, AttributeError) as error:
        raise ConfigError(
            f"The state is damaged ({type(error).__name__}: {error})",
            remedy="Pass what state_dict() returned, unchanged",
        ) from None


def _unsealed(state: Mapping[str, Any]) -> Mapping[str, Any]:
    """As version 1 or 2."""
    if (version := state["version"]) not in _VERSIONS:
        raise ConfigError(
            f"The state has version {version!r}, and this release reads up to version "
            f"{_VERSIONS[-1]}",
            remedy="Upgrade tfrecord-stream",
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
    return {**state, **json.loads(state["run"]), "version": 2} if version == 3 else state
