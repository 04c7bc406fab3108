"""Reads ahead in remote files, where short runs of records would each cost a request."""

from __future__ import annotations

import threading
from collections import OrderedDict

from .info import FileInfo
from .open_files import OpenFiles


class ReadAhead:
    """Thread-safe. A read that starts where an earlier one ended continues its track."""

    def __init__(self, open_files: OpenFiles, tracks: int) -> None:
        self._open_files, self._tracks = open_files, tracks
        # By file and next offset: where the track began, and the bytes that lie ahead.
        self._ahead: OrderedDict[tuple[str, int], tuple[int, memoryview]] = OrderedDict()
        self._lock = threading.Lock()

    def read(self, info: FileInfo, offset: int, size: int, end: int) -> bytes:
        """`end` is that of the track. Nothing from there on is fetched."""
        with self._lock:
            origin, held = self._ahead.pop((info.path, offset), (offset, memoryview(b"")))
        if len(held) >= size:
            data, held = bytes(held[:size]), held[size:]
        else:
            # A pass may be left at any time, so the bet grows with what the track has read.
            share = self._open_files.source(info.path).read_ahead_bytes(self._tracks)
            bet = min(share, offset - origin + size, end - offset - len(held))
            missing = size - len(held)
            fetched = self._open_files.read(info, offset + len(held), max(missing, bet))
            data, held = bytes(held) + fetched[:missing], memoryview(fetched[missing:])
        if offset + size < end:
            with self._lock:
                self._ahead[info.path, offset + size] = origin, held
                if len(self._ahead) > 2 * self._tracks + 2:
                    self._ahead.popitem(last=False)
        return data
