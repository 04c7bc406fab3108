"""Hands each path to its byte source."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ..._core.errors import problem_of
from ..._core.tuning import current_tuning
from ..._core.warn import warn
from .info import FileInfo
from .names import protocol_of, source_type
from .remote import CacheSpec
from .source import ByteSource, Listing

__all__ = ["CacheSpec", "FileSystem"]


class FileSystem:
    """For listing and for small files. It holds nothing open, so it pickles and survives a fork.

    Its pickle holds its secrets, for the tasks of a cluster. What users store holds a `Catalog`.
    """

    # The size of the dataset that is read through it.
    job_bytes = 0
    # The secrets that the dataset had before it was pickled, in words.
    withheld: Sequence[str] = ()
    _has_warned = False

    def __init__(
        self, storage_options: Mapping[str, Any] | None = None, cache: CacheSpec | None = None
    ) -> None:
        if cache:  # A worker that is forked while a reading thread imports it would hang.
            import filelock  # noqa: F401
        self.cache = cache
        self.storage_options, self.tuning = dict(storage_options or {}), current_tuning()
        self._sources: dict[str, ByteSource] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_sources": {}}

    def source(self, path: str) -> ByteSource:
        protocol = origin = protocol_of(path)
        if protocol != "file":
            origin = source_type(path).origin_of(path) or protocol
        if origin not in self._sources:
            source = source_type(path)(protocol, self.storage_options, self.tuning)
            source.origin, source.cache, source.job_bytes = origin, self.cache, self.job_bytes
            source.withheld = self.withheld
            self._sources.setdefault(origin, source)
        return self._sources[origin]

    def sources(self, infos: Iterable[FileInfo]) -> set[ByteSource]:
        return set(map(self.source, {"/" if i.path[0] == "/" else i.path for i in infos}))

    def parallel_files(self, infos: Iterable[FileInfo]) -> int:
        """How many of these files to read at once."""
        return max((source.parallel_files for source in self.sources(infos)), default=1)

    def info(self, path: str) -> FileInfo | None:
        return self.source(path).info(path)

    def children(self, folder: str) -> Listing:
        return self.source(folder).children(folder)

    def names(self, folder: str) -> set[str] | None:
        return self.source(folder).names(folder)

    def read_if_present(self, path: str) -> bytes | None:
        """A small file whose name is only a guess."""
        try:
            return self.source(path).read_if_present(path)
        except OSError as error:
            if self.is_in_doubt(path, error):
                self.warn_of_doubt(error)
            return None

    def is_in_doubt(self, path: str, error: OSError) -> bool:
        """For a guessed name that failed. False if it is absent, and raises what is no absence."""
        if not (source := self.source(path)).may_mean_absent(path, error):
            raise error
        return source.is_listed(path) is None

    def warn_of_doubt(self, error: OSError) -> None:
        """Once, since each dataset has a file system of its own."""
        if not self._has_warned:
            self._has_warned = True
            warn(
                f"{problem_of(error)}. The server may answer so for a name that does not exist, "
                "and no listing tells whether this one does. An index, manifest, schema or TFDS "
                "metadata that is refused in this way is not used, so counts and types must come "
                "from the records. Get the permission to list the bucket. Or, so that nothing is "
                "looked for, pass features={...}, and either count=False or a list of files as "
                "index."
            )
