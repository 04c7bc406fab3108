"""Saves a pipeline's state, and fits a stored one to the pipeline and the job of today."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from .._core.errors import ConfigError, Remedy
from .._order.spec import OrderSpec
from .._order.state import State
from . import remix, state_formats
from .epochs import is_direct
from .fresh import fresh_state
from .pipeline import Pipeline
from .source import COUNT_REMEDY, Source
from .steps.pack import Pack

_DIFFERENCES = {
    "files": "the number of files",
    "bytes": "the size of the files in bytes",
    "names": "the names or the order of the files",
    "content": "the content of the files",
    "weights": "the sources or their weights",
}


def to_plain(pipeline: Pipeline, state: State) -> dict[str, Any]:
    """For a pickle. Unlike `save`, it touches no file."""
    return state_formats.to_plain(state, 1 if is_direct(pipeline, state.order) else 2)


def save(pipeline: Pipeline, state: State) -> dict[str, Any]:
    """The state, and what `opened` needs to tell whether it belongs to this pipeline."""
    identified = replace(state, order=_identified(pipeline, state.order, True))
    return state_formats.stored(identified, pipeline.is_plain)


def opened(pipeline: Pipeline, given: Any) -> State:
    """What `save` gave, if it is of this pipeline."""
    state = state_formats.opened(given)
    if found := _all_differences(pipeline, state.order):
        raise ConfigError(
            f"The state is of another stream. These differ: {'; '.join(found)}",
            remedy=("Create the stream as it was", Remedy.RESUME_UNSEEN),
        )
    return replace(state, order=_identified(pipeline, state.order, False))


def fitted(pipeline: Pipeline, state: State, ranks: int) -> State:
    """An opened state, as the job of today goes on from it."""
    order, misfit = state.order, _misfit(pipeline, state, ranks)
    has_changed = remix.has_changed(pipeline, order)
    has_gained_counts = pipeline.is_plain and order.mode == "none" != pipeline.sources[0].count_mode
    if not state.position and (misfit or has_changed or has_gained_counts):
        # Nothing of this epoch was delivered, so any order will do.
        return afresh(pipeline, state, order.lanes, ranks)
    if misfit:
        raise misfit
    remix.require_streams(pipeline, order)
    return remix.remixed(pipeline, state) if has_changed else state


def afresh(pipeline: Pipeline, state: State, readers: int, ranks: int) -> State:
    """The start of a new order, in the state's epoch."""
    kept = {name: getattr(state, name) for name in ("epoch", "step", "follows_whole_pass")}
    return replace(fresh_state(pipeline, state.order.epoch, readers), ranks=ranks, **kept)


def can_go_on(pipeline: Pipeline, saved: State, ranks: int) -> bool:
    """In the saved order, with the same weights."""
    order = saved.order
    is_same = not (_all_differences(pipeline, order) or remix.has_changed(pipeline, order))
    return is_same and not _misfit(pipeline, saved, ranks)


def other_records(stream: Pipeline, saved: OrderSpec) -> list[str]:
    """What keeps a lane of the saved order from being read from this stream's files."""
    with state_formats.reading():
        return [*_other_files(stream, saved), *["stop"] * (saved.stop != stream.options.stop)]


def has_same_steps(stream: Pipeline, saved: OrderSpec) -> bool:
    return bool((saved.identity or {}).get("steps") == _identity(stream)["steps"])


def require_counts(stream: Pipeline, saved: OrderSpec) -> None:
    if error := _lost_counts(stream, saved):
        raise error


def identities(stream: Pipeline) -> dict[str, Any]:
    """Of it and of the streams in it."""
    return {**_identity(stream), "in": {n: identities(each) for n, each in stream.streams.items()}}


def without_identities(order: OrderSpec) -> OrderSpec:
    streams = {name: without_identities(own) for name, own in order.streams.items()}
    return replace(order, streams=streams, identity=None)


