"""Finds the counts and index files that were published with the data."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from .filesystem import FileSystem
from .index_file import INDEX_FOLDER, stale
from .info import Info
from .listing import Path
from .manifest import MANIFEST_NAME, Entry, read_manifest
from .paths import INDEX_SUFFIXES, natural_key, normalise, split
from .remote import shown
from .sniff import Compression
from .tfds_info import INFO_NAME, read_splits

IndexPlace: TypeAlias = Path | Sequence[Path] | None
_DATA_SUFFIX = re.compile(r"\.(tfrecords?|tfrec|tfr|records?)\Z")


class Published(NamedTuple):
    records: int | None = None
    compression: Compression | None = None
    index_path: str = ""


def find_published(infos: list[Info], place: IndexPlace, filesystem: FileSystem) -> list[Published]:
    """What is published of each file. An index file is only located here, not read."""
    finder = _Finder(filesystem)
    if place is None:
        return [finder.beside(info) for info in infos]
    if not isinstance(place, str | os.PathLike):
        found = _paired([normalise(path) for path in place], infos, "the list passed as index")
    elif "{" in (pattern := normalise(place)):
        found = [finder.by_pattern(info, pattern) for info in infos]
    elif (described := filesystem.info(pattern)) and described.is_folder:
        found = [finder.in_folder(info, pattern.rstrip("/")) for info in infos]
    else:
        matches = [pattern] if described else sorted(filesystem.glob(pattern), key=natural_key)
        found = _by_name(matches, infos) or _paired(matches, infos, shown(pattern))
    for info, published in zip(infos, found, strict=True):
        if published == Published():
            raise FileNotFoundError(
                f"index={place!r} has no index for {shown(info.path)}. Write one with "
                "`tfrecord-stream index FILES --out FOLDER`, or leave the argument out."
            )
    return found


def _stems(name: str) -> list[str]:
    return list(dict.fromkeys([name, _DATA_SUFFIX.sub("", name)]))


def _index_names(name: str) -> list[str]:
    return [stem + suffix for stem in _stems(name) for suffix in INDEX_SUFFIXES]


def _by_name(matches: list[str], infos: list[Info]) -> list[Published] | None:
    paths = {split(path)[1]: path for path in matches}
    names = (_index_names(split(info.path)[1]) for info in infos)
    found = [next((paths[name] for name in each if name in paths), "") for each in names]
    is_unique = all(found) and len(paths) == len(matches)
    return [Published(index_path=path) for path in found] if is_unique else None


def _paired(paths: list[str], infos: list[Info], origin: str) -> list[Published]:
    if len(paths) != len(infos):
        raise FileNotFoundError(
            f"{origin} names {len(paths)} index files, for {len(infos)} data files. "
            "Pass a folder of indexes, or one index for each file."
        )
    return [Published(index_path=path) for path in paths]


class _Finder:
    """Lists each folder once, which is far cheaper than asking for each name."""

    def __init__(self, filesystem: FileSystem) -> None:
        self._filesystem = filesystem
        self._listings: dict[str, set[str] | None] = {}
        self._manifests: dict[str, dict[str, Entry]] = {}
        self._tfds_counts: dict[str, dict[str, int]] = {}

    def beside(self, info: Info) -> Published:
        folder, name = split(info.path)
        if self._may_hold(folder, INDEX_FOLDER):
            ours = self.in_folder(info, f"{folder}/{INDEX_FOLDER}")
            if ours != Published():
                return ours
        if folder not in self._tfds_counts:
            is_tfds = self._may_hold(folder, INFO_NAME)
            splits = (read_splits(folder, self._filesystem) if is_tfds else None) or {}
            self._tfds_counts[folder] = {k: n for each in splits.values() for k, n in each.items()}
        records = self._tfds_counts[folder].get(name)
        index_path = self._first(folder, _index_names(name))
        return Published(records, None if records is None else "none", index_path)

    def in_folder(self, info: Info, folder: str) -> Published:
        name = split(info.path)[1]
        if folder not in self._manifests:
            is_there = self._may_hold(folder, MANIFEST_NAME)
            self._manifests[folder] = read_manifest(folder, self._filesystem) if is_there else {}
        entry = self._manifests[folder].get(name)
        if entry is None:
            return Published(index_path=self._first(folder, _index_names(name)))
        if entry.bytes != info.size:
            cause = f"the file had {entry.bytes:,} bytes when it was indexed, and has {info.size:,}"
            raise stale(f"{folder}/{MANIFEST_NAME}", info, cause)
        has_index = entry.compression == "none" and self._may_hold(folder, f"{name}.idx")
        return Published(entry.records, entry.compression, f"{folder}/{name}.idx" * has_index)

    def by_pattern(self, info: Info, pattern: str) -> Published:
        name = split(info.path)[1]
        for stem in dict.fromkeys([*_stems(name), os.path.splitext(name)[0]]):
            folder, index_name = split(pattern.replace("{}", stem))
            if found := self._first(folder, [index_name], is_expected=True):
                return Published(index_path=found)
        return Published()

    def _may_hold(self, folder: str, name: str) -> bool:
        if folder not in self._listings:
            self._listings[folder] = self._filesystem.names(folder)
        names = self._listings[folder]
        return names is None or name in names

    def _first(self, folder: str, names: list[str], is_expected: bool = False) -> str:
        for name in names:
            is_possible = self._may_hold(folder, name)
            if is_possible and (self._listings[folder] is not None or self._exists(folder, name)):
                return f"{folder}/{name}"
        if self._listings[folder] is None and not is_expected:
            # A web server cannot be listed. After one file without an index, stop asking.
            self._listings[folder] = {INDEX_FOLDER}
        return ""

    def _exists(self, folder: str, name: str) -> bool:
        try:
            return self._filesystem.info(f"{folder}/{name}") is not None
        except PermissionError:
            return False
