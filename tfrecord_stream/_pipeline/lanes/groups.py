"""Collects a window's chunks into groups: the rows that are shuffled, sorted or packed together.

A group is the whole window if that fits. Stored states depend on every number here.
"""

from __future__ import annotations

from collections.abc import Iterator

from ..rows import Rows, concat_rows
from ..steps.base import Context, Step
from ..steps.batch_by_length import BatchByLength
from ..steps.flat_map import FlatMap
from ..steps.pack import Pack
from ..steps.unroll import Unroll
from .chunks import Chunk, WindowInput

# A lane's first groups are smaller by up to this power of two, so that the first batch is quick.
_HEAD_START = 3


def grouped(given: WindowInput, step: Step, chunks: Iterator[Chunk], least: int) -> Iterator[Chunk]:
    """Only chunks that were measured fill a group, and never with fewer bytes than `least`."""
    budget = given.order.budget
    limit = _room(budget, not isinstance(step, FlatMap))
    head_start = _HEAD_START * (not given.number and not isinstance(step, Unroll))
    parts: list[Rows] = []
    size = number = 0
    for chunk in chunks:
        parts += chunk.parts
        chunk, size = chunk._replace(parts=[]), size + chunk.size
        is_full = size >= max(limit >> max(0, head_start - number), least)
        if chunk.ends_group or is_full:
            chunk = _group(given, step, parts, chunk, number)
            size, number = 0, number + 1
            # The window's length was no guide, so it may have many more groups.
            limit = _room(budget, False) if is_full and number > head_start else limit
            yield chunk
        del chunk


def packed(
    given: WindowInput, step: Pack, context: Context, chunks: Iterator[Chunk]
) -> Iterator[Chunk]:
    """A group has a fixed number of rows, wherever the chunks end. The rest is carried on."""
    order, fewest = given.order, 1 if step.split else 2
    # Counted as int64, since a dtype may change on a resume and the order must not.
    fitting = _room(order.budget, not order.is_measured) // 8 // step.length
    parts: list[Rows] = []
    waiting = skip = most = number = 0
    for chunk in chunks:
        for rows in chunk.parts:
            if size := int(step.sizes(rows, context).sum()):
                parts, waiting = [*parts, rows], waiting + size
                most = most or max(fewest, fitting // max(1, step.width(rows, context)))
        chunk, is_done = chunk._replace(parts=[]), False
        while not is_done:
            is_done = not waiting or waiting < most * step.length
            least = 1 if chunk.ends_window else fewest * step.length
            if is_done and (waiting < least or not chunk.ends_group):
                yield chunk
                break
            is_final = is_done and chunk.ends_window
            rows, left, skip = step.packed(concat_rows(parts), context, skip, most, is_final)
            parts = [left] * bool(len(left))
            waiting = sum(int(step.sizes(each, context).sum()) - skip for each in parts)
            made, number = [given.shuffled(rows, step, number)] * bool(len(rows)), number + 1
            yield chunk._replace(parts=made) if is_done else Chunk(made)


def _room(budget: int, should_fit: bool) -> int:
    """The bytes of a group. A window that was sized to fit may be larger by chance."""
    return budget * 5 // 4 if should_fit else budget // 2


def _group(given: WindowInput, step: Step, parts: list[Rows], last: Chunk, number: int) -> Chunk:
    """It empties `parts`, so that they are not held beside the copies."""
    if not len(rows := concat_rows(parts)):
        return last
    parts.clear()
    if isinstance(step, BatchByLength):
        rows, bounds = step.group(rows, given.shuffle_key(step, number))
        return last._replace(parts=[rows], bounds=bounds)
    return last._replace(parts=[given.shuffled(rows, step, number)])
