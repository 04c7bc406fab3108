"""http:// and https://, through aiohttp."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote

from ..source import Listing
from .base import RemoteSource, version_of
from .download import Download
from .failures import Kind, kind_of, quoted
from .web import encoded, get_range, web_client


class HttpSource(RemoteSource):
    protocols = ("http", "https")
    extra = "http"
    # A web server may hide a folder and still serve what is in it.
    lists_everything = names_hosts = is_writable = False

    @staticmethod
    def shown(path: str) -> str:
        return re.sub(r"//[^/]*@", "//", path.partition("?")[0], count=1)

    @staticmethod
    def split(path: str) -> tuple[str, str]:
        folder, _, name = path.partition("?")[0].rpartition("/")
        return folder, unquote(name)

    @staticmethod
    def pattern_span(path: str) -> tuple[int, int]:
        return RemoteSource.pattern_span(path.partition("?")[0])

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
        return not isinstance(error, ConnectionError)
