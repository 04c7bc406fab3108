"""Where a writer writes: a local folder or a URL."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from typing import TypeAlias

from .._core.errors import error_of
from .._storage.discovery.paths import normalise
from .._storage.framing.sniff import Compression
from .._storage.io.filesystem import FileSystem
from .._storage.io.names import is_local, join, shown, split
from .pending import PendingFile
from .publication import Publication, publishing
from .staging import RemotePublication, StagedFile, staging_folder

AnyPublication: TypeAlias = Publication | RemotePublication


def writable_path(path: str | os.PathLike[str], filesystem: FileSystem) -> str:
    if not os.fspath(path):
        raise error_of(ValueError, "The path is empty", remedy="Name the file to write", path=None)
    if not filesystem.source(found := normalise(path)).is_writable:
        raise error_of(
            ValueError,
            f"{shown(found)} is a URL of a kind that cannot be written to",
            remedy="Write to a bucket, or to a local folder that you then upload",
            path=shown(found),
        )
    return found


class Target:
    """One writer's way into a folder."""

    def __init__(self, folder: str, filesystem: FileSystem) -> None:
        self.folder, self.filesystem = folder, filesystem
        self._staging = None if is_local(folder) else staging_folder(folder)

    def inside(self, name: str) -> str:
        return join(self.folder, name)

    def exists(self, path: str) -> bool:
        return self.filesystem.info(path) is not None if self._staging else os.path.lexists(path)

    def open(self, path: str, compression: Compression = "none", mark: str = "") -> PendingFile:
        """`mark` tells the files of one `path` apart while they wait."""
        if not self._staging:
            return PendingFile(path, compression)
        return StagedFile(f"{self._staging}/{split(path)[1]}{mark}", self.filesystem, compression)

    @contextlib.contextmanager
    def publishing(self, *, has_indexes: bool = True) -> Iterator[AnyPublication]:
        if not self._staging:
            with publishing(self.folder, has_indexes=has_indexes) as publication:
                yield publication
            return
        yield (remote := RemotePublication(self.folder, self.filesystem))
        remote.commit()
        self.filesystem.source(self._staging).remove_folder(self._staging)
