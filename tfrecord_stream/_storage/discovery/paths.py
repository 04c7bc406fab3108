"""Turns a path, glob, `name@N`, range, folder or URL into a sorted list of data files."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from typing import NamedTuple

from ..._core.errors import error_of
from ..._core.threads import map_parallel
from ..io.filesystem import FileSystem
from ..io.info import FileInfo
from ..io.names import SHARD_NAME, require_unchained, shard_name, shown, source_type, split
from ..io.source import Listing
from .braces import find_braces, spelt_out
from .data_filter import PRIVATE_FOLDER, DataFilter, LeftOut, describe_all
from .file_names import by_form
from .globs import glob, has_wildcard, matcher, may_enter, visible_children
from .shard_sets import MOST_SHARDS, missing_shards, mixed_generations, packed_twins, sets_among

_SHARDED = re.compile(r"(.*)@([1-9][0-9]*|\*)(\.[^/@]*)?", re.DOTALL)
_DIGITS = re.compile(r"([0-9]+)")


class Found(NamedTuple):
    files: list[FileInfo]
    left_out: Sequence[LeftOut] = ()
    # What is wrong with the sets of shards, each as a message.
    problems: Sequence[str] = ()


def normalise(path: str | os.PathLike[str]) -> str:
    """An absolute path, which stays right when the working folder changes, or the URL itself."""
    require_unchained(text := os.fsdecode(path))
    return source_type(text).absolute(text)


def expand(spec: str | os.PathLike[str], filesystem: FileSystem) -> list[FileInfo]:
    return discover(spec, filesystem).files


def discover(spec: str | os.PathLike[str], filesystem: FileSystem) -> Found:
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
    if found:
        return _search(path, True, filesystem) if found.is_folder else Found([found])
    paths = spell_out(path, filesystem)
    try:
        # Braces that are a part of the files' names win here too.
        if sharded := _SHARDED.fullmatch(path):
            return Found(_shards(sharded[1], sharded[2], sharded[3] or "", filesystem))
        if has_wildcard(os.fsdecode(spec)):
            return _search(path, False, filesystem)
        raise _absent(shown(path))
    except OSError as error:
        is_absent = isinstance(error, FileNotFoundError)
        if paths == [path] or not (
            is_absent or filesystem.source(path).may_mean_absent(path, error)
        ):
            raise
    return _each_of(paths, path, filesystem)


def joined(parts: Sequence[Found]) -> Found:
    """A folder that one part leaves out is no loss if another reads in it."""
    files = [info for part in parts for info in part.files]
    left_out = [each for part in parts for each in part.left_out]
    if left_out and sum(bool(part.files) for part in parts) > 1:
        read = {info.path for info in files}
        for folder in {path.rpartition("/")[0] for path in read}:
            while "/" in folder and folder not in read:
                read.add(folder)
                folder = folder.rpartition("/")[0]
        unread = ([path for path in each.paths if path not in read] for each in left_out)
        pairs = zip(left_out, unread, strict=True)
        left_out = [each._replace(paths=paths) for each, paths in pairs if paths]
    return Found(files, left_out, list(dict.fromkeys(p for part in parts for p in part.problems)))


def spell_out(path: str, filesystem: FileSystem) -> list[str]:
    """The paths that its braces stand for. Those in the name of a folder that exists stay."""

    def is_literal(braces: re.Match[str]) -> bool:
        end = path.find("/", braces.end())
        return end > 0 and describe_literal(path[:end], filesystem) is not None

    return spelt_out(path, [each for each in find_braces(path) if not is_literal(each)])


def describe_literal(path: str, filesystem: FileSystem) -> FileInfo | None:
    """What exists under this very name, which may also be a pattern."""
    source = filesystem.source(path)
    if not source.may_exist(path) and _is_pattern(path):
        return None
    try:
        return source.info(path)
    except OSError as error:
        if _is_pattern(path) and source.may_mean_absent(path, error):
            return None
        raise


def _is_pattern(path: str) -> bool:
    return bool(has_wildcard(path) or _SHARDED.fullmatch(path) or find_braces(path))


def natural_key(path: str) -> tuple[str, str]:
    """Sorts part-2 before part-10."""
    parts = _DIGITS.split(path)
    parts[1::2] = [digits.zfill(20) for digits in parts[1::2]]
    return "".join(parts), path


def _each_of(paths: list[str], spec: str, filesystem: FileSystem) -> Found:
    def attempt(path: str) -> Found | None:
        if _is_pattern(path):
            return discover(path, filesystem)
        found = filesystem.info(path)
        return found and (_search(path, True, filesystem) if found.is_folder else Found([found]))

    parts = map_parallel(attempt, paths, filesystem.source(spec).parallel_lookups)
    if missing := [path for path, part in zip(paths, parts, strict=True) if part is None]:
        raise _incomplete(missing, f"{len(paths)} files of {shown(spec)}")
    return joined([part for part in parts if part])


def _search(path: str, is_folder: bool, filesystem: FileSystem) -> Found:
    chooser, last_part = DataFilter(filesystem), "*" if is_folder else path.rpartition("/")[2]
    matches = visible_children(path, chooser) if is_folder else glob(path, chooser)
    seen = {source_type(path).identity(path)} if is_folder else set()
    _walk(matches, last_part, chooser, seen)
    files = {info.path: info for info in chooser.data()}
    if not files:
        others = [f"{split(each.paths[0])[1]} ({each.reason})" for each in chooser.left_out[:5]]
        raise error_of(
            FileNotFoundError,
            f"No data file {'is in' if is_folder else 'matches'} {shown(path)}"
            + f". Left out: {', '.join(others)}" * bool(others),
            remedy="Check the path" + ", or name one of those in full" * bool(others),
            path=shown(path),
        )
    is_aligned = len(by_form(files)) == 1  # Then the plain order is the natural one.
    paths = sorted(files, key=None if is_aligned else natural_key)
    is_match = matcher(last_part, path)

    def is_wanted(present: str, absent: str) -> bool:
        """A pattern that would not match a shard asks for a part of the set."""
        return present not in matches or bool(is_match(split(absent)[1]))

    sets = sets_among(paths)
    problems = [*mixed_generations(sets), *missing_shards(sets, is_wanted), *packed_twins(paths)]
    left_out = [looked_into(each, filesystem) for each in chooser.left_out]
    return Found(list(map(files.__getitem__, paths)), left_out, problems)


def looked_into(left_out: LeftOut, filesystem: FileSystem) -> LeftOut:
    """A folder that is set aside by its name is worth a warning only if data lies in it."""
    if left_out.reason != PRIVATE_FOLDER:
        return left_out
    chooser, (folder,) = DataFilter(filesystem), left_out.paths
    try:
        _walk(visible_children(folder, chooser), "*", chooser, set())
        has_data = any(info.size for info in chooser.data(is_needed=False))
    except OSError:
        has_data = True
    doubts = (each.may_be_data or each.reason == PRIVATE_FOLDER for each in chooser.left_out)
    return left_out._replace(may_be_data=has_data or any(doubts))


def _absent(spec: str) -> FileNotFoundError:
    return error_of(FileNotFoundError, f"{spec} does not exist", remedy="Check the path", path=spec)


def _incomplete(missing: list[str], whole: str) -> FileNotFoundError:
    return error_of(
        FileNotFoundError,
        f"{len(missing)} of the {whole} are missing, such as {shown(missing[0])}",
        remedy="Copy them, or name the ones you have with a glob",
        path=shown(missing[0]),
    )


def _shards(base: str, number: str, suffix: str, filesystem: FileSystem) -> list[FileInfo]:
    spec = f"{shown(base)}@{number}{suffix}"
    count = _shard_count(base, suffix, filesystem) if number == "*" else int(number)
    if count > MOST_SHARDS:
        raise _absent(spec)
    paths = [shard_name(base, index, count, suffix) for index in range(count)]
    found = describe_all(paths, filesystem)
    missing = [path for path, info in zip(paths, found, strict=True) if info is None]
    if missing:
        raise _incomplete(missing, f"{count} shards of {spec}")
    return [info for info in found if info]


def _shard_count(base: str, suffix: str, filesystem: FileSystem) -> int:
    folder, name = split(base)
    names = (split(path)[1] for path in glob(f"{folder}/{name}-*", DataFilter(filesystem)))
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


def _walk(listing: Listing, part: str, chooser: DataFilter, seen: set[str]) -> None:
    """Gives `chooser` what this part of a pattern has matched, and what lies in those folders."""
    for folder in chooser.add(listing):
        real = source_type(folder).identity(folder)
        if real not in seen and may_enter(folder, part, chooser):  # Links may form a loop.
            seen.add(real)
            _walk(visible_children(folder, chooser), "*", chooser, seen)
