"""az:// and abfs://. adlfs finds the credentials and writes. Reads go straight to Azure's SDK.

adlfs would hide a reply's version, and the SDK would add a minute of retries to each of ours.
"""

from __future__ import annotations

import contextlib
import re
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from ...._core.tuning import MiB
from ..source import Listing
from .base import RemoteSource
from .download import Download
from .failures import Kind, quoted
from .versions import described, version_of

# The SDK divides a longer read into requests of its own.
_REQUEST_BYTES = 32 * MiB
_LONGEST_POLL_SECONDS = 2.0


class AzureSource(RemoteSource):
    protocols = ("abfs", "abfss", "az")
    extra = "azure"
    version_suffix = re.compile(r"(?s)\?versionid=.*")
    version_example = "az://container/name?versionid=ID"
    login_variables = ("AZURE_",)
    retries_writes = True

    def connect(self, options: dict[str, Any]) -> Any:
        # Otherwise adlfs cuts ?versionid= off, and the newest version is read.
        return super().connect({**options, "version_aware": True})

    @property
    def has_folders(self) -> bool:
        return False

    def request(self, url: str, start: int, end: int, download: Download) -> None:
        async def read() -> None:
            got = await self._download(url, offset=start, length=min(end - start, _REQUEST_BYTES))
            version = version_of({"etag": got.properties.etag})
            download.begin_reply(got.properties.content_range, None, version)
            download.take(await got.readall())

        download.wait_for(read(), self.client.loop)

    def whole(self, url: str) -> bytes:
        return bytes(self._run(self._run(self._download, url).readall))

    def entry(self, url: str) -> Mapping[str, Any]:
        _, name, version = self.client.split_path(url.rstrip("/"))
        if name:
            try:
                describe = self._blob(url.rstrip("/")).get_blob_properties
                return _entry(self._run(describe, version_id=version, **self._once))
            except Exception as error:
                if version or self.status(error) != 404:
                    raise
            self.not_files.add(url)
        # A page may be empty and still have a next one.
        is_empty = not any(self._pages(url, lambda ask: ask(), results_per_page=1))
        self.not_files.discard(url)
        if name and is_empty:
            raise FileNotFoundError
        return {"type": "directory"}

    def children(self, folder: str) -> Listing:
        inside, children = folder.rstrip("/") + "/", {}
        prefix = self.retry(folder, lambda: self._prefix(folder))
        for page in self._pages(folder, lambda ask: self.retry(folder, ask)):
            # A prefix comes last, so that a blob of the same name does not hide it.
            for item in sorted(page, key=lambda each: each.name):
                if name := item.name.removeprefix(prefix).rstrip("/"):
                    children[inside + name] = described(inside + name, _entry(item))
        return children

    def remove(self, path: str) -> None:
        """Older releases of adlfs pass over some blobs without a word."""
        with contextlib.suppress(FileNotFoundError):
            self.change(path, lambda: self._run(self._blob(path).delete_blob))

    def copy(self, old: str, new: str) -> None:
        """Azure may answer before it has copied, and adlfs does not wait."""
        target, pause = self._blob(new), 0.05
        status = self._run(target.start_copy_from_url, self._blob(old).url)["copy_status"]
        deadline, copy = time.monotonic() + self.tuning.call_seconds, None
        while status == "pending" and time.monotonic() < deadline:
            time.sleep(pause := min(2 * pause, _LONGEST_POLL_SECONDS))
            before, copy = copy, self._run(target.get_blob_properties).copy
            if before and before.progress != copy.progress:
                deadline = time.monotonic() + self.tuning.call_seconds
            status = copy.status
        if status != "success":
            with contextlib.suppress(OSError):  # It is empty, or a part.
                self.remove(new)
            raise ConnectionError(f"the copy is {status}: {copy and copy.status_description}")

    def status(self, error: BaseException) -> int:
        return getattr(error, "status_code", 0) or super().status(error)

    def classify(self, error: BaseException) -> tuple[Kind, str]:
        kind, summary = super().classify(error)
        if status := self.status(error):  # The rest repeats it, with the request's number and time.
            code = getattr(error, "error_code", None) or type(error).__name__
            said = quoted(error).partition(": ")[2].partition("\n")[0]
            return kind, f"HTTP status {status}, {getattr(code, 'value', code)}: {said}"
        # Azure's credentials raise it for any failure, also for one of the network.
        is_login = any(each.__name__ == "ClientAuthenticationError" for each in type(error).__mro__)
        return "login outage" if is_login else kind, summary

    def lacks_login(self, url: str) -> bool:
        """Azure answers 401 to the anonymous who may read a blob but not list it."""
        service = self.client.service_client
        return service.credential is None and "sig=" not in service.url

    @property
    def _once(self) -> dict[str, Any]:
        """The options of a request that is not repeated, and that ends if the server is silent."""
        seconds = self.tuning.stall_seconds
        limits = {
            name: self.options.get(name, seconds) for name in ("connection_timeout", "read_timeout")
        }
        return {"retry_total": 0, **limits}

    def _run(self, call: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        from fsspec.asyn import sync

        return sync(self.client.loop, call, *arguments, **options)

    def _blob(self, url: str) -> Any:
        return self.client.service_client.get_blob_client(*self.client.split_path(url)[:2])

    async def _download(self, url: str, **span: int) -> Any:
        """The bytes come as they are stored, whatever Content-Encoding the blob has."""
        version = self.client.split_path(url)[2]
        download = self._blob(url).download_blob
        return await download(**span, version_id=version, decompress=False, **self._once)

    def _prefix(self, folder: str) -> str:
        name: str = self.client.split_path(folder.rstrip("/"))[1]
        return name and f"{name}/"

    def _pages(
        self, folder: str, attempt: Callable[[Callable[[], Any]], Any], **query: Any
    ) -> Iterator[list[Any]]:
        """`attempt` makes each request."""

        async def page(marker: str | None) -> tuple[list[Any], str | None]:
            client = self.client
            container = client.service_client.get_container_client(client.split_path(folder)[0])
            walk = container.walk_blobs(self._prefix(folder), "metadata", **query, **self._once)
            pages = walk.by_page(marker)
            return [item async for item in await anext(pages)], pages.continuation_token

        marker = None
        while True:
            items, marker = attempt(lambda: self._run(page, marker))  # noqa: B023
            yield items
            if not marker:
                return


def _entry(item: Any) -> Mapping[str, Any]:
    """A folder is a prefix, or an empty blob with a mark."""
    marks = {name.lower(): value for name, value in (item.get("metadata") or {}).items()}
    if item.get("size") is None or "true" in (marks.get("hdi_isfolder"), marks.get("is_directory")):
        return {"type": "directory"}
    return {"size": item.size, "etag": item.etag}
