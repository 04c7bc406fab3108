"""hf://, Hugging Face's Hub. Its client lists, and reads go straight to the files' addresses.

The Hub counts two kinds of request. API calls are scarce, so a dataset lists each folder once, and
reading makes none. Resolving a name is less so, and a process does that once for each file.
"""

from __future__ import annotations

import contextlib
import functools
import os
import threading
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple
from urllib.parse import quote, urljoin, urlsplit

from ...._core.tuning import Tuning
from ..info import FileInfo
from ..source import Listing
from .base import RemoteSource
from .download import Download
from .failures import final_error
from .versions import NO_VERSION, described, version_of
from .web import fetch, get_range, web_client

_MOST_REDIRECTS = 10
_MOST_ADDRESSES = 1 << 14
_TURNS = 251


class _Address(NamedTuple):
    """Where the bytes of one version of a file are."""

    url: str
    size: int | None
    # NO_VERSION if the name is still to be resolved, with each read.
    version: int
    # The tags that the address has answered with. Those of a storage are not the Hub's.
    tags: set[int]


class _Clients(NamedTuple):
    api: Any
    web: Any
    # By the file's URL. They outlast a pass.
    addresses: dict[str, _Address]


class HubSource(RemoteSource):
    protocols = ("hf",)
    extra = "hf"
    names_hosts = is_writable = False
    version_example = "hf://datasets/owner/name@REVISION/path"

    def __init__(self, protocol: str, options: Mapping[str, Any], tuning: Tuning) -> None:
        super().__init__(protocol, options, tuning)
        # None for a folder that is missing.
        self._listings: dict[str, Listing | None] = {}
        self._turns: dict[Hashable, threading.Lock] = {}

    def connect(self, options: dict[str, Any]) -> _Clients:
        # The names that reading threads need are imported here, as the package loads them lazily.
        from huggingface_hub import HfApi, hf_hub_url, parse_hf_uri  # noqa: F401

        configured = super().connect(options)
        api = HfApi(endpoint=configured.endpoint, token=configured.token)
        return _Clients(api, web_client({"skip_instance_cache": True}, self.tuning), {})

    def request(self, url: str, start: int, end: int, download: Download) -> None:
        address, is_new = self._address(url, download.version)

        def version(reply: Any) -> int:
            if address.version == NO_VERSION:
                return _version(url, reply)
            address.tags.add(_own_tag(reply))
            if len(address.tags) > 1:
                raise ConnectionError("the file has changed at its address")
            return address.version

        try:
            headers = self._headers(address.url)
            get_range(self.client.web, address.url, (start, end), download, version, headers)
        except Exception as error:
            has_expired = 400 <= self.status(error) < 500 and self.status(error) != 429
            if has_expired or len(address.tags) > 1:
                self._forget(url, address)
            if is_new or not has_expired:
                raise
            raise ConnectionError(f"its address has expired ({self.status(error)})") from None

    def whole(self, url: str) -> bytes:
        address = self._hub_url(url)
        return fetch(self.client.web, address, self._headers(address))[1]

    def info(self, path: str) -> FileInfo | None:
        """It is up to date, and for a file it makes no API call."""
        with contextlib.suppress(FileNotFoundError):
            address = self.retry(path, lambda: self._resolve(path))
            if address.size is not None:
                return FileInfo(path, address.size, address.version)
            with self._turn("listing", folder := self.split(path)[0]):
                self._listings.pop(folder, None)
            return self.look_up(path)
        return FileInfo(path, 0, 0, is_folder=True) if self.is_folder(path) else None

    def is_folder(self, path: str) -> bool:
        return (found := self.look_up(path)) is not None and found.is_folder

    def look_up(self, path: str) -> FileInfo | None:
        name = path.rstrip("/")
        try:
            if self.retry(path, lambda: self._parsed(name)).path_in_repo:
                found = self._listing(self.split(name)[0]).get(name)
                return found and found._replace(path=path)
            self._listing(name)
        except FileNotFoundError:
            return None
        return FileInfo(path, 0, 0, is_folder=True)

    def children(self, folder: str) -> Listing:
        return dict(self._listing(folder.rstrip("/")))

    def status(self, error: BaseException) -> int:
        return getattr(getattr(error, "response", None), "status_code", 0) or super().status(error)

    def _listing(self, folder: str) -> Listing:
        with self._turn("listing", folder):
            if folder not in self._listings:
                try:
                    attempt = functools.partial(self.timed, self._list, folder)
                    found = self.retry(folder, attempt, is_retried=True)
                except FileNotFoundError:
                    found = None
                self._listings[folder] = found
            if (listing := self._listings[folder]) is None:
                raise final_error("missing", folder, "", 1, "read")
            return listing

    def _list(self, folder: str) -> Listing:
        api, place = self.client.api, self._parsed(folder)
        if place.type == "bucket":
            items = api.list_bucket_tree(place.id, place.path_in_repo, recursive=False)
        else:
            repository = {"repo_type": place.type, "revision": place.revision}
            items = api.list_repo_tree(place.id, place.path_in_repo, **repository)
        listing: Listing = {}
        for item in items:
            parent, _, name = item.path.rstrip("/").rpartition("/")
            if parent == place.path_in_repo:  # A bucket lists all names that start alike.
                listing[f"{folder}/{name}"] = described(f"{folder}/{name}", _entry(item))
        return listing

    def _address(self, url: str, version: int) -> tuple[_Address, bool]:
        """Also whether it has just been resolved."""
        with self._turn("address", url):
            known = self.client.addresses.get(url)
            if known and (known.version in (version, NO_VERSION) or version == NO_VERSION):
                return known, False
            return self._resolve(url), True

    def _resolve(self, url: str) -> _Address:
        """As the Hub's client does it: without a Range, which the signature might be bound to."""
        place, version, size, tags = self._hub_url(url), NO_VERSION, None, set()
        for _ in range(_MOST_REDIRECTS):
            try:
                reply = fetch(self.client.web, place, self._headers(place), "HEAD")[0]
            except Exception as error:
                if self.status(error) in (405, 501):  # A mirror that has no HEAD.
                    break
                raise
            version = version or _version(url, reply)
            if reply.status < 300:
                size, tags = reply.content_length, {_own_tag(reply)}
                break
            place = urljoin(place, reply.headers.get("Location", ""))
            if linked := reply.headers.get("X-Linked-Size"):
                size = int(linked)
            if linked or not self._is_hub(place):
                break
        if len(addresses := self.client.addresses) >= _MOST_ADDRESSES:
            addresses.clear()
        addresses[url] = address = _Address(place, size, version, tags)
        return address

    def _forget(self, url: str, address: _Address) -> None:
        with self._turn("address", url):
            if self.client.addresses.get(url) is address:
                self.client.addresses.pop(url, None)

    def _turn(self, work: str, url: str) -> threading.Lock:
        """A forked worker does not wait for its parent's threads."""
        return self._turns.setdefault((os.getpid(), work, hash(url) % _TURNS), threading.Lock())

    def _parsed(self, url: str) -> Any:
        from huggingface_hub import parse_hf_uri

        try:
            return parse_hf_uri(url)
        except ValueError:  # It names no repository, as the folders above one do.
            raise FileNotFoundError from None

    def _hub_url(self, url: str) -> str:
        from huggingface_hub import hf_hub_url

        place, endpoint = self._parsed(url), self.client.api.endpoint
        if not place.path_in_repo:
            raise FileNotFoundError
        if place.type == "bucket":
            return f"{endpoint}/buckets/{place.id}/resolve/{quote(place.path_in_repo)}"
        repository = {"repo_type": place.type, "revision": place.revision}
        return str(hf_hub_url(place.id, place.path_in_repo, endpoint=endpoint, **repository))

    def _headers(self, address: str) -> dict[str, str]:
        """The token is for the Hub alone. It is looked up each time, so a new one is used."""
        from huggingface_hub.utils import build_hf_headers

        token = self.client.api.token if self._is_hub(address) else False
        return {**build_hf_headers(token=token), "Accept-Encoding": "identity"}

    def _is_hub(self, address: str) -> bool:
        return urlsplit(address)[:2] == urlsplit(str(self.client.api.endpoint))[:2]


def _entry(item: Any) -> Mapping[str, Any]:
    """With the tag that resolving it will show."""
    if type(item).__name__.endswith("Folder"):
        return {"type": "directory"}
    if not hasattr(item, "blob_id"):
        return {"size": item.size, "ETag": item.xet_hash}
    return {"size": item.size, "ETag": item.lfs["sha256"] if item.lfs else item.blob_id}


def _own_tag(reply: Any) -> int:
    return version_of({"ETag": reply.headers.get("ETag")})


def _version(url: str, reply: Any) -> int:
    """A large file's tag is in the Hub's redirect to its storage."""
    is_bucket = url.startswith("hf://buckets/")
    name = "X-Xet-Hash" if is_bucket else "X-Linked-Etag"
    linked = (each.headers.get(name) for each in (*reply.history, reply))
    own = None if is_bucket or reply.status >= 300 else reply.headers.get("ETag")
    return version_of({"ETag": next(filter(None, linked), own)})
