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

from ..._codec.skimmer import skimmer
from ..._core.arrays import Ints, ints
from ..._core.errors import Fault, TFRecordError
from ..._core.system import reading
from ..io.atomic import write_atomically
from ..io.info import FileInfo
from ..io.names import shown
from ..io.open_files import OpenFiles
from .cursor import Cursor, Metered
from .point_finder import PointFinder
from .points import Points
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
    # For a compressed file.
    points: Points | None = None


def scan(
    open_files: OpenFiles,
    info: FileInfo,
    compression: Compression,
    limit: int,
    most: int = EVERY,
    advance: Callable[[int], object] = bool,
) -> Scan:
    """Follows up to `most` headers. It verifies their checksums, but not those of the payloads.

    `advance` is told of the bytes that it has passed.
    """
    meter, finder = Metered(open_files, advance), None
    if compression != "none":
        finder = PointFinder(meter, skimmer(compression == "gzip", open_files.tuning.point_bytes))
    cursor = Cursor(finder or meter, info, compression, limit)
    starts, end, faults, damage = [], 0, [], None
    for block in cursor.blocks(most, keep=False):
        end = block.offset + int(block.bounds[-1])
        if finder:
            finder.see(block)
        else:
            starts.append(block.bounds[:-1] + block.offset)
        if block.fault and block.fault.skippable:
            faults.append((block.record, block.fault))
            damage = damage or block.fault.at(shown(info.path), block.record, block.offset)
    meter.reach(info.size)
    if not finder:
        return Scan(cursor.record, np.concatenate([*starts, ints([end])]), damage, tuple(faults))
    points = finder.maker.so_far(info.size) if damage else finder.maker.finish(cursor.record, end)
    points.damage = faults[0] if faults else None
    return Scan(cursor.record, None, damage, tuple(faults), points=points)


def cache_path(info: FileInfo, variant: str) -> str:
    """`variant` stands for whatever else the entry depends on."""
    name = hashlib.sha256(os.fsencode(f"{info.path}\0{variant}")).hexdigest()[:32]
    folder = os.environ.get("TFRECORD_STREAM_CACHE") or platformdirs.user_cache_dir(
        "tfrecord-stream"
    )
    return os.path.join(os.path.expanduser(folder), f"scans-v{_CACHE_VERSION}", name)


def write_to_cache(path: str, entry: bytes) -> bool:
    """Whether that was possible."""
    with contextlib.suppress(OSError):
        os.makedirs(os.path.dirname(path), exist_ok=True)
        write_atomically(path, entry, is_durable=False)
        return True
    return False


def cached(
    info: FileInfo, version: int | None, compute: Callable[[], Scan], variant: str = ""
) -> Scan:
    """Of a plain file. The cache changes only the speed: a damaged entry is ignored.

    `version` is the source's `cache_version`.
    """
    if version is None:
        return compute()
    path = cache_path(info, variant)
    with contextlib.suppress(OSError, ValueError), reading(path) as file:
        entry = np.frombuffer(file.read(), dtype=np.int64)
        if entry[:3].tolist() == [zlib.crc32(entry[1:].data), info.size, version]:
            return Scan(int(entry[3]), entry[4:], cached_at=path)
    result = compute()
    if not result.damage and result.offsets is not None:
        body = ints([info.size, version, result.records]).tobytes() + result.offsets.tobytes()
        if write_to_cache(path, ints([zlib.crc32(body)]).tobytes() + body):
            return result._replace(cached_at=path)
    return result
