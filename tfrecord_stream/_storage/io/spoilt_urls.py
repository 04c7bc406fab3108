"""Tells a local path from a URL that was treated as one: pathlib makes s3:/b/x of s3://b/x."""

from __future__ import annotations

import os
import re

from ..._core.errors import ConfigError
from ..._core.warn import warn
from .credentials import without_secrets
from .source import SOURCE_TYPES

# abspath and join put folders before it. One letter is a drive of Windows.
_PROTOCOL = re.compile(r"(?:\A|[/\\])([^/\\*?\[]{2,}):[/\\]+")
_WITHOUT_HOSTS = ("dbfs", "hdfs", "viewfs")


def require_no_url(path: str, *, is_written: bool = False) -> None:
    """A folder whose name ends in a colon may be meant if it exists."""
    if ":" not in path:
        return
    for found in _PROTOCOL.finditer(path):
        folder, protocol = path[: found.end(1) + 1], found[1].strip(" \t'\"")
        exists = os.path.isdir(os.path.expanduser(folder))
        if exists and protocol not in (*SOURCE_TYPES, *_WITHOUT_HOSTS):
            continue
        url = without_secrets(f"{protocol}://" + path[found.end() :].replace("\\", "/"))
        name = path[: found.end()] + url.partition("://")[2]
        remedy = f"Pass the URL itself as a str, since a Path drops a slash: {url!r}"
        if protocol in _WITHOUT_HOSTS:
            remedy += f", or {url.replace('://', ':///', 1)!r} if it names no host"
        if exists and not is_written:
            warn(f"{name!r} is read from the local folder {folder!r}. If that is wrong: {remedy}.")
            return
        local = "rename the folder" if exists else "first create the folder"
        raise ConfigError(
            f"{name!r} is a local path, but looks like a URL",
            remedy=f"{remedy}. If a local path is meant, {local} {folder!r}",
            path=name,
        )
