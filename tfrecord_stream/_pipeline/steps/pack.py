"""`pack`: plans where each record's values go. They are copied when a batch is built."""

from __future__ import annotations

import math
import numbers
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..._codec import codec
from ..._core.arrays import Ints, bounds_of
from ..._core.casts import array_of, common_dtype, holds
from ..._core.checks import Names, names_in, one_of, whole_number
from ..._core.draws import draws
from ..._core.errors import ConfigError, Fault, FeatureError, RowFaults
from ..._core.features import Feature
from ..._core.ragged import Ragged
from .. import columns
from ..rows import Rows
from ..sequences import Sequences, sequences_of
from ..tables.columns import Columns, Plan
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
        numbers: Collection[str],
    ) -> Pack:
        """The features that are known to be single `numbers` need no separator."""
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
            None if separator is None else _for_each("separator", separator, names, numbers),
            _for_each("pad", pad, names, names),
            one_of("too_long", too_long, "raise", "truncate"),
        )

    def __str__(self) -> str:
        names = self.features[0] if len(self.features) == 1 else list(self.features)
        return f"pack({names!r}, {self.length}{'' if self.split else ', split=False'})"

    @property
    def takes_records(self) -> bool:
        return True

    def signature(self) -> str:
        return (
            f"pack(features={self.features!r}, length={self.length}, split={self.split}, "
            f"separators={self.separators!r}, pads={self.pads!r}, too_long={self.too_long!r})"
        )

    def without(self, names: Collection[str]) -> Pack:
        kept = [n for n, name in enumerate(self.features) if name not in names]
        features, pads = tuple(self.features[n] for n in kept), tuple(self.pads[n] for n in kept)
        separators = self.separators and tuple(self.separators[n] for n in kept)
        return replace(self, features=features, separators=separators, pads=pads)

    def needs(self, features: Mapping[str, Feature]) -> Iterable[str]:
        return self.features

    def row_bytes(self, before: int) -> int:
        return 8 * self.length * (len(self.features) + 2)

    def apply(self, rows: Rows, context: Context) -> Rows:
        """Only finds the rows that cannot be packed, and lets go of the other features."""
        found, table = self._sequences(rows, context), rows.table
        lengths = self._common_lengths(found, context)
        if not self.split:
            self._require_room(lengths, context)
        are_arrays = all(isinstance(each.buffers[0], np.ndarray) for each in found)
        if isinstance(table, Columns) and not table.is_planned and are_arrays:
            own = {name: table.values[name] for name in self.features}
            return rows.holding(Columns(own, table.chosen))
        named = zip(self.features, found, strict=True)
        return rows.holding(Columns({name: _joined(name, each, context) for name, each in named}))

    def sizes(self, rows: Rows, context: Context) -> Ints:
        """The room that each takes, with its separator. From here on, rows have been applied."""
        found = (sequences_of(rows.table, name, context.name, True) for name in self.features)
        lengths = next(each for each in found if not each.is_single).lengths
        sizes = lengths + (self.separators is not None)
        return sizes if self.split else np.minimum(sizes, self.length)

    def width(self, rows: Rows, context: Context) -> int:
        """How many numbers a window holds for one place of a packed row."""
        found = self._sequences(rows, context)
        return sum(math.prod(each.buffers[0].shape[1:]) for each in found if not each.is_single)

    def packed(
        self,
        rows: Rows,
        context: Context,
        skip: int = 0,
        most: int = 1 << 30,
        is_final: bool = True,
    ) -> tuple[Rows, Rows, int]:
        """About the `most` first packed rows, the records that are left, and the next `skip`.

        So many values of the first record were packed before. Unless it `is_final`, the row that
        would have the most padding is left for later.
        """
        sizes = self.sizes(rows, context)
        bounds, wanted = bounds_of(sizes), skip + most * self.length
        count = min(len(rows), int(bounds.searchsorted(wanted)))
        if self.split:
            end = min(wanted, int(bounds[-1]))
            end -= 0 if is_final else (end - skip) % self.length
            segments = _cut(bounds[: count + 1], skip, end, self.length)
            first = int(bounds.searchsorted(end, side="right")) - 1
            left, skip = np.arange(first, len(rows)), end - int(bounds[first])
        else:
            segments, left = _best_fit(sizes[:count], self.length, is_final)
            left = np.append(left, np.arange(count, len(rows)))
        fills = zip(self.separators or self.pads, self.pads, strict=True)
        named = zip(self.features, self._sequences(rows, context), fills, strict=True)
        lengths = sizes - (self.separators is not None)
        values = {
            name: _Repeated.of(name, sequences, fill[1], context, segments.records)
            if sequences.is_single
            else _Values.of(name, sequences, fill, context).cut(segments, lengths)
            for name, sequences, fill in named
        }
        firsts = segments.bounds[:-1]
        records = segments.records[firsts]
        keys = draws(rows.positions[records].view(np.uint64), segments.starts[firsts])
        table = Columns(_Packing(values, segments.bounds, self.length), np.arange(len(firsts)))
        return Rows(table, rows.origins[records], keys.view(np.int64)), rows.take(left), skip

    def _sequences(self, rows: Rows, context: Context) -> list[Sequences]:
        found = [sequences_of(rows.table, name, context.name, True) for name in self.features]
        if all(each.is_single for each in found):  # This says that it needs a sequence.
            sequences_of(rows.table, self.features[0], context.name)
        return found

    def _common_lengths(self, found: list[Sequences], context: Context) -> Ints:
        named = [each for each in zip(self.features, found, strict=True) if not each[1].is_single]
        first, faults = named[0][1].lengths, {}
        for name, other in named:
            for row in np.flatnonzero(other.lengths != first).tolist():
                faults[row] = Fault(
                    FeatureError,
                    f"{context.name} needs features of equal length, but {named[0][0]!r} has "
                    f"{first[row]:,} values and {name!r} has {other.lengths[row]:,}",
                    "Give them one length in a map before it, or leave one out",
                )
        if faults:
            raise RowFaults(faults)
        return first

    def _require_room(self, lengths: Ints, context: Context) -> None:
        room = self.length - (self.separators is not None)
        if self.too_long == "raise" and len(long := np.flatnonzero(lengths > room)):
            cause = f"values do not fit into a row of {context.name}, which has room for {room:,}"
            remedy = 'Pass split=True or a greater length, or too_long="truncate" to lose the rest'
            raise RowFaults(
                {n: Fault(FeatureError, f"{lengths[n]:,} {cause}", remedy) for n in long.tolist()}
            )


