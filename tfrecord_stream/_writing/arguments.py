"""Checks where and how to write."""

from __future__ import annotations

import os

from .._storage.discovery.paths import normalise
from .._storage.framing.sniff import Compression
from .._storage.io.names import is_writable, shown


def local_path(path: str | os.PathLike[str]) -> str:
    if not os.fspath(path):
        raise ValueError("The path is empty. Name the file to write.")
    if not is_writable(found := normalise(path)):
        raise ValueError(f"{shown(found)} is a URL. Write to a local folder, and upload that.")
    return found


def checked_compression(name: str | None) -> Compression:
    """Also takes TensorFlow's spellings: "GZIP", "ZLIB" and ""."""
    known: tuple[Compression, ...] = ("none", "gzip", "zlib")
    for compression in known:
        if str(name or None).lower() == compression:
            return compression
    raise ValueError(f'The compression {name!r} is unknown. Use "none", "gzip" or "zlib".')
