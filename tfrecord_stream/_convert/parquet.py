"""Parquet files as shards, with a record for each row. Importing this needs pyarrow."""

from __future__ import annotations

import contextlib
import functools
import io
import os
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from .._core.arrays import bounds_of
from .._core.errors import ConfigError, Refusal
from .._core.warn import warn
from .._storage.discovery.partition_folders import are_integers, columns_in, table_root, values_in
from .._storage.io.filesystem import FileSystem
from .._storage.io.info import FileInfo
from .._storage.io.names import shown, split
from .._storage.io.open_files import OpenFiles
from .job import Destination, Part, Piece, Rows, Written, abridged, with_alternative, write_parts
from .sources import parquet_files

_BATCH_BYTES, _BATCH_ROWS, _READ_BYTES = 16 << 20, 1 << 16, 1 << 20
# pandas stores an index that has no name as such a column.
_ROW_NUMBERS = re.compile(r"__index_level_\d+__")
_ENDING = re.compile(r"(?i)([-_.]\d+(-of-\d+)?)?(\.\w+)?\.(parquet|parq|pq)\Z")


class _File(NamedTuple):
    info: FileInfo
    # The columns that are taken from it, and the rows of each of its row groups.
    columns: list[str]
    sizes: list[int]
    # The columns that the names of its folders give.
    partition: dict[str, Any]


def convert_parquet(
    specs: Sequence[str], destination: Destination, wanted: Sequence[str]
) -> list[Written]:
    filesystem = destination.target.filesystem
    root, infos = parquet_files(specs, filesystem)
    files = _described(infos, _partitions(specs, infos), wanted, filesystem)
    stems = {_ENDING.sub("", split(info.path)[1]) for info in infos}
    is_named = len(stems) == 1 and not re.match(r"part\b|\d", stem := stems.pop())
    part = Part(
        destination.name or (stem if is_named else split(shown(root))[1]),
        shown(infos[0].path if len(infos) == 1 else root),
        sum(sum(file.sizes) for file in files),
        functools.partial(_read, files, filesystem),
        functools.partial(_pieces, files, filesystem),
        "leave it out by naming the others with --column",
    )
    try:
        return write_parts([part], destination)
    except Refusal as refusal:
        raise with_alternative(refusal, part.remedy, part.path) from None


def _described(
    infos: list[FileInfo],
    partitions: list[dict[str, Any]],
    wanted: Sequence[str],
    filesystem: FileSystem,
) -> list[_File]:
    """From the footers, so that a damaged file or a wrong name shows before the work starts."""
    files, names = [], dict.fromkeys(name for each in partitions for name in each)
    recast: dict[str, tuple[str, FileInfo]] = {}
    for info, partition in zip(infos, partitions, strict=True):
        with _opened(info, filesystem) as file:
            schema, metadata = file.schema_arrow, file.metadata
            sizes = [metadata.row_group(n).num_rows for n in range(metadata.num_row_groups)]
        names |= dict.fromkeys(schema.names)
        fields = [field for field in schema if _is_taken(field.name, wanted)]
        for field in fields:
            if _storable(field.type) != field.type:
                # As numbers, seconds and milliseconds would look alike.
                kind, first = recast.setdefault(field.name, (str(field.type), info))
                if kind != str(field.type):
                    raise ConfigError(
                        f"{shown(info.path)}: {field.name!r} has the type {field.type}, but "
                        f"{kind} in {shown(first.path)}",
                        remedy="Convert them apart, or name the other columns with --column",
                        path=shown(info.path),
                    )
        partition = {
            name: value
            for name, value in partition.items()
            if _is_taken(name, wanted) and name not in schema.names
        }
        files.append(_File(info, [field.name for field in fields], sizes, partition))
    if unknown := [name for name in wanted if name not in names]:
        raise ConfigError(
            f"{shown(infos[0].path)} has no column {unknown[0]!r}",
            remedy=f"Pass --column with some of: {abridged(list(names), 40)}",
            path=shown(infos[0].path),
        )
    if recast:
        listed = abridged([f"{name!r} ({kind})" for name, (kind, _) in recast.items()], 20)
        warn(f"Times are stored as whole numbers of their unit, and decimals as text: {listed}")
    return files


def _is_taken(name: str, wanted: Sequence[str]) -> bool:
    return name in wanted if wanted else not _ROW_NUMBERS.fullmatch(name)


