"""URLs through fsspec, with bounded retries and a client for each process."""

from __future__ import annotations

import hashlib
import os
import posixpath
import re
import threading
import time
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from .._errors import TFRecordError
from .info import Info

_T = TypeVar("_T")
_URL = re.compile(r"([A-Za-z][A-Za-z0-9+]+)://")
_EXTRAS = {"s3": "s3", "s3a": "s3", "gs": "gcs", "gcs": "gcs", "http": "http", "https": "http"}
_VERSION_FIELDS = ("ETag", "etag", "generation", "mtime", "LastModified", "Last-Modified")
# The pauses before each further attempt, in seconds.
RETRY_PAUSES = (0.05, 0.2, 0.5, 1.0, 2.0, 4.0, 8.0)
# A failed request is repeated from its start, so this bounds what a dropped connection costs.
_LARGEST_REQUEST = 16 << 20
_SMALLEST_REQUEST = 64 << 10

# A child process keeps its parent's clients but never uses them: closing one would disturb the
# parent's connections.
_clients: dict[tuple[int, str, str], Any] = {}
_locks: dict[int, threading.Lock] = {}


def is_url(path: str) -> bool:
    return "://" in path and _URL.match(path) is not None


def is_http(path: str) -> bool:
    return path.startswith(("http://", "https://"))


def shown(path: str) -> str:
    """A path without the password or signature that a URL may carry."""
    return re.sub(r"//[^/]*@", "//", path.partition("?")[0], count=1) if is_http(path) else path


