"""Turns a path, glob, `name@N`, range, folder or URL into a sorted list of data files."""

from __future__ import annotations

import errno
import os
import re
from collections.abc import Container, Sequence
from typing import NamedTuple

from ..._core.errors import ConfigError, error_of
from ..._core.system import with_slashes
from ..._core.threads import map_parallel
from ..io.filesystem import FileSystem
from ..io.info import FileInfo
from ..io.names import (
    SHARD_NAME,
    is_local,
    require_unchained,
    shard_name,
    shown,
    source_type,
    split,
)
from ..io.source import Listing
from .braces import has_braces, spelt_out
from .data_filter import PRIVATE_FOLDER, DataFilter, LeftOut, describe_all
from .file_names import by_form
from .globs import glob, has_wildcard, may_enter, visible_children
from .shard_sets import MOST_SHARDS, remedy_for_missing, sets_among

_SHARDED = re.compile(r"(.*)@([1-9][0-9]*|\*)(\.[^/@]*)?", re.DOTALL)
_DIGITS = re.compile(r"([0-9]+)")
# A login before a host, or a query.
_SECRET = re.compile(r"(?s)(?:(?<=:)|(?<=//))[^/]+(?=@[^/]*/)|(?<=\?)[\w.-]+=.*")


class Search(NamedTuple):
    """A folder or glob, which takes whatever is there."""

    spec: str
    paths: list[str]
    # What the glob itself matched. The other paths lie in folders, which are read whole.
    matches: Container[str]

    def name_pattern(self, path: str) -> str:
        """The names that would be found beside one of its paths."""
        return self.spec.rpartition("/")[2] if path in self.matches else "*"


class Found(NamedTuple):
    files: list[FileInfo]
    left_out: Sequence[LeftOut] = ()
    searches: Sequence[Search] = ()
    # The files that were named one by one, perhaps by the user's own glob.
    named: Sequence[str] = ()


def normalise(path: str | os.PathLike[str]) -> str:
    """An absolute path, which stays right when the working folder changes, or the URL itself."""
    require_unchained(text := os.fsdecode(path))
    return source_type(text).absolute(text)


def masked(spec: str) -> str:
    """Like `shown`, but also for a URL that a slip has turned into a local path."""
    return _SECRET.sub("***", spec) if is_local(spec) else shown(spec)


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
    try:
        return _discover(text := os.fsdecode(spec), filesystem)
    except (FileNotFoundError, ConfigError) as error:
        # A local path loses double slashes, so only a secret's start is looked for.
        starts = (each.partition("/")[0] for each in _SECRET.findall(text))
        if not is_local(text) or not any(each in str(error) for each in starts):
            raise
    problem = (
        f"{masked(text)!r} looks like a URL, but is taken for a local path that does not exist"
    )
    remedy = "Pass each URL by itself, beginning with its protocol"
    raise error_of(FileNotFoundError, problem, remedy=remedy, path=masked(text))


def _discover(text: str, filesystem: FileSystem) -> Found:
    path = normalise(text)
    if found := describe_literal(path, filesystem):
        return _search(path, True, filesystem) if found.is_folder else Found([found], named=[path])
    try:
        # Braces that are a part of the files' names win here too.
        if matched := _matching(text, filesystem):
            return matched
        raise _absent(shown(path))
    except OSError as error:
        if not has_braces(text) or not _may_mean_absent(path, error, filesystem):
            raise
        if (words := spell_out(text, filesystem)) == [text]:
            raise
    return _each_of(words, path, filesystem)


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
    searches = [each for part in parts for each in part.searches]
    return Found(files, left_out, searches, [path for part in parts for path in part.named])


def spell_out(spec: str, filesystem: FileSystem) -> list[str]:
    """What its braces stand for. Those in the name of a folder that exists stay."""
    is_plain = is_local(spec) and not spec.startswith("file:")
    text = with_slashes(spec) if is_plain else normalise(spec)
    start, end = source_type(text).pattern_span(text)
    while (brace := text.find("{", start, end)) >= 0:
        slash = text.find("/", brace, end)
        if slash < 0 or not describe_literal(normalise(text[:slash]), filesystem):
            words = spelt_out(text, max(start, text.rfind("/", 0, brace)), end)
            return [spec] if words == [text] else words
        start = slash
    return [spec]


