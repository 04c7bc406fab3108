"""The encoder on plain protobuf. `encoding.py` documents the functions."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._core.arrays import Ints, bounds_of
from . import example_pb2, wire_pb2
from .encoding import Frames, StoredColumn, Value
from .frames import frame


def encode_record(features: dict[str, Value], lists: dict[str, list[Value]] | None) -> bytes:
    # A map is serialised in an order of protobuf's choosing, so each entry gets a map of its own.
    entries = []
    for key, value in features.items():
        single = example_pb2.Features()
        _fill(single.feature[_checked(key)], value)
        entries.append(single.SerializeToString())
    # These two messages serve for their fields 1 and 2, which take serialised content.
    payload = wire_pb2.Steps(feature=[b"".join(entries)]).SerializeToString()
    if lists is not None:
        entries.clear()
        for key, steps in lists.items():
            single_list = example_pb2.FeatureLists()
            feature_list = single_list.feature_list[_checked(key)]
            for step in steps:
                _fill(feature_list.feature.add(), step)
            entries.append(single_list.SerializeToString())
        payload += wire_pb2.Entry(value=[b"".join(entries)]).SerializeToString()
    return frame(payload)


class ColumnEncoder:
    def __init__(self, columns: Sequence[StoredColumn]) -> None:
        self._columns = columns
        self._has_lists = any(column.steps is not None for column in columns)

    def encode(self, start: int, stop: int) -> Frames:
        frames = list(map(self._frame, range(start, stop)))
        return np.frombuffer(b"".join(frames), np.uint8), bounds_of(list(map(len, frames)))

    def _frame(self, row: int) -> bytes:
        features: dict[str, Value] = {}
        lists: dict[str, list[Value]] = {}
        for column in self._columns:
            place = row if column.places is None else int(column.places[row])
            if place < 0:
                continue
            if column.steps is None:
                features[column.key] = _cell(column, place)
            else:
                steps = _between(column.steps, place, 1 << 62)
                lists[column.key] = [_cell(column, step) for step in steps]
        return encode_record(features, lists if self._has_lists else None)


def _cell(column: StoredColumn, index: int) -> Value:
    values, strings = column.values, column.strings
    chosen = _between(column.cells, index, len(values) if strings is None else len(strings) - 1)
    if strings is None:
        numbers = values[chosen.start : chosen.stop]
        return numbers if numbers.dtype == np.float32 else numbers.astype(np.int64)
    spans = (_between(strings, each, len(values)) for each in chosen)
    return [values[span.start : span.stop].tobytes() for span in spans]


def _between(bounds: Ints | int, index: int, limit: int) -> range:
    if isinstance(bounds, int):
        start, stop = index * bounds, (index + 1) * bounds
    else:
        start, stop = int(bounds[index]), int(bounds[index + 1])
    if not 0 <= start <= stop <= limit:
        raise IndexError("a bound lies outside its array")
    return range(start, stop)


def _fill(feature: Any, value: Value) -> None:
    if isinstance(value, bytes | str):
        feature.bytes_list.value.append(value.encode() if isinstance(value, str) else value)
    elif isinstance(value, int):
        feature.int64_list.value.append(int(value))
    elif isinstance(value, float):
        feature.float_list.value.extend(struct.unpack("<f", struct.pack("<f", value)))
    elif isinstance(value, list):
        feature.bytes_list.CopyFrom(example_pb2.BytesList(value=value))
    elif value is None:
        pass
    elif value.dtype == np.int64:
        feature.int64_list.CopyFrom(example_pb2.Int64List(value=value.ravel().tolist()))
    elif value.dtype == np.float32:
        # As bits, because a Python float would change a signalling NaN.
        bits = wire_pb2.FloatBits(value=value.ravel().view(np.uint32).tolist())
        feature.float_list.CopyFrom(example_pb2.FloatList.FromString(bits.SerializeToString()))
    else:
        raise TypeError("an array must hold int64 or float32")


def _checked(key: object) -> str:
    """protobuf would take bytes too."""
    if not isinstance(key, str):
        raise TypeError("a key must be a str")
    key.encode()
    return key
