"""What is wrong with a choice of files: shards that are missing, there twice, or empty.

A folder or glob takes whatever is there, so there such a fault is an error. A list reads what it
names, and the same fault may be meant.
"""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..._core.errors import TFRecordError
from ..io.filesystem import FileSystem
from ..io.info import FileInfo
from ..io.names import shown, source_type, split
from ..metadata.manifest import INDEX_FOLDER, read_manifest
from ..metadata.tfds_info import read_splits
from .file_names import has_data_suffix
from .globs import matcher
from .paths import Found
from .shard_sets import Gap, gaps, generations, packed_twins, remedy_for_missing, sets_among

MOST_NAMED = 5


class Mistake(NamedTuple):
    error: TFRecordError
    may_be_meant: bool


def set_mistakes(found: Found, filesystem: FileSystem) -> list[Mistake]:
    sets = sets_among(info.path for info in found.files) if found.searches or found.named else []
    has_generations = any(generations(sets))
    errors = (error for each in found.searches for error in _repeats(each.paths, has_generations))
    # Globs that overlap find the same fault.
    mistakes = list({str(error): Mistake(error, False) for error in errors}.values())
    mistakes += [Mistake(error, True) for error in _repeats(found.named, has_generations)]
    if incomplete := list(gaps(sets)):
        mistakes += _missing(incomplete, found, filesystem)
    return mistakes


def _repeats(paths: Sequence[str], has_generations: bool) -> Iterator[TFRecordError]:
    for group in generations(sets_among(paths)) if has_generations else ():
        patterns = sorted(shown(each.pattern()) for each in group)
        yield TFRecordError(
            f"{' and '.join(map(repr, patterns))} are {len(group)} generations of shards with one "
            "name, so their records may come twice",
            remedy="Remove the old one, or name one of these patterns. To read them all, pass the "
            "patterns in a list",
            path=shown(group[0].path(min(group[0].numbers))),
        )
    if twins := packed_twins(paths):
        yield TFRecordError(
            f"{shown(twins[0])} lies beside a file of its name without the last suffix"
            f"{f', as do {len(twins) - 1:,} more' * (len(twins) > 1)}, so their records may come "
            "twice",
            remedy="Remove one of the two, or pass a list of the files that you mean",
            path=shown(twins[0]),
        )


def _missing(incomplete: list[Gap], found: Found, filesystem: FileSystem) -> Iterator[Mistake]:
    named, patterns = set(found.named), dict[str, list[str]]()
    for search in found.searches:
        for path in search.paths:
            patterns.setdefault(path, []).append(search.name_pattern(path))
    for gap in incomplete:
        names = gap.names
        asked = {pattern for path in gap.paths() for pattern in patterns.get(path, ())}
        if asked:
            numbers = _matching(gap, asked)
        else:
            numbers = _unlisted(gap, filesystem) if not named.isdisjoint(gap.paths()) else iter(())
        # A part of a set does not show whether it counts from 1.
        lost = (n for n in numbers if n or _is_absent(names.path(names.total), filesystem))
        if absent := list(map(names.path, itertools.islice(lost, MOST_NAMED + 1))):
            # Without zeros before its numbers, a lone name may be such as fold_1_of_5.
            is_lone = len(names.numbers) == 1 and names.after[4] != "0" and names.width < 5
            yield Mistake(_lacking(gap, absent, is_list=not asked), is_lone or not asked)


def _matching(gap: Gap, patterns: set[str]) -> Iterator[int]:
    """A glob that would not match a shard asks for a part of the set."""
    tests = [matcher(pattern, gap.names.before) for pattern in patterns]
    for number in gap.absent():
        name = split(gap.names.path(number))[1]
        if any(test(name) for test in tests):
            yield number


def _unlisted(gap: Gap, filesystem: FileSystem) -> Iterator[int]:
    """A list is a part on purpose if the rest exists. One look tells, best between its shards."""
    least = min(gap.names.numbers)
    number = next((each for each in gap.absent() if each > least), least - 1)
    if all(_is_absent(part.path(number), filesystem) for part in gap.parts):
        yield number


def _is_absent(path: str, filesystem: FileSystem) -> bool:
    try:
        return filesystem.info(path) is None
    except (OSError, TFRecordError):  # The user did not name it, and may have no right to it.
        return False


def _lacking(gap: Gap, absent: list[str], is_list: bool) -> TFRecordError:
    names = gap.names
    folder, _, name = names.before.rpartition("/")
    some = ", ".join(split(path)[1] for path in absent[:MOST_NAMED])
    some += " and more" * (len(absent) > MOST_NAMED)
    count = sum(len(part.numbers) for part in gap.parts)
    share = (
        f"only {count:,} of the {names.total:,} shards of {name.rstrip('-_.') or names.after[1:]}"
    )
    return TFRecordError(
        f"The list has {share}, and {shown(folder)} lacks {some}"
        if is_list
        else f"{shown(folder)} has {share}, and lacks {some}",
        remedy=remedy_for_missing(gap.parts, is_list),
        path=shown(absent[0]),
    )


def empty_shards(files: Sequence[FileInfo], filesystem: FileSystem) -> Iterator[str]:
    """A failed copy leaves a file of 0 bytes, but so does a writer that got no record."""
    if not (empty := [info.path for info in files if not info.size]):
        return
    full = {re.sub("[0-9]+", "0", info.path) for info in files if info.size}
    folders: dict[str, list[str]] = {}
    for path in empty if full else ():
        folder, name = split(path)
        if has_data_suffix(name) or re.sub("[0-9]+", "0", path) in full:
            folders.setdefault(folder, []).append(path)
    suspects = []
    for folder, paths in folders.items():
        known = _known_to_be_empty(folder, filesystem)
        suspects += [path for path in paths if split(path)[1] not in known]
    if suspects:
        more = f", as have {len(suspects) - 1:,} more" * (len(suspects) > 1)
        yield (
            f"{shown(suspects[0])} has 0 bytes{more}, while other shards hold records. If a copy "
            "failed, copy it again. If it is meant to be empty, run `tfrecord-stream index` on "
            "the files, which notes that."
        )


def _known_to_be_empty(folder: str, filesystem: FileSystem) -> set[str]:
    try:
        entries = read_manifest(f"{folder}/{INDEX_FOLDER}", filesystem)
        splits = read_splits(folder, filesystem) or {}
    except (TFRecordError, PermissionError):  # Whatever needs them says what is wrong.
        return set()
    names = {name for name, entry in entries.items() if not entry.bytes}
    return names | {name for each in splits.values() for name, count in each.items() if count == 0}


def repeated_files(files: Sequence[FileInfo]) -> Iterator[str]:
    if len({info.stamp for info in files}) == len(files):
        return
    path, times = Counter(info.path for info in files).most_common(1)[0]
    if times > 1:
        yield (
            f"{shown(path)} is named {times} times in files, so its records come {times} times in "
            "each epoch. If that is not meant, make the patterns distinct."
        )
        return
    # Links share their file's stamp, so only those few are resolved.
    stamps, seen = Counter(info.stamp for info in files), dict[str, str]()
    for info in files:
        if info.stamp and stamps[info.stamp] > 1:
            first = seen.setdefault(source_type(info.path).identity(info.path), info.path)
            if first != info.path:
                yield (
                    f"A link makes {shown(first)} and {shown(info.path)} the same file, so its "
                    "records come twice in each epoch. If that is not meant, name only one of them."
                )
                return
