"""Checks data files, and what their indexes and manifests say of them."""

from __future__ import annotations

import contextlib
import functools
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from .._core.arrays import Ints, ints
from .._core.cluster import Cluster
from .._core.errors import TFRecordError
from .._core.progress import progress_bar
from .._core.threads import map_parallel
from .._pipeline.checked import plain_catalog, read_checked
from .._storage.framing.sniff import Compression
from .._storage.index.catalog import Catalog
from .._storage.index.index_file import decode_index, stale
from .._storage.index.indexing import NO_LIMIT, index_folder
from .._storage.index.point_check import PointCheck
from .._storage.index.published import IndexMetadata, find_published
from .._storage.index.seek_index import Compressed, holds_points
from .._storage.io.filesystem import FileSystem
from .._storage.io.info import FileInfo
from .._storage.io.names import split
from .._storage.io.open_files import OpenFiles
from .._storage.metadata.manifest import MANIFEST_NAME, Entry, read_manifest
from .common import describe


class Finding(NamedTuple):
    kind: Literal["file", "record", "index"]
    message: str
    record: int | None = None
    offset: int | None = None


@dataclass
class Verdict:
    info: FileInfo
    published: IndexMetadata = field(default_factory=IndexMetadata)
    # The intact ones.
    records: int = 0
    faults: list[Finding] = field(default_factory=list)


def verify_files(
    infos: list[FileInfo], filesystem: FileSystem, index: str | None, cluster: Cluster | None
) -> list[Verdict]:
    """`index` is a folder that `tfrecord-stream index --out` wrote."""
    verdicts, sizes = _look_up(infos, filesystem, index), [info.size for info in infos]
    work = functools.partial(_verify_file, filesystem, index)
    with progress_bar("Verifying", sum(sizes)) as bar:
        if cluster:
            return cluster.map(work, verdicts, sizes, lambda file, _: bar.update(sizes[file]))
        threads = filesystem.parallel_files(infos)
        return map_parallel(functools.partial(work, bar=bar), verdicts, threads)


def _verify_file(
    filesystem: FileSystem, index: str | None, verdict: Verdict, bar: Any = None
) -> Verdict:
    """Completes a verdict of `_look_up`."""
    catalog = plain_catalog([verdict.info], filesystem)
    try:
        with contextlib.closing(OpenFiles(filesystem)) as open_files:
            compression = catalog.compression(0, open_files)
            points = _start_point_check(verdict, compression, open_files)
            count, offsets = _check_records(verdict, catalog, open_files, bar, points)
    except (TFRecordError, OSError) as error:
        verdict.faults.append(Finding("file", describe(error)))
        return verdict
    try:
        if verdict.published.index_path and compression == "none":
            _check_index(verdict, offsets, filesystem)
        if points and count is not None:
            points.finish()
    except (TFRecordError, OSError) as error:
        verdict.faults.append(Finding("index", describe(error)))
    if cause := _disagreement(verdict.published, count, compression):
        place = f"{index}/{MANIFEST_NAME}" if index else ""
        verdict.faults.append(Finding("index", str(stale(place, verdict.info, cause))))
    return verdict


def _look_up(infos: list[FileInfo], filesystem: FileSystem, index: str | None) -> list[Verdict]:
    """Finds what readers would use. They stop at the first stale entry, so those are set aside."""
    verdicts = [Verdict(info) for info in infos]
    folders: dict[str, list[Verdict]] = {}
    for verdict in verdicts:
        folders.setdefault(index or index_folder(verdict.info.path), []).append(verdict)
    for folder, members in folders.items():
        try:
            entries = read_manifest(folder, filesystem)
            for each in members:
                entry = entries.get(split(each.info.path)[1])
                if cause := _unfit(entry, each.info, is_expected=bool(index and entries)):
                    error = stale(f"{folder}/{MANIFEST_NAME}", each.info, cause)
                    each.faults.append(Finding("index", str(error)))
            if fit := [each for each in members if not each.faults]:
                found = find_published([each.info for each in fit], index, filesystem)
                for each, published in zip(fit, found, strict=True):
                    each.published = published
        except (TFRecordError, OSError) as error:
            members[0].faults.append(Finding("index", describe(error)))
    return verdicts


def _unfit(entry: Entry | None, info: FileInfo, is_expected: bool) -> str | None:
    if entry and entry.bytes != info.size:
        return f"it gives the size as {entry.bytes:,} bytes, not {info.size:,}"
    return "it has no entry for the file" if is_expected and not entry else None


def _start_point_check(
    verdict: Verdict, compression: Compression, open_files: OpenFiles
) -> PointCheck | None:
    path, records = verdict.published.index_path, verdict.published.records
    try:
        if (
            compression != "none"
            and path
            and (records is not None or holds_points(path, open_files))
        ):
            return PointCheck(Compressed(verdict.info, compression, NO_LIMIT, path), open_files)
    except (TFRecordError, OSError) as error:
        verdict.faults.append(Finding("index", describe(error)))
    return None


def _check_records(
    verdict: Verdict, catalog: Catalog, open_files: OpenFiles, bar: Any, points: PointCheck | None
) -> tuple[int | None, Ints | None]:
    """The count and the offsets, unless damage to the framing hides them."""
    starts, count, is_framed = [], 0, True
    for block, _, errors in read_checked(catalog, 0, open_files, bar, through=points):
        count += block.records
        verdict.records += block.records - len(errors)
        is_framed = is_framed and not block.fault
        if verdict.published.index_path and not points:
            starts.append(block.bounds[:-1] + block.offset)
        for error in errors.values():
            verdict.faults.append(Finding("record", str(error), error.record, error.offset))
    if not is_framed:
        return None, None
    return count, np.concatenate([*starts, ints([verdict.info.size])])


def _check_index(verdict: Verdict, real: Ints | None, filesystem: FileSystem) -> None:
    path, info = verdict.published.index_path, verdict.info
    text = filesystem.source(path).read_if_present(path)
    if text is None:
        raise stale(path, info, "it does not exist")
    listed = decode_index(text, path, info)
    if real is not None and not np.array_equal(listed, real):
        # Both end with the file's size, so they differ before the shorter one ends.
        shared = min(len(listed), len(real))
        end = int(np.flatnonzero(listed[:shared] != real[:shared])[0])
        cause = f"record {end - 1} ends at byte {real[end]:,}, not at {listed[end]:,}"
        raise stale(path, info, cause)


def _disagreement(published: IndexMetadata, count: int | None, compression: str) -> str | None:
    if published.compression not in (None, compression):
        return f'it gives the compression as "{published.compression}", not "{compression}"'
    if count is not None and published.records not in (None, count):
        return f"it counts {published.records:,} records, but the file holds {count:,}"
    return None
