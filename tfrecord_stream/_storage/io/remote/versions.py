"""A file's size and version, from what a server says of it."""

from __future__ import annotations

import datetime
import hashlib
from collections.abc import Mapping
from typing import Any

from ..info import FileInfo

# The version of a file whose server gives none.
NO_VERSION = 0
# Google's etag also changes with an object's metadata, so its generation comes first.
_VERSION_FIELDS = ("generation", "ETag", "etag", "mtime", "LastModified", "Last-Modified")


def version_of(entry: Mapping[str, Any]) -> int:
    """From an entry of a listing, or the headers of a reply."""
    tag = next((entry[name] for name in _VERSION_FIELDS if entry.get(name)), None)
    if tag is None:
        return NO_VERSION
    if isinstance(tag, datetime.datetime):  # A listing has milliseconds, and a header has not.
        tag = int(tag.timestamp())
    text = str(tag).removeprefix("W/").strip('"')
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:7], "little")


def described(url: str, entry: Mapping[str, Any]) -> FileInfo | None:
    if entry.get("type") == "directory":
        return FileInfo(url, 0, 0, is_folder=True)
    if entry.get("size") is None:
        return None
    # S3's ETag stays the same when the same bytes are written again.
    written = version_of({"LastModified": entry.get("LastModified")})
    return FileInfo(url, int(entry["size"]), version_of(entry), stamp=written)
