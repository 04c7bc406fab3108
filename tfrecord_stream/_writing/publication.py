"""Replaces files in one folder, together with their indexes: all of them, or none."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from typing import TypeAlias

from .._core.errors import StaleIndexError, error_of
from .._core.system import locked, remove, replace, temporary_name
from .._core.warn import warn
from .._storage.io.filesystem import FileSystem
from .._storage.io.names import join
from .._storage.metadata.manifest import (
    INDEX_FOLDER,
    MANIFEST_NAME,
    Entry,
    encode_manifest,
    read_manifest,
)
from .pending import PendingFile, cannot_write, filled

# Beside a file's index, this notes which rank wrote the file.
RANK_SUFFIX = ".rank"
# A file, its path, and whether that may be overwritten.
_Step: TypeAlias = tuple[PendingFile, str, bool]


class Publication:
    """Collects what is to change. Nothing does until the `publishing` block ends."""

    def __init__(self, folder: str, cleanup: contextlib.ExitStack) -> None:
        self.indexes = join(folder, INDEX_FOLDER)
        self._cleanup = cleanup
        self._old: dict[str, None] = {}
        self._side_files: list[_Step] = []
        self._data_files: list[_Step] = []
        self._entries: dict[str, Entry | None] = {}

    def remove(self, path: str) -> None:
        if os.path.isdir(path) and not os.path.islink(path):
            remedy = "Move it, or choose another name"
            raise error_of(IsADirectoryError, f"{path} is a folder", remedy=remedy, path=path)
        if os.path.lexists(path):
            self._old[path] = None

    def forget(self, name: str) -> None:
        """Removes the index and the manifest's entry of a data file."""
        self._entries.setdefault(name, None)
        for suffix in ".idx", RANK_SUFFIX:
            self.remove(f"{self.indexes}/{name}{suffix}")

    def add_side_file(self, path: str, content: PendingFile | bytes) -> None:
        self.remove(path)
        file = self._prepared(path, content) if isinstance(content, bytes) else content
        self._side_files.append((file, path, True))

    def add_data(self, path: str, file: PendingFile, entry: Entry | None) -> None:
        self.forget(os.path.basename(path))
        self._entries[os.path.basename(path)] = entry
        # Where locks do not work, a file that appears from now on still stays.
        self._data_files.append((file, path, os.path.lexists(path) and path not in self._old))

    def commit(self) -> None:
        """Everything that needs space is written first. The rest are renames, which are undone.

        Old shards go before the manifest changes, and new ones come after. A killed process thus
        leaves shards missing, which their names show, and never a mixture or a wrong count.
        """
        manifest = f"{self.indexes}/{MANIFEST_NAME}"
        changed = self._new_manifest(manifest)
        previous = FileSystem().read_if_present(manifest) if changed else None
        restorer = None if previous is None else self._prepared(manifest, previous)
        steps = [*self._side_files, *([(changed, manifest, True)] if changed else [])]
        steps += self._data_files
        hidden = {path: temporary_name(path, "replaced") for path in self._old}
        try:
            for path, aside in hidden.items():
                try:
                    replace(path, aside)
                except OSError as error:
                    raise cannot_write(path, error, "Check its permissions") from None
            for file, path, overwrite in steps:
                file.publish(path, overwrite=overwrite)
        finally:
            # An interruption just after the last rename must not undo anything.
            if steps[-1][0].is_at(steps[-1][1]):
                for aside in hidden.values():
                    _delete(aside)
            else:
                _undo(steps, hidden, {manifest: restorer} if restorer else {})

    def _new_manifest(self, path: str) -> PendingFile | None:
        try:
            known = read_manifest(self.indexes, FileSystem())
        except StaleIndexError:
            known = {}
        if all(known.get(name) == entry for name, entry in self._entries.items()):
            return None
        return self._prepared(path, encode_manifest({**known, **self._entries}))

    def _prepared(self, path: str, content: bytes) -> PendingFile:
        file = filled(PendingFile(path), content)
        self._cleanup.callback(file.discard)
        return file


@contextlib.contextmanager
def publishing(folder: str, *, has_indexes: bool = True) -> Iterator[Publication]:
    """Other writers of the folder, and of its indexes, wait meanwhile."""
    with contextlib.ExitStack() as cleanup:
        publication = Publication(folder, cleanup)
        try:
            os.makedirs(publication.indexes if has_indexes else folder, exist_ok=True)
            cleanup.enter_context(locked(folder))
            if os.path.isdir(publication.indexes):
                cleanup.enter_context(locked(publication.indexes))
        except OSError as error:
            raise cannot_write(publication.indexes if has_indexes else folder, error) from None
        yield publication
        publication.commit()


def _undo(steps: list[_Step], hidden: dict[str, str], restorers: dict[str, PendingFile]) -> None:
    """It stops at a failure, since old files must not come back among new ones."""
    try:
        for file, path, _ in reversed(steps):
            if file.is_at(path) and path in restorers:
                restorers[path].publish(path, overwrite=True)
            elif file.is_at(path):
                remove(path)
        for path, aside in reversed(hidden.items()):
            if os.path.lexists(aside):
                replace(aside, path)
    except OSError as error:
        left = [f"{aside} was {path}" for path, aside in hidden.items() if os.path.lexists(aside)]
        warn(
            f"A failed write could not be undone ({error}). Write the files again"
            + f", or rename the old ones back: {', '.join(left)}" * bool(left)
            + "."
        )


def _delete(path: str) -> None:
    try:
        remove(path)
    except OSError as error:
        warn(f"{path}, a replaced file, cannot be removed ({error.strerror}). Delete it.")
