"""Reads one file's frames in sequence, plain or compressed, without their offsets."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol

import numpy as np

from ..._codec import codec
from ..._codec.frames import explain_span, frame_size
from ..._codec.interface import FRAME_OVERHEAD, HEADER_SIZE
from ..._core.arrays import Ints, ints
from ..._core.errors import CorruptRecordError, Fault, Remedy, StaleIndexError, damage
from ..io.blocks import Coming, joined
from ..io.info import FileInfo
from ..io.names import shown
from ..io.source import ByteSource
from .inflate import Inflater
from .resync import next_frame
from .sniff import HEAD_SIZE, Compression, detect
from .stretches import BrokenStretch, SeekIndex, Stretches

MAX_RECORD_BYTES = 1 << 30


class Block(NamedTuple):
    """Consecutive frames. Damage has only a `fault`, and counts as one record if nothing tells."""

    buffer: bytes
    # Where each frame starts in the buffer, and where the last ends.
    bounds: Ints
    # The first frame's number, and the buffer's offset in the inflated file.
    record: int
    offset: int
    fault: Fault | None = None

    @property
    def records(self) -> int:
        return len(self.bounds) - 1


def too_large(size: int, limit: int) -> Fault:
    return Fault(
        CorruptRecordError,
        f"the record has {size - FRAME_OVERHEAD:,} bytes, and the limit is {limit:,}",
        Remedy.RAISE_SIZE_LIMIT,
        skippable=False,
    )


class Readable(Protocol):
    def source(self, path: str) -> ByteSource: ...

    def read(
        self, info: FileInfo, offset: int, size: int, coming: Coming | None = None
    ) -> bytes: ...


class Metered:
    """Reports how far one file has been read, which a compressed file's records do not show."""

    def __init__(self, files: Readable, advance: Callable[[int], object]) -> None:
        self._files, self._advance, self.reached = files, advance, 0

    def source(self, path: str) -> ByteSource:
        return self._files.source(path)

    def read(self, info: FileInfo, offset: int, size: int, coming: Coming | None = None) -> bytes:
        data = self._files.read(info, offset, size, coming)
        self.reach(offset + len(data))
        return data

    def reach(self, end: int) -> None:
        if end > self.reached:
            self._advance(end - self.reached)
            self.reached = end


