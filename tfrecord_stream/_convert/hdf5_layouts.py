"""The three ways in which HDF5 files hold records. Each gives the values of a record by name."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import h5py
import numpy as np

from .._core.arrays import Ints, ints
from .._core.errors import ConfigError
from .._core.warn import warn
from .._storage.discovery.paths import natural_key
from .hdf5_groups import BOOKKEEPING, GroupReader, is_group, names_in
from .hdf5_values import datasets_in, member, place_of, read, rows_of
from .job import abridged

NAME_KEY = "group_name"
_FUEL_FIELDS = {"split", "source", "start", "stop", "available"}
# Each record's place in the file, and its values.
Values: TypeAlias = Iterator[tuple[str, Iterable[tuple[str, Any]]]]
# Reads some records, given the open root. It pickles.
ReadValues: TypeAlias = Callable[[Any], Values]


class RecordSet(NamedTuple):
    # Fuel's name for it.
    split: str | None
    size: int
    reader: Callable[[slice], ReadValues]


def is_fuel(root: Any) -> bool:
    return (
        "split" in root.attrs and set(root.attrs.get_id("split").dtype.names or ()) >= _FUEL_FIELDS
    )


def by_group(root: Any, wanted: Sequence[str]) -> list[RecordSet]:
    names = sorted(names_in(root), key=natural_key)
    if groups := [name for name in names if is_group(root, name)]:
        numbered = [name for name in groups if any(map(str.isdigit, name))]
        groups = numbered if 2 * len(numbered) > len(groups) else groups
        _warn_left_out(root, sorted(set(names) - set(groups)))
        names = groups
    _warn_of_attributes([root])
    # The position of a record tells its name only if the names count up from 0.
    keeps_names = any(
        name != str(n) and name != f"{n:0{len(name)}}" for n, name in enumerate(names)
    )
    _require_somewhere(root, names, wanted)

    def reader(part: slice) -> ReadValues:
        return functools.partial(_groups, names[part], wanted, keeps_names)

    return [RecordSet(None, len(names), reader)]


def by_row(root: Any, wanted: Sequence[str]) -> list[RecordSet]:
    """For datasets that are known to have one length."""
    datasets = chosen_datasets(root, wanted)
    _warn_of_attributes([root, *datasets.values()])
    rows = range(len(next(iter(datasets.values()))))
    return [RecordSet(None, len(rows), lambda part: functools.partial(_rows, wanted, rows[part]))]


def by_split(root: Any, wanted: Sequence[str]) -> list[RecordSet]:
    splits: dict[str, dict[str, range | Ints]] = {}
    entries = root.attrs["split"]
    sources = {_text(entry["source"]) for entry in entries}
    if unknown := sorted(set(wanted) - sources):
        raise ConfigError(
            f"{place_of(root)} has no source {unknown[0]!r}",
            remedy=f"Pass --dataset with some of: {', '.join(sorted(sources))}",
            path=root.file.filename,
        )
    for entry in entries:
        source = _text(entry["source"])
        if entry["available"] and (not wanted or source in wanted):
            splits.setdefault(_text(entry["split"]), {})[source] = _fuel_rows(root, source, entry)
    used = {root.file[e["indices"]].name for e in entries if _has_indices(e)}
    unused = [
        name
        for name, each in datasets_in(root).items()
        if name not in sources and each.name not in used and not each.is_scale
    ]
    _warn_left_out(root, [] if wanted else unused)
    tables = []
    for split, selections in splits.items():
        sizes = {source: len(rows) for source, rows in selections.items()}
        if len(set(sizes.values())) > 1:
            raise ConfigError(
                f"{place_of(root)}: the sources of the split {split!r} differ in length ({sizes})",
                remedy="Name those of one length with --dataset",
                path=root.file.filename,
            )
        reader = functools.partial(_split_reader, split, selections)
        tables.append(RecordSet(split, max(sizes.values()), reader))
    if not tables:
        raise ConfigError(
            f"{place_of(root)}: no split has these sources",
            remedy="Pass --layout rows",
            path=root.file.filename,
        )
    return tables


def chosen_datasets(root: Any, wanted: Sequence[str]) -> dict[str, Any]:
    if not wanted:
        return datasets_in(root)
    chosen = {name.strip("/"): member(root, name) for name in wanted}
    for node in chosen.values():
        if not isinstance(node, h5py.Dataset):
            raise ConfigError(
                f"{place_of(node)} is a group",
                remedy="Pass it as --group, not --dataset",
                path=node.file.filename,
            )
    return chosen


def _require_somewhere(root: Any, names: list[str], wanted: Sequence[str]) -> None:
    """The first group nearly always has them all."""
    unseen = set(wanted)
    for name in names:
        if not unseen:
            return
        unseen -= {key for key, _ in GroupReader(root, list(unseen)).values(name)}
    if unseen:
        raise ConfigError(
            f"{place_of(root)}: no group has {min(unseen)!r}",
            remedy="Check --dataset",
            path=root.file.filename,
        )


def _groups(names: list[str], wanted: Sequence[str], keeps_names: bool, root: Any) -> Values:
    where, reader = f"{root.file.filename}, {root.name.rstrip('/')}", GroupReader(root, wanted)
    for name in names:
        yield f"{where}/{name}", reader.values(name) + [(NAME_KEY, name)] * keeps_names


def _rows(wanted: Sequence[str], rows: range, root: Any) -> Values:
    columns = {name: rows_of(each, rows) for name, each in chosen_datasets(root, wanted).items()}
    return _zipped(root.file.filename, rows.start, columns)


def _split_reader(split: str, selections: dict[str, range | Ints], part: slice) -> ReadValues:
    chosen = {source: rows[part] for source, rows in selections.items()}
    return functools.partial(_split_rows, split, part.start or 0, chosen)


def _split_rows(split: str, first: int, selections: dict[str, range | Ints], root: Any) -> Values:
    columns = {source: _fuel_column(root[source], rows) for source, rows in selections.items()}
    return _zipped(f"{root.file.filename}, split {split}", first, columns)


def _zipped(where: str, first: int, columns: dict[str, Iterator[Any]]) -> Values:
    for number, row in enumerate(zip(*columns.values(), strict=True), first):
        yield f"{where}, row {number}", zip(columns, row, strict=True)


def _attributes(node: Any) -> list[str]:
    return [name for name in node.attrs if name not in BOOKKEEPING]


def _has_indices(entry: Any) -> bool:
    return "indices" in entry.dtype.names and bool(entry["indices"])


def _fuel_rows(root: Any, source: str, entry: Any) -> range | Ints:
    rows: range | Ints
    if _has_indices(entry):
        rows = ints(read(root.file[entry["indices"]]))
        low, high = int(rows.min(initial=0)), int(rows.max(initial=-1)) + 1
    else:
        low, high = int(entry["start"]), int(entry["stop"])
        rows = range(low, high)
    length = len(member(root, source))
    if not 0 <= low <= high <= length:
        raise ConfigError(
            f"{place_of(root)}: the split {_text(entry['split'])!r} takes rows {low:,} to "
            f"{high:,} of {source!r}, which has {length:,}",
            remedy="Correct the attribute 'split', or pass --layout rows",
            path=root.file.filename,
        )
    return rows


def _fuel_column(dataset: Any, rows: range | Ints) -> Iterator[Any]:
    """Fuel flattens examples of different shapes, and attaches the shapes as a dimension scale."""
    shapes = dict(dataset.dims[0].items()).get("shapes")
    if shapes is None:
        yield from rows_of(dataset, rows)
        return
    for row, value, shape in zip(rows, rows_of(dataset, rows), rows_of(shapes, rows), strict=True):
        if value.size != np.prod(shape, dtype=np.int64):
            raise ConfigError(
                f"{place_of(dataset)}, row {row}: {value.size:,} values do not fill the shape "
                f"{shape.tolist()}",
                remedy=f"Correct {shapes.name}, or pass --layout rows",
                path=dataset.file.filename,
            )
        yield value.reshape(shape)


def _text(value: bytes | str) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _warn_left_out(root: Any, names: Sequence[str]) -> None:
    if names:
        warn(f"{place_of(root)}: left out, as no record: {abridged(names)}")


def _warn_of_attributes(nodes: Sequence[Any]) -> None:
    if names := [f"{name} of {node.name}" for node in nodes for name in _attributes(node)]:
        warn(
            f"{nodes[0].file.filename}: left out, as attributes of no record: {abridged(names)}",
        )
