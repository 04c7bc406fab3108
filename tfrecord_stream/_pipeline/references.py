"""Lets a window hold where its large byte strings lie in their files, and not the strings."""

from __future__ import annotations

import math
import struct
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
# Images start alike, so one is looked for by this many bytes from its middle.
_PROBE = 32
# What a reference, or a string apart from its content, takes in a list; and a row in a window.
_STRING_BYTES, _STEP_BYTES = 80, 64


class _Reference(bytes):
    """It stands in a list of strings, so that whatever handles those handles it too."""

    __slots__ = ()


def size_of(string: bytes) -> int:
    """For a reference, that of the string that it stands for."""
    return int(_PLACE.unpack(string)[2]) if type(string) is _Reference else len(string)


def can_refer(source: Source) -> bool:
    """Whether any byte of its files can be read again at little cost."""
    return source.has_offsets and not source.catalog.is_remote


class References:
    """Those of one pass. One thread makes them, and any may follow them."""

    def __init__(self, open_files: OpenFiles) -> None:
        self._open_files = open_files
        self._numbers: dict[str, int] = {}
        self._infos: list[FileInfo] = []

    def replace(self, lists: list[list[Any]], info: FileInfo, offset: int) -> None:
        """In each list, swaps the large strings that the record at the offset holds."""
        least, payload = self._open_files.tuning.referenced_bytes, None
        for strings in lists:
            end = 0
            for index, string in enumerate(strings):
                if type(string) is not bytes or len(string) < least:
                    continue
                payload = payload or self._payload(info, offset)
                if (start := _find(string, payload, end)) < 0:
                    break  # A function has made these.
                end, place = start + len(string), offset + HEADER_SIZE + start
                packed = self._number(info), place, len(string), codec().masked_crc(string)
                strings[index] = _Reference(_PLACE.pack(*packed))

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
    held = sum(_held(record, least) + _STEP_BYTES * _longest(record) for record in records)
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


def _find(string: bytes, payload: bytes, expected: int) -> int:
    """Where it starts, or -1. It is most likely to come soon after `expected`."""
    middle = len(string) // 2
    probe = string[middle : middle + _PROBE]
    start = payload.find(probe, expected + middle) - middle
    return start if start >= 0 and payload.startswith(string, start) else payload.find(string)
