"""Shared memory that a worker uses again once the training process has dropped the batch in it.

Fresh shared pages cost more than parsing a batch does. A segment's first byte says whether it is in
use: the worker sets it, and the receiver clears it when the last tensor on the segment is gone.

torch's shared tensors do not fit: where there is no room, some releases die of a bus error, and
others leak a descriptor and a file.
"""

from __future__ import annotations

import contextlib
import errno
import functools
import mmap
import os
import secrets
import sys
import tempfile
import weakref
from multiprocessing import reduction
from typing import Any

import numpy as np

from ..._codec import codec
from ..._core.system import at_fork, descriptor_limit, read_into, write_at

_HEADER = 64
_FREE, _SENT, _RECEIVED = range(3)
# A mapping takes a descriptor for as long as its batch is kept, so a smaller block is copied out.
_WORTH_MAPPING = 256 << 10
# A segment beyond these is forgotten by its worker, and freed with the batch that is in it.
_MOST_KEPT = 8
# Handing a segment over takes a few descriptors on another thread, which would hang without them.
_SPARE_DESCRIPTORS = 32
# Each new DataLoader needs some for its locks.
_SPARE_BYTES = 4 << 20
_FOLDER = "/dev/shm" if sys.platform == "linux" else None


if sys.platform == "win32":

    class _Segment:
        """Named memory. It is promised in full at once, and goes when nothing maps it."""

        def __init__(self, size: int) -> None:
            self._name = f"tfrecord_stream-{secrets.token_hex(16)}"
            self.memory = mmap.mmap(-1, size, tagname=self._name)

        def handle(self) -> Any:
            return self._name, len(self.memory)

    def _fetch(handle: Any, size: int) -> mmap.mmap | memoryview:
        name, length = handle
        memory = mmap.mmap(-1, length, tagname=name)
        if memory[0] != _SENT:  # A name that is gone gives new memory, and not an error.
            raise FileNotFoundError(errno.ENOENT, "A worker ended before its batch arrived")
        if size >= _WORTH_MAPPING:
            return memory
        with memory:
            copy = codec().allocate(size).data
            copy[:] = memoryview(memory)[_HEADER : _HEADER + size]
            memory[0] = _FREE
        return copy

else:

    class _Segment:
        """A file without a name."""

        def __init__(self, size: int) -> None:
            with tempfile.TemporaryFile(dir=_FOLDER, buffering=0) as file:
                room = os.fstatvfs(file.fileno())
                if room.f_blocks and room.f_bavail * room.f_frsize < size + _SPARE_BYTES:
                    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
                if sys.platform == "linux":  # Writing to a page that has no room is fatal.
                    os.posix_fallocate(file.fileno(), 0, size)
                file.truncate(size)
                self.memory = mmap.mmap(file.fileno(), size)
                self._descriptor = os.dup(file.fileno())
            weakref.finalize(self, os.close, self._descriptor).atexit = False

        def handle(self) -> Any:
            folder = _own_descriptors(os.getpid())
            return f"{folder}/{self._descriptor}" if folder else reduction.DupFd(self._descriptor)

    def _fetch(handle: Any, size: int) -> mmap.mmap | memoryview:
        """The segment's mapping, or a copy of its contents, after which it is free."""
        descriptor = os.open(handle, os.O_RDWR) if isinstance(handle, str) else handle.detach()
        try:
            if size >= _WORTH_MAPPING:
                return mmap.mmap(descriptor, 0)
            copy = codec().allocate(size).data
            read_into(descriptor, copy, _HEADER)
            write_at(descriptor, memoryview(bytes([_FREE])), 0)
            return copy
        finally:
            os.close(descriptor)

    @functools.cache
    def _own_descriptors(process: int) -> str | None:
        """Where the training process can open this one's. Handing one over is ten times slower."""
        with contextlib.suppress(OSError):
            folder = f"/proc/{os.readlink('/proc/self')}/fd"
            if os.stat(folder).st_uid == os.geteuid():
                return folder
        return None


_kept: list[_Segment] = []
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
        segment = fitting or _Segment(_HEADER + size + size // 16)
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
    if isinstance(memory := _fetch(*sent), memoryview):
        return memory
    memory[0] = _RECEIVED
    viewed = np.frombuffer(memory, np.uint8)
    weakref.finalize(viewed, _give_back, memory, _forks).atexit = False
    return viewed[_HEADER:].data


def _lacks_descriptors() -> bool:
    """The lowest free one is always handed out, so a high one is in use only near the limit."""
    limit = descriptor_limit()
    with contextlib.suppress(OSError, OverflowError):
        return limit > 0 and bool(os.fstat(max(0, limit - _SPARE_DESCRIPTORS)))
    return False


def _give_back(memory: mmap.mmap, forks_at_arrival: int) -> None:
    if forks_at_arrival == _forks:  # Otherwise another process may still hold the batch.
        memory[0] = _FREE


def _note_fork() -> None:
    global _forks
    _forks += 1


at_fork(before=_note_fork, after_in_child=_kept.clear)
