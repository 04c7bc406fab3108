"""Counts a file's records, and keeps the result in the user's cache folder."""

from __future__ import annotations

import contextlib
import hashlib
import os
import zlib
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import platformdirs

from ..._core.arrays import Ints, ints
from ..._core.errors import Fault, TFRecordError
from ..._core.system import reading
from ..io.atomic import write_atomically
from ..io.info import FileInfo
from ..io.names import shown
from ..io.open_files import OpenFiles
from .cursor import Cursor
from .sniff import Compression

# Entries of another version lie in another folder, and are simply not found.
_CACHE_VERSION = 1
EVERY = 1 << 62
CACHED_OFFSETS = 4 * 8


class Scan(NamedTuple):
    records: int
    # For a plain file: where each record starts, and where the last ends.
    offsets: Ints | None
    # The error of the first damaged stretch. Each such stretch counts as one record.
    damage: TFRecordError | None = None
    # What is wrong with each such record.
    faults: tuple[tuple[int, Fault], ...] = ()
    # The cache's entry, if there is one. Its offsets start at the byte CACHED_OFFSETS.
    cached_at: str = ""


def scan(
    open_files: OpenFiles, info: FileInfo, compression: Compression, limit: int, most: int = EVERY
) -> Scan:
    """Follows up to `most` headers. It verifies their checksums, but not those of the payloads."""
    cursor = Cursor(open_files, info, compression, limit)
    starts, end, faults, damage = [], 0, [], None
    for block in cursor.blocks(most, keep=False):
        if compression == "none":
            starts.append(block.bounds[:-1] + block.offset)
            end = block.offset + block.bounds[-1]
        if block.fault and block.fault.skippable:
            faults.append((block.record, block.fault))
            damage = damage or block.fault.at(shown(info.path), block.record, block.offset)
    offsets = np.concatenate([*starts, ints([end])]) if compression == "none" else None
    return Scan(cursor.record, offsets, damage, tuple(faults))


def cached(
    info: FileInfo, version: int | None, compute: Callable[[], Scan], variant: str = ""
) -> Scan:
    """The cache changes only the speed: a damaged or unwritable entry is ignored.

    `version` is the source's `cache_version`. `variant` stands for whatever else the result
    depends on.
    """
    if version is None:
        return compute()
    name = hashlib.sha256(os.fsencode(f"{info.path}\0{variant}")).hexdigest()[:32]
    folder = os.environ.get("TFRECORD_STREAM_CACHE") or platformdirs.user_cache_dir(
        "tfrecord-stream"
    )
    path = os.path.join(os.path.expanduser(folder), f"scans-v{_CACHE_VERSION}", name)
    with contextlib.suppress(OSError, ValueError), reading(path) as file:
        entry = np.frombuffer(file.read(), dtype=np.int64)
        if entry[:3].tolist() == [zlib.crc32(entry[1:].data), info.size, version]:
            return Scan(int(entry[3]), entry[4:] if len(entry) > 4 else None, cached_at=path)
    result = compute()
    if not result.damage:
        offsets = ints([]) if result.offsets is None else result.offsets
        body = ints([info.size, version, result.records]).tobytes() + offsets.tobytes()
        with contextlib.suppress(OSError):
            os.makedirs(os.path.dirname(path), exist_ok=True)
            write_atomically(path, ints([zlib.crc32(body)]).tobytes() + body, is_durable=False)
            return result._replace(cached_at=path)
    return result
