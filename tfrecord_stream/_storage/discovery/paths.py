"""Turns a path, glob, `name@N`, folder or URL into a sorted list of data files."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable

from ..._core.errors import error_of
from ..._core.threads import map_parallel
from ..io.filesystem import FileSystem
from ..io.info import FileInfo
from ..io.names import SHARD_NAME, shard_name, shown, source_type, split
from ..io.source import Listing
from .globs import glob, has_wildcard, public_children

INDEX_SUFFIXES = (".idx", ".index", ".tfindex")
# A regular expression for a data file's suffix.
DATA_SUFFIX = "tfrecords?|tfrec|tfr|records?"
_METADATA_SUFFIXES = (
    *INDEX_SUFFIXES,
    *(".json", ".txt", ".md", ".csv", ".tsv", ".yaml", ".yml", ".pbtxt"),
    *(".crc", ".md5", ".sha1", ".sha256", ".log", ".lock"),
)
_METADATA_NAMES = frozenset(
    {"readme", "license", "licence", "notice", "md5sums", "sha256sums", "thumbs.db", "desktop.ini"}
)
_SHARDED = re.compile(r"(.*)@([1-9][0-9]*|\*)(\.[^/@]*)?", re.DOTALL)
_DIGITS = re.compile(r"([0-9]+)")
_DIGITS_TO_ZERO = bytes.maketrans(b"123456789", b"0" * 9)
# More than any dataset has, so a larger N in name@N is a mistake.
_MOST_SHARDS = 10_000_000


def normalise(path: str | os.PathLike[str]) -> str:
    """An absolute path, which stays right when the working folder changes, or the URL itself."""
    text = os.fsdecode(path)
    return source_type(text).absolute(text)


def expand(spec: str | os.PathLike[str], filesystem: FileSystem) -> list[FileInfo]:
    """The files that `spec` names. Something that exists under that very name always wins."""
    if not os.fspath(spec):
        raise error_of(
            FileNotFoundError,
            "The path is empty",
            remedy="Name a file, a folder or a glob",
            path=None,
        )
    path = normalise(spec)
    found = describe_literal(path, filesystem)
    if found and not found.is_folder:
        return [found]
    if found:
        files = _walk(
            public_children(path, filesystem), filesystem, {source_type(path).identity(path)}
        )
    elif sharded := _SHARDED.fullmatch(path):
        return _shards(sharded[1], sharded[2], sharded[3] or "", filesystem)
    elif has_wildcard(os.fsdecode(spec)):
        files = _walk(glob(path, filesystem), filesystem, set())
    else:
        raise error_of(
            FileNotFoundError,
            f"{shown(path)} does not exist",
            remedy="Check the path",
            path=shown(path),
        )
    if not files:
        raise error_of(
            FileNotFoundError,
            f"No data file {'is in' if found else 'matches'} {shown(path)}",
            remedy="Check the path; hidden, _*, index and metadata files are left out "
            "unless named in full",
            path=shown(path),
        )
    is_aligned = len(forms_of(files)) == 1  # Then the plain order is the natural one.
    return list(map(files.__getitem__, sorted(files, key=None if is_aligned else natural_key)))


def describe_literal(path: str, filesystem: FileSystem) -> FileInfo | None:
    """What exists under this very name, which may also be a pattern."""
    source = filesystem.source(path)
    if not source.may_exist(path) and _is_pattern(path):
        return None
    try:
        return source.info(path)
    except OSError as error:
        if source.may_mean_absent(error) and _is_pattern(path):
            return None
        raise


def _is_pattern(path: str) -> bool:
    return has_wildcard(path) or _SHARDED.fullmatch(path) is not None


def natural_key(path: str) -> tuple[str, str]:
    """Sorts part-2 before part-10."""
    parts = _DIGITS.split(path)
    parts[1::2] = [digits.zfill(20) for digits in parts[1::2]]
    return "".join(parts), path


def forms_of(paths: Iterable[str]) -> set[str]:
    """The paths with every digit made 0. Even 100,000 shards have few forms."""
    joined = os.fsencode("\0".join(paths)).translate(_DIGITS_TO_ZERO)
    return set(map(os.fsdecode, set(joined.split(b"\0"))))


def describe_all(paths: list[str], filesystem: FileSystem) -> list[FileInfo | None]:
    """For paths of one file system."""
    source = filesystem.source(paths[0] if paths else "/")
    if source.parallel_lookups == 1:
        return list(map(source.info, paths))
    return map_parallel(source.info, paths, source.parallel_lookups)


def _shards(base: str, number: str, suffix: str, filesystem: FileSystem) -> list[FileInfo]:
    spec = f"{shown(base)}@{number}{suffix}"
    count = _shard_count(base, suffix, filesystem) if number == "*" else int(number)
    if count > _MOST_SHARDS:
        raise error_of(
            FileNotFoundError, f"{spec} does not exist", remedy="Check the path", path=spec
        )
    paths = [shard_name(base, index, count, suffix) for index in range(count)]
    found = describe_all(paths, filesystem)
    missing = [path for path, info in zip(paths, found, strict=True) if info is None]
    if missing:
        raise error_of(
            FileNotFoundError,
            f"{len(missing)} of the {count} shards of {spec} are missing, such as "
            f"{shown(missing[0])}",
            remedy="Copy them, or name the ones you have with a glob",
            path=shown(missing[0]),
        )
    return [info for info in found if info]


def _shard_count(base: str, suffix: str, filesystem: FileSystem) -> int:
    folder, name = split(base)
    names = (split(path)[1] for path in glob(f"{folder}/{name}-*", filesystem))
    shards = filter(None, map(SHARD_NAME.fullmatch, names))
    counts = sorted({int(s[2]) for s in shards if (s[1], s[3] or "") == (name, suffix)} - {0})
    if len(counts) != 1:
        found = f"sets of {' and '.join(map(str, counts))} shards" if counts else "no shard"
        raise error_of(
            FileNotFoundError,
            f"{shown(base)}@*{suffix} matches {found}",
            remedy="Check the path, or write N in place of *",
            path=shown(base),
        )
    return counts[0]


def _walk(listing: Listing, filesystem: FileSystem, seen: set[str]) -> dict[str, FileInfo]:
    """The data files in a listing and in its folders."""
    undescribed = [path for path, info in listing.items() if not info and not is_metadata(path)]
    described = [info for info in listing.values() if info and not is_metadata(info.path)]
    for path, info in zip(undescribed, describe_all(undescribed, filesystem), strict=True):
        if info is None:
            raise error_of(
                FileNotFoundError,
                f"{shown(path)} was listed but is gone",
                remedy="Try again",
                path=shown(path),
            )
        described.append(info)
    files = {info.path: info for info in described if not info.is_folder}
    for folder in sorted(info.path for info in described if info.is_folder):
        if (real := source_type(folder).identity(folder)) not in seen:  # Links may form a loop.
            seen.add(real)
            files.update(_walk(public_children(folder, filesystem), filesystem, seen))
    return files


def is_metadata(path: str) -> bool:
    name = path.rpartition("/")[2].lower()
    return name in _METADATA_NAMES or ("." in name and name.endswith(_METADATA_SUFFIXES))
