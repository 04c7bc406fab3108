"""Keeps a window within its memory when its records turn out larger than was expected."""

from __future__ import annotations

import tempfile
import threading
import weakref
from collections.abc import Iterable, Iterator
from typing import Any

from ..._core.errors import placed
from ..._core.system import handle_of, read_at, write_at
from ..framing.cursor import Block
from .refs import OnDisk, RecordRefs


class Overflow:
    """The allowance of one window. Blocks beyond it go to a temporary file. Thread-safe."""

    def __init__(self, allowed: int) -> None:
        self._left, self._lock = allowed, threading.Lock()
        self._file: _TemporaryFile | None = None

    def has_room(self, size: int) -> bool:
        with self._lock:
            self._left -= size
            return self._left >= 0

    def kept(self, blocks: Iterable[Block]) -> Iterator[Block]:
        for block in blocks:
            first, end = int(block.bounds[0]), int(block.bounds[-1])
            if block.fault or not block.buffer or self.has_room(end - first):
                yield block
                continue
            moved = self._moved(memoryview(block.buffer)[first:end], first)
            yield block._replace(buffer=moved)

    def holding(self, compact: RecordRefs) -> RecordRefs:
        """For records in one buffer of their own."""
        if self.has_room(len(buffer := compact.buffers[0])):
            return compact
        return RecordRefs([self._moved(buffer, 0)], compact.table, compact.faults)

    def _moved(self, data: Any, first: int) -> Any:
        with self._lock:
            self._file = file = self._file or _TemporaryFile()
            return OnDisk(file.read, file.append(data) - first)


class _TemporaryFile:
    """It has no name, and goes with the last block that is in it."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self._handle, self._size = handle_of(self._file.fileno()), 0
        weakref.finalize(self, self._file.close).atexit = False

    def append(self, data: memoryview) -> int:
        start, rest = self._size, memoryview(data).cast("B")
        try:
            while rest:  # By position, since on Windows each read moves the file's own.
                done = write_at(self._handle, rest, self._size)
                self._size, rest = self._size + done, rest[done:]
        except OSError as error:
            remedy = "Set TMPDIR to a folder with more room, or pass a smaller shuffle_buffer"
            folder = tempfile.gettempdir()
            problem = f"A window of large records does not fit into {folder} ({error.strerror})"
            failure = OSError(error.errno, f"{problem}. {remedy}.")
            raise placed(failure, remedy=remedy, path=folder) from None
        return start

    def read(self, offset: int, size: int) -> bytes:
        return read_at(self._handle, size, offset)
