"""Features whose values stand in the names of a file's folders, as in day=3/part-0.

The values of each folder are made into a record, and parsed like any other. So they have the
same dtypes, defaults and vocabularies as stored ones.
"""

from __future__ import annotations

import copy
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, TypeVar

import numpy as np

from .._codec import codec, example_pb2
from .._codec.frames import frame
from .._core.arrays import Ints, bounds_of, ints
from .._core.errors import FeatureError, RowFaults
from .._core.features import Feature, Selection, as_text, nesting_of, sometimes_absent
from .._storage.discovery.partition_folders import Values, are_integers, columns_in, values_in
from .._storage.index.catalog import Catalog
from .._storage.io.names import shown
from .._storage.records.refs import FILE, OFFSET, SIZE, START, RecordRefs
from .._storage.records.sample import first_blocks, spread
from . import columns
from .tables.base import Table
from .tables.columns import Columns
from .tables.records import Records

_T = TypeVar("_T")
_Decode = Callable[[RecordRefs], Table]
_FILES, _RECORDS_PER_FILE = 8, 16
_INTEGER = re.compile(r"[-+]?[0-9]{1,19}")


def only_in_folders(keys: Iterable[str], catalog: Catalog) -> list[str]:
    """Those of these that name folders, unless each of a few files has a feature of that name."""
    values = values_in(catalog.paths()) if (keys := list(keys)) else []
    known = set(columns_in(values))
    found = []
    for key in filter(known.__contains__, keys):
        files = [file for file, own in enumerate(values) if key in own]
        stored = [_is_stored(key, files[n], catalog) for n in spread(len(files), _FILES)]
        found += [key] * (False in stored or True not in stored)
    return found


def inferred(keys: Iterable[str], catalog: Catalog) -> dict[str, Feature]:
    """The features of those that are `only_in_folders`, as a schema file would give them."""
    found, features = only_in_folders(keys, catalog), {}
    values = values_in(catalog.paths()) if found else []
    for key in found:
        is_number = are_integers(key, values)
        feature = Feature("int" if is_number else "byte")
        if any(own.get(key) is None for own in values):
            feature = sometimes_absent(Feature(feature.type, (None,)), ())
        features[key] = as_text(feature, not is_number)
    return features


def names_in_folders(selection: Selection, catalog: Catalog) -> list[str]:
    if isinstance(selection, tuple):
        return only_in_folders(selection, catalog)
    if not isinstance(selection, dict):
        return []
    keys = {name: each.key or name for name, each in selection.items() if _is_single(each)}
    found = only_in_folders(dict.fromkeys(keys.values()), catalog)
    return [name for name, key in keys.items() if key in found]


def as_example(values: Values, types: Mapping[str, str]) -> bytes:
    """Those of the values that `types` names. Raises ValueError for one of another type."""
    example = example_pb2.Example()
    for key, kind in types.items():
        if (text := values.get(key)) is None:
            continue
        stored = example.features.feature[key]
        try:
            if kind == "byte":
                stored.bytes_list.value.append(text.encode(errors="surrogateescape"))
            elif kind == "float":
                stored.float_list.value.append(float(text))
            elif text in ("false", "true"):
                stored.int64_list.value.append(int(text == "true"))
            else:
                stored.int64_list.value.append(int(text if _INTEGER.fullmatch(text) else ""))
        except ValueError:
            raise ValueError(f"its folder gives {key!r} as {text!r}, which is no {kind}") from None
    return bytes(example.SerializeToString(deterministic=True))


