"""The codec in Python, on protobuf and crc32c: the fallback, and the oracle for the native core."""

from __future__ import annotations

import bisect
import contextlib
import re
import struct
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import Any, TypeVar

import crc32c
import numpy as np
from numpy.typing import NDArray

from .._core import system
from .._core.arrays import Ints, bounds_of, ints
from .._core.arrays import ranges as ranges_of
from .._core.draws import draws
from .._core.errors import Refusal
from . import examples
from .interface import (
    FRAME_OVERHEAD,
    HEADER_SIZE,
    Buffer,
    Column,
    ParsedColumn,
    StoredRecord,
)
from .strings import Strings

_T = TypeVar("_T")
# Long stretches of zeros are the usual damage, and hold no header.
_POSSIBLE_HEADER = re.compile(rb"(?s)(?=.{12})(?!\0{12})")
_INDEX_LINE = re.compile(rb"(\d{1,18}) (\d{1,18})\r?")
_HEADER = struct.Struct("<QI")


def masked_crc(data: Buffer) -> int:
    crc = crc32c.crc32c(_view(data))
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def checksums(data: Buffer, page: int) -> NDArray[np.uint32]:
    view = _view(data)
    pages = (view[at : at + page] for at in range(0, len(view), page))
    return np.array(list(map(masked_crc, pages)), np.uint32)


def split_frames(data: Buffer) -> Ints:
    view, bounds = _view(data), [0]
    while (length := _length_at(view, bounds[-1])) is not None:
        end = bounds[-1] + length + FRAME_OVERHEAD
        if end > len(view):
            break
        bounds.append(end)
    return ints(bounds)


def tabulate(bounds: list[Ints], facts: Ints) -> Ints:
    counts = ints([len(each) - 1 for each in bounds])
    starts = np.concatenate([ints([]), *(each[:-1] for each in bounds)])
    table = np.repeat(facts, counts, axis=0)
    table[:, [1, 5]] += starts[:, None]
    table[:, 2] = np.concatenate([ints([]), *(each[1:] for each in bounds)]) - starts
    table[:, 4] += ranges_of(0 * counts, counts)
    return table


def permutation(key: int, size: int) -> Ints:
    numbers, low = np.arange(size, dtype=np.int64), np.uint64((1 << size.bit_length()) - 1)
    entries = np.sort(draws(key, numbers) & ~low | numbers.view(np.uint64))
    return ints((entries & low).view(np.int64))


def find_header(data: Buffer, start: int) -> int:
    view = _view(data)
    offsets = (match.start() for match in _POSSIBLE_HEADER.finditer(view, start))
    return next((offset for offset in offsets if _length_at(view, offset) is not None), -1)


def bad_frames(buffers: list[Buffer], table: Ints) -> list[int]:
    return [row for row, payload in enumerate(_payloads(buffers, table)) if payload is None]


def payloads(buffers: list[Buffer], table: Ints) -> tuple[list[bytes], list[int]]:
    return _parse_each(buffers, table, bytes)


def records(
    buffers: list[Buffer], table: Ints, names: Sequence[str] | None
) -> tuple[list[StoredRecord], list[int]]:
    return _parse_each(buffers, table, lambda payload: examples.read_record(payload, names))


class ColumnParser:
    def __init__(
        self, columns: Sequence[Column], exhaustive: bool = False, joins_strings: bool = False
    ) -> None:
        """It always joins strings."""
        self._columns, self._exhaustive = list(columns), exhaustive

    def parse(self, buffers: list[Buffer], table: Ints) -> tuple[list[ParsedColumn], list[int]]:
        rows, bad_rows = _parse_each(
            buffers, table, lambda each: examples.read_cells(each, self._columns, self._exhaustive)
        )
        if bad_rows:
            return [], bad_rows
        stacks = enumerate(examples.stacks_in(self._columns))
        return [_joined(stack, [row[n] for row in rows]) for n, stack in stacks], []

    def parse_files(
        self,
        ranges: Ints,
        paths: Sequence[bytes] = (),
        bounds: Ints | None = None,
        room: NDArray[np.uint8] | None = None,
    ) -> tuple[list[ParsedColumn], list[int]]:
        places = bounds_of(ranges[:, 2])
        buffer = np.zeros(places[-1], dtype=np.uint8)
        for row in np.column_stack([ranges, places[:-1]]):
            read_into(buffer, row[None], paths)  # What is not read stays zero, which is bad.
        edges = places if bounds is None else places[bounds]
        return self.parse([buffer], np.column_stack([0 * edges[1:], edges[:-1], np.diff(edges)]))


