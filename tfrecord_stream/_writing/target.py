"""Where a writer writes: a local folder or a URL."""

from __future__ import annotations

import contextlib
import copy
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeAlias

from .._core.errors import error_of
from .._core.system import temporary_name
from .._storage.discovery.paths import normalise
from .._storage.framing.sniff import Compression
from .._storage.io.filesystem import FileSystem
from .._storage.io.names import is_local, join, require_unchained, shown, split
from .._storage.io.spoilt_urls import require_no_url
from .pending import PendingFile
from .publication import Publication, publishing
from .staging import RemotePublication, StagedFile, publishing_remotely, staging_folder

AnyPublication: TypeAlias = Publication | RemotePublication


def writable_path(path: str | os.PathLike[str], filesystem: FileSystem) -> str:
    if not os.fspath(path):
        raise error_of(ValueError, "The path is empty", remedy="Name the file to write", path=None)
    if is_local(text := os.fsdecode(path)) and not text.startswith("file:"):
        require_unchained(text)
        require_no_url(text, is_written=True)
    if not (source := filesystem.source(found := normalise(path))).is_writable:
        raise error_of(
            ValueError,
            f"{shown(found)} is a URL of a kind that cannot be written to",
            remedy="Write to a bucket, or to a local folder that you then upload",
            path=shown(found),
        )
    if source.unversioned(found) != found:
        raise error_of(
            ValueError,
            f"{shown(found)} names a version, which cannot be changed",
            remedy=f"To add a new version, write to {shown(source.unversioned(found))}",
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

    def survey(self, paths: Sequence[str]) -> dict[str, object]:
        """For those of its files that exist, a value that changes when the file is replaced."""
        states: dict[str, object] = {}
        if self._staging:
            listing = self.filesystem.children(self.folder) if len(paths) > 1 else {}
            infos = filter(
                None, (listing.get(path) or self.filesystem.info(path) for path in paths)
            )
            return {info.path: info[1:] for info in infos}
        for path in paths:
            with contextlib.suppress(FileNotFoundError):
                found = os.lstat(path)
                states[path] = found.st_size, found.st_mtime_ns, found.st_ino
        return states

    def aside(self, name: str) -> Target:
        """A new hidden folder inside, which can take the files that were opened here."""
        inner = copy.copy(self)
        inner.folder = temporary_name(self.inside(name), "unpublished")
        return inner

    def open(self, path: str, compression: Compression = "none", mark: str = "") -> PendingFile:
        """`mark` tells the files of one `path` apart while they wait."""
        if not self._staging:
            return PendingFile(path, compression)
        return StagedFile(f"{self._staging}/{split(path)[1]}{mark}", self.filesystem, compression)

    @contextlib.contextmanager
    def publishing(
        self, names: Iterable[str], *, has_indexes: bool = True
    ) -> Iterator[AnyPublication]:
        """Other writers of the sets or files with these names wait meanwhile."""
        if not self._staging:
            with publishing(self.folder, has_indexes=has_indexes) as publication:
                yield publication
            return
        with publishing_remotely(self.folder, names, self.filesystem) as remote:
            yield remote
        self.filesystem.source(self._staging).remove_folder(self._staging)
