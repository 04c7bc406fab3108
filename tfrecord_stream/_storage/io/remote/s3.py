"""s3://, through s3fs."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ..source import Listing
from .base import RemoteSource
from .download import Download
from .failures import Kind
from .versions import described, version_of

# The classes of botocore for a login that is missing or has expired, and S3's codes for the latter.
_NO_LOGIN = {"LoginError", "ProfileNotFound", "SSOError", "TokenRetrievalError"}
_EXPIRED = {"ExpiredToken", "InvalidToken", "TokenRefreshRequired"}
# botocore's pauses between this many attempts come to about half a minute.
_WRITE_ATTEMPTS = 7
# As in s3fs, so that a copy has the ETag of its upload.
_WHOLE_COPY_BYTES, _PART_BYTES, _MOST_PARTS = 150 << 20, 50 << 20, 10_000


class _Clients(NamedTuple):
    # It makes one attempt, since ours go on at the last good byte, and the two would multiply.
    reader: Any
    writer: Any


class S3Source(RemoteSource):
    protocols = ("s3", "s3a")
    extra = "s3"
    names_hosts = False
    version_example = "s3://bucket/key?versionId=ID"
    login_variables = ("AWS_",)
    retries_writes = True

    def connect(self, options: dict[str, Any]) -> _Clients:
        """Neither opens a session before its first request."""
        reader = self._connect(options, 1)
        reader.retries = 1
        attempts = min(_WRITE_ATTEMPTS, len(self.tuning.retry_pauses) + 1)
        return _Clients(reader, self._connect(options, attempts))

    def _connect(self, options: dict[str, Any], attempts: int) -> Any:
        config = {
            "retries": {"total_max_attempts": attempts},
            "read_timeout": self.tuning.stall_seconds,
            "max_pool_connections": self.tuning.connections,
            **(options.get("config_kwargs") or {}),
        }
        # Otherwise s3fs cuts ?versionId= off, and reads the newest version.
        return super().connect({**options, "config_kwargs": config, "version_aware": True})

    @property
    def reader(self) -> Any:
        return self.client.reader

    @property
    def writer(self) -> Any:
        return self.client.writer

    def login_files(self) -> Sequence[str]:
        return [
            os.environ.get("AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials"),
            os.environ.get("AWS_CONFIG_FILE", "~/.aws/config"),
        ]

    def classify(self, error: BaseException) -> tuple[Kind, str]:
        kind, summary = super().classify(error)
        classes = {each.__name__ for each in type(error).__mro__}
        reply = getattr(error.__cause__, "response", None)
        code = reply.get("Error", {}).get("Code") if isinstance(reply, dict) else None
        # A machine's credential service may fail when many workers start at once.
        had_login = self.job_bytes and not self.withheld
        if "CredentialRetrievalError" in classes or (self.spoils_client(error) and had_login):
            return "login outage", summary
        if classes & _NO_LOGIN or code in _EXPIRED:
            return "no login", summary
        return "transient" if code == "RequestTimeout" else kind, summary  # Its status is 400.

    def spoils_client(self, error: BaseException) -> bool:
        """botocore looks for credentials only once."""
        return type(error).__name__ == "NoCredentialsError"

    def entry(self, url: str) -> Mapping[str, Any]:
        """s3fs takes a folder for missing if the first page of its listing is empty."""
        ask = functools.partial(self.timed, self.reader.call_s3)
        bucket, key, version = self.reader.split_path(url.rstrip("/"))
        if not key:
            return super().entry(url)
        named = {"Bucket": bucket, "Key": key, **self._extras(version)}
        try:
            found = ask("head_object", **named)
            return {**found, "size": found["ContentLength"]}
        except FileNotFoundError:
            self.not_files.add(url)
        except OSError as error:
            if self.status(error) == 400:  # Only the reply to a GET says why.
                body = ask("get_object", Range="bytes=0-0", **named)["Body"]
                self.reader.loop.call_soon_threadsafe(body.close)
            raise
        pages = () if version else self._pages(ask, bucket, f"{key}/", MaxKeys=1)
        is_folder = any(page.get("Contents") or page.get("CommonPrefixes") for page in pages)
        self.not_files.discard(url)
        if not is_folder:
            raise FileNotFoundError
        return {"type": "directory"}

    def whole(self, url: str) -> bytes:
        try:
            return super().whole(url)
        except PermissionError as error:
            if _follows_404(error):
                raise FileNotFoundError from None
            raise

    def children(self, folder: str) -> Listing:
        """Page by page, so that a failure repeats only its own request."""
        inside, children = folder.rstrip("/") + "/", {}
        # An access point's name holds a slash.
        bucket, key, _ = self.retry(folder, lambda: self.reader.split_path(folder.rstrip("/")))
        prefix = key and f"{key}/"

        def ask(method: str, **query: Any) -> Any:
            return self.retry(folder, lambda: self.reader.call_s3(method, **query))

        for page in self._pages(ask, bucket, prefix):
            files = ({**each, "size": each["Size"]} for each in page.get("Contents", ()))
            folders = (
                {"Key": p["Prefix"], "type": "directory"} for p in page.get("CommonPrefixes", ())
            )
            for entry in (*files, *folders):
                if name := entry["Key"].removeprefix(prefix).rstrip("/"):
                    children[inside + name] = described(inside + name, entry)
        return children

    def _pages(
        self, ask: Callable[..., Any], bucket: str, prefix: str, **query: Any
    ) -> Iterator[dict[str, Any]]:
        query |= {"Bucket": bucket, "Prefix": prefix, "Delimiter": "/", **self._extras()}
        while True:
            yield (page := ask("list_objects_v2", **query))
            if not page.get("IsTruncated"):
                return
            query["ContinuationToken"] = page["NextContinuationToken"]

    def _extras(self, version: str | None = None) -> dict[str, str]:
        """Who pays, and which version is meant."""
        return {**self.reader.req_kw, **({"VersionId": version} if version else {})}

    def copy(self, old: str, new: str) -> None:
        """If a copy in parts fails, s3fs leaves them there, unseen and paid for."""
        call = functools.partial(self.writer.call_s3, **self._extras())
        source, target = (
            dict(zip(("Bucket", "Key"), self.writer.split_path(url), strict=False))
            for url in (old, new)
        )
        if (size := call("head_object", **source)["ContentLength"]) <= _WHOLE_COPY_BYTES:
            call("copy_object", CopySource=source, **target)
            return
        target["UploadId"] = call("create_multipart_upload", **target)["UploadId"]
        step, parts = max(_PART_BYTES, -(-size // _MOST_PARTS)), []
        try:
            for number, start in enumerate(range(0, size, step), 1):
                span = f"bytes={start}-{min(start + step, size) - 1}"
                part = {"PartNumber": number, "CopySource": source, "CopySourceRange": span}
                tag = call("upload_part_copy", **part, **target)["CopyPartResult"]["ETag"]
                parts.append({"PartNumber": number, "ETag": tag})
            call("complete_multipart_upload", MultipartUpload={"Parts": parts}, **target)
        except BaseException:
            with contextlib.suppress(Exception):  # The first failure says more.
                call("abort_multipart_upload", **target)
            raise

    def request(self, url: str, start: int, end: int, download: Download) -> None:
        client = self.reader
        # Only this private method gives a stream that can be cancelled, with the user's options
        # applied. Without it, reads take the public way of the other protocols.
        if (call := getattr(client, "_call_s3", None)) is None:
            super().request(url, start, end, download)
            return
        bucket, key, version = client.split_path(url)
        more = self._extras(version)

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
