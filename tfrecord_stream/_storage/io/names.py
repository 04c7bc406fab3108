"""Paths and URLs as text, and the file system that each belongs to."""

from __future__ import annotations

import re

from ..._core.errors import ConfigError
from .local import LocalSource
from .remote import RemoteSource
from .source import SOURCE_TYPES, ByteSource

_URL = re.compile(r"([A-Za-z][A-Za-z0-9+]+)://")
_CHAINED = re.compile(r"[A-Za-z][\w+]*(://[^?\[]*)?::([\w+]+::)*([\w+]+://)")
# The name of a shard: its prefix, the number of shards, and its suffix.
SHARD_NAME = re.compile(r"(.*)-[0-9]{5,}-of-([0-9]{5,})(\.[^/]*)?", re.DOTALL)


def protocol_of(path: str) -> str:
    url = path[:1] != "/" and _URL.match(path)
    return url[1] if url else "file"


def source_type(path: str) -> type[ByteSource]:
    """A protocol without an adapter of its own goes through fsspec as it is."""
    return SOURCE_TYPES.get(protocol_of(path), RemoteSource)


def require_unchained(path: str) -> None:
    if chain := _CHAINED.match(path):
        inner = shown(path[chain.start(3) :])
        raise ConfigError(
            f"{inner} is named in a chain of fsspec protocols, which is not supported",
            remedy="Pass the last URL alone. For a disk cache, pass cache=FOLDER",
            path=inner,
        )


def is_local(path: str) -> bool:
    """Whether the operating system can open it."""
    return source_type(path) is LocalSource


def shown(path: str) -> str:
    """A path without the password or signature that a URL may carry."""
    return source_type(path).shown(path)


def split(path: str) -> tuple[str, str]:
    """The folder and the name."""
    return (LocalSource if path[:1] == "/" else source_type(path)).split(path)


def join(folder: str, name: str) -> str:
    """Unlike os.path.join, it is right for a URL or a drive on Windows."""
    return f"{folder.rstrip('/')}/{name}"


def shard_name(base: str, index: int, count: int, suffix: str = "") -> str:
    width = max(5, len(str(count)))
    return f"{base}-{str(index).zfill(width)}-of-{str(count).zfill(width)}{suffix}"