class FolderRecords:
    """A record for each distinct set of values that the folders give these features."""

    def __init__(self, features: Mapping[str, Feature], catalog: Catalog) -> None:
        self._catalog, self._types = catalog, {e.key or n: e.type for n, e in features.items()}
        self._values = values_in(catalog.paths())
        keys = [tuple(map(own.get, self._types)) for own in self._values]
        firsts: dict[tuple[str | None, ...], int] = {}
        of_files = ints([firsts.setdefault(key, file) for file, key in enumerate(keys)])
        self._firsts, self._of_files = np.unique(of_files, return_inverse=True)

    def parsed(self, parse: Callable[[RecordRefs], _T]) -> _T:
        """What does not fit is no bad record, so it is raised now, and never skipped."""
        frames = list(map(self._frame, self._firsts.tolist()))
        bounds = bounds_of(list(map(len, frames)))
        table = np.zeros((len(frames), OFFSET + 1), np.int64)
        table[:, START], table[:, SIZE], table[:, FILE] = bounds[:-1], np.diff(bounds), self._firsts
        try:
            return parse(RecordRefs([b"".join(frames)], table, {}))
        except RowFaults as failure:
            file, fault = int(self._firsts[row := min(failure.faults)]), failure.faults[row]
        if lacking := [key for key in self._types if self._values[file].get(key) is None]:
            cause = f"its folders give no value for {lacking[0]!r}, as those of other files do"
            raise self._error(file, cause, "Give the Feature a default, or leave this file out")
        cause = f"the value in its folder's name does not fit: {fault.cause}"
        raise self._error(file, cause, "Correct the Feature, or leave this file out")

    def rows_for(self, frames: RecordRefs) -> Ints:
        return ints(self._of_files[frames.table[:, FILE]])

    def _frame(self, file: int) -> bytes:
        try:
            return frame(as_example(self._values[file], self._types))
        except ValueError as error:
            raise self._error(file, str(error), 'Declare it as "byte"') from None

    def _error(self, file: int, cause: str, remedy: str) -> FeatureError:
        path = shown(self._catalog.info(file).path)
        return FeatureError(f"{path}: {cause}", remedy=remedy, path=path)


def with_folders(
    selection: Selection, catalog: Catalog, make: Callable[[Selection], _Decode]
) -> _Decode:
    """`make` gives a decoder of stored features."""
    if not (names := names_in_folders(selection, catalog)):
        return make(selection)
    assert isinstance(selection, dict | tuple)
    own, rest = _part(selection, names), _part(selection, set(selection) - set(names))
    folders = FolderRecords(own if isinstance(own, dict) else inferred(own, catalog), catalog)
    given = folders.parsed(make(own))
    # Records are checked even if nothing is read from them.
    decode_rest = make(rest or "raw")

    def decode_typed(frames: RecordRefs) -> Table:
        table, taken = decode_rest(frames), columns.take(values, folders.rows_for(frames))
        if not isinstance(table, Columns):
            return Columns(taken)
        every = table.values | taken
        return Columns({name: every[name] for name in selection}, shapes=table.shapes)

    def decode_untyped(frames: RecordRefs) -> Table:
        rows, records = folders.rows_for(frames).tolist(), decode_rest(frames).held()
        pairs = zip(records, map(values.__getitem__, rows), strict=True)
        return Records(
            [{n: copy.copy(b[n]) if n in b else a[n] for n in selection} for a, b in pairs]
        )

    values: Any = given.columns() if isinstance(own, dict) else given.records()
    return decode_typed if isinstance(own, dict) else decode_untyped


def _part(
    selection: dict[str, Feature] | tuple[str, ...], names: Collection[str]
) -> dict[str, Feature] | tuple[str, ...]:
    if isinstance(selection, tuple):
        return tuple(name for name in selection if name in names)
    return {name: each for name, each in selection.items() if name in names}


def _is_single(feature: Feature) -> bool:
    return feature.type != "tensor" and not feature.sequence and not nesting_of(feature)


def _is_stored(key: str, file: int, catalog: Catalog) -> bool | None:
    """Whether one of its first records has it. None without a record that can be read."""
    found = None
    for _, block in first_blocks(catalog, range(file, file + 1), _RECORDS_PER_FILE, keep=True):
        frames = RecordRefs.of_blocks([(file, block)])
        for features, lists in codec().records(frames.buffers, frames.table, (key,))[0]:
            if found := key in features or key in lists:
                return True
    return found
