"""Shared memory that a worker uses again once the training process has dropped the batch in it.

Fresh shared pages cost more than parsing a batch does. A segment's first byte says whether it is in
use: the worker sets it, and the receiver clears it when the last tensor on the segment is gone.

torch's shared tensors do not fit: where there is no room, some releases die of a bus error, and
others leak a descriptor and a file.
"""

from __future__ import annotations

import contextlib
import mmap
import os
import weakref
from typing import Any

import numpy as np

from ..._codec import codec
from ..._core import system

_HEADER = 64
_FREE, _SENT, _RECEIVED = range(3)
# A mapping takes a descriptor for as long as its batch is kept, so a smaller block is copied out.
_WORTH_MAPPING = 256 << 10
# A segment beyond these is forgotten by its worker, and freed with the batch that is in it.
_MOST_KEPT = 8
# Handing a segment over takes a few descriptors on another thread, which would hang without them.
_SPARE_DESCRIPTORS = 32

_kept: list[system.Segment] = []
_forks = 0


def take(size: int) -> tuple[memoryview, Any] | None:
    """In a worker: room for `size` bytes, and the handle that `receive` needs.

    None if shared memory or descriptors are running out.
    """
    if _lacks_descriptors():
        return None
    free = (each for each in _kept if not each.memory[0])
    fitting = next((each for each in free if size <= len(each.memory) - _HEADER <= 2 * size), None)
    try:
        # A little extra lets batches of varying size fit.
        segment = fitting or system.Segment(_HEADER + size + size // 16)
        handle = segment.handle()
    except OSError:
        _kept[:] = [each for each in _kept if each.memory[0]]  # Those of other sizes make room.
        return None
    segment.memory[0] = _SENT
    _kept[:] = [*(each for each in _kept if each is not segment), segment]
    # One that is on its way must stay open.
    _kept[:-_MOST_KEPT] = [each for each in _kept[:-_MOST_KEPT] if each.memory[0] == _SENT]
    return memoryview(segment.memory)[_HEADER:], (handle, size)


def receive(sent: Any) -> memoryview:
    """The contents, which stay unchanged for as long as anything views them."""
    handle, size = sent
    if size < _WORTH_MAPPING:
        system.empty_segment(handle, copy := codec().allocate(size).data, _HEADER)
        return copy
    memory = system.map_segment(handle)
    memory[0] = _RECEIVED
    viewed = np.frombuffer(memory, np.uint8)
    weakref.finalize(viewed, _give_back, memory, _forks).atexit = False
    return viewed[_HEADER:].data


def _lacks_descriptors() -> bool:
    """The lowest free one is always handed out, so a high one is in use only near the limit."""
    limit = system.descriptor_limit()
    with contextlib.suppress(OSError, OverflowError):
        return limit > 0 and bool(os.fstat(max(0, limit - _SPARE_DESCRIPTORS)))
    return False


def _give_back(memory: mmap.mmap, forks_at_arrival: int) -> None:
    if forks_at_arrival == _forks:  # Otherwise another process may still hold the batch.
        memory[0] = _FREE


def _note_fork() -> None:
    global _forks
    _forks += 1


system.at_fork(before=_note_fork, after_in_child=_kept.clear)
