"""Finds where a gzip or zlib file can be entered. It exists only in C++, in cpp/skimmer.h."""

from __future__ import annotations

from typing import Any, NamedTuple, Protocol, cast

from . import backend, codec

# How far back deflate may copy from.
HISTORY_BYTES = 1 << 15


class Spot(NamedTuple):
    """A place between two of deflate's symbols."""

    # In the file, and in its inflated content.
    bit: int
    offset: int
    # Inside a block, the bits that began it, lowest first.
    header: bytes = b""
    header_bits: int = 0
    # For each byte of the history, 1 if what follows copies it.
    is_needed: bytes = b""


class Skimmer(Protocol):
    def feed(self, data: bytes | memoryview, /) -> list[tuple[int, int, bytes, int, bytes]]:
        """Takes the file's next bytes, and gives the fields of the `Spot`s that they complete."""

    def settled(self) -> int:
        """No later spot lies before this offset in the content."""


def skimmer(is_gzip: bool, spacing: int) -> Skimmer | None:
    """It finds a spot at or soon after each multiple of `spacing` in the content."""
    if backend() != "native":
        return None
    return cast(Skimmer, cast(Any, codec()).Skimmer(is_gzip, spacing))
