"""s3://, through s3fs."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ..source import Listing
from .base import RemoteSource
from .download import Download
from .versions import described, version_of


class S3Source(RemoteSource):
    protocols = ("s3", "s3a")
    extra = "s3"
    names_hosts = False
    version_example = "s3://bucket/key?versionId=ID"

    def connect(self, options: dict[str, Any]) -> Any:
        # The retries of botocore and of s3fs would multiply with ours, into hundreds.
        options["config_kwargs"] = {
            "retries": {"total_max_attempts": 1},
            "read_timeout": self.tuning.stall_seconds,
            "max_pool_connections": self.tuning.connections,
            **(options.get("config_kwargs") or {}),
        }
        # Otherwise s3fs cuts ?versionId= off, and reads the newest version.
        client = super().connect({**options, "version_aware": True})
        client.retries = 1
        return client

    def entry(self, url: str) -> Mapping[str, Any]:
        try:
            return super().entry(url)
        except PermissionError as error:
            if _follows_404(error):
                self.not_files.add(url)
            raise

    def whole(self, url: str) -> bytes:
        try:
            return super().whole(url)
        except PermissionError as error:
            if _follows_404(error):
                raise FileNotFoundError from None
            raise

    def children(self, folder: str) -> Listing:
        """Page by page, so that a failure repeats only its own request."""
        client, inside, children = self.client, folder.rstrip("/") + "/", {}
        bucket, _, prefix = inside.partition("://")[2].partition("/")
        query = {"Bucket": bucket, "Prefix": prefix, "Delimiter": "/", **client.req_kw}
        while True:
            page = self.retry(folder, lambda: client.call_s3("list_objects_v2", **query))
            files = ({**each, "size": each["Size"]} for each in page.get("Contents", ()))
            folders = (
                {"Key": p["Prefix"], "type": "directory"} for p in page.get("CommonPrefixes", ())
            )
            for entry in (*files, *folders):
                if name := entry["Key"].removeprefix(prefix).rstrip("/"):
                    children[inside + name] = described(inside + name, entry)
            if not page.get("IsTruncated"):
                return children
            query["ContinuationToken"] = page["NextContinuationToken"]

    def request(self, url: str, start: int, end: int, download: Download) -> None:
        client = self.client
        # Only this private method gives a stream that can be cancelled, with the user's options
        # applied. Without it, reads take the public way of the other protocols.
        if (call := getattr(client, "_call_s3", None)) is None:
            super().request(url, start, end, download)
            return
        bucket, key, version = client.split_path(url)
        more = {**client.req_kw, **({"VersionId": version} if version else {})}

        async def stream() -> None:
            span = f"bytes={start}-{end - 1}"
            got = await call("get_object", Bucket=bucket, Key=key, Range=span, **more)
            try:
                length = got.get("ContentLength")
                download.begin_reply(got.get("ContentRange"), length, version_of(got))
                await download.drain(got["Body"].read)
            finally:
                got["Body"].close()

        download.wait_for(stream(), client.loop)


def _follows_404(error: PermissionError) -> bool:
    """s3fs goes on to list a name that is no file, in case it is a folder."""
    return getattr(error.__cause__, "operation_name", None) == "ListObjectsV2"
