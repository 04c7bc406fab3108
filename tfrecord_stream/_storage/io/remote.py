"""URLs through fsspec, with bounded retries that continue at the last good offset."""

from __future__ import annotations

import datetime
import hashlib
import re
import time
from collections.abc import Callable, Mapping
from concurrent.futures import CancelledError
from typing import Any, TypeVar

from ..._core.errors import TFRecordError
from .clients import client_for
from .failures import classify
from .info import FileInfo
from .names import is_http, is_url, shown
from .transfer import transfer

_T = TypeVar("_T")
# Google's etag also changes with an object's metadata, so its generation comes first.
_VERSION_FIELDS = ("generation", "ETag", "etag", "mtime", "LastModified", "Last-Modified")
# The version of a file whose server gives none.
NO_VERSION = 0
# The pauses before each further attempt, in seconds.
RETRY_PAUSES = (0.05, 0.2, 0.5, 1.0, 2.0, 4.0, 8.0, 15.0)
_LARGEST_REQUEST = 64 << 20
_SMALLEST_REQUEST = 16 << 10
# Each read from a server without ranges starts at the file's first byte.
_LARGEST_WITHOUT_RANGES = 16 << 20


def may_mean_absent(url: str, error: OSError) -> bool:
    """Buckets answer 403 for what is not there, and any 4xx for a URL that lacks a signature."""
    is_refusal = is_http(url) and not isinstance(error, ConnectionError)
    return is_refusal or (is_url(url) and isinstance(error, FileNotFoundError | PermissionError))


class Remote:
    def __init__(self, options: Mapping[str, Any] | None) -> None:
        self._options = dict(options or {})

    def info(self, url: str) -> FileInfo | None:
        client = client_for(url, self._options)
        if is_http(url) and url.endswith("/") and "?" not in url:
            return FileInfo(url, 0, 0, is_folder=True)
        try:
            found = _retry(url, lambda: client.info(url))
        except FileNotFoundError:
            return None
        if is_http(url) and found.get("url", "").endswith("/") and "?" not in url:  # Redirected.
            return FileInfo(url, 0, 0, is_folder=True)
        described = _describe(url, found)
        if described is None:
            raise TFRecordError(
                f"{shown(url)}: the server does not say how large the file is. Download it, or "
                "use a server that sends Content-Length and no Content-Encoding."
            )
        return described

    def children(self, folder: str) -> dict[str, FileInfo | None]:
        client, inside = client_for(folder, self._options), folder.rstrip("/") + "/"
        entries = _retry(folder, lambda: client.ls(inside, detail=True))
        # Clients list names in their own spelling, most of them without the protocol.
        listed = client._strip_protocol(inside).rstrip("/") + "/"
        children = {}
        for entry in entries:
            name = entry["name"].removeprefix(listed).removeprefix("./").rstrip("/")
            # An index page also links to its own sort orders, and to other places.
            is_link = is_http(folder) and re.search("[?#:]", name)
            if entry["name"].startswith(listed) and name and "/" not in name and not is_link:
                children[inside + name] = _describe(inside + name, entry)
        return children

    def names(self, folder: str) -> set[str] | None:
        if is_http(folder):
            return None
        try:
            return {url.rpartition("/")[2] for url in self.children(folder)}
        except FileNotFoundError:
            return set()
        except PermissionError:
            return None

    def read_if_present(self, url: str) -> bytes | None:
        client = client_for(url, self._options)
        try:
            return bytes(_retry(url, lambda: client.cat_file(url)))
        except OSError as error:
            if may_mean_absent(url, error):
                return None
            raise

    def read(
        self, info: FileInfo, offset: int, size: int, is_cancelled: Callable[[], bool]
    ) -> bytes:
        """Exactly `size` bytes, all from the version of the file that `info` describes."""
        download = _Download(client_for(info.path, self._options), info, offset, size, is_cancelled)
        try:
            while download.offset < offset + size:
                _retry(info.path, download.advance, is_cancelled)
        except ConnectionError:
            raise
        except OSError:
            self.require_unchanged(info)  # It may have shrunk or gone, which says more.
            raise
        if not download.is_checked:
            self.require_unchanged(info)
        return b"".join(download.parts)

    def require_unchanged(self, info: FileInfo) -> None:
        known, now = info._replace(path=shown(info.path)), self.info(info.path)
        if now is None:
            raise known.vanished()
        known.require_unchanged(now.size, now.version)