def describe_literal(path: str, filesystem: FileSystem) -> FileInfo | None:
    """What exists under this very name, which may also be a pattern."""
    source = filesystem.source(path)
    if not source.may_exist(path) and _is_pattern(path):
        return None
    try:
        found = source.look_up(path)
    except OSError as error:
        if _is_pattern(path) and _may_mean_absent(path, error, filesystem):
            return None
        raise
    if found and source.is_remote and _stands_for_folder(found, filesystem):
        return FileInfo(path, 0, 0, is_folder=True)
    return found


def _stands_for_folder(info: FileInfo, filesystem: FileSystem) -> bool:
    """A bucket can hold both the object "data" and the prefix "data/". Some tools mark one so."""
    if info.is_folder or info.path.endswith("/"):
        return True
    try:
        return not info.size and bool(filesystem.names(info.path))
    except ConnectionError:
        raise
    except OSError:  # A real file system does not list a file.
        return False


def _may_mean_absent(pattern: str, error: OSError, filesystem: FileSystem) -> bool:
    # Braces may be longer than any one name.
    is_absent = isinstance(error, FileNotFoundError) or error.errno == errno.ENAMETOOLONG
    return is_absent or filesystem.source(pattern).may_mean_absent(pattern, error)


def _is_pattern(path: str) -> bool:
    return bool(has_wildcard(path) or _sharded(path) or has_braces(path))


def _sharded(path: str) -> re.Match[str] | None:
    """Not for the @ after a password, or in a query."""
    found = _SHARDED.fullmatch(path)
    return found if found and found.end(1) in range(*source_type(path).pattern_span(path)) else None


def natural_key(path: str) -> tuple[str, str]:
    """Sorts part-2 before part-10."""
    parts = _DIGITS.split(path)
    parts[1::2] = [digits.zfill(20) for digits in parts[1::2]]
    return "".join(parts), path


def _matching(spec: str, filesystem: FileSystem) -> Found | None:
    """None unless it is `name@N` or a glob."""
    path = normalise(spec)
    if sharded := _sharded(path):
        return Found(_shards(sharded, filesystem))
    return _search(path, False, filesystem) if has_wildcard(spec) else None


def _each_of(words: list[str], spec: str, filesystem: FileSystem) -> Found:
    def attempt(word: str) -> Found | None:
        if not (found := describe_literal(path := normalise(word), filesystem)):
            return _matching(word, filesystem)
        return _search(path, True, filesystem) if found.is_folder else Found([found])

    parts = map_parallel(attempt, words, filesystem.source(spec).parallel_lookups)
    found = joined([part for part in parts if part])
    if missing := [word for word, part in zip(words, parts, strict=True) if part is None]:
        raise _incomplete(missing, found.files, f"{len(words)} files of {shown(spec)}")
    return found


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
    left_out = [looked_into(each, filesystem) for each in chooser.left_out]
    search = Search(path, paths, () if is_folder else matches)
    return Found(list(map(files.__getitem__, paths)), left_out, [search])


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


def _incomplete(missing: list[str], present: list[FileInfo], whole: str) -> FileNotFoundError:
    first, sets = shown(normalise(missing[0])), sets_among(info.path for info in present)
    is_one_set = len(sets) == 1 and len(sets[0].numbers) == len(present)
    return error_of(
        FileNotFoundError,
        f"{len(missing)} of the {whole} are missing, such as {first}",
        remedy=remedy_for_missing(sets if is_one_set else []) if present else "Check the path",
        path=first,
    )


def _shards(sharded: re.Match[str], filesystem: FileSystem) -> list[FileInfo]:
    spec, (base, number, suffix) = shown(sharded[0]), sharded.groups("")
    count = _shard_count(base, suffix, spec, filesystem) if number == "*" else int(number)
    if count > MOST_SHARDS:
        raise _absent(spec)
    paths = [shard_name(base, index, count, suffix) for index in range(count)]
    found = describe_all(paths, filesystem)
    present = [info for info in found if info]
    if missing := [path for path, info in zip(paths, found, strict=True) if info is None]:
        raise _incomplete(missing, present, f"{count} shards of {spec}")
    return present


def _shard_count(base: str, suffix: str, spec: str, filesystem: FileSystem) -> int:
    folder, name = split(base)
    names = (split(path)[1] for path in glob(f"{folder}/{name}-*", DataFilter(filesystem)))
    shards = filter(None, map(SHARD_NAME.fullmatch, names))
    counts = sorted({int(s[2]) for s in shards if (s[1], s[3] or "") == (name, suffix)} - {0})
    if len(counts) != 1:
        found = f"sets of {' and '.join(map(str, counts))} shards" if counts else "no shard"
        raise error_of(
            FileNotFoundError,
            f"{spec} matches {found}",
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
