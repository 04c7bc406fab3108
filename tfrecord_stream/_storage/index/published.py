"""Finds the counts and index files that were published with the data."""

from __future__ import annotations

import contextlib
import functools
import itertools
import operator
import os
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

from ..._core.errors import error_of
from ..discovery.braces import has_braces
from ..discovery.data_filter import DataFilter
from ..discovery.file_names import DATA_SUFFIX, INDEX_SUFFIXES, MARKER
from ..discovery.globs import glob, has_wildcard
from ..discovery.listing import Path
from ..discovery.paths import describe_literal, natural_key, normalise, spell_out
from ..framing.sniff import Compression, sniff
from ..io.filesystem import FileSystem
from ..io.info import FileInfo
from ..io.names import shown, split
from ..io.open_files import OpenFiles
from ..metadata.manifest import MANIFEST_NAME, Entry, read_manifest
from ..metadata.tfds_info import INFO_NAME, read_splits
from .index_file import INDEX_FOLDER, stale

IndexPlace: TypeAlias = Path | Sequence[Path] | None
_DATA_SUFFIX = re.compile(rf"\.({DATA_SUFFIX})\Z")


class IndexMetadata(NamedTuple):
    records: int | None = None
    compression: Compression | None = None
    index_path: str = ""


_NOTHING = IndexMetadata()


def find_published(
    infos: list[FileInfo], place: IndexPlace, filesystem: FileSystem
) -> list[IndexMetadata]:
    """What is published of each file. An index file is only located here, not read."""
    pairs = zip(infos, find_abridged(infos, place, filesystem), strict=True)
    return [each._replace(index_path=in_full(each.index_path, info.path)) for info, each in pairs]


def in_full(index_path: str, data_path: str) -> str:
    return f"{index_path}{split(data_path)[1]}.idx" if index_path.endswith("/") else index_path


def find_abridged(
    infos: list[FileInfo], place: IndexPlace, filesystem: FileSystem
) -> list[IndexMetadata]:
    """Like `find_published`, but index paths need `in_full`, so that files can share one value."""
    finder = _Finder(filesystem)
    if place is None:
        found = [each for group in _by_folder(infos) for each in finder.beside(*group)]
        if finder.refusal:
            filesystem.warn_of_doubt(finder.refusal)
        return found
    if not isinstance(place, str | os.PathLike):
        found = _paired([normalise(path) for path in place], infos, "the list passed as index")
    elif "{}" in (pattern := normalise(place)):
        found = [finder.by_pattern(info, pattern) for info in infos]
    else:
        pattern = pattern.removesuffix(f"/{MANIFEST_NAME}")
        described = describe_literal(pattern, filesystem)
        may_hide = not filesystem.source(pattern).lists_everything
        is_pattern = has_wildcard(pattern) or has_braces(pattern)
        is_hidden = not described and may_hide and not is_pattern
        if is_hidden or (described and described.is_folder):
            names = [split(info.path)[1] for info in infos]
            found = finder.in_folder(pattern.rstrip("/"), names, infos)
        else:
            matches = [pattern] if described else _matches(pattern, filesystem)
            found = _by_name(matches, infos) or _paired(matches, infos, shown(pattern))
    for info, published in zip(infos, found, strict=True):
        if published is _NOTHING:
            raise finder.refusal or error_of(
                FileNotFoundError,
                f"index={shown(str(place))!r} has no index for {shown(info.path)}",
                remedy="Write one with `tfrecord-stream index FILES --out FOLDER`, or leave the "
                "argument out",
                path=shown(info.path),
            )
    return found


def _matches(pattern: str, filesystem: FileSystem) -> list[str]:
    if (paths := spell_out(pattern, filesystem)) != [pattern] and not has_wildcard(pattern):
        return paths
    chooser = DataFilter(filesystem)
    every = (path for each in paths for path in sorted(glob(each, chooser), key=natural_key))
    return [path for path in every if not MARKER.fullmatch(split(path)[1])]


def _by_folder(infos: list[FileInfo]) -> Iterator[tuple[str, list[str], list[FileInfo]]]:
    """Each run of files that share a folder: the folder, their names and their descriptions."""
    start = 0
    places = map(split, [info.path for info in infos])
    for folder, run in itertools.groupby(places, key=operator.itemgetter(0)):
        names = [name for _, name in run]
        yield folder, names, infos[start : start + len(names)]
        start += len(names)


def _stems(name: str) -> list[str]:
    suffix = _DATA_SUFFIX.search(name)
    return [name, name[: suffix.start()]] if suffix else [name]


def _index_names(name: str) -> list[str]:
    return [stem + suffix for stem in _stems(name) for suffix in INDEX_SUFFIXES]


def _by_name(matches: list[str], infos: list[FileInfo]) -> list[IndexMetadata] | None:
    paths = {split(path)[1]: path for path in matches}
    names = (_index_names(split(info.path)[1]) for info in infos)
    found = [next((paths[name] for name in each if name in paths), "") for each in names]
    is_unique = all(found) and len(paths) == len(matches)
    return [IndexMetadata(index_path=path) for path in found] if is_unique else None