class Cursor:
    """Holds no descriptor. Not thread-safe. Payload checksums are left to the codec."""

    def __init__(
        self,
        files: Readable,
        info: FileInfo,
        compression: Compression,
        max_record_bytes: int = MAX_RECORD_BYTES,
        neighbours: int = 1,
        index: SeekIndex | None = None,
    ) -> None:
        """`neighbours` is how many cursors share the memory for reading ahead.

        With an `index`, it skips by seek points, and goes on after damage.
        """
        self._info, self._limit = info, max_record_bytes
        self._source = source = files.source(info.path)
        self._tuning = source.tuning
        self._coming = Coming(self._tuning, info.size, neighbours, is_eager=True)
        # The first is for looking at damage, and leaves what was read ahead alone.
        self._fetch = functools.partial(files.read, info)
        self._read_on = read_on = functools.partial(files.read, info, coming=self._coming)
        # A disk cache is read like a local file, but each read of it costs more.
        is_cached = source.cache_block_bytes(info) > 0
        self._is_on_disk = is_cached or not source.is_remote
        self._smallest_read = self._coming.share if is_cached else self._tuning.local_gap_bytes
        # A skip leaves its last read behind, which thousands of cursors could not afford.
        self._largest_skip = max(
            self._tuning.hop_bytes, self._tuning.read_ahead_bytes // neighbours
        )
        self._stretches = Stretches(read_on, index, self._tuning.read_bytes) if index else None
        fetch = self._stretches.read if self._stretches else read_on
        self._new_inflater = functools.partial(
            Inflater, fetch, compression, neighbours, self._tuning
        )
        self._inflater = None if compression == "none" else self._new_inflater()
        self.record = 0
        self.last_fault: Fault | None = None
        self._buffer, self.offset, self._bounds = b"", 0, ints([0])
        self._has_ended = False
        # If there is one, the bounds stand for the records that are lost up to the next point.
        self._loss: Fault | None = None
        # Where the scan met damage. From a point on, a wrong checksum of the file goes unnoticed.
        met = index.points.damage if index else None
        self._last = met[0] if met else 1 << 62
        self._known_damage = met[1] if met else None

    def blocks(self, count: int = 1 << 62, *, keep: bool = True) -> Iterator[Block]:
        """The next `count` records, or all that are left. Without `keep`, buffers may be empty."""
        while count and not self._has_ended:
            if self.record == self._last:
                self.offset += int(self._bounds[0])
                self._has_ended, block = True, self._pass_over(0, self._known_damage)
            elif len(self._bounds) > 1:
                taken = min(count, len(self._bounds) - 1, self._last - self.record)
                bounds, self._bounds = self._bounds[: taken + 1], self._bounds[taken:]
                block = Block(self._buffer, bounds, self.record, self.offset, self._loss)
            elif (unread := self._refill(count, keep)) is not None:
                block = unread
            else:
                continue
            self.record += block.records
            count -= block.records
            yield block

    def go_to(self, record: int, end: int, following: int) -> None:
        """Forwards. The records up to `end` will be read next, and the `following` ones later."""
        if stretches := self._stretches:
            points = stretches.points
            stretches.needed, self._coming.end = points.end_of(end), points.end_of(end + following)
            if points.records[number := points.before(record)] >= self.record + len(self._bounds):
                self._enter(stretches, number)
        for _ in self.blocks(record - self.record, keep=False):
            pass

    def _enter(self, stretches: Stretches, number: int) -> None:
        points = stretches.points
        self._buffer, self._bounds, self._loss = b"", ints([0]), None
        if points.is_whole and points.records[number] == points.records[-1]:
            self.record, self._has_ended = points.records[-1], True
            return
        point = stretches.index.point(number)
        self._inflater = self._new_inflater(point)
        self.record, self.offset = point.record, point.offset

    def _refill(self, count: int, keep: bool) -> Block | None:
        """Reads more, or returns a record that is passed over unread."""
        if self._loss and self._stretches:
            self._enter(self._stretches, self._stretches.points.before(self.record))
            return None
        rest = self._buffer[self._bounds[0] :]
        self.offset += int(self._bounds[0])
        typical = self.offset // self.record + 1 if self.record else 1024
        wanted = min(count * typical + typical, self._tuning.read_bytes)
        size = frame_size(rest) if len(rest) >= HEADER_SIZE else HEADER_SIZE
        if self._inflater:
            wanted = wanted if keep else min(wanted, self._largest_skip)
            try:
                return self._inflate(self._inflater, rest, size, wanted)
            except BrokenStretch as broken:
                self._buffer, self._loss = b"", broken.fault
                self._bounds = np.zeros(max(0, broken.next_record - self.record) + 1, np.int64)
                return None
        left = self._info.size - self.offset
        if not left:
            self._has_ended = True
        elif size is None or size > left:
            if not self.offset:
                self._require_plain()
            end = self._info.size if size else next_frame(self._fetch, self.offset, self._info.size)
            span = end - self.offset
            start = self._fetch(self.offset, min(span, HEADER_SIZE))
            return self._pass_over(span, explain_span(start, span, ends_file=True))
        elif size - FRAME_OVERHEAD > self._limit:
            return self._pass_over(size, too_large(size, self._limit))
        elif keep or max(size, typical) < self._tuning.hop_bytes or self._source.is_remote:
            wanted = max(size + HEADER_SIZE, wanted, self._smallest_read)
            # Joining costs a copy: more than reading from a disk again, less than a download.
            if rest and not self._is_on_disk:
                more = self._read_on(self.offset + len(rest), wanted - len(rest))
                self._hold(joined([rest, more]))
            else:
                self._hold(self._read_on(self.offset, wanted))
        elif size == HEADER_SIZE:
            self._hold(self._fetch(self.offset, HEADER_SIZE))
        else:
            return self._pass_over(size, None)
        return None

    def _require_plain(self) -> None:
        """A published count may have spared the file from being sniffed."""
        path = shown(self._info.path)
        if (found := detect(self._fetch(0, HEAD_SIZE), path)) not in (None, "none"):
            raise StaleIndexError(
                f"{path} is compressed with {found}, but its published count is for a plain file",
                remedy="Run `tfrecord-stream index --force` on it",
                path=path,
            )

    def _inflate(
        self, inflater: Inflater, rest: bytes, size: int | None, wanted: int
    ) -> Block | None:
        if size is None:
            cause = "the record's length fails its checksum"
            # The inflater may know a better reason: the damage is usually in the compressed bytes.
            return self._give_up(damage(f"{inflater.damage or cause}, and the rest cannot be read"))
        if size - FRAME_OVERHEAD > self._limit:
            raise too_large(size, self._limit).at(shown(self._info.path), self.record, self.offset)
        parts, have, most = [rest], len(rest), self._tuning.read_bytes
        if size > self._tuning.inflate_bytes:
            wanted = 0  # What follows would be copied again, and held twice by its window.
        # The buffer grows only with what really inflates, whatever the header claims.
        end = size + HEADER_SIZE
        while have < size and (part := inflater.read(min(max(end - have, wanted), most))):
            parts.append(part)
            have += len(part)
        if have >= size:
            self._hold(joined(parts))
            return None
        if inflater.damage:
            return self._give_up(damage(inflater.damage))
        return self._give_up(
            explain_span(b"".join(parts[:HEADER_SIZE]), have, True) if have else None
        )

    def _hold(self, buffer: bytes) -> None:
        self._buffer, self._bounds = buffer, codec().split_frames(buffer)
        if len(self._bounds) > 1 and len(buffer) - FRAME_OVERHEAD > self._limit:
            oversized = (
                self._bounds[1:] - self._bounds[:-1] - FRAME_OVERHEAD > self._limit
            ).nonzero()[0]
            if len(oversized):
                self._bounds = self._bounds[: oversized[0] + 1]

    def _pass_over(self, size: int, fault: Fault | None) -> Block:
        block = Block(b"", ints([0, size]), self.record, self.offset, fault)
        self.last_fault = fault or self.last_fault
        self._buffer, self.offset, self._bounds = b"", self.offset + size, ints([0])
        return block

    def _give_up(self, fault: Fault | None) -> Block | None:
        index = self._stretches.index if self._stretches else None
        if index and index.points.is_whole and (fault or self.record != index.points.records[-1]):
            raise index.stale(f"its seek points do not lead to record {self.record:,}")
        self._has_ended, self._inflater, self._buffer = True, None, b""
        return self._pass_over(0, fault) if fault else None
