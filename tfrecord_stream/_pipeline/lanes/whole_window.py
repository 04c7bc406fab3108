"""Makes a window all at once, which is the order of the states that 0.1.0 wrote."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import numpy as np

from ..rows import Rows, concat_rows
from ..steps.base import Steps
from ..steps.batch_by_length import BatchByLength
from ..steps.pack import Pack
from .chunks import Chunk, WindowInput

# A batched function's random numbers follow from how its rows are cut, so these never change.
_PARTS, _SMALLEST_PART = 4, 32


def whole_window(given: WindowInput, steps: Steps, threads: int) -> Iterator[Chunk]:
    def through(own: Steps, rows: Rows) -> list[Rows]:
        size = max(_SMALLEST_PART, -(-len(rows) // _PARTS))
        parts = [rows]
        if own and len(rows) > size:
            parts = list(
                map(rows.take, np.split(np.arange(len(rows)), range(size, len(rows), size)))
            )
        for step, context in own:
            parts = given.run(step, context, parts, threads)
        return parts

    def shuffled(own: Steps, parts: list[Rows]) -> Rows:
        making = [step for step, _ in own if step.makes_rows]
        return given.shuffled(concat_rows(parts), making[-1]) if making else concat_rows(parts)

    first, parts = list(itertools.takewhile(lambda each: not each[0].needs_window, steps)), []
    while not given.has_ended:
        parts += through(first, given.take(given.order.window))
    rows, bounds = shuffled(first, parts), None
    del parts
    for needs_window, group in itertools.groupby(steps[len(first) :], lambda s: s[0].needs_window):
        own = list(group)
        if not needs_window:
            rows = shuffled(own, through(own, rows))
        for step, context in own if needs_window else ():
            (rows,) = given.run(step, context, [rows], 1)
            if isinstance(step, Pack) and len(rows):
                rows = given.shuffled(step.packed(rows, context)[0], step)
            elif isinstance(step, BatchByLength) and len(rows):
                rows, bounds = step.group(rows, given.shuffle_key(step))
    yield Chunk([rows] * bool(len(rows)), True, True, bounds=bounds)
