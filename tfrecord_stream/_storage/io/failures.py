"""Sorts the errors of fsspec's clients, each of which reports a failure in its own way."""

from __future__ import annotations

import re
from typing import Literal, NamedTuple


class Failure(NamedTuple):
    kind: Literal["missing", "denied", "refused", "transient"]
    summary: str


def classify(error: BaseException, is_http: bool) -> Failure:
    # The HTTP client reports any failed look-up as a missing file, with the failure as its cause.
    if is_http and isinstance(error, FileNotFoundError):
        error = error.__cause__ or error
    status = _status(error)
    # A URL's query may hold a signature.
    text = re.sub(r"(://[^\s?]*)\?[^\s'\"]*", r"\1", f"{type(error).__name__}: {error}")
    summary = text.rstrip(": ")
    if status:
        summary = f"HTTP status {status}" if is_http else f"HTTP status {status}, {summary}"
    if isinstance(error, FileNotFoundError) or status in (404, 410):
        return Failure("missing", summary)
    lacks_login = type(error).__name__.endswith("CredentialsError")
    if isinstance(error, PermissionError) or status in (401, 403) or lacks_login:
        return Failure("denied", summary)
    is_refusal = 300 <= status < 500 and status not in (408, 429)
    if is_refusal or isinstance(error, TypeError | ValueError | NotImplementedError):
        return Failure("refused", summary)
    return Failure("transient", summary)


def _status(error: BaseException) -> int:
    """The HTTP status, or 0."""
    if isinstance(error, OSError) and str(error).startswith("Forbidden"):  # gcsfs
        return 403
    for each in (error, error.__cause__):
        response = getattr(each, "response", None)
        if isinstance(response, dict):  # botocore, which s3fs gives as the cause
            return int(response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0))
    for name in ("status", "code"):  # aiohttp and gcsfs
        if isinstance(status := getattr(error, name, None), int):
            return status
    return 0
