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

    def vanished(self) -> StaleIndexError:
        return StaleIndexError(
            f"{self.path} was moved or removed after the dataset was created",
            remedy="Put it back, or create the dataset again",
            path=self.path,
        )
