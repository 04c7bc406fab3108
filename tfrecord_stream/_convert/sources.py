"""Tells what kind of data a conversion was given."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Sequence
from typing import Literal

from .._codec.frames import frame_size
from .._codec.interface import HEADER_SIZE
from .._core.errors import ConfigError
from .._core.warn import warn
from .._storage.discovery.listing import refuse
from .._storage.discovery.mistakes import MOST_NAMED, set_mistakes
from .._storage.discovery.paths import Found, discover, expand, joined, normalise
from .._storage.discovery.splits import require_one_split
from .._storage.io.filesystem import FileSystem
from .._storage.io.info import FileInfo
from .._storage.io.names import is_local, join, shown, split
from .._storage.io.open_files import OpenFiles
from .images import holds_images
from .job import abridged

_HDF5_MAGIC = b"\x89HDF\r\n\x1a\n"
_PARQUET_SUFFIXES = (".parquet", ".parq", ".pq")
_TABLE_MARKS = {
    "a Delta": re.compile("_delta_log"),
    "a Hudi": re.compile(r"\.hoodie"),
    "an Iceberg": re.compile(r"(v[0-9]+|[0-9]+-[-0-9a-f]{36})(\.gz)?\.metadata\.json"),
}


def classify(
    specs: Sequence[str], filesystem: FileSystem
) -> tuple[Literal["hdf5", "images", "parquet", "tfrecords"], str]:
    """The kind, and the path of an HDF5 file or a folder of images."""
    first = normalise(specs[0])
    if os.path.isdir(first) and holds_images(first):
        if len(specs) > 1:
            raise ConfigError(
                f"{first} holds images, and is one of {len(specs)} sources",
                remedy="Name only the one folder that holds the class folders",
                path=first,
            )
        return "images", first
    infos = expand(first, filesystem)
    if _is_parquet(next(filter(_is_named_parquet, infos), infos[0]), filesystem):
        return "parquet", first
    path = infos[0].path
    if not is_local(path):
        if path.endswith((".h5", ".hdf5")):
            raise ConfigError(
                f"{shown(path)} is a URL",
                remedy="Download HDF5 files before converting",
                path=shown(path),
            )
    elif _is_hdf5(path):
        if len(specs) + len(infos) > 2:
            raise ConfigError(
                f"{path} is an HDF5 file, and is one of several sources",
                remedy="Convert each by itself; they can share OUT_FOLDER",
                path=path,
            )
        return "hdf5", path
    return "tfrecords", first


def parquet_files(specs: Sequence[str], filesystem: FileSystem) -> tuple[str, list[FileInfo]]:
    """The folder that holds them all, and each file once."""
    files: dict[str, FileInfo] = {}
    folders, others, parts = [], [], []
    for spec in specs:
        found, path = discover(spec, filesystem), normalise(spec)
        left_out = [(name, each.may_be_data) for each in found.left_out for name in each.paths]
        if found.files[0].path != path:  # Files that are named one by one may be the right ones.
            _refuse_tables(path, found.files[0].path, [name for name, _ in left_out], filesystem)
        own = {
            info.path: info
            for info in found.files
            if _is_named_parquet(info) or _is_parquet(info, filesystem)
        }
        if not own:
            raise ConfigError(
                f"{shown(path)} is not Parquet, as the first source is",
                remedy="Convert each kind by itself; they can share OUT_FOLDER",
                path=shown(path),
            )
        files |= own
        parts.append(found)
        others += [info.path for info in found.files if info.path not in own]
        others += [name for name, may_be_data in left_out if may_be_data]
        others += [name for name, _ in left_out if name.lower().endswith(_PARQUET_SUFFIXES)]
        is_folder = all(name.startswith(f"{path}/") for name in own)
        folders += [path] if is_folder else [split(name)[0] for name in own]
    _check_choice(joined(parts), filesystem)
    if others := [name for name in dict.fromkeys(others) if not split(name)[1].startswith("._")]:
        warn(f"Left out, as hidden or not Parquet: {abridged(list(map(shown, others)))}")
    # commonpath would spoil a URL's two slashes.
    shared = os.path.commonprefix([f"{each}/" for each in folders])  # noqa: RUF071
    return shared.rpartition("/")[0], list(files.values())


def _check_choice(found: Found, filesystem: FileSystem) -> None:
    refuse(mistakes := set_mistakes(found, filesystem))
    for mistake in mistakes[:MOST_NAMED]:
        warn(str(mistake.error))
    for search in found.searches:
        require_one_split(search, filesystem, has_columns=True)


def _refuse_tables(path: str, first: str, left_out: list[str], filesystem: FileSystem) -> None:
    """Their files also hold the rows that were deleted, and the old form of those that changed."""
    names, folder = {split(each)[1] for each in left_out}, split(first)[0]
    while "=" in split(folder)[1]:  # A partition.
        folder = split(folder)[0]
    names |= filesystem.names(folder) or set()
    if split(folder)[1] == "data":
        names |= filesystem.names(join(split(folder)[0], "metadata")) or set()
    for kind, mark in _TABLE_MARKS.items():
        if any(map(mark.fullmatch, names)):
            raise ConfigError(
                f"{shown(path)} is {kind} table, whose folder also holds deleted rows",
                remedy="Export it as Parquet, or read it with Spark and write it from there",
                path=shown(path),
            )


def _is_named_parquet(info: FileInfo) -> bool:
    return split(info.path)[1].lower().endswith(_PARQUET_SUFFIXES)


def _is_parquet(info: FileInfo, filesystem: FileSystem) -> bool:
    with contextlib.closing(OpenFiles(filesystem)) as open_files:
        start = open_files.read(info, 0, HEADER_SIZE)
    return frame_size(start) is None and (start.startswith(b"PAR1") or _is_named_parquet(info))


def _is_hdf5(path: str) -> bool:
    with open(path, "rb") as file:
        # A user block, as in MATLAB's files, moves the signature to a power of two from 512 on.
        # A record could hold one there too, but then the file starts with a valid header.
        if frame_size(file.read(HEADER_SIZE)) is not None:
            return False
        for place in (0, *(512 << n for n in range(16))):
            file.seek(place)
            if file.read(len(_HDF5_MAGIC)) == _HDF5_MAGIC:
                return True
        return False
