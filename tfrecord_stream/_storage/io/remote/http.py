"""http:// and https://, through aiohttp."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote

from ...._core.tuning import Tuning
from ..credentials import without_login
from ..source import Listing
from .base import RemoteSource
from .download import Download
from .failures import Kind, kind_of, quoted
from .versions import version_of
from .web import encoded, get_range, web_client


class HttpSource(RemoteSource):
    protocols = ("http", "https")
    extra = "http"
    # A web server may hide a folder and still serve what is in it.
    lists_everything = names_hosts = is_writable = False

    def __init__(self, protocol: str, options: Mapping[str, Any], tuning: Tuning) -> None:
        super().__init__(protocol, options, tuning)
        self._signing_hosts: set[str | None] = set()
        self._pages: dict[str, set[str] | None] = {}

    @staticmethod
    def shown(path: str) -> str:
        return without_login(path).partition("?")[0]

    @classmethod
    def absolute(cls, path: str) -> str:
        return path

    @classmethod
    def unversioned(cls, path: str) -> str:
        return path.partition("?")[0]

    @classmethod
    def split(cls, path: str) -> tuple[str, str]:
        folder, _, name = cls.unversioned(path).rpartition("/")
        return folder, unquote(name)

    @classmethod
    def pattern_span(cls, path: str) -> tuple[int, int]:
        return super().pattern_span(cls.unversioned(path))

    @staticmethod
    def unquoted(names: list[str]) -> list[str]:
        return list(map(unquote, names))

    def connect(self, options: dict[str, Any]) -> Any:
        return web_client(options, self.tuning)

    def request(self, url: str, start: int, end: int, download: Download) -> None:
        def version(reply: Any) -> int:
            return version_of({name: reply.headers.get(name) for name in ("ETag", "Last-Modified")})

        get_range(self.client, url, (start, end), download, version)

    def whole(self, url: str) -> bytes:
        return bytes(self.client.cat_file(encoded(url)))

    def entries(self, folder: str) -> list[Mapping[str, Any]]:
        sent = encoded(folder)
        links = self.client.ls(sent, detail=True)
        return [{**each, "name": each["name"].replace(sent, folder, 1)} for each in links]

    def entry(self, url: str) -> Mapping[str, Any]:
        folder, may_be_folder = {"type": "directory"}, "?" not in url
        if may_be_folder and url.endswith("/"):
            return folder
        try:
            found: Mapping[str, Any] = self.client.info(encoded(url))
        except FileNotFoundError as error:
            # The client reports any failed look-up so, with the failure as its cause.
            raise error.__cause__ or error from None
        if "?" in url:
            self._signing_hosts.add(RemoteSource.origin_of(url))
        is_redirected = found.get("url", "").endswith("/")
        return folder if may_be_folder and is_redirected else found

    def classify(self, error: BaseException) -> tuple[Kind, str]:
        status = self.status(error)
        return kind_of(error, status), f"HTTP status {status}" if status else quoted(error)

    def children(self, folder: str) -> Listing:
        # An index page also links to its own sort orders, and to other places.
        links = super().children(folder).items()
        return {url: info for url, info in links if not re.search(r"[?#:][^/]*\Z", url)}

    def may_mean_absent(self, path: str, error: OSError) -> bool:
        """A URL that lacks a signature may get any 4xx."""
        if isinstance(error, PermissionError):
            return super().may_mean_absent(path, error)
        return not isinstance(error, ConnectionError)

    def lacks_login(self, url: str) -> bool:
        """A signature is for one file, so the names beside it are asked for without any."""
        return RemoteSource.origin_of(url) in self._signing_hosts

    def is_listed(self, path: str) -> bool | None:
        """An index page can show that a name exists, but not that it does not."""
        folder, name = self.split(path)
        if folder not in self._pages:
            try:
                self._pages[folder] = {self.split(url)[1] for url in self.children(folder)}
            except OSError:
                self._pages[folder] = None
        if (names := self._pages[folder]) is not None:
            return name in names or None
        return self.is_listed(folder) if self.split(folder)[1].startswith(".") else None
