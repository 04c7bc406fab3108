"""Checks where and how to write."""

from __future__ import annotations

import os

from .._core.errors import error_of
from .._storage.discovery.paths import normalise
from .._storage.framing.sniff import Compression
from .._storage.io.names import is_local, shown


def local_path(path: str | os.PathLike[str]) -> str:
    if not os.fspath(path):
        raise error_of(ValueError, "The path is empty", remedy="Name the file to write", path=None)
    if not is_local(found := normalise(path)):
        raise error_of(
            ValueError,
            f"{shown(found)} is a URL",
            remedy="Write to a local folder, and upload that",
            path=shown(found),
        )
    return found


def checked_compression(name: str | None) -> Compression:
    """Also takes TensorFlow's spellings: "GZIP", "ZLIB" and ""."""
    known: tuple[Compression, ...] = ("none", "gzip", "zlib")
    for compression in known:
        if str(name or None).lower() == compression:
            return compression
    raise error_of(
        ValueError,
        f"The compression {name!r} is unknown",
        remedy='Use "none", "gzip" or "zlib"',
        path=None,
    )
