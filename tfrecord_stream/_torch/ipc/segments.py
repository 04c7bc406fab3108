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
import threading
import weakref
from typing import Any

import numpy as np

from ..._codec import codec
from ..._core import system
from . import mappings

_HEADER = 64
_FREE, _SENT, _RECEIVED = range(3)
# A mapping takes a descriptor for as long as its batch is kept, so a smaller block is copied out.
_WORTH_VIEWING = 256 << 10
# A segment beyond these is forgotten by its worker, and freed with the batch that is in it.
_MOST_KEPT = 8
# Handing a segment over takes a few descriptors on another thread, which would hang without them.
_SPARE_DESCRIPTORS = 32

_kept: list[system.Segment] = []
# The segments that are being filled.
_rooms: weakref.WeakValueDictionary[system.Segment, Room] = weakref.WeakValueDictionary()
_lock = threading.Lock()
_forks = 0


class Room(np.ndarray[Any, np.dtype[np.uint8]]):
    """The bytes of a segment, which is not given out again while they or a view of them live."""

    # A view has none, and neither has a room that was sent.
    segment: system.Segment | None = None


def take(size: int) -> Room | None:
    """In a worker, on any thread. None if shared memory or descriptors are running out."""
    if _lacks_descriptors():
        return None
    with _lock:
        free = [each for each in _kept if not each.memory[0] and each not in _rooms]
        fitting = (each for each in free if size <= len(each.memory) - _HEADER <= 2 * size)
        try:
            # A little extra lets batches of varying size fit.
            segment = next(fitting, None) or system.Segment(_HEADER + size + size // 16)
        except OSError:
            _kept[:] = [each for each in _kept if each not in free]  # They make room.
            return None
        room = _rooms[segment] = Room(size, np.uint8, segment.memory, _HEADER)
        room.segment = segment
        _kept[:] = [*(each for each in _kept if each is not segment), segment]
        # One that is on its way must stay open.
        old = _kept[:-_MOST_KEPT]
        _kept[:-_MOST_KEPT] = [each for each in old if each in _rooms or each.memory[0] == _SENT]
    return room


def send(room: object) -> Any:
    """What `receive` needs. None unless it is a whole room, and can be sent."""
    if not isinstance(room, Room) or not (segment := room.segment) or _lacks_descriptors():
        return None
    try:
        handle = segment.handle()
    except OSError:
        return None
    segment.memory[0], room.segment = _SENT, None
    return handle, len(room), os.getpid(), segment.name, [each.name for each in _kept.copy()]


def receive(sent: Any) -> memoryview:
    """The contents, which stay unchanged for as long as anything views them."""
    handle, size, *origin = sent
    memory = mappings.lasting(handle, *origin)
    if size < _WORTH_VIEWING:
        copy = codec().allocate(size).data
        copy[:] = memoryview(memory)[_HEADER : _HEADER + size]
        memory[0] = _FREE
        return copy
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


def _forget() -> None:
    global _lock
    _lock = threading.Lock()
    _kept.clear()


system.at_fork(before=_note_fork, after_in_child=_forget)
