"""One way to list, describe and read small files, for local paths and URLs alike."""

from __future__ import annotations

import os
import stat
from collections.abc import Mapping
from typing import Any, TypeAlias

from ..._core.tuning import current_tuning
from .info import FileInfo
from .names import is_url
from .remote import Remote

# Paths, each with its description if the listing came with one.
Listing: TypeAlias = dict[str, FileInfo | None]


class FileSystem:
    """Holds only options, so it pickles and survives a fork."""

    def __init__(self, storage_options: Mapping[str, Any] | None = None) -> None:
        self.storage_options, self.tuning = dict(storage_options or {}), current_tuning()
        self.remote = Remote(storage_options)

    def info(self, path: str) -> FileInfo | None:
        """None if nothing is there."""
        if path[:1] != "/" and is_url(path):
            return self.remote.info(path)
        try:
            found = os.stat(path)
        except (FileNotFoundError, NotADirectoryError):
            if os.path.islink(path):
                raise FileNotFoundError(
                    f"{path} is a link to {os.readlink(path)}, which does not exist. "
                    "Restore that file, or remove the link."
                ) from None
            return None
        if stat.S_ISREG(found.st_mode):
            return FileInfo(path, found.st_size, found.st_mtime_ns, False)
        if stat.S_ISDIR(found.st_mode):
            return FileInfo(path, found.st_size, found.st_mtime_ns, True)
        raise OSError(f"{path} is a pipe, socket or device. Copy its data into a file first.")

    def is_folder(self, path: str) -> bool:
        if not is_url(path):
            return os.path.isdir(path)
        found = self.remote.info(path)
        return found is not None and found.is_folder

    def children(self, folder: str) -> Listing:
        """What lies directly in a folder."""
        if is_url(folder):
            return self.remote.children(folder)
        inside = folder.rstrip("/") + "/"
        # In order, every later step over many files finds them next to each other in memory.
        return {inside + name: None for name in sorted(os.listdir(folder))}

    def names(self, folder: str) -> set[str] | None:
        """What a folder holds: nothing if it is missing, and None if it cannot be listed."""
        if is_url(folder):
            return self.remote.names(folder)
        try:
            return set(os.listdir(folder))
        except (FileNotFoundError, NotADirectoryError):
            return set()
        except PermissionError:
            return None

    def read_if_present(self, path: str) -> bytes | None:
        if is_url(path):
            return self.remote.read_if_present(path)
        try:
            with open(path, "rb") as file:
                return file.read()
        except (FileNotFoundError, NotADirectoryError):
            return None