def _partitions(specs: Sequence[str], infos: list[FileInfo]) -> list[dict[str, Any]]:
    paths = [info.path for info in infos]
    values = values_in(paths, table_root(specs, paths))
    numbers = {name for name in columns_in(values) if are_integers(name, values)}
    return [
        {name: int(text) if text and name in numbers else text for name, text in own.items()}
        for own in values
    ]


def _read(files: list[_File], filesystem: FileSystem) -> Iterator[Rows]:
    for file in files:
        yield from _read_groups(file, range(len(file.sizes)), filesystem)


def _pieces(files: list[_File], filesystem: FileSystem) -> list[Piece]:
    return [
        Piece(
            f"{shown(file.info.path)}, from row {row:,}",
            file.info.size * rows // sum(file.sizes),
            functools.partial(_read_groups, file, range(group, group + 1), filesystem),
        )
        for file in files
        for group, (row, rows) in enumerate(zip(bounds_of(file.sizes), file.sizes, strict=False))
        if rows
    ]


def _read_groups(file: _File, groups: range, filesystem: FileSystem) -> Iterator[Rows]:
    row = sum(file.sizes[: groups.start])
    with _opened(file.info, filesystem) as opened:
        for group in groups:
            size = opened.metadata.row_group(group).total_byte_size
            step = max(1, min(_BATCH_ROWS, file.sizes[group] * _BATCH_BYTES // max(1, size)))
            # Arrow's own threads must not call into Python, which may be shutting down.
            for batch in opened.iter_batches(step, [group], file.columns, use_threads=False):
                names = [*batch.schema.names, *file.partition]
                arrays = [each.cast(_storable(each.type)) for each in batch.columns]
                arrays += [pa.repeat(value, len(batch)) for value in file.partition.values()]
                # A file that has none of the chosen columns still has its rows.
                table = pa.table(arrays or [pa.nulls(len(batch))], names or ["none"])
                yield Rows(f"{shown(file.info.path)}, from row {row:,}", table)
                row += len(batch)


def _storable(kind: Any) -> Any:
    """`write_batch` leaves such casts to its caller, but the user of a command cannot make them."""
    if pa.types.is_temporal(kind):
        return pa.int32() if kind.bit_width == 32 else pa.int64()
    if pa.types.is_decimal(kind):
        return pa.string()
    if pa.types.is_struct(kind):
        changed = pa.struct([field.with_type(_storable(field.type)) for field in kind])
    elif pa.types.is_map(kind):
        changed = pa.map_(_storable(kind.key_type), _storable(kind.item_type))
    elif pa.types.is_fixed_size_list(kind):
        changed = pa.list_(_storable(kind.value_type), kind.list_size)
    elif pa.types.is_list(kind) or pa.types.is_large_list(kind):
        changed = pa.large_list(_storable(kind.value_type))
    else:
        return kind
    return changed if _leaves(changed) != _leaves(kind) else kind


def _leaves(kind: Any) -> list[Any]:
    return [leaf for n in range(kind.num_fields) for leaf in _leaves(kind.field(n).type)] or [kind]


@contextlib.contextmanager
def _opened(info: FileInfo, filesystem: FileSystem) -> Iterator[Any]:
    with contextlib.closing(OpenFiles(filesystem)) as open_files:
        try:
            yield pq.ParquetFile(
                _ArrowFile(info, open_files),
                buffer_size=_READ_BYTES,
                pre_buffer=False,
                page_checksum_verification=True,
            )
        except (pa.ArrowException, OSError) as error:
            if isinstance(error, MemoryError) or hasattr(error, "remedy"):
                raise
            raise ConfigError(
                f"{shown(info.path)} cannot be read as Parquet ({str(error).strip()})",
                remedy="Let its writer finish, or copy it again",
                path=shown(info.path),
            ) from None


class _ArrowFile(io.RawIOBase):
    """A file for pyarrow, so that URLs have the same options and retries as everywhere."""

    def __init__(self, info: FileInfo, open_files: OpenFiles) -> None:
        self._info, self._open_files, self._place = info, open_files, 0

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._place = offset + (0, self._place, self._info.size)[whence]
        return self._place

    def read(self, size: int = -1) -> bytes:
        data = self._open_files.read(self._info, self._place, self._info.size if size < 0 else size)
        self._place += len(data)
        return data
