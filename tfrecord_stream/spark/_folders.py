"""Columns in the names of folders: their types when read, and their rows when written."""

from __future__ import annotations

import contextlib
import datetime
import functools
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import types

from .._core.arrays import Ints, bounds_of
from .._core.errors import ConfigError
from .._storage.discovery.partition_folders import folder_name
from .._writing.batch import CheckedBatch
from .._writing.forms import SchemaBuilder
from .._writing.shard_set import ShardCutter
from ._types import matching

_INTEGER = re.compile(r"[-+]?[0-9]{1,38}")
_NUMBER = re.compile(r"[-+]?(([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?|Infinity)|NaN")
_DATE = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}")
_WRITABLE = (types.BooleanType, types.IntegralType, types.StringType, types.DateType)
# A task's records beyond this wait on its disk.
_HELD_BYTES = 64 << 20


def inferred_type(texts: Iterable[str | None]) -> Any:
    """As Spark does it for Parquet. A time stays text, since the session's zone is unknown here."""
    filled = {text for text in texts if text is not None}
    if filled and all(map(_INTEGER.fullmatch, filled)):
        bits = max((n if n >= 0 else ~n).bit_length() for n in map(int, filled))
        if bits < 64:
            return types.IntegerType() if bits < 32 else types.LongType()
        return types.DecimalType(max(20, *(len(str(abs(int(each)))) for each in filled)), 0)
    # Spark leaves long numbers among fractions as text, since a double would round them.
    is_long = any(_INTEGER.fullmatch(text) and abs(int(text)) >= 1 << 31 for text in filled)
    if filled and not is_long and all(map(_NUMBER.fullmatch, filled)):
        return types.DoubleType()
    return types.DateType() if filled and all(map(_is_date, filled)) else types.StringType()


def _is_date(text: str) -> bool:
    with contextlib.suppress(ValueError):
        return bool(_DATE.fullmatch(text) and datetime.date.fromisoformat(text))
    return False


def partition_columns(option: str | None, schema: Any) -> list[str]:
    """As the schema spells them."""
    columns: list[str] = []
    for name in map(str.strip, option.split(",") if option else ()):
        column = matching(name, schema.names)
        if column is None or column in columns:
            problem = f"The option partitionBy names {name!r}" + " twice" * (column in columns)
            raise ConfigError(problem, remedy=f"Name some of: {', '.join(schema.names)}")
        if not isinstance(kind := schema[column].dataType, _WRITABLE):
            raise ConfigError(
                f"The column {column!r} holds {kind.simpleString()}, which a folder's name cannot",
                remedy="Cast it to a string, a whole number or a date",
            )
        if column.startswith(("_", ".")):
            problem = f"Readers would pass over folders whose names start with {column!r}"
            raise ConfigError(problem, remedy="Rename the column")
        columns.append(column)
    if columns and len(columns) == len(schema.names):
        problem = "The option partitionBy names every column, which leaves none for the records"
        raise ConfigError(problem, remedy="Name fewer")
    return columns


class RowsByFolder:
    """A task's records, set aside so that each folder gets whole shards in any order of rows."""

    def __init__(self, columns: Sequence[str]) -> None:
        self._columns, self.schema = list(columns), SchemaBuilder()
        self._file = tempfile.SpooledTemporaryFile(_HELD_BYTES)  # noqa: SIM115
        # For each folder, the bounds in that file of each run of its frames.
        self._runs: dict[str, list[Ints]] = {}

    def add(self, batch: pa.RecordBatch) -> None:
        if not len(batch):
            return
        table, keys = pa.table(batch), [str(n) for n in range(len(self._columns))]
        texts = [table[name].cast(pa.large_string()) for name in self._columns]
        numbered = pa.table([*texts, np.arange(len(table))], [*keys, "row"])
        groups = numbered.group_by(keys, use_threads=False).aggregate([("row", "list")])
        rows = groups["row_list"].combine_chunks()
        stored = table.drop_columns(self._columns).take(rows.flatten())
        checked, ends = CheckedBatch(stored, has_schema=True), [np.array([self._file.tell()])]
        self.schema.merge(checked.schema)

        def keep(frames: Any, bounds: Ints) -> None:
            ends.append(bounds[1:] - bounds[0] + self._file.tell())
            self._file.write(memoryview(frames)[bounds[0] : bounds[-1]])

        checked.encode(keep)
        bounds, firsts = np.concatenate(ends), bounds_of(rows.value_lengths().to_pylist())
        for group, values in enumerate(zip(*(groups[k].to_pylist() for k in keys), strict=True)):
            folder = "/".join(map(folder_name, self._columns, values))
            self._runs.setdefault(folder, []).append(bounds[firsts[group] : firsts[group + 1] + 1])

    def folders(self) -> Iterator[tuple[str, Callable[[ShardCutter], None]]]:
        """Each with a function that hands over its frames."""
        return (
            (folder, functools.partial(self._fill, runs)) for folder, runs in self._runs.items()
        )

    def close(self) -> None:
        self._file.close()

    def _fill(self, runs: list[Ints], cutter: ShardCutter) -> None:
        for bounds in runs:
            self._file.seek(bounds[0])
            cutter.add_many(self._file.read(bounds[-1] - bounds[0]), bounds - bounds[0])
