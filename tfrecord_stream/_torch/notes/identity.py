"""How ranks tell that they speak of the same stream: it was made at one place in their program."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import inspect
import traceback
from collections import Counter, defaultdict
from typing import Any, NamedTuple

import msgspec

from ..._pipeline.pipeline import Pipeline
from ..._pipeline.source import Source
from ..._storage.io.names import split

# Their frames differ with the number of workers, with how the process was started, and where only
# rank 0 shows a progress bar.
_PLUMBING = (
    *("tfrecord_stream.", "torch.utils.data.", "multiprocessing.", "runpy."),
    *("tqdm.", "rich.", "fastprogress."),
)
_made = Counter[str]()
_kinds = defaultdict[str, set[str]](set)


class Origin(NamedTuple):
    place: str
    # What tells it from other streams that are made there, without reading a file.
    kind: str
    # How many of its kind had been made there.
    number: int
    # The kinds of all the streams that this process makes there, in whichever order.
    siblings: set[str]

    @classmethod
    def here(cls, pipeline: Pipeline) -> Origin:
        place, kind = digest(_calls()[0]), digest(_kind(pipeline))
        if pipeline.options.world_size != 1:  # Such a one is no other rank's business.
            _made[place + kind] += 1
            _kinds[place].add(kind)
        return cls(place, kind, _made[place + kind], _kinds[place])

    @property
    def name(self) -> str:
        return f"{self.place}.{self.kind}.{self.number}"


class LoopPlace(NamedTuple):
    name: str
    # Whether later loops at it can be told apart. A generator may be advanced from anywhere.
    is_fixed: bool

    @classmethod
    def here(cls) -> LoopPlace:
        calls, generators = _calls()
        return cls(digest(calls[: generators[0] + 1] if generators else calls), not generators)


def given_numbers(stream: Pipeline) -> list[Any]:
    """Those that its functions hold. They may be thresholds, but also the number of the rank."""
    return [
        list(map(repr, _given_to(step, int | float)))
        for each in stream.everything()
        for step in each.steps
    ]


def _calls() -> tuple[list[tuple[str, int]], list[int]]:
    """From the innermost on, and which of them are generators."""
    frames = [
        (frame.f_code, line)
        for frame, line in traceback.walk_stack(inspect.currentframe())
        if not f"{frame.f_globals.get('__name__')}.".startswith(_PLUMBING)
    ]
    generators = [n for n, (code, _) in enumerate(frames) if code.co_flags & inspect.CO_GENERATOR]
    return [(code.co_name, line) for code, line in frames], generators


def digest(value: Any) -> str:
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()[:16]


def _kind(stream: Pipeline) -> list[Any]:
    steps = [list(map(ascii, _given_to(step, str | bytes))) for step in stream.steps]
    if not isinstance(source := stream.source, Source):
        return [steps, {name: _kind(each) for name, each in stream.streams.items()}]
    catalog = source.catalog
    return [steps, ascii(split(catalog.info(0).path)[1]), catalog.sizes.tobytes()]


def _given_to(step: Any, kind: Any) -> list[Any]:
    """The values of this type that its function holds, such as the language that a filter keeps."""
    function = getattr(step, "function", None)
    values = list(getattr(function, "__defaults__", None) or ())
    if isinstance(function, functools.partial):
        values += *function.args, *function.keywords.values()
    for cell in getattr(function, "__closure__", None) or ():
        with contextlib.suppress(ValueError):  # It is empty.
            values.append(cell.cell_contents)
    return [value for value in values if isinstance(value, kind)]
