"""`pack`: plans where each record's values go. They are copied when a batch is built."""

from __future__ import annotations

import functools
import numbers
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..._codec import codec
from ..._core.arrays import Ints, bounds_of, ranges
from ..._core.checks import Names, names_in, one_of, whole_number
from ..._core.errors import ConfigError, Fault, FeatureError, RowFaults
from ..._core.features import Feature
from ..._order.keyed import draws
from .. import columns
from ..rows import NUMPY, Rows, Table, Tensors
from ..sequences import Sequences, sequences_of
from .base import Context, Step

Fill: TypeAlias = float | Mapping[str, float]
POSITION_IDS, SEGMENT_IDS = "position_ids", "segment_ids"


@dataclass(frozen=True)
class Pack(Step):
    kind = "pack"
    changes_count = makes_rows = needs_window = gives_types = True
    features: tuple[str, ...]
    length: int
    split: bool
    # One for each feature.
    separators: tuple[float, ...] | None
    pads: tuple[float, ...]
    too_long: Literal["raise", "truncate"]

    @classmethod
    def of(
        cls,
        features: Names,
        length: int,
        split: bool,
        separator: Fill | None,
        pad: Fill,
        too_long: str,
    ) -> Pack:
        names = names_in("features", features)
        if not names or {POSITION_IDS, SEGMENT_IDS} & set(names):
            raise ValueError(
                f"pack needs the names of features, other than {POSITION_IDS!r} and "
                f"{SEGMENT_IDS!r}, which it makes. It got {features!r}."
            )
        if whole_number("length", length, 1) >= 1 << 31:
            raise ValueError(f"length must be below 2**31, not {length}.")
        return cls(
            names,
            int(length),
            one_of("split", split, True, False),
            None if separator is None else _for_each("separator", separator, names, None),
            _for_each("pad", pad, names, 0),
            one_of("too_long", too_long, "raise", "truncate"),
        )

    def __str__(self) -> str:
        names = self.features[0] if len(self.features) == 1 else list(self.features)
        return f"pack({names!r}, {self.length}{'' if self.split else ', split=False'})"

    @property
    def takes_records(self) -> bool:
        return True

    def needs(self, features: Mapping[str, Feature]) -> Iterable[str]:
        return self.features

    def row_bytes(self, before: int) -> int:
        return 8 * self.length * (len(self.features) + 2)

    def apply(self, rows: Rows, context: Context) -> Rows:
        found = [sequences_of(rows.table, name, context.name) for name in self.features]
        lengths, extra = self._common_lengths(found, context), self.separators is not None
        if self.split:
            segments = _cut(lengths + extra, self.length)
        else:
            lengths = self._fitting(lengths, self.length - extra, context)
            segments = _best_fit(lengths + extra, self.length)
        fills = zip(self.separators or self.pads, self.pads, strict=True)
        values = {
            name: _Values.of(name, sequences, fill, self.length, context)
            for name, sequences, fill in zip(self.features, found, fills, strict=True)
        }
        firsts = segments.bounds[:-1]
        records, chosen = segments.records[firsts], np.arange(len(firsts))
        keys = draws(rows.positions[records].view(np.uint64), segments.starts[firsts])
        table = _Packed(values, lengths, segments, self.length, chosen)
        return Rows(table, rows.origins[records], keys.view(np.int64))

    def _common_lengths(self, found: list[Sequences], context: Context) -> Ints:
        first, faults = found[0].lengths, {}
        for name, other in zip(self.features, found, strict=True):
            for row in np.flatnonzero(other.lengths != first).tolist():
                faults[row] = Fault(
                    FeatureError,
                    f"{context.name} needs features of equal length, but {self.features[0]!r} has "
                    f"{first[row]:,} values and {name!r} has {other.lengths[row]:,}",
                    "Give them one length in a map before it, or leave one out",
                )
        if faults:
            raise RowFaults(faults)
        return first

    def _fitting(self, lengths: Ints, room: int, context: Context) -> Ints:
        if self.too_long == "raise" and len(long := np.flatnonzero(lengths > room)):
            cause = f"values do not fit into a row of {context.name}, which has room for {room:,}"
            remedy = 'Pass too_long="truncate" or split=True, or filter such records out'
            raise RowFaults(
                {n: Fault(FeatureError, f"{lengths[n]:,} {cause}", remedy) for n in long.tolist()}
            )
        return np.minimum(lengths, room)


def _for_each(
    argument: str, given: Any, names: tuple[str, ...], default: int | None
) -> tuple[float, ...]:
    by_name = given if isinstance(given, Mapping) else dict.fromkeys(names, given)
    values = [by_name.get(name, default) for name in names]
    values = [value.item() if hasattr(value, "item") else value for value in values]
    if set(by_name) - set(names) or not all(isinstance(each, numbers.Real) for each in values):
        raise ValueError(
            f"{argument} must be a number, or a dict of numbers for {list(names)}, not {given!r}."
        )
    return tuple(values)


class _Segments(NamedTuple):
    """Stretches of records, a separator counting as a record's last value."""

    records: Ints
    starts: Ints
    sizes: Ints
    # Where each row's segments begin.
    bounds: Ints


