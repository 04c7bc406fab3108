"""What is known of a file without opening it."""

from __future__ import annotations

from typing import NamedTuple

from ..._core.errors import StaleIndexError


class FileInfo(NamedTuple):
    path: str
    size: int
    # Changes when the content does: a local file's mtime in nanoseconds, or a hash of an ETag.
    version: int
    is_folder: bool = False
    # Tells a file from a replacement of the same size and time. It differs for a copy, so it
    # holds only within one run. 0 if it is not known.
    stamp: int = 0

    def require_unchanged(self, size: int, version: int) -> None:
        if (size, version) == (self.size, self.version):
            return
        change = f"it had {self.size:,} bytes and has {size:,}"
        raise StaleIndexError(
            f"{self.path} changed after the dataset was created "
            f"({change if size != self.size else 'it was written to'})",
            remedy="Let the writer finish, run `tfrecord-stream index` if the file has an index, "
            "and create the dataset again",
            path=self.path,
        )

    def replaced(self) -> StaleIndexError:
        return StaleIndexError(
            f"{self.path} changed after the dataset was created (its size and modification time "
            "are the same, but it was replaced, or its attributes were set again)",
            remedy="Leave the files alone while they are read, and create the dataset again",
            path=self.path,
        )

    def vanished(self) -> StaleIndexError:
        return StaleIndexError(
            f"{self.path} was moved or removed after the dataset was created",
            remedy="Put it back, or create the dataset again",
            path=self.path,
        )
