"""An HDF5 file as shards, bit for bit. Importing this needs h5py."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import h5py
import numpy as np

from .._core.errors import ConfigError, Refusal
from .._core.warn import warn
from .hdf5_choice import find_tables
from .hdf5_layouts import ReadValues, RecordSet
from .hdf5_values import member, place_of
from .job import Destination, Part, Piece, Record, Written, write_parts

_PIECE_BYTES = 32 << 20


def convert_hdf5(
    path: str,
    destination: Destination,
    layout: str | None,
    group: str | None,
    datasets: Sequence[str],
) -> list[Written]:
    try:
        file = h5py.File(path, "r")
    except OSError as error:
        raise ConfigError(
            f"{path} cannot be opened as HDF5 ({error})",
            remedy="Let its writer finish, or copy it again",
            path=path,
        ) from None
    with file:
        root = member(file, group or "/")
        if not isinstance(root, h5py.Group):
            raise ConfigError(
                f"{place_of(root)} is a dataset",
                remedy="Pass it as --dataset, not --group",
                path=root.file.filename,
            )
        tables = find_tables(root, layout, datasets)
        stem = root.name.strip("/") or os.path.splitext(os.path.basename(path))[0]
        names = [
            "_".join(filter(None, [destination.name, table.split])) or stem for table in tables
        ]
        return _write(path, group, root, tables, names, destination)


def _write(
    path: str,
    group: str | None,
    root: Any,
    tables: list[RecordSet],
    names: list[str],
    destination: Destination,
) -> list[Written]:
    # Shapes that vary in several axes nearly always show it in the first records, so starting
    # again then is cheaper than looking at every record twice.
    flat: set[str] = set()
    record_bytes = 1 + os.path.getsize(path) // max(1, sum(table.size for table in tables))

    def pieces(table: RecordSet) -> list[Piece]:
        step = max(1, _PIECE_BYTES // record_bytes)
        return [
            Piece(
                f"{path}, from record {start:,}",
                min(step, table.size - start) * record_bytes,
                functools.partial(
                    _reopened, path, group, table.reader(slice(start, start + step)), flat
                ),
            )
            for start in range(0, table.size, step)
        ]

    def part(name: str, table: RecordSet) -> Part:
        read = functools.partial(_records, path, root, table.reader(slice(None)), flat)
        return Part(name, path, table.size, read, functools.partial(pieces, table))

    while True:
        try:
            written = write_parts(list(map(part, names, tables)), destination)
            break
        except Refusal as refusal:
            if refusal.key is None or refusal.key in flat:
                raise refusal.error(path) from None
            flat.add(refusal.key)
    for key in sorted(flat):
        warn(
            f"{key!r} varies in more than one axis, so it is stored flat. Restore it with "
            f"record[{key!r}].reshape(record[{key + '/shape'!r}].tolist()).",
        )
    return written


def _reopened(path: str, group: str | None, reader: ReadValues, flat: set[str]) -> Iterator[Record]:
    with h5py.File(path, "r") as file:
        yield from _records(path, member(file, group or "/"), reader, flat)


def _records(path: str, root: Any, reader: ReadValues, flat: set[str]) -> Iterator[Record]:
    for place, values in reader(root):
        features: dict[str, Any] = {}
        sequences: dict[str, Any] = {}
        for key, value in _storable(values, flat):
            if key in features or key in sequences:
                raise ConfigError(
                    f"{place}: two values would be called {key!r}", remedy="Rename one", path=path
                )
            (sequences if type(value) is list else features)[key] = value
        yield place, features, sequences or None


def _storable(values: Iterable[tuple[str, Any]], flat: set[str]) -> Iterator[tuple[str, Any]]:
    """A list among the results holds the steps of a feature list."""
    for key, value in values:
        if isinstance(value, h5py.Empty):
            continue
        dtype = getattr(value, "dtype", None)
        if dtype is not None and dtype.names:
            yield from _storable(((f"{key}/{name}", value[name]) for name in dtype.names), flat)
        elif dtype is not None and dtype.kind == "V":  # Opaque bytes.
            yield from _storable([(key, np.asarray(value)[..., None].view(np.uint8))], flat)
        elif dtype is not None and dtype.kind == "O" and _is_ragged(value):
            yield key, value.ravel().tolist()
            if value.ndim > 1:
                yield f"{key}/shape", np.array(value.shape, np.int64)
        elif key in flat:
            array = np.asarray(value, object if dtype is None else None)
            yield key, array.ravel()
            yield f"{key}/shape", np.array(array.shape, np.int64)
        else:
            yield key, value


def _is_ragged(array: Any) -> bool:
    if array.size:
        return isinstance(array.flat[0], np.ndarray)
    return h5py.check_vlen_dtype(array.dtype) not in (None, str, bytes)