def _cut(lengths: Ints, length: int) -> _Segments:
    bounds = bounds_of(lengths)
    row_starts = np.arange(0, bounds[-1], length)
    edges = np.union1d(bounds, row_starts)
    records = bounds.searchsorted(edges[:-1], side="right") - 1
    rows = edges.searchsorted(np.append(row_starts, bounds[-1]))
    return _Segments(records, edges[:-1] - bounds[records], np.diff(edges), rows)


def _best_fit(lengths: Ints, length: int) -> _Segments:
    """Rows come in the order of their first records."""
    records = np.flatnonzero(lengths)
    bins = codec().best_fit(lengths[records], length)
    _, firsts, counts = np.unique(bins, return_index=True, return_counts=True)
    records = records[np.argsort(firsts[bins], kind="stable")]
    bounds = bounds_of(counts[np.argsort(firsts)])
    return _Segments(records, np.zeros_like(records), lengths[records], bounds)


class _Values(NamedTuple):
    """One feature as bytes. The last two buffers hold the separator and a row of padding."""

    sequences: Sequences
    blank: NDArray[Any]

    @classmethod
    def of(
        cls, name: str, found: Sequences, fill: tuple[float, float], length: int, context: Context
    ) -> _Values:
        arrays = [each if isinstance(each, np.ndarray) else _array(each) for each in found.buffers]
        filled = [each for each in arrays if len(each)] or arrays[:1]
        dtypes, shapes = {each.dtype for each in filled}, {each.shape[1:] for each in filled}
        if len(shapes) > 1 or any(dtype.kind not in "biuf" for dtype in dtypes):
            raise ConfigError(
                f"{context.name} packs numbers of one shape, and {name!r} holds something else",
                remedy="Turn it into an array of numbers in a map before it",
            )
        dtype, shape = functools.reduce(np.promote_types, dtypes), shapes.pop()
        if dtype.kind != "f" and (np.array(fill).astype(dtype) != np.array(fill)).any():
            raise ConfigError(
                f"In {context.name}, {name!r} is {dtype}, which cannot hold its separator or pad",
                remedy="Give its Feature a wider dtype, or none",
            )
        arrays += [np.full((1, *shape), fill[0], dtype), np.full((length, *shape), fill[1], dtype)]
        buffers = [np.ascontiguousarray(each, dtype).reshape(-1).view(np.uint8) for each in arrays]
        return cls(found._replace(buffers=buffers), np.empty((1, *shape), dtype))


def _array(values: Any) -> NDArray[Any]:
    values = columns.to_numpy(values)
    is_plain = isinstance(values, list | tuple) and all(isinstance(n, numbers.Real) for n in values)
    return np.asarray(values if is_plain or isinstance(values, np.ndarray) else [None])


@dataclass(frozen=True)
class _Packed(Table):
    values: dict[str, _Values]
    # Of the records, without their separators.
    lengths: Ints
    segments: _Segments
    length: int
    chosen: Ints

    def take(self, rows: Ints) -> Table:
        return _Packed(self.values, self.lengths, self.segments, self.length, self.chosen[rows])

    def records(self) -> list[Any]:
        return columns.split(self.columns())

    def columns(self, tensors: Tensors = NUMPY) -> Any:
        firsts = self.segments.bounds[self.chosen]
        counts = self.segments.bounds[self.chosen + 1] - firsts
        own, lasts = ranges(firsts, counts), np.cumsum(counts) - 1
        records, starts, sizes = (each[own] for each in self.segments[:3])
        # Each segment is three spans, of which some are empty: values, a separator and padding.
        spans = np.zeros((len(own), 3, 3), dtype=np.int64)
        spans[:, 0, 2] = np.minimum(sizes, self.lengths[records] - starts)
        spans[:, 1, 2] = sizes - spans[:, 0, 2]
        spans[lasts, 2, 2] = padding = self.length - np.diff(np.cumsum(sizes)[lasts], prepend=0)
        batch = {}
        for name, (sequences, blank) in self.values.items():
            spans[:, 0, 0], spans[:, 0, 1] = sequences.owners[records], sequences.starts[records]
            spans[:, 0, 1] += starts
            spans[:, 1:, 0] = len(sequences.buffers) - 2, len(sequences.buffers) - 1
            table = spans.reshape(-1, 3) * (1, blank.nbytes, blank.nbytes)
            joined = codec().concatenate(sequences.buffers, table).view(blank.dtype)
            batch[name] = joined.reshape(len(counts), self.length, *blank.shape[1:])
        # For the ids, each is two: all that is not padding, and the padding.
        spans, ids = np.zeros((len(own), 2, 3), dtype=np.int64), np.zeros((len(own), 2), np.int64)
        spans[:, 0, 2], spans[:, 1, 0], spans[lasts, 1, 2] = sizes, 1, padding
        ids[:, 0] = own - np.repeat(firsts, counts) + 1
        positions = codec().concatenate(_counting(self.length), spans.reshape(-1, 3) * (1, 8, 8))
        batch[POSITION_IDS] = positions.view(np.int64).reshape(-1, self.length)
        segment_ids = codec().repeat(ids.reshape(-1), spans[:, :, 2].reshape(-1))
        batch[SEGMENT_IDS] = segment_ids.reshape(-1, self.length)
        return batch


@functools.lru_cache(maxsize=4)
def _counting(length: int) -> list[Any]:
    """The positions in a segment and in padding, as bytes."""
    counting = np.arange(length, dtype=np.int64)
    return [counting.view(np.uint8), np.zeros_like(counting).view(np.uint8)]