def _for_each(
    argument: str, given: Any, names: tuple[str, ...], optional: Collection[str]
) -> tuple[float, ...]:
    by_name = given if isinstance(given, Mapping) else dict.fromkeys(names, given)
    values = [by_name.get(name, 0 if name in optional else None) for name in names]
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


def _cut(bounds: Ints, start: int, end: int, length: int) -> _Segments:
    """The values from `start` to `end` of the records with these bounds."""
    row_starts = np.arange(start, end, length)
    edges = np.sort(np.concatenate([bounds.clip(start, end), row_starts]), kind="stable")
    edges = edges[np.diff(edges, prepend=-1) > 0]
    records = bounds.searchsorted(edges[:-1], side="right") - 1
    rows = edges.searchsorted(np.append(row_starts, end))
    return _Segments(records, edges[:-1] - bounds[records], np.diff(edges), rows)


def _best_fit(lengths: Ints, length: int, is_final: bool) -> tuple[_Segments, Ints]:
    """Rows come in the order of their first records. It also gives the records that are left."""
    records = np.flatnonzero(lengths)
    bins, left = codec().best_fit(lengths[records], length), records[:0]
    if len(records) and not is_final:
        is_left = bins == (emptiest := np.bincount(bins, lengths[records]).argmin())
        left, records, bins = records[is_left], records[~is_left], bins[~is_left]
        bins -= bins > emptiest
    _, firsts, counts = np.unique(bins, return_index=True, return_counts=True)
    records = records[np.argsort(firsts[bins], kind="stable")]
    bounds = bounds_of(counts[np.argsort(firsts)])
    return _Segments(records, np.zeros_like(records), lengths[records], bounds), left


