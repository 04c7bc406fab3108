"""Writes and removes the index files and manifest entries of data files."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Callable
from typing import NamedTuple

from ..._codec import backend
from ..._core.cluster import Cluster
from ..._core.errors import ConfigError, StaleIndexError, TFRecordError, error_of
from ..._core.progress import progress_bar
from ..._core.threads import map_parallel
from ..framing.scan import scan
from ..framing.sniff import sniff
from ..io.filesystem import FileSystem
from ..io.info import FileInfo
from ..io.names import is_local, shown, split
from ..io.open_files import OpenFiles
from ..metadata.manifest import MANIFEST_NAME, Entry, read_manifest, update_manifest
from .index_file import INDEX_FOLDER, encode_index

# An index serves readers with any max_record_bytes.
NO_LIMIT = 1 << 62
_UPLOAD = f"upload it as {INDEX_FOLDER}/ beside the data, or read with index=FOLDER"


class Outcome(NamedTuple):
    info: FileInfo
    # None after a failure, which `error` then describes.
    entry: Entry | None
    was_current: bool = False
    error: str | None = None


def index_folder(data_path: str) -> str:
    return f"{split(data_path)[0].rstrip('/')}/{INDEX_FOLDER}"


def index_files(
    infos: list[FileInfo],
    filesystem: FileSystem,
    out: str | None = None,
    force: bool = False,
    cluster: Cluster | None = None,
) -> list[Outcome]:
    """Indexes distinct files in parallel. One that fails loses its index, and stops no other."""
    folders = {info.path: out or index_folder(info.path) for info in infos}
    _require_places(infos, out, filesystem)
    outcomes = {}
    for folder, members in _by_folder(infos, folders).items():
        current = {} if force else _current(folder, members, filesystem, is_ours=out is None)
        outcomes.update(current)
        if len(current) < len(members) and is_local(folder):
            _require_writable(folder)
    due = [info for info in infos if info.path not in outcomes]
    work, sizes = functools.partial(_index_file, filesystem, out), [info.size for info in due]

    def done(file: int, outcome: Outcome) -> None:
        outcomes[outcome.info.path] = outcome
        bar.update(sizes[file] if cluster else 0)

    try:
        with progress_bar("Indexing", sum(sizes)) as bar:
            if cluster:
                cluster.map(work, due, sizes, done)
            else:
                threads = filesystem.parallel_files(due)
                work = functools.partial(work, advance=bar.update)
                map_parallel(lambda file: done(file, work(due[file])), range(len(due)), threads)
    finally:
        # Also after an interruption, so that the next run goes on from here.
        for folder, members in _by_folder(due, folders).items():
            made = (outcomes[info.path] for info in members if info.path in outcomes)
            _record(folder, {split(each.info.path)[1]: each.entry for each in made}, filesystem)
    return [outcomes[info.path] for info in infos]


def _index_file(
    filesystem: FileSystem, out: str | None, info: FileInfo, advance: Callable[[int], object] = bool
) -> Outcome:
    """Writes the index. The manifest is left to the caller, so that it has one writer."""
    try:
        with contextlib.closing(OpenFiles(filesystem)) as open_files:
            return Outcome(info, _index(info, out or index_folder(info.path), open_files, advance))
    except (TFRecordError, OSError) as error:
        return Outcome(info, None, error=str(error))


def _index(
    info: FileInfo, folder: str, open_files: OpenFiles, advance: Callable[[int], object]
) -> Entry:
    compression = sniff(open_files, info)
    found = scan(open_files, info, compression, NO_LIMIT, advance=advance)
    if found.damage:
        raise found.damage
    content, points = None, found.points if _finds_points() else None
    if points:
        content = points.encoded()
    elif found.offsets is not None:
        content = encode_index(found.offsets)
    if content is not None:
        path = f"{folder}/{split(info.path)[1]}.idx"
        try:
            open_files.source(path).write(path, content)
        except OSError as error:
            if not is_local(path):
                raise
            raise error_of(
                OSError,
                f"{shown(info.path)}: {path} cannot be written ({error.strerror})",
                remedy="Free some space, or pass --out FOLDER",
                path=path,
            ) from None
    return Entry(info.size, found.records, compression, info.version, points is not None)


def _finds_points() -> bool:
    """An index without them would promise a quick way into a file, also to later readers."""
    return backend() == "native"


def _record(folder: str, entries: dict[str, Entry | None], filesystem: FileSystem) -> None:
    source, present = filesystem.source(folder), filesystem.names(folder) or set()
    for name, entry in entries.items():
        if not (entry and entry.has_index) and f"{name}.idx" in present:
            source.remove(f"{folder}/{name}.idx")
    if any(entries.values()) or MANIFEST_NAME in present:
        update_manifest(folder, entries, filesystem)
    elif folder.endswith(f"/{INDEX_FOLDER}"):
        source.remove_folder(folder)


def _by_folder(infos: list[FileInfo], folders: dict[str, str]) -> dict[str, list[FileInfo]]:
    groups: dict[str, list[FileInfo]] = {}
    for info in infos:
        groups.setdefault(folders[info.path], []).append(info)
    return groups


def _current(
    folder: str, infos: list[FileInfo], filesystem: FileSystem, is_ours: bool
) -> dict[str, Outcome]:
    try:
        known = read_manifest(folder, filesystem)
    except StaleIndexError:
        if not is_ours:  # It may be another program's file of that name.
            raise ConfigError(
                f"{folder}/{MANIFEST_NAME} is not a valid manifest",
                remedy="Choose another folder for --out, or pass --force to replace it",
                path=f"{folder}/{MANIFEST_NAME}",
            ) from None
        return {}
    present, current = filesystem.names(folder) or set(), {}
    for info in infos:
        entry = known.get(name := split(info.path)[1])
        is_unchanged = entry and (entry.bytes, entry.stamp) == (info.size, info.version)
        if (
            entry
            and is_unchanged
            and (f"{name}.idx" in present if entry.has_index else not _finds_points())
        ):
            current[info.path] = Outcome(info, entry, was_current=True)
    return current


def _require_places(infos: list[FileInfo], out: str | None, filesystem: FileSystem) -> None:
    if out and not filesystem.source(out).is_writable:
        raise ConfigError(
            f"--out {shown(out)} is a URL of a kind that cannot be written to",
            remedy=f"Name a local folder, then {_UPLOAD}",
            path=shown(out),
        )
    owners: dict[str, str] = {}
    for info in infos:
        if not out and not filesystem.source(info.path).is_writable:
            raise ConfigError(
                f"{shown(info.path)} is a URL of a kind that cannot be written to",
                remedy=f"Pass --out FOLDER, then {_UPLOAD}",
                path=shown(info.path),
            )
        if out and (owner := owners.setdefault(split(info.path)[1], info.path)) != info.path:
            raise ConfigError(
                f"{shown(owner)} and {shown(info.path)} have the same name, so their indexes "
                "would collide",
                remedy="Index each of their folders with an --out of its own",
                path=shown(owner),
            )


def _require_writable(folder: str) -> None:
    try:
        os.makedirs(folder, exist_ok=True)
        cause = None if os.access(folder, os.W_OK | os.X_OK) else "Permission denied"
    except OSError as error:
        cause = error.strerror
    if cause:
        raise ConfigError(
            f"{folder} cannot be written ({cause})",
            remedy="Pass --out FOLDER with a folder that you can write to, and read with "
            "index=FOLDER",
            path=folder,
        )