def _joined(stack: Sequence[Column], rows: list[list[examples.Cell] | None]) -> ParsedColumn:
    column, cells = stack[0], [cell for row in rows for cell in row or ()]
    values = examples.join_cells(column, [cell.values for cell in cells])
    strings = Strings.of(values) if isinstance(values, list) else None
    absent = [cell.is_absent for cell in cells], [row is None for row in rows]
    return (
        values if strings is None else (strings.buffer, strings.offsets),
        bounds_of([len(cell.values) for cell in cells]) if column.variable else None,
        bounds_of([len(row or ()) // len(stack) for row in rows]) if column.sequence else None,
        (np.flatnonzero(absent[0]), np.flatnonzero(absent[1])) if column.nullable else None,
    )


def allocate(size: int) -> NDArray[np.uint8]:
    return np.empty(size, dtype=np.uint8)


def grow_kept_memory(factor: float) -> None:
    """It keeps none."""


def statuses(handles: list[int]) -> list[list[int] | None]:
    return [None] * len(handles)


def read_into(buffer: NDArray[np.uint8], ranges: Ints, paths: Sequence[bytes] = ()) -> int:
    for row, (file, offset, size, start) in enumerate(ranges.tolist()):
        rest = _view(buffer)[start : start + size]
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            if paths:
                file = system.handle_of(stack.enter_context(system.reading(paths[file])).fileno())
            while len(rest) and (got := system.read_into(file, rest, offset + size - len(rest))):
                rest = rest[got:]
        if len(rest):
            return row
    return -1


def read_pages(
    buffer: NDArray[np.uint8], ranges: Ints, paths: list[bytes], sizes: Ints, page: int
) -> bool:
    for block, offset, size, start in ranges[ranges[:, 2] > 0].tolist():
        first, last, whole = offset // page, -(-(offset + size) // page), int(sizes[block])
        sums, pages = allocate(4 * (last - first)), allocate(min(last * page, whole) - first * page)
        for into, at in ((sums, 4 * first), (pages, 4 * -(-whole // page) + first * page)):
            if read_into(into, ints([[block, at, len(into), 0]]), paths) >= 0:
                return False
        if not np.array_equal(checksums(pages, page), sums.view("<u4")):
            return False
        buffer[start : start + size] = pages[offset - first * page :][:size]
    return True


def mark_lines(text: Buffer, every: int, lines: int) -> tuple[Ints, int]:
    ends = np.flatnonzero(np.frombuffer(text, np.uint8) == ord("\n")) + 1
    return ends[(-lines - 1) % every :: every], lines + len(ends)


def read_offsets(paths: list[bytes], table: Ints) -> Ints | None:
    parts = [ints([])]
    for path, start, size, skipped, count in table.tolist():
        try:
            with system.reading(paths[path]) as file:
                file.seek(start)
                data = file.read(max(0, size))
        except OSError:
            return None
        if len(data) != size:
            return None
        if skipped < 0:
            parts.append(np.frombuffer(data, np.int64))
            continue
        before = min(skipped, 1)
        lines = data.split(b"\n")[:-1][skipped - before : skipped + count + 1]
        found = [line.groups() for line in map(_INDEX_LINE.fullmatch, lines) if line]
        pairs = ints([list(map(int, each)) for each in found]).reshape(-1, 2)
        offsets = np.append(pairs[:1, 0], pairs.sum(axis=1))
        if len(pairs) < max(len(lines), before + count) or (offsets[:-1] != pairs[:, 0]).any():
            return None
        parts.append(offsets[before : before + count + 1])
    return np.concatenate(parts)


def strings(buffer: Buffer, sizes: Ints) -> list[bytes]:
    view = _view(buffer)
    return [bytes(view[start:end]) for start, end in pairwise(bounds_of(sizes).tolist())]


def join_into(buffer: memoryview, parts: list[Buffer]) -> None:
    views = [np.frombuffer(part, np.uint8).data for part in parts]
    bounds = bounds_of(list(map(len, views))).tolist()
    if bounds[-1] > len(buffer):
        raise IndexError("a range lies outside its buffer")
    for view, (start, end) in zip(views, pairwise(bounds), strict=True):
        buffer[start:end] = view


def concatenate(buffers: list[Buffer], table: Ints) -> NDArray[np.uint8]:
    spans = (_view(buffers[n])[start : start + size] for n, start, size in table[:, :3].tolist())
    return np.frombuffer(bytearray().join(spans), np.uint8)


def pack(
    buffers: list[Buffer],
    segments: Ints,
    bounds: Ints,
    rows: Ints,
    length: int,
    fills: bytes,
    with_ids: bool,
) -> tuple[NDArray[np.uint8], Ints, Ints]:
    width, packed = len(fills) // 2, bytearray()
    positions, numbers = np.zeros((2, len(rows) * with_ids, length), np.int64)
    for index, row in enumerate(rows.tolist()):
        done, own = 0, segments[bounds[row] : bounds[row + 1]].tolist()
        for number, (buffer, start, values, size) in enumerate(own, 1):
            packed += _view(buffers[buffer])[start * width : (start + values) * width]
            packed += fills[:width] * (size - values)
            if with_ids:
                positions[index, done : done + size] = np.arange(size)
                numbers[index, done : done + size] = number
            done += size
        packed += fills[width:] * (length - done)
    return np.frombuffer(packed, np.uint8), positions.ravel(), numbers.ravel()


def tensor_slicer(columns: dict[Any, Any], exchange: object, ragged: type) -> None:
    """Only compiled code can call that API."""


def unstack(stack: NDArray[Any], exchange: object) -> None:
    """The same holds here."""


def to_records(columns: dict[Any, Any]) -> list[dict[Any, Any]]:
    cells = (
        [row.copy("K") for row in each] if getattr(each, "ndim", 1) > 1 else each
        for each in columns.values()
    )
    return [dict(zip(columns, row, strict=True)) for row in zip(*cells, strict=True)]


def to_columns(records: list[Any]) -> dict[Any, Any] | None:
    if not records or not all(
        isinstance(r, dict) and r.keys() >= records[0].keys() for r in records
    ):
        return None
    return {name: _stacked([record[name] for record in records]) for name in records[0]}


def _stacked(values: list[Any]) -> Any:
    first = values[0]
    kinds = "biuf" if type(first) is np.ndarray else "iuf" if isinstance(first, np.generic) else ""
    if not kinds or first.dtype.kind not in kinds or first.itemsize > 8 or not first.dtype.isnative:
        return values
    are_alike = all(
        type(each) is type(first)
        and (each.dtype, each.shape, each.flags.c_contiguous) == (first.dtype, first.shape, True)
        for each in values
    )
    return np.array(values) if are_alike else values


def best_fit(lengths: Ints, capacity: int) -> Ints:
    bins, sizes = np.empty_like(lengths), lengths.tolist()
    rooms: list[tuple[int, int]] = []  # The room left in a bin, and its number.
    for item in np.argsort(-lengths, kind="stable").tolist():
        found = bisect.bisect_left(rooms, (sizes[item], 0))
        room, number = rooms.pop(found) if found < len(rooms) else (capacity, len(rooms))
        bisect.insort(rooms, (room - sizes[item], number))
        bins[item] = number
    return bins


def _view(data: Buffer) -> memoryview:
    return data.data if isinstance(data, np.ndarray) else memoryview(data)


def _length_at(view: memoryview, offset: int) -> int | None:
    if len(view) - offset < HEADER_SIZE:
        return None
    length, crc = _HEADER.unpack_from(view, offset)
    return int(length) if masked_crc(view[offset : offset + 8]) == crc else None


def _payloads(buffers: list[Buffer], table: Ints) -> Iterator[memoryview | None]:
    for buffer, start, size in table[:, :3].tolist():
        frame = _view(buffers[buffer])[start : start + size]
        payload, crc = frame[HEADER_SIZE:-4], int.from_bytes(frame[-4:], "little")
        is_intact = _length_at(frame, 0) == size - FRAME_OVERHEAD and masked_crc(payload) == crc
        yield payload if is_intact else None


def _parse_each(
    buffers: list[Buffer], table: Ints, parse: Callable[[bytes], _T]
) -> tuple[list[_T], list[int]]:
    rows, bad_rows = [], []
    for row, payload in enumerate(_payloads(buffers, table)):
        if payload is None:
            bad_rows.append(row)
            continue
        try:
            rows.append(parse(bytes(payload)))
        except Refusal:
            bad_rows.append(row)
    return [] if bad_rows else rows, bad_rows
