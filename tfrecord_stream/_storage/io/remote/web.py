"""What the adapters share that speak HTTP themselves."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import quote, urlsplit
from urllib.request import getproxies

from ...._core.errors import TFRecordError
from ...._core.tuning import Tuning
from .download import Download

_ERROR_BYTES, _ERROR_LETTERS = 8192, 300
_GCS_REMEDY = (
    "Remove that mark with `gcloud storage objects update --clear-content-encoding`, after which "
    "it is read as a gzip file"
)


def web_client(options: dict[str, Any], tuning: Tuning) -> Any:
    """It follows the proxy variables, and sends URLs as they are, since CDNs sign them."""
    import aiohttp
    import fsspec

    # aiohttp's default limits a whole transfer to five minutes, and lets a stall last as long.
    timeout = aiohttp.ClientTimeout(
        sock_connect=tuning.stall_seconds, sock_read=tuning.stall_seconds
    )
    session = {"timeout": timeout, "trust_env": has_web_settings(), "requote_redirect_url": False}
    session |= options.get("client_kwargs") or {}
    return fsspec.filesystem("http", **{**options, "encoded": True, "client_kwargs": session})


def has_web_settings() -> bool:
    """Whether there is a proxy or a netrc file. aiohttp would look again for each request."""
    netrcs = [os.environ.get("NETRC", ""), *map(os.path.expanduser, ["~/.netrc", "~/_netrc"])]
    return bool(getproxies().keys() - {"no"}) or any(map(os.path.exists, netrcs))


def encoded(url: str) -> str:
    """Quotes only what may not stand in a URL."""
    parts = urlsplit(url)
    rest = url[len(f"{parts.scheme}://{parts.netloc}") :].partition("#")[0]
    rest = quote(re.sub(r"%(?![0-9A-Fa-f]{2})", "%25", rest), safe="%/:?&=@!$'()*+,;[]~")
    netloc = parts.netloc if parts.netloc.isascii() else parts.netloc.encode("idna").decode()
    return f"{parts.scheme}://{netloc}{rest}"


def get_range(
    client: Any,
    url: str,
    span: tuple[int, int],
    download: Download,
    version: Callable[[Any], int],
    headers: Mapping[str, str] | None = None,
) -> None:
    """`version` finds that of the file in aiohttp's reply."""
    ours = {"Range": f"bytes={span[0]}-{span[1] - 1}", "Accept-Encoding": "identity"}
    every = {**client.kwargs.get("headers", {}), **ours, **(headers or {})}

    async def stream() -> None:
        session, options = await client.set_session(), {**client.kwargs, "headers": every}
        async with session.get(client.encode_url(encoded(url)), **options) as got:
            await _require_success(got)
            _require_unencoded(got.headers, download.path)
            if (sent := got.headers.get("Content-Range")) or got.status != 206:
                download.begin_reply(sent, got.content_length, version(got))
            else:
                download.begin(span[0])
            await download.drain(got.content.read)

    download.wait_for(stream(), client.loop)


def fetch(
    client: Any, url: str, headers: Mapping[str, str], method: str = "GET"
) -> tuple[Any, bytes]:
    """aiohttp's reply, and its body. Only a GET follows redirects."""
    from fsspec.asyn import sync

    async def ask() -> tuple[Any, bytes]:
        session, address = await client.set_session(), client.encode_url(encoded(url))
        options = {"headers": headers, "allow_redirects": method == "GET"}
        async with session.request(method, address, **options) as got:
            await _require_success(got)
            return got, await got.read()

    reply: tuple[Any, bytes] = sync(client.loop, ask)
    return reply


async def _require_success(reply: Any) -> None:
    """Its error has the server's own explanation, which aiohttp would drop."""
    import aiohttp

    if reply.ok:
        return
    said = reply.headers.get("X-Error-Message")
    if not said and reply.content_type in ("application/json", "text/plain", "text/html"):
        said = _message_in(await reply.content.read(_ERROR_BYTES))
    raise aiohttp.ClientResponseError(
        reply.request_info,
        reply.history,
        status=reply.status,
        message=" ".join((said or reply.reason or "").split())[:_ERROR_LETTERS],
        headers=reply.headers,
    )


def _message_in(body: bytes) -> str:
    """Google's APIs answer in JSON, but refuse a download in one line of text."""
    try:
        error = json.loads(body)["error"]
        return str(error["message"] if isinstance(error, dict) else error)
    except (ValueError, LookupError, TypeError):
        return "" if body.lstrip().startswith(b"<") else body.decode(errors="replace")


def _require_unencoded(headers: Mapping[str, str], path: str) -> None:
    for name in ("Content-Encoding", "X-Goog-Stored-Content-Encoding"):
        if (encoding := headers.get(name) or "identity") != "identity":
            is_google = path.startswith(("gs:", "gcs:")) or "X-Goog-Generation" in headers
            raise TFRecordError(
                f"{path} is served with Content-Encoding: {encoding}, so no part of it can be read "
                "by itself",
                remedy=_GCS_REMEDY if is_google else "Download it, or serve it as it is stored",
                path=path,
            )
