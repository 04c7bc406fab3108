"""A file that gets its name only once it is whole."""

from __future__ import annotations

import contextlib
import os
import weakref
from typing import Any

from .._core import system
from .._core.errors import error_of, placed
from .._storage.framing.point_maker import PointMaker
from .._storage.framing.sniff import Compression
from .._storage.io.names import shown, split
from .deflate import Deflater

_BUFFER_BYTES = 1 << 18
_WRITE_BACK_BYTES = 1 << 23


class PendingFile:
    """It is removed if it is dropped unpublished. `path` gives its folder, and names it in errors.

    It buffers by itself, since a forked child would flush a file object's buffer a second time.
    """

    def __init__(self, path: str, compression: Compression = "none") -> None:
        _require_usable_name(path)
        self._path, self._temporary = path, system.temporary_name(path)
        self._buffer, self._owner = bytearray(), os.getpid()
        self._deflater = None if compression == "none" else Deflater(compression)
        self._written = self._written_back = 0
        self._published_as: str | None = None
        try:
            with contextlib.suppress(FileExistsError):
                os.makedirs(os.path.dirname(path), exist_ok=True)
            self._file = open(self._temporary, "xb", buffering=0)  # noqa: SIM115
        except OSError as error:
            raise cannot_write(path, error, "Choose a folder that you can write to") from None
        self._remove = weakref.finalize(self, _remove, self._file, self._temporary, self._owner)

    def note_points(self) -> PointMaker | None:
        """For the index of a compressed file. Call it before the first write."""
        if self._deflater:
            self._deflater.points = PointMaker()
        return self._deflater.points if self._deflater else None

    def write(self, data: bytes | memoryview) -> None:
        self._require_owner()
        if len(data) >= _BUFFER_BYTES:
            self._flush(is_last=False)
            self._put(self._deflater.compress(data) if self._deflater else data)
            return
        self._buffer += data
        if len(self._buffer) >= _BUFFER_BYTES:
            self._flush(is_last=False)

    def finish(self, *, is_durable: bool = True) -> None:
        """Ends the content, and frees the descriptor."""
        self._require_owner()
        self._flush(is_last=True)
        try:
            if is_durable:
                os.fsync(self._file.fileno())
            self._file.close()
            self._stat = os.stat(self._temporary)
            self.size, self.version = self._stat.st_size, self._stat.st_mtime_ns
        except OSError as error:
            raise cannot_write(self._path, error) from None

    def publish(self, path: str, *, overwrite: bool) -> None:
        """Names the finished file."""
        if not overwrite:
            # Unlike a check, a link cannot lose a race. Not every file system has links.
            with contextlib.suppress(OSError):
                os.link(self._temporary, path)
                self._published_as = path
                self._remove()
                return
            if os.path.lexists(path):
                raise already_exists(path)
        try:
            system.replace(self._temporary, path)
        except OSError as error:
            raise cannot_write(path, error) from None
        self._published_as = path
        self._remove.detach()

    def is_at(self, path: str) -> bool:
        """Whether `publish` has taken effect, even if it was interrupted."""
        if self._published_as == path:
            return True
        try:
            return os.path.samestat(os.lstat(path), self._stat)
        except FileNotFoundError:
            return False

    def discard(self) -> None:
        self._remove()

    def _require_owner(self) -> None:
        if os.getpid() != self._owner:
            raise error_of(
                RuntimeError,
                f"The writer of {self._path} belongs to another process",
                remedy="Give each process its own writer and its own name",
                path=self._path,
            )

    def _flush(self, is_last: bool) -> None:
        data: bytes | bytearray = self._buffer
        self._buffer = bytearray()
        if self._deflater:
            data = self._deflater.compress(data)
            if is_last:
                data += self._deflater.flush()
                self._deflater = None
        self._put(data)

    def _put(self, data: bytes | bytearray | memoryview) -> None:
        rest = memoryview(data)
        try:
            while rest:
                rest = rest[self._file.write(rest) :]
        except OSError as error:
            raise cannot_write(self._path, error) from None
        self._written += len(data)
        if self._written - self._written_back >= _WRITE_BACK_BYTES:
            system.write_back(self._file.fileno(), self._written_back)
            self._written_back = self._written


def filled(file: PendingFile, content: bytes, is_durable: bool = True) -> PendingFile:
    try:
        file.write(content)
        file.finish(is_durable=is_durable)
    except BaseException:
        file.discard()
        raise
    return file


def cannot_write(
    path: str, error: OSError, remedy: str = "Free some space, or write elsewhere"
) -> OSError:
    remedy = system.IN_USE_REMEDY if system.is_in_use(error) else remedy
    message = f"{path} cannot be written ({error.strerror}). {remedy}."
    return placed(OSError(error.errno, message), remedy=remedy, path=path)


def already_exists(path: str) -> FileExistsError:
    return error_of(
        FileExistsError,
        f"{shown(path)} exists",
        remedy="Choose another name, or pass overwrite=True to replace it. Ranks and processes "
        "need a name each",
        path=shown(path),
    )


def _require_usable_name(path: str) -> None:
    """After a colon, Windows would put the data into a hidden stream of another file."""
    if (usable := system.usable_name(name := split(path)[1])) != name:
        problem = f"{path} has a character that Windows does not allow in a file's name"
        raise error_of(ValueError, problem, remedy=f"Choose a name such as {usable}", path=path)


def _remove(file: Any, path: str, owner: int) -> None:
    with contextlib.suppress(OSError):
        file.close()
    if os.getpid() == owner:
        with contextlib.suppress(OSError):
            system.remove(path)
