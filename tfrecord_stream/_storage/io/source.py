"""`ByteSource`: all that the package needs of a file system."""

from __future__ import annotations

import abc
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from ..._codec.interface import FileRanges
from ..._core.arrays import Ints
from ..._core.tuning import Tuning
from .info import FileInfo

_T = TypeVar("_T")
# Paths, each with its description if the listing came with one.
Listing: TypeAlias = dict[str, FileInfo | None]
# By protocol. A subclass enters itself by naming its `protocols`.
SOURCE_TYPES: dict[str, type[ByteSource]] = {}


class ByteSource(abc.ABC):
    """One file system. Thread-safe, and cheap to create.

    The defaults are those of an object store. For a protocol that fsspec knows, subclass
    `remote.base.RemoteSource` in a new file of `remote/`, and override what differs.
    """

    protocols: ClassVar[tuple[str, ...]] = ()
    # Whether bytes are downloaded: then none is fetched twice, and a scan costs as much as a pass.
    is_remote: ClassVar[bool] = True
    # Whether a name that is not in its folder's listing does not exist.
    lists_everything: ClassVar[bool] = True
    # Whether an entry that a listing leaves undescribed is surely no folder.
    lists_folders: ClassVar[bool] = True
    is_writable: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        SOURCE_TYPES.update(dict.fromkeys(vars(cls).get("protocols", ()), cls))

    def __init__(self, protocol: str, options: Mapping[str, Any], tuning: Tuning) -> None:
        self.protocol, self.options, self.tuning = protocol, options, tuning
        self.is_closed = False
        # What the file system sets where it serves one host, and where it has a disk cache.
        self.origin = protocol
        self.cache: Any = None
        # The size of the dataset that it is opened for, if it is.
        self.job_bytes = 0
        # The secrets that the dataset had before it was pickled, in words.
        self.withheld: Sequence[str] = ()

    # Names. None of these makes a request.

    @classmethod
    def origin_of(cls, path: str) -> str | None:
        """The start that the paths of one client share, if that is more than their protocol."""
        return None

    @classmethod
    def absolute(cls, path: str) -> str:
        """The form that stays right when the working folder changes."""
        return path

    @staticmethod
    def shown(path: str) -> str:
        """Without the password or signature that it may carry."""
        return path

    @classmethod
    def unversioned(cls, path: str) -> str:
        """Without the end that asks for one version of the file."""
        return path

    @classmethod
    def split(cls, path: str) -> tuple[str, str]:
        """The folder and the name."""
        folder, _, name = path.rpartition("/")
        return folder or "/", name

    @classmethod
    def pattern_span(cls, path: str) -> tuple[int, int]:
        """Where wildcards count: not in the protocol, the host or a query."""
        return (path + "/").index("/", path.index("://") + 3), len(cls.unversioned(path))

    @staticmethod
    def unquoted(names: list[str]) -> list[str]:
        """Parts of paths, as their owner would spell them."""
        return names

    @staticmethod
    def may_exist(pattern: str) -> bool:
        """Whether it is worth asking for something of this very name."""
        return "*" not in pattern

    @staticmethod
    def identity(folder: str) -> str:
        """The same for all the ways to one folder."""
        return folder.rstrip("/")

    # Costs.

    @property
    def request_bytes(self) -> int:
        """Reading this much that is not needed costs less than another request."""
        return self.tuning.remote_gap_bytes

    @property
    def parallel_lookups(self) -> int:
        return self.tuning.parallel_files

    @property
    def parallel_files(self) -> int:
        """How many files to read at once."""
        return self.tuning.parallel_files

    def cache_block_bytes(self, info: FileInfo) -> int:
        """The size of the blocks in which a disk cache keeps this file, or 0 if none does."""
        return 0

    # Looking.

    @abc.abstractmethod
    def info(self, path: str) -> FileInfo | None:
        """None if nothing is there."""

    @abc.abstractmethod
    def children(self, folder: str) -> Listing:
        """What lies directly in a folder."""

    def look_up(self, path: str) -> FileInfo | None:
        """Like `info`, for one of many names. It may answer from a listing that it has kept."""
        return self.info(path)

    def is_folder(self, path: str) -> bool:
        found = self.info(path)
        return found is not None and found.is_folder

    def names(self, folder: str) -> set[str] | None:
        """What a folder holds: nothing if it is missing, and None if that cannot be known."""
        if not self.lists_everything:
            return None
        try:
            return {self.split(path)[1] for path in self.children(folder)}
        except FileNotFoundError:
            return set()
        except PermissionError:
            return None

    def may_mean_absent(self, path: str, error: OSError) -> bool:
        """Whether a name that was only a guess can fail so because it does not exist."""
        return False

    def is_listed(self, path: str) -> bool | None:
        """Whether the listings show this name. None if they cannot tell."""
        folder, name = self.split(path)
        if (names := self.names(folder)) is not None:
            return name in names
        # Only the folder of indexes may be closed to this user.
        return self.is_listed(folder) if self.split(folder)[1].startswith(".") else None

    def cache_version(self, info: FileInfo) -> int | None:
        """What changes whenever the file does, or None if nothing about it is to be cached."""
        return None

    # Reading.

    @abc.abstractmethod
    def read_if_present(self, path: str) -> bytes | None:
        """A small file, whole. A refusal is raised, whatever it may mean."""

    @abc.abstractmethod
    def read(self, info: FileInfo, offset: int, size: int) -> bytes:
        """Exactly `size` bytes of the file that `info` describes, or StaleIndexError."""

    def read_into(
        self, buffer: NDArray[np.uint8], infos: Sequence[FileInfo], ranges: Ints, threads: int = 1
    ) -> None:
        """Reads rows of (index into `infos`, offset, size, start in `buffer`), sorted by file."""
        for file, offset, size, start in ranges.tolist():
            buffer.data[start : start + size] = self.read(infos[file], offset, size)

    def read_cached(
        self, buffer: NDArray[np.uint8], infos: Sequence[FileInfo], ranges: Ints, threads: int
    ) -> bool:
        """Like `read_into`, if a disk cache holds all of them. It makes no request."""
        return False

    def lend(
        self, infos: Sequence[FileInfo], ranges: Ints, use: Callable[[FileRanges], _T]
    ) -> _T | None:
        """Tells `use` where on disk rows of (index into `infos`, offset, size) lie, if it can.

        What is read from there must be checked, and read in another way if it is bad.
        """
        return None

    def is_in_memory(self, info: FileInfo, offset: int) -> bool:
        """Whether `will_need` is known to be needless for this byte."""
        return False

    def will_need(self, info: FileInfo, offset: int, size: int) -> None:  # noqa: B027
        """Scattered reads from this range follow, so it may read the range in sequence now."""

    # Writing, where it `is_writable`.

    def write(self, path: str, data: bytes) -> None:
        """A small file. No reader sees a part of it."""
        raise NotImplementedError

    def remove(self, path: str) -> None:
        """A file, if it is there."""
        raise NotImplementedError

    def remove_folder(self, path: str) -> None:  # noqa: B027
        """An empty one, if that is possible. Object stores have none."""

    def upload(self, local: str, path: str) -> None:
        raise NotImplementedError

    def move(self, old: str, new: str) -> None:
        raise NotImplementedError

    def close(self) -> None:
        """Also ends the work of threads that still read. It takes no lock: finalizers call it."""
        self.is_closed = True