def _paired(paths: list[str], infos: list[FileInfo], origin: str) -> list[IndexMetadata]:
    if len(paths) != len(infos):
        raise error_of(
            FileNotFoundError,
            f"{origin} names {len(paths)} index files, for {len(infos)} data files",
            remedy="Pass a folder of indexes, or one index for each file",
            path=None,
        )
    return [IndexMetadata(index_path=path) for path in paths]


class _Finder:
    """Lists each folder once, which is far cheaper than asking for each name."""

    def __init__(self, filesystem: FileSystem) -> None:
        self._filesystem = filesystem
        # The last that may or may not have meant that there is no such index.
        self.refusal: OSError | None = None
        self._listings: dict[str, set[str] | None] = {}
        self._shared = functools.cache(IndexMetadata)
        self._indexed: dict[str, bool] = {}
        self._manifests: dict[str, dict[str, Entry]] = {}
        self._tfds_counts: dict[str, dict[str, int | None]] = {}

    def beside(self, folder: str, names: list[str], infos: list[FileInfo]) -> list[IndexMetadata]:
        ours = self.in_folder(f"{folder}/{INDEX_FOLDER}", names, infos)
        return [
            self._foreign(folder, name) if found is _NOTHING else found
            for name, found in zip(names, ours, strict=True)
        ]

    def _foreign(self, folder: str, name: str) -> IndexMetadata:
        """What other tools left beside a file."""
        if folder not in self._tfds_counts:
            is_tfds = self._may_hold(folder, INFO_NAME)
            splits = (read_splits(folder, self._filesystem) if is_tfds else None) or {}
            self._tfds_counts[folder] = {k: n for each in splits.values() for k, n in each.items()}
        records = self._tfds_counts[folder].get(name)
        index_path = self._first(folder, _index_names(name)) if self._has_indexes(folder) else ""
        return self._shared(records, None if records is None else "none", index_path)

    def in_folder(
        self, folder: str, names: list[str], infos: list[FileInfo]
    ) -> list[IndexMetadata]:
        if folder not in self._manifests:
            is_there = self._may_hold(folder, MANIFEST_NAME)
            self._manifests[folder] = read_manifest(folder, self._filesystem) if is_there else {}
        manifest, listing = self._manifests[folder], self._names(folder)
        if listing is not None and not listing:
            return [_NOTHING] * len(names)
        found, inside = [], f"{folder}/"
        for name, info in zip(names, infos, strict=True):
            if (entry := manifest.get(name)) is None:
                path = self._first(folder, _index_names(name), is_expected=bool(manifest))
                found.append(IndexMetadata(index_path=path) if path else _NOTHING)
                continue
            if entry.bytes != info.size:
                raise self._resized(folder, info, entry.bytes)
            has_index = entry.has_index and (listing is None or f"{name}.idx" in listing)
            found.append(
                self._shared(entry.records, entry.compression, inside if has_index else "")
            )
        return found

    def _resized(self, folder: str, info: FileInfo, size: int) -> Exception:
        with contextlib.closing(OpenFiles(self._filesystem)) as open_files:
            sniff(open_files, info)  # Such as a Git LFS pointer, which no new index would mend.
        cause = f"the file had {size:,} bytes when it was indexed, and has {info.size:,}"
        return stale(f"{folder}/{MANIFEST_NAME}", info, cause)

    def by_pattern(self, info: FileInfo, pattern: str) -> IndexMetadata:
        name = split(info.path)[1]
        for stem in dict.fromkeys([*_stems(name), os.path.splitext(name)[0]]):
            folder, index_name = split(pattern.replace("{}", stem))
            if found := self._first(folder, [index_name], is_expected=True):
                return IndexMetadata(index_path=found)
        return _NOTHING

    def _names(self, folder: str) -> set[str] | None:
        if folder not in self._listings:
            self._listings[folder] = self._filesystem.names(folder)
        return self._listings[folder]

    def _has_indexes(self, folder: str) -> bool:
        if folder not in self._indexed:
            names = self._names(folder)
            self._indexed[folder] = names is None or any(n.endswith(INDEX_SUFFIXES) for n in names)
        return self._indexed[folder]

    def _may_hold(self, folder: str, name: str) -> bool:
        names = self._names(folder)
        return names is None or name in names

    def _first(self, folder: str, names: list[str], is_expected: bool = False) -> str:
        listing = self._names(folder)
        for name in names:
            if self._exists(folder, name) if listing is None else name in listing:
                return f"{folder}/{name}"
        if listing is None and not is_expected:
            # A web server cannot be listed. After one file without an index, stop asking.
            self._listings[folder] = set()
        return ""

    def _exists(self, folder: str, name: str) -> bool:
        try:
            return self._filesystem.info(f"{folder}/{name}") is not None
        except OSError as error:
            if self._filesystem.is_in_doubt(f"{folder}/{name}", error):
                self.refusal = error
            return False
