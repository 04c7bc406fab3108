"""Finds one variable-length feature of many rows, where it lies."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from .._codec.inference import describe_keys
from .._codec.strings import with_bytes
from .._core.arrays import Ints, ints
from .._core.errors import ConfigError, Fault, FeatureError, RowFaults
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
    # Whether each row has no sequence, but one number, with the length 1.
    is_single: bool = False


def sequences_of(table: Table, name: str, step: str, allows_single: bool = False) -> Sequences:
    """It raises RowFaults unless every row has the feature, with a first axis or without one."""
    if isinstance(table, View):
        buffers: list[Any] = []
        places, kinds = np.empty((3, len(table.owners)), dtype=np.int64), set[bool]()

        def collect(_: int, part: Table, rows: Ints) -> Table:
            found = sequences_of(part, name, step, allows_single)
            places[:, rows] = found.owners + len(buffers), found.starts, found.lengths
            buffers.extend(found.buffers)
            kinds.add(found.is_single)
            return part

        table.changed(collect)
        if len(kinds) > 1:
            problem = f"In {step}, {name!r} is a sequence in some rows, and one value in others"
            raise ConfigError(problem, remedy="Give it the same number of axes in all of them")
        return Sequences(buffers, places[0], places[1], places[2], True in kinds)
    if table.holds_records():
        return _of_records(table.held(), name, step, allows_single)
    if not isinstance(table, Columns) or table.is_planned:
        table = Columns(table.columns())
    if name not in table.values:
        raise RowFaults({0: _absent(table.values, name, step)._replace(skippable=False)})
    column = with_bytes(table.values[name])
    if not (flat := columns.flat_rows(column)) and not allows_single:
        raise RowFaults({0: _single(name, step)})
    values, bounds = flat or (column, np.arange(len(column) + 1))
    chosen = slice(None) if table.chosen is None else table.chosen
    starts = bounds[:-1][chosen]
    return Sequences([values], np.zeros_like(starts), starts, np.diff(bounds)[chosen], not flat)


def _of_records(records: list[Any], name: str, step: str, allows_single: bool) -> Sequences:
    absent, single = {}, []
    for row, record in enumerate(records):
        if not isinstance(record, Mapping) or name not in record:
            absent[row] = _absent(record, name, step)
        elif not columns.has_axis(record[name]):
            single.append(row)
    is_single = allows_single and 0 < len(single) == len(records) - len(absent)
    if faults := absent | ({} if is_single else dict.fromkeys(single, _single(name, step))):
        raise RowFaults(faults)
    values, rows = [record[name] for record in records], np.arange(len(records))
    if is_single:
        numbers = np.array(list(map(columns.to_numpy, values)))
        return Sequences([numbers], 0 * rows, rows, np.ones_like(rows), True)
    lengths = ints(list(map(len, values)))
    return Sequences(values, rows, np.zeros_like(lengths), lengths)


def _absent(row: Any, name: str, step: str) -> Fault:
    found = describe_keys(list(row)) if isinstance(row, Mapping) else "no features by name"
    cause = f"{step} needs the feature {name!r}, and the row has {found}"
    return Fault(FeatureError, cause, "Correct the name, or add it to the stream's features")


def _single(name: str, step: str) -> Fault:
    cause = f"{step} needs a sequence, and {name!r} is a single value"
    remedy = 'Give its Feature a shape, as in tfs.Feature("int", (None,))'
    return Fault(FeatureError, cause, remedy, skippable=False)
