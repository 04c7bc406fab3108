"""Finds one variable-length feature of many rows, where it lies."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from .._codec.inference import describe_keys
from .._codec.strings import with_bytes
from .._core.arrays import Ints, ints
from .._core.errors import Fault, FeatureError, RowFaults
from . import columns
from .tables.base import Table
from .tables.columns import Columns
from .tables.view import View


class Sequences(NamedTuple):
    """Row i is `buffers[owners[i]][starts[i]:][:lengths[i]]`."""

    buffers: list[Any]
    owners: Ints
    starts: Ints
    lengths: Ints


def sequences_of(table: Table, name: str, step: str) -> Sequences:
    """It raises RowFaults unless every row has the feature, with a first axis."""
    if isinstance(table, View):
        buffers: list[Any] = []
        places = np.empty((3, len(table.owners)), dtype=np.int64)

        def collect(_: int, part: Table, rows: Ints) -> Table:
            found = sequences_of(part, name, step)
            places[:, rows] = found.owners + len(buffers), found.starts, found.lengths
            buffers.extend(found.buffers)
            return part

        table.changed(collect)
        return Sequences(buffers, *places)
    if table.holds_records():
        return _of_records(table.held(), name, step)
    if not isinstance(table, Columns) or table.is_planned:
        table = Columns(table.columns())
    if name not in table.values:
        raise RowFaults({0: _absent(table.values, name, step)._replace(skippable=False)})
    if not (flat := columns.flat_rows(with_bytes(table.values[name]))):
        raise RowFaults({0: _single(name, step)})
    values, bounds = flat
    chosen = slice(None) if table.chosen is None else table.chosen
    starts = bounds[:-1][chosen]
    return Sequences([values], np.zeros_like(starts), starts, np.diff(bounds)[chosen])


def _of_records(records: list[Any], name: str, step: str) -> Sequences:
    faults = {}
    for row, record in enumerate(records):
        if not isinstance(record, Mapping) or name not in record:
            faults[row] = _absent(record, name, step)
        elif not columns.has_axis(record[name]):
            faults[row] = _single(name, step)
    if faults:
        raise RowFaults(faults)
    values = [record[name] for record in records]
    lengths = ints(list(map(len, values)))
    return Sequences(values, np.arange(len(values)), np.zeros_like(lengths), lengths)


def _absent(row: Any, name: str, step: str) -> Fault:
    found = describe_keys(list(row)) if isinstance(row, Mapping) else "no features by name"
    cause = f"{step} needs the feature {name!r}, and the row has {found}"
    return Fault(FeatureError, cause, "Correct the name, or add it to the stream's features")


def _single(name: str, step: str) -> Fault:
    cause = f"{step} needs a sequence, and {name!r} is a single value"
    remedy = 'Give its Feature a shape, as in tfs.Feature("int", (None,))'
    return Fault(FeatureError, cause, remedy, skippable=False)
