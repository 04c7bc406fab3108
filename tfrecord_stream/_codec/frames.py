"""Single frames: making one, and saying what is wrong with one."""

from __future__ import annotations

from .._core.errors import Fault, StaleIndexError, damage
from . import codec
from .interface import FRAME_OVERHEAD, HEADER_SIZE


def frame(payload: bytes) -> bytes:
    return b"".join((header(len(payload)), payload, _checksum(payload)))


def header(length: int) -> bytes:
    encoded = length.to_bytes(8, "little")
    return encoded + _checksum(encoded)


def frame_size(data: bytes) -> int | None:
    """The size of the frame that `data` starts with, or None without a whole, valid header."""
    length = int.from_bytes(data[:8], "little")
    return length + FRAME_OVERHEAD if data[:HEADER_SIZE] == header(length) else None


def explain_span(start: bytes, size: int, ends_file: bool) -> Fault | None:
    """Why `size` bytes that begin with `start` are not one frame, judged by the header alone."""
    expected = frame_size(start)
    if expected == size:
        return None
    if start and not any(start[:HEADER_SIZE]):
        return damage(f"a record should start here, but these {size:,} bytes begin with zeros")
    if size < HEADER_SIZE:
        return damage(f"the file ends {size} bytes into a record's {HEADER_SIZE}-byte header")
    if expected is None:
        return damage("the record's length fails its checksum")
    if expected > size and ends_file:
        return damage(f"the file ends {size:,} bytes into a {expected:,}-byte record")
    return Fault(
        StaleIndexError,
        f"the index says that the record has {size:,} bytes, but it has {expected:,}",
        "The file has changed; run `tfrecord-stream index --force` on it",
        skippable=False,
    )


def explain_payload(whole: bytes) -> Fault | None:
    stored, computed = whole[-4:], _checksum(whole[HEADER_SIZE:-4])
    if stored == computed:
        return None
    return damage(
        f"the payload fails its checksum (stored {stored[::-1].hex()}, "
        f"computed {computed[::-1].hex()})"
    )


def _checksum(data: bytes) -> bytes:
    return codec().masked_crc(data).to_bytes(4, "little")
