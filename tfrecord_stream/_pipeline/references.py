"""Lets a window hold where its large byte strings lie in their files, and not the strings."""

from __future__ import annotations

import math
import struct
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np

from .._codec import codec
from .._codec.interface import HEADER_SIZE
from .._core.arrays import bounds_of, ints
from .._core.errors import Fault, RowFaults, damage
from .._storage.io.info import FileInfo
from .._storage.io.open_files import OpenFiles
from .._storage.records.sample import sample_frames
from .source import Source

# The number of a file, and a string's offset, size and checksum.
_PLACE = struct.Struct("<IQII")
# The tags that lead to byte strings in an Example or a SequenceExample, as nested messages.
_FEATURE: dict[int, Any] = {0x0A: {0x0A: None}}
_RECORD = {0x0A: {0x0A: {0x12: _FEATURE}}, 0x12: {0x0A: {0x12: {0x0A: _FEATURE}}}}
# A serialized tensor of strings starts with its dtype.
_TENSOR_START, _TENSOR = b"\x08\x07", {0x42: None}
# What a reference, or a string apart from its content, takes in a list; and a row in a window.
_STRING_BYTES, STEP_BYTES = 80, 64


class _Reference(bytes):
    """It stands in a list of strings, so that whatever handles those handles it too."""

    __slots__ = ()


def size_of(string: bytes) -> int:
    """For a reference, that of the string that it stands for."""
    return int(_PLACE.unpack(string)[2]) if type(string) is _Reference else len(string)


def can_refer(source: Source) -> bool:
    """Whether any byte of its files can be read again at little cost."""
    return source.has_record_offsets and not source.catalog.is_remote


class References:
    """Those of one pass. Thread-safe."""

    def __init__(self, open_files: OpenFiles) -> None:
        self._open_files = open_files
        self._numbers: dict[str, int] = {}
        self._infos: list[FileInfo] = []
        self._lock = threading.Lock()

    def replace(self, lists: list[list[Any]], info: FileInfo, offset: int) -> None:
        """In each list, swaps the large strings that the record at the offset holds."""
        least, checksum_of = self._open_files.tuning.referenced_bytes, codec().masked_crc
        large = {id(s): s for each in lists for s in each if type(s) is bytes and len(s) >= least}
        if not large:
            return
        payload, sizes = self._payload(info, offset), set(map(len, large.values()))
        view, number, references = memoryview(payload), self._number(info), {}
        starts = {
            (stop - start, checksum_of(view[start:stop])): start
            for start, stop in _strings_in(payload, 0, len(payload), _RECORD, least)
            if stop - start in sizes
        }
        for identity, string in large.items():
            start = starts.get(key := (len(string), checksum_of(string)))
            if start is not None and payload.startswith(string, start):
                place = _PLACE.pack(number, offset + HEADER_SIZE + start, *key)
                references[identity] = _Reference(place)
        for strings in lists:
            strings[:] = map(references.get, map(id, strings), strings)

    def follow(self, name: str, strings: list[Any], per_row: int) -> list[Any]:
        """Equal references give one object, which is decoded once. Raises RowFaults."""
        wanted = sorted({each for each in strings if type(each) is _Reference}, key=_PLACE.unpack)
        found = dict(zip(wanted, self._read(name, wanted), strict=True))
        read = [found[each] if type(each) is _Reference else each for each in strings]
        if faults := {n // per_row: each for n, each in enumerate(read) if type(each) is Fault}:
            raise RowFaults(faults)
        return read

    def _read(self, name: str, references: list[_Reference]) -> list[bytes | Fault]:
        """In one call, since each would have to wait for the GIL afterwards."""
        if not references:
            return []
        files, offsets, sizes, checksums = ints(list(map(_PLACE.unpack, references))).T
        numbers, owners = np.unique(files, return_inverse=True)
        places = bounds_of(sizes)
        buffer, infos = codec().allocate(int(places[-1])), [self._infos[n] for n in numbers]
        reads = np.column_stack([owners, offsets, sizes, places[:-1]])
        self._open_files.read_into(buffer, infos, reads)
        strings = codec().strings(buffer, np.diff(places))
        return [
            string if codec().masked_crc(string) == checksum else _changed(name, offset)
            for string, offset, checksum in zip(strings, offsets, checksums.tolist(), strict=True)
        ]

    def _number(self, info: FileInfo) -> int:
        with self._lock:
            if info.path not in self._numbers:
                self._numbers[info.path] = len(self._infos)
                self._infos.append(info)
            return self._numbers[info.path]

    def _payload(self, info: FileInfo, offset: int) -> bytes:
        size = int.from_bytes(self._open_files.read(info, offset, 8), "little")
        return self._open_files.read(info, offset + HEADER_SIZE, size)


def held_per_record(source: Source, refers: bool) -> int:
    """What an unrolled record takes in memory, judging by the first ones of a few files."""
    sample = sample_frames(source.catalog, 1, 4)
    try:
        records = source.decoder()(sample).records() if len(sample) else []
    except RowFaults:  # The pass will report it.
        records = []
    least = source.tuning.referenced_bytes if refers else math.inf
    held = sum(_held(record, least) + STEP_BYTES * _longest(record) for record in records)
    return max(1, source.record_bytes * held // sample.size()) if held else source.record_bytes


def _changed(name: str, offset: int) -> Fault:
    return damage(
        f"the value of {name!r} at byte {offset:,} has changed since its record was checked"
    )


def _held(value: Any, least: float) -> int:
    """The strings in a list count as references from `least` bytes on."""
    if isinstance(value, dict):
        return sum(_held(each, least) for each in value.values())
    if isinstance(value, list):
        kept = (each for each in value if not isinstance(each, bytes) or len(each) < least)
        return _STRING_BYTES * len(value) + sum(_held(each, math.inf) for each in kept)
    return len(value) if isinstance(value, bytes) else np.asarray(value).nbytes


def _longest(record: Any) -> int:
    values = record.values() if isinstance(record, dict) else ()
    lists = (each for each in values if isinstance(each, list) or np.ndim(each) > 0)
    return max(map(len, lists), default=0)


def _strings_in(
    payload: bytes, at: int, end: int, fields: dict[int, Any], least: int
) -> Iterator[tuple[int, int]]:
    """Where a message's strings of `least` bytes start and stop, up to any unusual field."""
    while end - at > least and (tag := payload[at]) & 0x87 == 2:
        size, start = 0, at + 1
        for shift in range(0, 7 * min(10, end - start), 7):
            size, start = size | (payload[start] & 0x7F) << shift, start + 1
            if payload[start - 1] < 0x80:
                break
        at = start + size
        if size < least or at > end or tag not in fields:
            continue
        if fields[tag]:
            yield from _strings_in(payload, start, at, fields[tag], least)
            continue
        yield start, at
        if fields is not _TENSOR and payload.startswith(_TENSOR_START, start):
            yield from _strings_in(payload, start + len(_TENSOR_START), at, _TENSOR, least)
