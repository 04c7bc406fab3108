"""Any protocol of fsspec, with bounded retries that continue at the last good offset."""

from __future__ import annotations

import datetime
import hashlib
import time
from collections.abc import Callable, Mapping
from concurrent.futures import CancelledError
from typing import Any, ClassVar, TypeVar

from ...._core.errors import TFRecordError, placed
from ..info import FileInfo
from ..source import ByteSource, Listing
from .clients import shared_client
from .download import NO_VERSION, Download
from .failures import Kind, final_error, kind_of, quoted

_T = TypeVar("_T")
# Google's etag also changes with an object's metadata, so its generation comes first.
_VERSION_FIELDS = ("generation", "ETag", "etag", "mtime", "LastModified", "Last-Modified")


class RemoteSource(ByteSource):
    """An adapter mostly overrides `connect`, `request`, `status` and `entry`."""

    # The extra of this package that installs the client.
    extra: ClassVar[str | None] = None

    def connect(self, options: dict[str, Any]) -> Any:
        """A new fsspec client."""
        import fsspec

        return fsspec.filesystem(self.protocol, **options)

    def request(self, url: str, start: int, end: int, download: Download) -> None:
        """Makes one request for these bytes, and hands the reply to `download`."""
        download.begin(start)
        download.take(self.client.cat_file(url, start=start, end=end))

    def status(self, error: BaseException) -> int:
        """The HTTP status in an error of the client, or 0."""
        for each in (error, error.__cause__):
            response = getattr(each, "response", None)
            if isinstance(response, dict):  # botocore, which several clients build on
                return int(response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0))
        numbers = (getattr(error, name, None) for name in ("status", "code"))
        return next((number for number in numbers if isinstance(number, int)), 0)

    def entry(self, url: str) -> Mapping[str, Any]:
        """Makes one request for what the client knows of a file or folder."""
        entry: Mapping[str, Any] = self.client.info(url)
        return entry

    def classify(self, error: BaseException) -> tuple[Kind, str]:
        """The kind of a failure, and a few words for the message."""
        status = self.status(error)
        return kind_of(error, status), f"HTTP status {status}, " * bool(status) + quoted(error)

    @property
    def client(self) -> Any:
        key = self.protocol, repr(sorted(self.options.items())), self.tuning.stall_seconds
        options = {"use_listings_cache": False, "skip_instance_cache": True, **self.options}
        try:
            return shared_client(key, lambda: self.connect(options))
        except ImportError as error:
            package = f"'tfrecord-stream[{self.extra}]'" if self.extra else "fsspec and its plug-in"
            remedy = f"pip install {package}"
            message = f"Reading {self.protocol}:// needs: {remedy} ({error})"
            raise placed(ImportError(message), remedy=remedy, path=None) from error

    def info(self, path: str) -> FileInfo | None:
        try:
            described = _describe(path, self._retry(path, lambda: self.entry(path)))
        except FileNotFoundError:
            return None
        if described is None:
            raise TFRecordError(
                f"{self.shown(path)}: the server does not say how large the file is",
                remedy="Download it, or use a server that sends Content-Length and no "
                "Content-Encoding",
                path=self.shown(path),
            )
        return described

    def children(self, folder: str) -> Listing:
        inside = folder.rstrip("/") + "/"
        entries = self._retry(folder, lambda: self.client.ls(inside, detail=True))
        from fsspec.core import strip_protocol

        # Clients list names in their own spelling, most of them without the protocol.
        listed = strip_protocol(inside).rstrip("/") + "/"
        children = {}
        for entry in entries:
            name = entry["name"].removeprefix(listed).removeprefix("./").rstrip("/")
            if entry["name"].startswith(listed) and name and "/" not in name:
                children[inside + name] = _describe(inside + name, entry)
        return children

    def may_mean_absent(self, error: OSError) -> bool:
        """Buckets answer 403 for what is not there."""
        return isinstance(error, FileNotFoundError | PermissionError)

    def cache_version(self, info: FileInfo) -> int | None:
        return None if info.version == NO_VERSION else info.version

    def read_if_present(self, path: str) -> bytes | None:
        try:
            return bytes(self._retry(path, lambda: self.client.cat_file(path)))
        except OSError as error:
            if self.may_mean_absent(error):
                return None
            raise

    def read(self, info: FileInfo, offset: int, size: int) -> bytes:
        download = Download(self, info, offset, size)
        try:
            while download.offset < download.end:
                self._retry(info.path, lambda: self._advance(info.path, download))
        except ConnectionError:
            raise
        except OSError:
            self._require_unchanged(info)  # It may have shrunk or gone, which says more.
            raise
        if not download.is_checked:
            self._require_unchanged(info)
        return b"".join(download.parts)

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
        if now is None:
            raise known.vanished()
        known.require_unchanged(now.size, now.version)

    def _retry(self, url: str, attempt: Callable[[], _T]) -> _T:
        _ = self.client  # What is wrong with the options or the installation is no failed request.
        pauses, url = iter(self.tuning.retry_pauses), self.shown(url)
        while not self.is_closed:
            try:
                return attempt()
            except TFRecordError:
                raise
            except Exception as error:
                kind, summary = self.classify(error)
                if kind == "bug":
                    raise
            # The client's error is not chained, as its text may hold the URL's signature.
            if kind != "transient" or (pause := next(pauses, None)) is None:
                raise final_error(kind, url, summary, len(self.tuning.retry_pauses) + 1)
            for _ in range(20):
                if not self.is_closed:
                    time.sleep(pause / 20)
        raise CancelledError


def version_of(entry: Mapping[str, Any]) -> int:
    """From an entry of a listing, or the headers of a reply."""
    tag = next((entry[name] for name in _VERSION_FIELDS if entry.get(name)), None)
    if tag is None:
        return NO_VERSION
    if isinstance(tag, datetime.datetime):  # A listing has milliseconds, and a header has not.
        tag = int(tag.timestamp())
    text = str(tag).removeprefix("W/").strip('"')
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:7], "little")


def _describe(url: str, entry: Mapping[str, Any]) -> FileInfo | None:
    if entry.get("type") == "directory":
        return FileInfo(url, 0, 0, is_folder=True)
    if entry.get("size") is None:
        return None
    return FileInfo(url, int(entry["size"]), version_of(entry))