class _Download:
    """Collects a range from as many requests as it takes."""

    def __init__(
        self, client: Any, info: FileInfo, offset: int, size: int, is_cancelled: Callable[[], bool]
    ) -> None:
        self._client, self._info, self.is_cancelled = client, info, is_cancelled
        self.offset, self._end = offset, offset + size
        self.parts: list[bytes] = []
        # Whether every reply said which version it is from.
        self.is_checked = True
        self._limit, self._unwanted = _LARGEST_REQUEST, 0

    def advance(self) -> None:
        """Gets at least one more byte, or raises."""
        start, wanted = self.offset, min(self._limit, self._end - self.offset)
        # Asking for less after a failure gets through a link that drops long transfers.
        self._limit = max(wanted // 4, _SMALLEST_REQUEST)
        try:
            transfer(self._client, self._info.path, start, start + wanted, self)
        except Exception:
            if self.offset == start:
                raise
        if self.offset == start:
            raise ConnectionError(f"asked for {wanted:,} bytes and got none")
        self._limit = min(2 * wanted, _LARGEST_REQUEST)

    def begin(self, start: int | None, described: Mapping[str, Any]) -> None:
        known = self._info._replace(path=shown(self._info.path))
        size, version = described.get("size"), _version(described)
        if size is None or (version == NO_VERSION) != (known.version == NO_VERSION):
            self.is_checked = False
        else:
            known.require_unchanged(size, version)
        if start is None and known.size > _LARGEST_WITHOUT_RANGES:
            raise TFRecordError(
                f"{known.path}: the server ignores Range requests, so every read would fetch the "
                "whole file. Download it, or use a server that supports them."
            )
        self._unwanted = self.offset - (start or 0)
        if self._unwanted < 0:
            raise ConnectionError(f"asked for byte {self.offset:,} and got byte {start:,}")

    def take(self, chunk: bytes) -> bool:
        part = chunk[self._unwanted : self._unwanted + self._end - self.offset]
        is_surplus = len(chunk) > self._unwanted + len(part)
        self._unwanted = max(0, self._unwanted - len(chunk))
        self.parts.append(part)
        self.offset += len(part)
        return not is_surplus


def _retry(
    url: str, attempt: Callable[[], _T], is_cancelled: Callable[[], bool] = lambda: False
) -> _T:
    pauses = iter(RETRY_PAUSES)
    while not is_cancelled():
        try:
            return attempt()
        except TFRecordError:
            raise
        except Exception as error:
            # The error is not chained, as its text may hold the URL's signature.
            kind, summary = classify(error, is_http(url))
        if kind == "missing":
            raise FileNotFoundError(f"{shown(url)} does not exist. Check the URL.")
        if kind == "denied":
            raise PermissionError(
                f"{shown(url)}: access is denied ({summary}). "
                "Check your credentials, or pass them in storage_options."
            )
        if kind == "refused":
            raise OSError(
                f"{shown(url)} cannot be read ({summary}). Check the URL and storage_options."
            )
        if (pause := next(pauses, None)) is None:
            raise ConnectionError(
                f"{shown(url)} cannot be read after {len(RETRY_PAUSES) + 1} attempts ({summary}). "
                "Check the server, the network and storage_options."
            )
        for _ in range(20):
            if not is_cancelled():
                time.sleep(pause / 20)
    raise CancelledError


def _describe(url: str, entry: Mapping[str, Any]) -> FileInfo | None:
    if entry.get("type") == "directory":
        return FileInfo(url, 0, 0, is_folder=True)
    if entry.get("size") is None:
        return None
    return FileInfo(url, int(entry["size"]), _version(entry))


def _version(entry: Mapping[str, Any]) -> int:
    tag = next((entry[name] for name in _VERSION_FIELDS if entry.get(name)), None)
    if tag is None:
        return NO_VERSION
    if isinstance(tag, datetime.datetime):  # A listing has milliseconds, and a header has not.
        tag = int(tag.timestamp())
    text = str(tag).removeprefix("W/").strip('"')
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:7], "little")
