"""A pipeline as plain data, which is what its pickles hold. It names no private class."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from .._core.errors import ConfigError
from .._order.spec import Sources
from .._storage.index.catalog import Catalog
from . import epochs, state_formats, states
from .build import build
from .loader_state import LoaderState
from .mix import Mix, placed
from .options import Options
from .pipeline import Pipeline
from .source import Source
from .steps.batch import Batch
from .steps.batch_by_length import BatchByLength
from .steps.filter import Filter
from .steps.flat_map import FlatMap
from .steps.map import Map
from .steps.pack import Pack
from .steps.unroll import Unroll
from .tables.base import Tensors

PICKLE_VERSION = 1
_STEPS = {step.kind: step for step in (Map, Filter, FlatMap, Pack, Unroll, Batch, BatchByLength)}
_LOADER_FIELDS = (
    *("epoch", "steps", "stream_choices"),
    *("is_loaded", "follows_whole_pass", "is_next_pass_empty", "is_carried_on", "follows_look"),
    "skipped_epochs",
)


def require_version(plain: Mapping[str, Any]) -> None:
    if plain["version"] != PICKLE_VERSION:
        raise ConfigError(
            f"The pickle has version {plain['version']!r}, and this release reads version "
            f"{PICKLE_VERSION}",
            remedy="Upgrade tfrecord-stream",
        )


def to_plain(pipeline: Pipeline) -> dict[str, Any]:
    source = pipeline.source
    steps = [{"kind": step.kind, **_fields(step)} for step in pipeline.steps]
    common = {"options": _fields(source.options), "steps": steps}
    if isinstance(source, Mix):
        streams = {name: to_plain(stream) for name, stream in source.streams.items()}
        mix = {"streams": streams, "weights": source.weights, "source_key": source.source_key}
        return {**mix, **common}
    return {
        "files": source.catalog.to_plain(),
        "periods": source.groups.periods,
        "file_bounds": source.groups.file_bounds,
        "record_bytes": source.record_bytes,
        "features": source.selection,
        **common,
    }


def from_plain(plain: Mapping[str, Any], tensors: Tensors) -> Pipeline:
    """It touches no file."""
    options = Options(**plain["options"])
    source: Source | Mix
    if "streams" in plain:
        streams = {name: from_plain(each, tensors) for name, each in plain["streams"].items()}
        source = Mix(placed(streams), plain["weights"], plain["source_key"], options)
    else:
        source = Source(
            Catalog.from_plain(plain["files"]),
            Sources.of_periods(plain["periods"], plain["file_bounds"]),
            options,
            plain["record_bytes"],
            plain["features"],
        )
    described = map(dict, plain["steps"])
    return build(source, [_STEPS[each.pop("kind")](**each) for each in described], tensors)


def loader_state_to_plain(state: LoaderState, pipeline: Pipeline) -> dict[str, Any]:
    start = state.start and replace(state.start, marks=state.marks or state.start.marks)
    return {
        "version": PICKLE_VERSION,
        "start": start and states.to_plain(pipeline, start),
        "ranks": state.deal and state.deal.ranks,
        "before_look": state.before_look and loader_state_to_plain(state.before_look, pipeline),
        **{name: getattr(state, name) for name in _LOADER_FIELDS},
    }


def loader_state_from_plain(plain: Mapping[str, Any], pipeline: Pipeline) -> LoaderState:
    require_version(plain)
    start = plain["start"] and state_formats.from_plain(plain["start"])
    # Stored pickles may lack these.
    plain = {"is_carried_on": bool(start and start.position), "follows_look": False, **plain}
    plain.setdefault("skipped_epochs", 0)
    look = plain.get("before_look")
    return LoaderState.initial(pipeline.options)._replace(
        start=start,
        before_look=look and loader_state_from_plain(look, pipeline),
        deal=plain["ranks"] and epochs.deal(pipeline, start, plain["ranks"]),
        **{name: plain[name] for name in _LOADER_FIELDS},
    )


def _fields(value: Any) -> dict[str, Any]:
    """Without those that a step works out from its place."""
    kept = (field for field in dataclasses.fields(value) if field.compare)
    return {field.name: getattr(value, field.name) for field in kept}
