"""Checks how to write."""

from __future__ import annotations

from .._core.errors import error_of
from .._storage.framing.sniff import Compression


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