class Remote:
    def __init__(self, options: Mapping[str, Any] | None) -> None:
        self._options = dict(options or {})

    def info(self, url: str) -> Info | None:
        client = self._client(url)
        try:
            found = _retry(url, lambda: client.info(url))
        except FileNotFoundError:
            return None
        if is_http(url) and url.endswith("/"):
            return Info(url, 0, 0, is_folder=True)
        described = _describe(url, found)
        if described is None:
            raise TFRecordError(
                f"{shown(url)}: the server does not say how large the file is. "
                "Download it, or use a server that sends Content-Length."
            )
        return described

    def glob(self, pattern: str) -> dict[str, Info | None]:
        client = self._client(pattern)
        try:
            return _listing(pattern, _retry(pattern, lambda: client.glob(pattern, detail=True)))
        except FileNotFoundError:
            return {}

    def children(self, folder: str) -> dict[str, Info | None]:
        client = self._client(folder)
        entries = _retry(folder, lambda: client.ls(folder, detail=True))
        listing = _listing(folder, {entry["name"]: entry for entry in entries})
        inside = folder.rstrip("/") + "/"
        return {
            url: info for url, info in listing.items() if url.startswith(inside) and url != inside
        }

    def names(self, folder: str) -> set[str] | None:
        if is_http(folder):
            return None
        try:
            return {posixpath.basename(url.rstrip("/")) for url in self.children(folder)}
        except FileNotFoundError:
            return set()
        except PermissionError:
            return None

    def read_if_present(self, url: str) -> bytes | None:
        client = self._client(url)
        try:
            return bytes(_retry(url, lambda: client.cat_file(url)))
        except (FileNotFoundError, PermissionError):  # Buckets answer 403 for what is not there.
            return None

    def read(self, info: Info, offset: int, size: int) -> bytes:
        """Exactly `size` bytes. After a failure it goes on from the last good offset."""
        client, parts, end = self._client(info.path), [], offset + size
        limit = _LARGEST_REQUEST

        def fetch() -> bytes:
            nonlocal limit
            wanted = min(limit, end - offset)
            # Asking for less after each failure gets through a link that drops long transfers.
            limit = max(wanted // 4, _SMALLEST_REQUEST)
            data: bytes = client.cat_file(info.path, start=offset, end=offset + wanted)
            if len(data) == info.size > wanted:
                data = _cut_from_whole(info, data, offset, end)
            elif not 0 < len(data) <= wanted:
                raise ConnectionError(f"asked for {wanted:,} bytes and got {len(data):,}")
            limit = min(2 * wanted, _LARGEST_REQUEST)
            return data

        while offset < end:
            try:
                parts.append(_retry(info.path, fetch))
            except OSError:
                self.require_unchanged(info)
                raise
            offset += len(parts[-1])
        return b"".join(parts)

    def require_unchanged(self, info: Info) -> None:
        now = self.info(info.path) or Info(info.path, 0, 0)
        info._replace(path=shown(info.path)).require_unchanged(now.size, now.version)

    def _client(self, url: str) -> Any:
        protocol = url.partition("://")[0]
        key = (os.getpid(), protocol, repr(sorted(self._options.items())))
        with _locks.setdefault(os.getpid(), threading.Lock()):
            if key not in _clients:
                _clients[key] = _connect(protocol, self._options)
            return _clients[key]


def _connect(protocol: str, options: dict[str, Any]) -> Any:
    try:
        import fsspec

        fresh = {"use_listings_cache": False, "skip_instance_cache": True}
        return fsspec.filesystem(protocol, **{**fresh, **options})
    except ImportError as error:
        extra = _EXTRAS.get(protocol)
        package = f"'tfrecord-stream[{extra}]'" if extra else "fsspec and its plug-in"
        raise ImportError(
            f"Reading {protocol}:// needs: pip install {package} ({error})"
        ) from error


def _retry(url: str, attempt: Callable[[], _T]) -> _T:
    pauses = iter(RETRY_PAUSES)
    while True:
        try:
            return attempt()
        except Exception as error:
            # fsspec's HTTP client reports any failed look-up as a missing file, with the real
            # failure as its cause.
            is_disguised = is_http(url) and isinstance(error, FileNotFoundError)
            cause = (error.__cause__ or error) if is_disguised else error
            status = getattr(cause, "status", None)
            if isinstance(cause, TFRecordError):
                raise
            if isinstance(cause, FileNotFoundError) or status in (404, 410):
                raise FileNotFoundError(f"{shown(url)} does not exist. Check the URL.") from error
            if isinstance(cause, PermissionError) or status in (401, 403) or _lacks_login(cause):
                raise PermissionError(
                    f"{shown(url)}: access is denied ({_summary(cause)}). "
                    "Check your credentials, or pass them in storage_options."
                ) from error
            is_final = isinstance(cause, TypeError | ValueError) or status in (400, 405, 416)
            if is_final or (pause := next(pauses, None)) is None:
                raise OSError(
                    f"{shown(url)} cannot be read ({_summary(cause)}). "
                    "Check the server, the network and storage_options."
                ) from error
            time.sleep(pause)


def _lacks_login(error: BaseException) -> bool:
    return type(error).__name__.endswith("CredentialsError")


def _summary(error: BaseException) -> str:
    status = getattr(error, "status", None)
    return f"HTTP status {status}" if status else f"{type(error).__name__}: {error}"


def _cut_from_whole(info: Info, data: bytes, offset: int, end: int) -> bytes:
    if info.size > _LARGEST_REQUEST:
        raise TFRecordError(
            f"{shown(info.path)}: the server ignores Range requests, so every read would fetch the "
            "whole file. Download it, or use a server that supports them."
        )
    return data[offset:end]


def _listing(asked: str, entries: Mapping[str, Mapping[str, Any]]) -> dict[str, Info | None]:
    # Object stores leave the protocol out of the names that they return.
    prefix = asked.partition("://")[0] + "://"
    urls = {name if is_url(name) else prefix + name: entry for name, entry in entries.items()}
    return {url: _describe(url, entry) for url, entry in urls.items()}


def _describe(url: str, entry: Mapping[str, Any]) -> Info | None:
    if entry.get("type") == "directory":
        return Info(url, 0, 0, is_folder=True)
    if entry.get("size") is None:
        return None
    tag = next((str(entry[name]).strip('"') for name in _VERSION_FIELDS if entry.get(name)), "")
    version = int.from_bytes(hashlib.sha256(tag.encode()).digest()[:7], "little")
    return Info(url, int(entry["size"]), version)
