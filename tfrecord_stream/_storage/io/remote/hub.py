"""hf://, Hugging Face's Hub. Its client lists, and reads go straight to the files' addresses.

The client reads ahead by megabytes, and keeps its listings for ever.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from .base import RemoteSource
from .download import Download
from .versions import version_of
from .web import get_range, web_client


class _Clients(NamedTuple):
    hub: Any
    web: Any


class HubSource(RemoteSource):
    protocols = ("hf",)
    extra = "hf"
    names_hosts = is_writable = False
    version_example = "hf://datasets/owner/name@REVISION/path"

    def connect(self, options: dict[str, Any]) -> _Clients:
        hub = super().connect({**options, "use_listings_cache": True})
        return _Clients(hub, web_client({"skip_instance_cache": True}, self.tuning))

    def request(self, url: str, start: int, end: int, download: Download) -> None:
        from huggingface_hub.utils import build_hf_headers

        hub, web = self.client
        headers = build_hf_headers(token=self.options.get("token"))
        get_range(web, self.timed(hub.url, url), (start, end), download, _version, headers)

    def whole(self, url: str) -> bytes:
        from huggingface_hub.utils import build_hf_headers

        hub, web = self.client
        headers = build_hf_headers(token=self.options.get("token"))
        return bytes(web.cat_file(self.timed(hub.url, url), headers=headers))

    def entry(self, url: str) -> Mapping[str, Any]:
        # Without `expand_info`, the client leaves out a file's tags.
        return _tagged(self.timed(self.client.hub.info, url, refresh=True, expand_info=True))

    def entries(self, folder: str) -> list[Mapping[str, Any]]:
        return list(map(_tagged, self.timed(self.client.hub.ls, folder, detail=True, refresh=True)))

    def status(self, error: BaseException) -> int:
        """The client calls a repository missing when it is denied, with the reply as the cause."""
        replies = (getattr(each, "response", None) for each in (error, error.__cause__))
        found = (getattr(reply, "status_code", 0) for reply in replies)
        return next(filter(None, found), 0) or super().status(error)


def _tagged(entry: Mapping[str, Any]) -> Mapping[str, Any]:
    """With the tag that a download of it will show."""
    large = entry.get("lfs")
    tag = large["sha256"] if large else entry.get("blob_id")
    return {"name": entry["name"], "type": entry["type"], "size": entry.get("size"), "ETag": tag}


def _version(reply: Any) -> int:
    """A large file's tag is in the Hub's redirect to its storage."""
    linked = (each.headers.get("X-Linked-Etag") for each in (*reply.history, reply))
    return version_of({"ETag": next(filter(None, linked), reply.headers.get("ETag"))})
