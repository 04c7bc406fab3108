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

# Their frames differ with the number of workers, and with how the process was started.
_PLUMBING = ("tfrecord_stream.", "torch.utils.data.", "multiprocessing.", "runpy.")
_made = Counter[str]()
_kinds = defaultdict[str, set[str]](set)


class Origin(NamedTuple):
    # The place in the program, and how many streams had been made there.
    name: str
    # What tells it from those, without reading a file.
    kind: str
    # The kinds of all the streams that this process makes there, in whichever order.
    siblings: set[str]

    @classmethod
    def here(cls, pipeline: Pipeline) -> Origin:
        place, kind = place_in_program(), digest(_kind(pipeline))
        _made[place] += 1
        _kinds[place].add(kind)
        return cls(f"{place}.{_made[place]}", kind, _kinds[place])


def place_in_program() -> str:
    """Without generators, such as the progress bar that only rank 0 puts around its loader."""
    return digest(
        [
            (frame.f_code.co_name, line)
            for frame, line in traceback.walk_stack(inspect.currentframe())
            if not frame.f_code.co_flags & inspect.CO_GENERATOR
            if not f"{frame.f_globals.get('__name__')}.".startswith(_PLUMBING)
        ]
    )


def digest(value: Any) -> str:
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()[:16]


def _kind(stream: Pipeline) -> list[Any]:
    steps = [_strings_in(getattr(step, "function", None)) for step in stream.steps]
    if not isinstance(source := stream.source, Source):
        return [steps, {name: _kind(each) for name, each in stream.streams.items()}]
    catalog = source.catalog
    return [steps, ascii(split(catalog.info(0).path)[1]), catalog.sizes.tobytes()]


def _strings_in(function: Any) -> list[str]:
    """Those that it was given, such as the language that a filter keeps.

    A loop over a set of strings makes its streams in another order in each process.
    """
    values = list(getattr(function, "__defaults__", None) or ())
    if isinstance(function, functools.partial):
        values += *function.args, *function.keywords.values()
    for cell in getattr(function, "__closure__", None) or ():
        with contextlib.suppress(ValueError):  # It is empty.
            values.append(cell.cell_contents)
    return [ascii(value) for value in values if isinstance(value, str | bytes)]
