"""Paths and URLs as text."""

from __future__ import annotations

import re
from urllib.parse import unquote

_URL = re.compile(r"([A-Za-z][A-Za-z0-9+]+)://")
# The name of a shard: its prefix, the number of shards, and its suffix.
SHARD_NAME = re.compile(r"(.*)-[0-9]{5,}-of-([0-9]{5,})(\.[^/]*)?", re.DOTALL)


def is_url(path: str) -> bool:
    return "://" in path and _URL.match(path) is not None


def is_http(path: str) -> bool:
    return path.startswith(("http://", "https://"))


def shown(path: str) -> str:
    """A path without the password or signature that a URL may carry."""
    return re.sub(r"//[^/]*@", "//", path.partition("?")[0], count=1) if is_http(path) else path


def split(path: str) -> tuple[str, str]:
    """The folder and the name."""
    if path[:1] == "h" and is_http(path):
        folder, _, name = path.partition("?")[0].rpartition("/")
        return folder, unquote(name)
    folder, _, name = path.rpartition("/")
    return folder or "/", name


def shard_name(base: str, index: int, count: int, suffix: str = "") -> str:
    width = max(5, len(str(count)))
    return f"{base}-{str(index).zfill(width)}-of-{str(count).zfill(width)}{suffix}"