def _identity(stream: Pipeline) -> dict[str, Any]:
    dataset = stream.source.identity if isinstance(stream.source, Source) else None
    # A record_key can be added to see which records a saved order holds.
    keys = stream.record_keys
    steps = [s.without(keys) if isinstance(s, Pack) else s for s in stream.window_steps]
    return {"steps": [step.signature() for step in steps], "dataset": dataset}


def _identified(stream: Pipeline, order: OrderSpec, has_identity: bool) -> OrderSpec:
    """With or without the identities of the pipeline's streams. One that is gone keeps its own."""
    streams = {
        name: _identified(stream.streams[name], own, has_identity)
        if name in stream.streams
        else own
        for name, own in order.streams.items()
    }
    return replace(order, streams=streams, identity=_identity(stream) if has_identity else None)


def _all_differences(pipeline: Pipeline, order: OrderSpec) -> list[str]:
    with state_formats.reading():
        if pipeline.is_plain == bool(order.phases or (order.identity or {})["steps"]):
            then, now = ("has", "none") if pipeline.is_plain else ("has no", "some")
            return [
                f"the steps (the saved stream {then} steps that change the number of rows, such as "
                f"filter, pack or mix, and this one has {now})"
            ]
        return [s.title + each for s, own in pipeline.walk(order) for each in _differences(s, own)]


def _differences(stream: Pipeline, order: OrderSpec) -> Iterator[str]:
    """Between the stream and the one that saved the order. A mix's weights are free to differ."""
    saved, now, is_mix = order.identity or {}, _identity(stream), bool(stream.streams)
    if is_mix != bool(order.phases):
        yield f"the source (saved {'files' if is_mix else 'a mix'})"
    else:
        for name in ["stop"] if is_mix else ["seed", "shuffle", "stop"]:
            if (then := getattr(order, name)) != (value := getattr(stream.options, name)):
                yield f"{name} (saved {then!r}, now {value!r})"
        yield from () if is_mix else _other_files(stream, order)
    if saved["steps"] != now["steps"]:
        then, value = (".".join(each["steps"]) or "none" for each in (saved, now))
        yield f"the steps that decide the rows (saved {then}, now {value})"


def _other_files(stream: Pipeline, order: OrderSpec) -> Iterator[str]:
    saved, now = (order.identity or {})["dataset"], stream.sources[0].identity
    for name, words in _DIFFERENCES.items():
        if (then := saved[name]) != (value := now[name]):
            yield f"{words} (saved {then}, now {value})" if isinstance(value, int) else words
    if saved.get("subset") != now.get("subset"):
        yield "the subset"


def _lost_counts(stream: Pipeline, saved: OrderSpec) -> ConfigError | None:
    if saved.mode == "none" or stream.sources[0].records is not None:
        return None
    start = f"In {stream.title}the" if stream.path else "The"
    problem = f"{start} state was saved with record counts; now there are none"
    return ConfigError(problem, remedy=COUNT_REMEDY)


def _misfit(pipeline: Pipeline, state: State, ranks: int) -> ConfigError | None:
    """Why the saved order cannot go on."""
    for stream, own in pipeline.walk(state.order):
        if error := _lost_counts(stream, own):
            return error
    order, records = state.order, pipeline.sources[0].records or 0
    if not is_direct(pipeline, order) or order.is_endless:
        return None
    if order.mode != "none":
        beyond = f"The state's position lies beyond the {records:,} records"
        return ConfigError(beyond, remedy="Check it") if state.position > records else None
    needs = "The state was saved without record counts, so until its epoch ends it needs"
    if ranks > 1:
        remedy = "Finish the epoch on one", f"index the files and {Remedy.RESUME_UNSEEN.value}"
        return ConfigError(f"{needs} one rank, not {ranks}", remedy=remedy)
    if order.run != (pipeline.batch_size or 1):
        problem = f"{needs} batch_size={order.run}"
        return ConfigError(problem, remedy=("Pass that", Remedy.RESUME_UNSEEN))
    return None
