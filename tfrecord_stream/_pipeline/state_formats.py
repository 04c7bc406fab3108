"""A `State` as it is stored.

torch.distributed.checkpoint loads only the keys that a fresh state has, so they must not vary.

| Version | What it is |
|---|---|
| 1 | Of a plain stream, whose deal always starts at 0. The order's numbers stand beside the rest. |
| 2 | The fields of `State`. Pickles hold this, and older checkpoints. |
| 3 | Version 2, with all but the public numbers in one string. A plain stream adds the keys of 1. |
"""

from __future__ import annotations

import base64
import contextlib
import json
import zlib
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec
from msgspec.structs import replace

from .._core.errors import ConfigError
from .._order.spec import OrderSpec
from .._order.state import Marks, State, as_columns, from_columns, later_marks

_VERSIONS = (1, 2, 3)
_PUBLIC = ("epoch", "position", "step")
_ORDER_1 = (
    *("seed", "order_epoch", "shuffle", "stop", "count_mode"),
    *("lanes", "run", "window", "tracks"),
)
# A fresh state without a subset has no such key, and would drop it. It keeps "weights".
_OF_A_SUBSET = " of a subset"
# A state with more lanes and marks than this is compressed.
_MOST_UNPACKED = 256
# Digests do not compress, and this many show well enough that a function has changed.
_MOST_DIGESTS = 1 << 16
_DAMAGE = LookupError, TypeError, ValueError, AttributeError


def to_plain(state: State, version: int) -> dict[str, Any]:
    """Version 1 or 2, as JSON would hold it."""
    plain: dict[str, Any] = json.loads(json.dumps(msgspec.to_builtins(state)))
    if version == 2:
        return plain
    place = {name: plain[name] for name in (*_PUBLIC, "follows_whole_pass")}
    return place | {name: plain["stream"][name] for name in _ORDER_1}


def from_plain(plain: Mapping[str, Any]) -> State:
    if "stream" not in plain:
        order = msgspec.convert({name: plain[name] for name in _ORDER_1}, OrderSpec)
        plain = {**plain, "stream": order, "origin": 0, "used": [0] * order.lanes, "tail": ()}
    return msgspec.convert(plain, State)


def stored(state: State, is_plain: bool) -> dict[str, Any]:
    """Version 1 or 3, of a state whose orders have their identities."""
    first: dict[str, Any] = {}
    if is_plain:
        assert state.order.identity
        dataset = dict(state.order.identity["dataset"])
        dataset["weights"] += _OF_A_SUBSET * ("subset" in dataset)
        first = {"version": 1, **to_plain(replace(state, marks={}), 1), "dataset": dataset}
        if not state.order.rest:
            return first
    is_large = len(state.marks) + state.order.lanes > _MOST_UNPACKED
    plain = msgspec.to_builtins(replace(state, marks={}) if is_large else state)
    public = {name: plain.pop(name) for name in _PUBLIC}
    run = {"packed": _packed(plain, state.marks)} if is_large else plain
    return first | {"version": 3, **public, "run": json.dumps(run, separators=(",", ":"))}


def opened(given: Any) -> State:
    """One rank's stored state, or a list of several."""
    listed = list(given) if isinstance(given, list | tuple) else [given]
    if not listed or not all(isinstance(each, Mapping) and "version" in each for each in listed):
        raise ConfigError("This is not a stream's state", remedy="Pass what state_dict() returned")
    with reading():
        state = from_plain(first := _unsealed(listed[0]))
        marks = dict(state.marks)
        for other in map(_unsealed, listed[1:]):
            if names := [k for k in {*other, *first} - {"marks"} if other.get(k) != first.get(k)]:
                raise ConfigError(
                    f"The states in the list differ in {', '.join(sorted(names))}",
                    remedy="Save every rank's state after the same step of one job",
                )
            marks |= later_marks(marks, msgspec.convert(other.get("marks", {}), Marks))
        order = state.order
        if first["version"] == 1:
            dataset = dict(first["dataset"])
            dataset["weights"], is_subset, _ = dataset["weights"].partition(_OF_A_SUBSET)
            dataset.setdefault("subset", is_subset or None)
            order = replace(order, identity={"steps": [], "dataset": dataset})
        return replace(state, order=order, marks=marks)


@contextlib.contextmanager
def reading() -> Iterator[None]:
    try:
        yield
    except ConfigError:
        raise
    except (*_DAMAGE, msgspec.ValidationError, zlib.error) as error:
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
    if version == 1 and state.keys() == {"version", "run", *_PUBLIC}:
        raise ConfigError(
            "The state is of another stream, which has no steps that change the number of rows, so "
            "torch.distributed.checkpoint has loaded only a part of it",
            remedy=(
                "Load the checkpoint into a loader of the stream as it was. To change the stream, "
                'pass that loader\'s state_dict() on to a StreamLoader with resume="unseen"'
            ),
        )
    if version < 3:
        return state
    plain: dict[str, Any] = json.loads(state["run"])
    if "packed" in plain:
        plain = json.loads(zlib.decompress(base64.b64decode(plain["packed"])))
        plain["marks"] = from_columns(plain["marks"])
    return plain | {name: state[name] for name in _PUBLIC} | {"version": 2}


def _packed(plain: dict[str, Any], marks: Marks) -> str:
    columns = as_columns(marks)
    if len(marks) > _MOST_DIGESTS:
        columns[-1][_MOST_DIGESTS:] = [None] * (len(marks) - _MOST_DIGESTS)
    return base64.b64encode(zlib.compress(msgspec.json.encode(plain | {"marks": columns}))).decode()