class _Values(NamedTuple):
    """One feature, as the codec packs it."""

    buffers: list[Any]
    # For each record, or once it is cut for each segment: where its values lie.
    places: Ints
    # The separator and the pad.
    fills: NDArray[Any]

    @classmethod
    def of(
        cls, name: str, found: Sequences, fill: tuple[float, float], context: Context
    ) -> _Values:
        buffers, dtype, shape = _buffers(name, found, context)
        for value in (each for each in fill if not holds(dtype, each)):
            wider = "int64" if dtype.kind != "f" and holds(np.int64, value) else "float64"
            raise ConfigError(
                f"In {context.name}, {name!r} is {dtype}, which cannot hold its separator or pad "
                f"{value}",
                remedy=f"Pass another, or convert the feature to {wider} in a map before it",
            )
        fills = np.stack([np.full(shape, each, dtype) for each in fill])
        return cls(buffers, np.column_stack([found.owners, found.starts]), fills)

    def cut(self, segments: _Segments, lengths: Ints) -> _Values:
        """`lengths` are those of the records, without their separators."""
        records, starts, sizes, _ = segments
        owners, firsts = self.places[records].T
        values = np.minimum(sizes, lengths[records] - starts)
        return self._replace(places=np.column_stack([owners, firsts + starts, values, sizes]))


class _Repeated(NamedTuple):
    """A feature with one number for each record."""

    # That of each segment, and then the pad.
    numbers: NDArray[Any]

    @classmethod
    def of(
        cls, name: str, found: Sequences, pad: float, context: Context, records: Ints
    ) -> _Repeated:
        fills = _Values.of(name, found, (pad, pad), context).fills
        return cls(np.concatenate([_joined(name, found, context)[records], fills[1:]]))

    @property
    def fills(self) -> NDArray[Any]:
        return self.numbers[-1:]


def _buffers(
    name: str, found: Sequences, context: Context
) -> tuple[list[Any], np.dtype[Any], tuple[int, ...]]:
    """The bytes of each in one dtype, that dtype, and the shape of one value."""
    try:
        arrays = [each if isinstance(each, np.ndarray) else _array(each) for each in found.buffers]
        filled = [each for each in arrays if len(each)] or arrays[:1]
        dtype, shapes = common_dtype(filled), {each.shape[1:] for each in filled}
    except ValueError as error:
        raise ConfigError(
            f"{context.name} cannot pack {name!r}: {error}",
            remedy="Turn it into an array of one dtype in a map before it",
        ) from None
    if len(shapes) > 1 or dtype.kind not in "biuf":
        raise ConfigError(
            f"{context.name} packs numbers of one shape, and {name!r} holds something else",
            remedy="Turn it into an array of numbers in a map before it",
        )
    buffers = [np.ascontiguousarray(each, dtype).reshape(-1).view(np.uint8) for each in arrays]
    return buffers, dtype, shapes.pop()


def _joined(name: str, found: Sequences, context: Context) -> Any:
    buffers, dtype, shape = _buffers(name, found, context)
    size, bounds = dtype.itemsize * math.prod(shape), bounds_of(found.lengths)
    spans = np.column_stack([found.owners, found.starts * size, found.lengths * size])
    values = codec().concatenate(buffers, spans).view(dtype).reshape(bounds[-1], *shape)
    return values if found.is_single else Ragged(values, bounds)


def _array(values: Any) -> NDArray[Any]:
    values = columns.to_numpy(values)
    is_plain = isinstance(values, list | tuple) and all(isinstance(n, numbers.Real) for n in values)
    return array_of(values if is_plain or isinstance(values, np.ndarray) else [None])


@dataclass(frozen=True)
class _Packing(Plan):
    values: dict[str, _Values | _Repeated]
    # Where each row's segments begin.
    bounds: Ints
    length: int

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def row_bytes(self) -> int:
        return self.length * (16 + sum(each.fills[0].nbytes for each in self.values.values()))

    def __getitem__(self, rows: Ints) -> dict[str, Any]:
        batch, shape = dict[str, Any].fromkeys(self.values), (len(rows), self.length)
        sequences = {name: each for name, each in self.values.items() if isinstance(each, _Values)}
        for number, (name, (buffers, places, fills)) in enumerate(sequences.items(), 1):
            is_last = number == len(sequences)
            values, *ids = codec().pack(
                buffers, places, self.bounds, rows, self.length, fills.tobytes(), is_last
            )
            batch[name] = values.view(fills.dtype).reshape(*shape, *fills.shape[1:])
        positions, segments = (each.reshape(shape) for each in ids)
        for name, each in self.values.items():
            if isinstance(each, _Repeated):
                batch[name] = each.numbers[
                    np.where(segments, self.bounds[rows, None] + segments, 0) - 1
                ]
        return batch | {POSITION_IDS: positions, SEGMENT_IDS: segments}
