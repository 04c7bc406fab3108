"""gs://. gcsfs finds the credentials and writes. Reads go straight to the JSON API.

gcsfs would hide a reply's headers, and add a minute of its own retries to each of ours.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple
from urllib.parse import quote, urlencode

from ..source import Listing
from .base import RemoteSource
from .download import Download
from .failures import Kind, final_error, quoted
from .versions import described, version_of
from .web import fetch, get_range, web_client


class _Clients(NamedTuple):
    gcsfs: Any
    web: Any


class GcsSource(RemoteSource):
    protocols = ("gs", "gcs")
    extra = "gcs"
    names_hosts = False
    # A generation has 16 digits, so that a name such as take#2 stays a name.
    version_suffix = re.compile(r"(\?generation=[0-9]*|#[0-9]{16,})\Z")
    version_example = "gs://bucket/key?generation=NUMBER"
    login_variables = ("GOOGLE_", "CLOUDSDK_")
    retries_writes = True

    def connect(self, options: dict[str, Any]) -> _Clients:
        # The class that fsspec would choose opens gRPC channels, which do not survive a fork.
        from gcsfs.core import GCSFileSystem

        session = options.get("session_kwargs") or {}
        web = web_client({"client_kwargs": session, "skip_instance_cache": True}, self.tuning)
        own = {"requests_timeout": web.client_kwargs["timeout"], **options}
        return _Clients(
            GCSFileSystem(**own | {"session_kwargs": {"trust_env": True, **session}}), web
        )

    def login_files(self) -> Sequence[str]:
        gcloud = (
            os.environ.get("CLOUDSDK_CONFIG") or os.environ.get("APPDATA", "~/.config") + "/gcloud"
        )
        default = f"{gcloud}/application_default_credentials.json"
        files = default, os.environ.get("GOOGLE_APPLICATION_CREDENTIALS"), self.options.get("token")
        return [each for each in files if isinstance(each, str)]

    @property
    def writer(self) -> Any:
        return self.client.gcsfs

    def change(self, path: str, call: Callable[[], object], makes_file: bool = False) -> None:
        self.retry(path, self._login, "written")  # gcsfs gives up if the token service is silent.
        super().change(path, call, makes_file)

    def request(self, url: str, start: int, end: int, download: Download) -> None:
        def version(reply: Any) -> int:
            return version_of({"generation": reply.headers.get("X-Goog-Generation")})

        # Without this, GCS inflates an object that has a Content-Encoding, and may not say so.
        headers = {**self._login(), "Accept-Encoding": "gzip"}
        get_range(self.client.web, self._media(url), (start, end), download, version, headers)

    def whole(self, url: str) -> bytes:
        return self._get(self._media(url))

    def entry(self, url: str) -> Mapping[str, Any]:
        (bucket, key), asked = _bucket_and_key(self.unversioned(url)), self._generation(url)
        if key and not key.endswith("/"):
            with contextlib.suppress(FileNotFoundError):
                found: dict[str, Any] = self._json(f"{bucket}/o/{quote(key, safe='')}", **asked)
                if not asked or str(found["generation"]) == asked["generation"]:
                    return found
            self.not_files.add(url)
        if asked:
            raise final_error("missing", url, "", 1, "read")
        # A page may be empty and still have a next one.
        pages = _pages(
            lambda **query: self._json(f"{bucket}/o", **query), _prefix(key), maxResults=1
        )
        is_empty = not any(page.get("items") or page.get("prefixes") for page in pages)
        self.not_files.discard(url)
        if key and is_empty:
            raise final_error("missing", url, "", 1, "read")
        return {"type": "directory"}

    def children(self, folder: str) -> Listing:
        bucket, key = _bucket_and_key(folder)
        inside, prefix, children = folder.rstrip("/") + "/", _prefix(key), {}

        def ask(**query: Any) -> Any:
            return self.retry(folder, lambda: self._json(f"{bucket}/o", **query))

        for page in _pages(ask, prefix, delimiter="/"):
            folders = ({"name": name, "type": "directory"} for name in page.get("prefixes", ()))
            for entry in (*page.get("items", ()), *folders):
                if name := entry["name"].removeprefix(prefix).rstrip("/"):
                    children[inside + name] = described(inside + name, entry)
        return children

    def status(self, error: BaseException) -> int:
        # gcsfs turns a 403 into a bare OSError, and no other status.
        is_forbidden = type(error) is OSError and error.errno is None
        return 403 if is_forbidden else super().status(error)

    def classify(self, error: BaseException) -> tuple[Kind, str]:
        kind, summary = super().classify(error)
        if type(error).__name__ == "NonRetryableError":  # A bare token, which cannot be renewed.
            return "no login", quoted(error.__cause__ or error)
        if type(error).__name__ == "RefreshError":  # Older releases of gcsfs pass it on.
            return "login outage", summary
        # gcsfs says so for any failed renewal, and GCS for a token that has just expired.
        if self.status(error) == 401 and "Invalid Credentials" in str(error):
            return "login outage", quoted(error.__cause__) if error.__cause__ else summary
        return kind, summary

    def remedy(self, error: BaseException) -> str | None:
        if "requester pays" not in str(error):
            return None
        return 'Pass storage_options={"requester_pays": PROJECT}, with the project that is billed'

    def lacks_login(self, url: str) -> bool:
        """Where GCS would answer 403, it answers 401 to those who are anonymous."""
        return self.client.gcsfs.credentials.credentials is None

    def _json(self, path: str, **query: Any) -> Any:
        wanted = {name: value for name, value in (query | self._payer()).items() if value}
        return json.loads(self._get(f"{self.client.gcsfs.base}b/{path}?{urlencode(wanted)}"))

    def _get(self, url: str) -> bytes:
        try:
            return fetch(self.client.web, url, self._login())[1]
        except Exception as error:
            if self.status(error) == 404:
                raise FileNotFoundError from None
            raise

    def _media(self, url: str) -> str:
        query = urlencode(self._generation(url) | self._payer())
        return "&".join(filter(None, [self.client.gcsfs.url(self.unversioned(url)), query]))

    def _generation(self, url: str) -> dict[str, str]:
        number = url[len(self.unversioned(url)) :].removeprefix("?generation=").lstrip("#")
        return {"generation": number} if number else {}

    def _payer(self) -> dict[str, str]:
        payer, project = self.client.gcsfs.requester_pays, self.client.gcsfs.project
        return {"userProject": payer if isinstance(payer, str) else project} if payer else {}

    def _login(self) -> dict[str, str]:
        headers: dict[str, str] = {}
        self.client.gcsfs.credentials.apply(headers)
        return headers


def _pages(ask: Callable[..., Any], prefix: str, **query: Any) -> Iterator[dict[str, Any]]:
    while True:
        yield (page := ask(prefix=prefix, **query))
        if not page.get("nextPageToken"):
            return
        query["pageToken"] = page["nextPageToken"]


def _bucket_and_key(url: str) -> tuple[str, str]:
    bucket, _, key = url.partition("://")[2].partition("/")
    return bucket, key


def _prefix(key: str) -> str:
    return f"{key.rstrip('/')}/".lstrip("/")
