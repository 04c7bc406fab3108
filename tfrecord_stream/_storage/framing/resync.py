"""Finds where the records of a plain file go on after a header that fails its checksum.

A payload may itself contain frames, so the next valid header is only the last resort.
"""

from __future__ import annotations

from collections.abc import Callable

from ..._codec import codec
from ..._codec.frames import frame_size, header
from ..._codec.interface import FRAME_OVERHEAD, HEADER_SIZE

_SEARCH_STEP = 1 << 20
# How far a payload's checksum is looked for, in bytes and in runs of frames inside it.
_LONGEST_PAYLOAD = 8 << 20
_MOST_RUNS = 64


def repaired_length(broken: bytes) -> int | None:
    """The length in a header that has one flipped bit."""
    stated = int.from_bytes(broken[:8], "little")
    found = int.from_bytes(broken[:HEADER_SIZE], "little")
    for length in (stated, *(stated ^ 1 << bit for bit in range(64))):
        if (int.from_bytes(header(length), "little") ^ found).bit_count() == 1:
            return length
    return None


def next_frame(fetch: Callable[[int, int], bytes], offset: int, file_size: int) -> int:
    """The offset of the frame after the broken one at `offset`, or the file's size."""
    broken = fetch(offset, HEADER_SIZE)
    if (length := repaired_length(broken)) is not None:
        return min(offset + length + FRAME_OVERHEAD, file_size)
    end = offset + int.from_bytes(broken[:8], "little") + FRAME_OVERHEAD
    # Only the header's checksum may be damaged. Zeros say nothing about the length.
    if any(broken[:8]) and (end == file_size or frame_size(fetch(end, HEADER_SIZE))):
        return end
    found = _search(fetch, offset + 1, file_size)
    if found - offset < _LONGEST_PAYLOAD:
        data = fetch(offset, _LONGEST_PAYLOAD)
        if size := _size_by_checksum(data, found - offset, offset + len(data) == file_size):
            return offset + size
    return found


def _search(fetch: Callable[[int, int], bytes], start: int, file_size: int) -> int:
    while len(chunk := fetch(start, _SEARCH_STEP)) >= HEADER_SIZE:
        found = codec().find_header(chunk, 0)
        while found >= 0:
            if start + found + (frame_size(chunk[found : found + HEADER_SIZE]) or 0) <= file_size:
                return start + found
            found = codec().find_header(chunk, found + 1)
        start += len(chunk) - HEADER_SIZE + 1
    return file_size


def _size_by_checksum(data: bytes, end: int, ends_file: bool) -> int | None:
    """The size of the frame that `data` starts with, if its payload is intact."""
    view = memoryview(data)
    for _ in range(_MOST_RUNS):
        stored = int.from_bytes(view[end - 4 : end], "little")
        if end >= FRAME_OVERHEAD and codec().masked_crc(view[HEADER_SIZE : end - 4]) == stored:
            return end
        if end == len(data):
            break
        # RecordRefs inside the payload are followed by its checksum, which breaks their run.
        end = codec().find_header(data, end + int(codec().split_frames(view[end:])[-1]) + 1)
        if end < 0 and not ends_file:
            break
        end = len(data) if end < 0 else end
    return None
