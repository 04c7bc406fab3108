"""Saves a pipeline's state, and fits a stored one to the pipeline and the job of today."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from msgspec.structs import replace

from .._core.errors import AFRESH, ConfigError
from .._order.spec import OrderSpec
from .._order.state import State
from . import remix, state_formats
from .fresh import fresh_state
from .pipeline import Pipeline
from .source import COUNT_REMEDY, Source

_DIFFERENCES = {
    "files": "the number of files",
    "bytes": "the size of the files in bytes",
    "names": "the names or the order of the files",
    "content": "the content of the files",
    "weights": "the sources or their weights",
}


def to_plain(pipeline: Pipeline, state: State) -> dict[str, Any]:
    """For a pickle. Unlike `save`, it touches no file."""
    return state_formats.to_plain(state, _version(pipeline))


def from_plain(pipeline: Pipeline, plain: Mapping[str, Any]) -> State:
    return state_formats.from_plain(plain, _version(pipeline))


def save(pipeline: Pipeline, state: State) -> dict[str, Any]:
    """The state, and what `opened` needs to tell whether it belongs to this pipeline."""
    identified = replace(state, order=_identified(pipeline, state.order, True))
    return state_formats.stored(identified, _version(pipeline))


def opened(pipeline: Pipeline, given: Any) -> State:
    """What `save` gave, if it is of this pipeline."""
    if (state := state_formats.opened(given, _version(pipeline))) is None:
        then, now = ("has", "none") if pipeline.is_plain else ("has no", "some")
        found = [
            f"the steps (the saved stream {then} steps that change the number of rows, such as "
            f"filter, pack or mix, and this one has {now})"
        ]
    else:
        with state_formats.reading():
            found = [
                s.title + each for s, o in pipeline.walk(state.order) for each in _differences(s, o)
            ]
    if found or state is None:
        raise ConfigError(
            f"The state is of another stream. These differ: {'; '.join(found)}",
            remedy=("Create the stream as it was", AFRESH),
        )
    return replace(state, order=_identified(pipeline, state.order, False))


def fitted(pipeline: Pipeline, state: State, ranks: int) -> State:
    """An opened state, as the job of today goes on from it."""
    order, misfit = state.order, _misfit(pipeline, state, ranks)
    has_changed = remix.has_changed(pipeline, order)
    has_gained_counts = pipeline.is_plain and order.mode == "none" != pipeline.sources[0].count_mode
    if not state.position and (misfit or has_changed or has_gained_counts):
        # Nothing of this epoch was delivered, so any order will do.
        fresh = fresh_state(pipeline, order.epoch, order.lanes)
        kept = {name: getattr(state, name) for name in ("epoch", "step", "follows_whole_pass")}
        return replace(fresh, ranks=ranks, **kept)
    if misfit:
        raise ConfigError(misfit[0], remedy=(misfit[1], AFRESH))
    remix.require_streams(pipeline, order)
    return remix.remixed(pipeline, state) if has_changed else state


def _version(pipeline: Pipeline) -> int:
    return 1 if pipeline.is_plain else 2


def _identity(stream: Pipeline) -> dict[str, Any]:
    dataset = stream.source.identity if isinstance(stream.source, Source) else None
    return {"steps": [step.signature() for step in stream.window_steps], "dataset": dataset}


def _identified(stream: Pipeline, order: OrderSpec, has_identity: bool) -> OrderSpec:
    """With or without the identities of the pipeline's streams. One that is gone keeps its own."""
    streams = {
        name: _identified(stream.streams[name], own, has_identity)
        if name in stream.streams
        else own
        for name, own in order.streams.items()
    }
    return replace(order, streams=streams, identity=_identity(stream) if has_identity else None)


def _differences(stream: Pipeline, order: OrderSpec) -> Iterator[str]:
    """Between the stream and the one that saved the order. A mix's weights are free to differ."""
    saved, now, is_mix = order.identity or {}, _identity(stream), bool(stream.streams)
    if is_mix != bool(order.phases):
        yield f"the source (saved {'files' if is_mix else 'a mix'})"
    else:
        for name in ["stop"] if is_mix else ["seed", "shuffle", "stop"]:
            if (then := getattr(order, name)) != (value := getattr(stream.options, name)):
                yield f"{name} (saved {then!r}, now {value!r})"
        for name, words in {} if is_mix else _DIFFERENCES.items():
            if (then := saved["dataset"][name]) != (value := now["dataset"][name]):
                yield f"{words} (saved {then}, now {value})" if isinstance(value, int) else words
        if not is_mix and saved["dataset"].get("subset") != now["dataset"].get("subset"):
            yield "the subset"
    if saved["steps"] != now["steps"]:
        then, value = (".".join(each["steps"]) or "none" for each in (saved, now))
        yield f"the steps that decide the rows (saved {then}, now {value})"


def _misfit(pipeline: Pipeline, state: State, ranks: int) -> tuple[str, str] | None:
    """Why the saved order cannot go on, and the remedy."""
    for stream, own in pipeline.walk(state.order):
        if own.mode != "none" and stream.sources[0].records is None:
            start = f"In {stream.title}the" if stream.path else "The"
            return f"{start} state was saved with record counts; now there are none", COUNT_REMEDY
    order, records = state.order, pipeline.sources[0].records or 0
    if not pipeline.is_plain or order.is_endless:
        return None
    without = "The state was saved without record counts, so until its epoch ends"
    if order.mode != "none":
        if state.position > records:
            return f"The state's position lies beyond the {records:,} records", "Check it"
    elif ranks > 1:
        return f"{without} it needs one rank, not {ranks}", "Finish the epoch on one"
    elif order.run != (pipeline.batch_size or 1):
        return f"{without} it needs batch_size={order.run}", "Pass that"
    return None
