"""Writing to a URL, where nothing can be renamed at once.

Each finished file is uploaded into a hidden folder. Only when all are stored do the old files go,
and the new ones are then moved to their names.
"""

from __future__ import annotations

import contextlib
import os
import secrets
import tempfile
from collections.abc import Callable, Iterable, Iterator

from .._core.errors import StaleIndexError, error_of
from .._core.system import usable_name, with_slashes
from .._core.threads import map_parallel
from .._core.warn import warn
from .._storage.framing.sniff import Compression
from .._storage.io.filesystem import FileSystem
from .._storage.io.lease import leased
from .._storage.io.names import join, shown, split
from .._storage.metadata.manifest import (
    INDEX_FOLDER,
    LOCK_FOLDER,
    Entry,
    read_manifest,
    update_manifest,
)
from .pending import PendingFile
from .publication import RANK_SUFFIX


class StagedFile(PendingFile):
    """It needs local room only until it is finished."""

    def __init__(self, url: str, filesystem: FileSystem, compression: Compression = "none") -> None:
        """`url` is where it waits."""
        local = join(with_slashes(tempfile.gettempdir()), usable_name(split(url)[1]))
        super().__init__(local, compression)
        self.url, self._source = url, filesystem.source(url)
        self._is_stored = self.is_kept = False

    def finish(self, *, is_durable: bool = True) -> None:
        super().finish(is_durable=False)
        self._is_stored = True  # A failed upload may leave a part.
        self._source.upload(self._temporary, self.url)
        super().discard()
        if (stored := self._source.info(self.url)) is None or stored.size != self.size:
            url = shown(self.url)
            problem = f"{url} did not arrive whole"
            raise error_of(ConnectionError, problem, remedy="Write it again", path=url)
        self.version = stored.version

    def publish(self, path: str, *, overwrite: bool) -> None:
        self._source.move(self.url, path)
        self._is_stored = False

    def discard(self) -> None:
        super().discard()
        if self._is_stored and not self.is_kept and os.getpid() == self._owner:
            self._is_stored = False
            with contextlib.suppress(OSError):  # Readers pass over it.
                self._source.remove(self.url)


def staging_folder(folder: str) -> str:
    return f"{folder}/.tfrecord-staging-{secrets.token_hex(6)}"


class RemotePublication:
    """As `Publication`."""

    def __init__(self, folder: str, filesystem: FileSystem) -> None:
        self.indexes, self._filesystem = f"{folder}/{INDEX_FOLDER}", filesystem
        self._folder, self._source = folder, filesystem.source(folder)
        self._indexed = filesystem.names(self.indexes) or set()
        self._old: list[str] = []
        self._side_files: dict[str, PendingFile | bytes] = {}
        self._data_files: dict[str, PendingFile] = {}
        self._entries: dict[str, Entry | None] = {}

    def remove(self, path: str) -> None:
        self._old.append(path)

    def forget(self, name: str) -> None:
        self._entries.setdefault(name, None)

    def add_side_file(self, path: str, content: PendingFile | bytes) -> None:
        self._side_files[path] = content

    def add_data(self, path: str, file: PendingFile, entry: Entry | None) -> None:
        self._entries[split(path)[1]], self._data_files[path] = entry, file

    def commit(self) -> None:
        """From the first removal to the last move some shard is missing, which the names show."""
        known = self._known()  # A manifest of a later release stops it before any change.
        names = (name + suffix for name in self._entries for suffix in (".idx", RANK_SUFFIX))
        indexes = [f"{self.indexes}/{name}" for name in names if name in self._indexed]
        try:
            # One old shard goes first, so that none of its side files is ever missed in silence.
            for paths in self._old[:1], [*self._old[1:], *indexes]:
                self._each(self._source.remove, paths)
            self._each(self._publish_side_file, list(self._side_files))
            if any(known.get(name) != entry for name, entry in self._entries.items()):
                update_manifest(self.indexes, self._entries, self._filesystem)
            files = self._data_files
            self._each(lambda path: files[path].publish(path, overwrite=True), list(files))
        except BaseException as error:
            self._keep_staged(error)
            raise

    def _each(self, work: Callable[[str], None], paths: list[str]) -> None:
        map_parallel(work, paths, self._source.parallel_files)

    def _publish_side_file(self, path: str) -> None:
        if isinstance(content := self._side_files[path], bytes):
            self._source.write(path, content)
        else:
            content.publish(path, overwrite=True)

    def _known(self) -> dict[str, Entry]:
        try:
            return read_manifest(self.indexes, self._filesystem)
        except StaleIndexError:
            return {}

    def _keep_staged(self, error: BaseException) -> None:
        """The old files may be gone, so the new ones must not go too."""
        files = [file for file in self._data_files.values() if isinstance(file, StagedFile)]
        for file in files:
            file.is_kept = True
        folders = ", ".join(sorted({shown(split(file.url)[0]) for file in files}))
        warn(
            f"A write failed while its files were given their names ({type(error).__name__}). "
            f"Those that have none yet are whole, in {folders}. Move them into place or write them "
            "again, and then delete that."
        )


@contextlib.contextmanager
def publishing_remotely(
    folder: str, names: Iterable[str], filesystem: FileSystem
) -> Iterator[RemotePublication]:
    """Other writers of these names wait meanwhile. Copies are slow, so the rest do not."""
    source, locks = filesystem.source(folder), f"{folder}/{INDEX_FOLDER}/{LOCK_FOLDER}"
    with contextlib.ExitStack() as stack:
        for name in sorted(set(names)):
            stack.enter_context(leased(source, locks, name))
        yield (publication := RemotePublication(folder, filesystem))
        publication.commit()
