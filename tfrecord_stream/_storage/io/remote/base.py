"""Any protocol of fsspec. A read that fails continues at the last good offset."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, TypeVar

import numpy as np
from numpy.typing import NDArray

from ...._codec import codec
from ...._codec.interface import FileRanges
from ...._core.arrays import Ints, ints
from ...._core.cached import cached_property
from ...._core.errors import ConfigError, StaleIndexError, TFRecordError
from ...._core.tuning import Tuning
from ..credentials import lacking_secrets, without_login, without_secrets
from ..info import FileInfo
from ..source import Listing
from .cache import BlockCache, CacheSpec
from .cached_reads import CachedReads
from .download import Download
from .retries import RetryingSource
from .versions import NO_VERSION, described

_T = TypeVar("_T")
_MADE_UP = "tfrecord-stream-no-such-name"


class RemoteSource(RetryingSource):
    """An adapter mostly overrides `connect`, `request`, `status` and `entry`."""

    # The end of a URL that asks for one version of the file.
    version_suffix: ClassVar[re.Pattern[str]] = re.compile(r"(?is)\?versionid=.*")
    # Whether the client that writes repeats each failed request. Repeating its call as well would
    # send a whole file again.
    retries_writes: ClassVar[bool] = False
    is_writable = True
    cache: CacheSpec | None

    def __init__(self, protocol: str, options: Mapping[str, Any], tuning: Tuning) -> None:
        super().__init__(protocol, options, tuning)
        self._is_denied: dict[str, bool] = {}
        # The names that got a 404, and were then denied as folders.
        self.not_files: set[str] = set()

    @classmethod
    def origin_of(cls, path: str) -> str | None:
        return path[: cls.pattern_span(path)[0]] if cls.names_hosts else None

    @staticmethod
    def shown(path: str) -> str:
        return without_secrets(path)

    @classmethod
    def absolute(cls, path: str) -> str:
        url = cls.shown(path)
        if not cls.names_hosts and without_login(path) != path:
            remedy = "Leave it out, and pass the credentials in storage_options"
            raise ConfigError(f"{url} holds a login, which is not used", remedy=remedy, path=url)
        if path[len(cls.unversioned(path)) :].endswith("="):  # Clients would read the newest.
            remedy = "Add the version, or end the URL before the ?"
            raise ConfigError(f"{url} asks for a version, and names none", remedy=remedy, path=url)
        return path

    @classmethod
    def unversioned(cls, path: str) -> str:
        return cls.version_suffix.sub("", path)

    @classmethod
    def split(cls, path: str) -> tuple[str, str]:
        """The version is a part of the name, so the newest one's count and index are not used."""
        folder = super().split(cls.unversioned(path))[0]
        return folder, path[len(folder) + 1 :]

    def request(self, url: str, start: int, end: int, download: Download) -> None:
        """Makes one request for these bytes, and hands the reply to `download`."""
        data = self.timed(self.reader.cat_file, url, start=start, end=end)
        download.begin(start)
        download.take(data)

    def whole(self, url: str) -> bytes:
        """Makes one request for a small file."""
        return bytes(self.timed(self.reader.cat_file, url))

    def entries(self, folder: str) -> list[Mapping[str, Any]]:
        """Makes one attempt at a listing."""
        return list(self.timed(self.reader.ls, folder, detail=True))

    def entry(self, url: str) -> Mapping[str, Any]:
        """Makes one request for what the client knows of a file or folder."""
        if self.unversioned(url) != url and not getattr(self.reader, "version_aware", True):
            raise ConfigError(
                f"{self.shown(url)} names a version, and its client would read the newest",
                remedy='Pass storage_options={"version_aware": True}',
                path=self.shown(url),
            )
        entry: Mapping[str, Any] = self.timed(self.reader.info, url)
        return entry

    @property
    def reader(self) -> Any:
        """The fsspec client that reads."""
        return self.client

    @property
    def writer(self) -> Any:
        """The fsspec client that writes."""
        return self.client

    @property
    def has_folders(self) -> bool:
        """Whether it is a real file system, and no store of buckets."""
        return self.names_hosts

    def copy(self, old: str, new: str) -> None:
        """Makes one attempt, within a store of buckets. It returns when the copy is whole."""
        self.writer.cp_file(old, new)

    def info(self, path: str) -> FileInfo | None:
        try:
            found = described(path, self.retry(path, lambda: self.entry(path)))
        except FileNotFoundError:
            return None
        if found is None:
            raise TFRecordError(
                f"{self.shown(path)}: the server does not say how large the file is",
                remedy="Download it, or use a server that sends Content-Length and no "
                "Content-Encoding",
                path=self.shown(path),
            )
        return found

    def children(self, folder: str) -> Listing:
        inside = folder.rstrip("/") + "/"
        entries = self.retry(folder, lambda: self.entries(inside))
        from fsspec.core import strip_protocol

        # Clients list names in their own spelling, most of them without the protocol.
        listed = strip_protocol(inside).rstrip("/") + "/"
        children = {}
        for entry in entries:
            name = entry["name"].removeprefix(listed).removeprefix("./").rstrip("/")
            if entry["name"].startswith(listed) and name and "/" not in name:
                children[inside + name] = described(inside + name, entry)
        return children

    def may_mean_absent(self, path: str, error: OSError) -> bool:
        """To those who may not list, buckets deny access to what is not there."""
        if not isinstance(error, PermissionError):
            # A name that is guessed from a version's asks for a version that is not well formed.
            is_malformed = self.unversioned(path) != path and self.status(error) == 400
            return is_malformed or isinstance(error, FileNotFoundError)
        if self.status(error) == 401 and not self.lacks_login(path):
            return False
        if (is_listed := self.is_listed(path)) is not None:
            return not is_listed
        return self._denies_missing(self.split(path)[0])

    def is_listed(self, path: str) -> bool | None:
        is_no_name = path in self.not_files or self.unversioned(path) != path
        return False if is_no_name else super().is_listed(path)

    def lacks_login(self, url: str) -> bool:
        """Whether it is asked for without the login that the server wants for a missing name."""
        return False

    def _denies_missing(self, folder: str) -> bool:
        """Asks for a name that cannot exist."""
        parent, name = self.split(folder)
        # Some web servers deny every hidden name, so it is hidden if the folder is.
        made_up = f"{parent}/.{_MADE_UP}" if name.startswith(".") else folder
        if (url := f"{made_up}/{_MADE_UP}") not in self._is_denied:
            try:
                self.read_if_present(url)
                self._is_denied[url] = False
            except ConnectionError:
                raise
            except OSError as error:
                self._is_denied[url] = isinstance(error, PermissionError)
        return self._is_denied[url]

    def cache_version(self, info: FileInfo) -> int | None:
        return None if info.version == NO_VERSION else info.version

    def read_if_present(self, path: str) -> bytes | None:
        try:
            return self.retry(path, lambda: self.whole(path))
        except FileNotFoundError:
            return None

    def read(self, info: FileInfo, offset: int, size: int) -> bytes:
        buffer = codec().allocate(size)
        self.read_into(buffer, [info], ints([[0, offset, size, 0]]))
        return buffer.tobytes()

    def read_into(
        self, buffer: NDArray[np.uint8], infos: Sequence[FileInfo], ranges: Ints, threads: int = 1
    ) -> None:
        """One request after another. `BlockReader` is what runs several at once."""
        if self._are_cached(infos):
            self._cached.fill(buffer, infos, ranges)
            return
        for file, offset, size, start in ranges.tolist():
            if size:
                self._fetch(buffer.data[start : start + size], infos[file], offset)

    def read_cached(
        self, buffer: NDArray[np.uint8], infos: Sequence[FileInfo], ranges: Ints, threads: int
    ) -> bool:
        return self._are_cached(infos) and self._cached.read(buffer, infos, ranges, threads)

    def cache_block_bytes(self, info: FileInfo) -> int:
        return self.tuning.cache_block_bytes if self._are_cached([info]) else 0

    def lend(
        self, infos: Sequence[FileInfo], ranges: Ints, use: Callable[[FileRanges], _T]
    ) -> _T | None:
        return use(self._cached.places(infos, ranges)) if self._are_cached(infos) else None

    def write(self, path: str, data: bytes) -> None:
        self.change(path, lambda: self.writer.pipe_file(path, data), makes_file=True)

    def upload(self, local: str, path: str) -> None:
        self.change(path, lambda: self.writer.put_file(local, path), makes_file=True)

    def move(self, old: str, new: str) -> None:
        if self.has_folders:  # There, a copy would not appear at once.
            self.change(new, lambda: self.writer.mv(old, new), makes_file=True)
            return
        self.change(new, lambda: self.copy(old, new))
        with contextlib.suppress(OSError):  # Readers pass over it.
            self.remove(old)

    def remove(self, path: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            self.change(path, lambda: self.writer.rm_file(path))

    def remove_folder(self, path: str) -> None:
        if self.has_folders:
            with contextlib.suppress(OSError):
                self.change(path, lambda: self.writer.rmdir(path))

    def change(self, path: str, call: Callable[[], object], makes_file: bool = False) -> None:
        if self.unversioned(path) != path:  # Clients would write to the name without it.
            raise ConfigError(
                f"{self.shown(path)} cannot be written, as its name holds a version",
                remedy="Write to a local folder, as with `tfrecord-stream index --out FOLDER`",
                path=self.shown(path),
            )

        def attempt() -> None:
            # In a store of buckets, this would create a bucket.
            if makes_file and self.has_folders:
                self.writer.makedirs(self.split(path)[0], exist_ok=True)
            call()

        self.retry(path, attempt, "written", self.retries_writes)

    @cached_property
    def _cached(self) -> CachedReads:
        assert self.cache
        cache = BlockCache(self.cache, self.tuning.call_seconds, lambda: self.is_closed)
        return CachedReads(cache, self.tuning, self._fetch)

    def _are_cached(self, infos: Sequence[FileInfo]) -> bool:
        return self.cache is not None and all(info.version != NO_VERSION for info in infos)

    def _fetch(self, target: memoryview, info: FileInfo, offset: int) -> None:
        if self.withheld and info.version == NO_VERSION:
            url = self.shown(info.path)
            doubt = OSError(f"{url} has no version to show that it is still the same file")
            raise lacking_secrets(doubt, url, self.withheld)
        download = Download(self, info, offset, target)
        try:
            while download.offset < download.end:
                self.retry(info.path, lambda: self._advance(info.path, download))
        except ConnectionError:
            raise
        except OSError as error:
            if self.status(error) != 401 or self.withheld:
                with contextlib.suppress(OSError):  # It may have shrunk or gone, which says more.
                    self._require_unchanged(info)
            raise
        if not download.is_checked:
            self._require_unchanged(info)

    def _advance(self, url: str, download: Download) -> None:
        """Gets at least one more byte, or raises."""
        start, wanted = download.offset, min(download.limit, download.end - download.offset)
        # Asking for less after a failure gets through a link that drops long transfers.
        download.limit = max(wanted // 4, self.tuning.smallest_request_bytes)
        try:
            self.request(url, start, start + wanted, download)
        except Exception as error:
            if download.offset == start or self.classify(error)[0] != "transient":
                raise
        if download.offset == start:
            raise ConnectionError(f"asked for {wanted:,} bytes and got none")
        download.limit = min(2 * wanted, self.tuning.largest_request_bytes)

    def _require_unchanged(self, info: FileInfo) -> None:
        known, now = info._replace(path=self.shown(info.path)), self.info(info.path)
        try:
            if now is None:
                raise known.vanished()
            known.require_unchanged(now.size, now.version if known.version else NO_VERSION)
        except StaleIndexError as error:
            if self.withheld:  # Some servers hide a file from strangers.
                raise lacking_secrets(error, known.path, self.withheld) from None
            raise
