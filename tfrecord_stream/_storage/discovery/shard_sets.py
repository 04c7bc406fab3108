"""What names such as train-00003-of-00008 say of shards that are missing, or there twice."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from ..io.names import shown
from .file_names import CODEC_SUFFIX, DATA_SUFFIX, by_form

# More than any dataset has, so a larger number in a name or a pattern means something else.
MOST_SHARDS = 10_000_000
_NUMBERED = re.compile(r"(?<![0-9])([0-9]+)[-_]of[-_]([0-9]+)((?:\.[^/]*)?)\Z")
_ENDING = re.compile(rf"(\.({DATA_SUFFIX}|{CODEC_SUFFIX}))*\Z")
_PACKED = re.compile(rf"\.({CODEC_SUFFIX})\Z")
_MOST_NAMED = 5


class ShardNames(NamedTuple):
    """The names of one set in one folder: `before`, a number, and `after`."""

    before: str
    after: str
    total: int
    suffix: str
    numbers: set[int]
    # The fewest digits that a number has.
    width: int

    def path(self, number: int) -> str:
        return f"{self.before}{number:0{self.width}}{self.after}"

    @property
    def pattern(self) -> str:
        return f"{self.before}*{self.after}"


def sets_among(paths: Iterable[str]) -> list[ShardNames]:
    sets: dict[tuple[str, str], ShardNames] = {}
    for group in by_form(paths):
        if not (found := _NUMBERED.search(group[0])):
            continue
        start, end = found.span(1)
        for (before, after), run in itertools.groupby(group, lambda p: (p[:start], p[end:])):  # noqa: B023
            total, suffix = int(after[4 : 4 + len(found[2])]), after[4 + len(found[2]) :]
            known = sets.get((before, after))
            numbers = known.numbers if known else set()
            numbers.update([int(path[start:end]) for path in run])
            width = min(end - start, known.width if known else end)
            sets[before, after] = ShardNames(before, after, total, suffix, numbers, width)
    return [each for each in sets.values() if max(each.numbers) <= each.total <= MOST_SHARDS]


def missing_shards(
    sets: list[ShardNames], is_wanted: Callable[[str, str], bool] = lambda *_: True
) -> Iterator[str]:
    """`is_wanted(present, absent)` says whether a path would have been found with the other."""
    alike: dict[tuple[str, str], list[ShardNames]] = {}
    for each in sets:
        alike.setdefault((each.before.rpartition("/")[2], each.after), []).append(each)
    for parts in alike.values():
        # A set may be spread over several folders.
        numbers = set().union(*(each.numbers for each in parts))
        if len(numbers) == sum(len(each.numbers) for each in parts):
            parts = [parts[0]._replace(numbers=numbers)] if len(parts) > 1 else parts
        for each in parts:
            first = int(0 not in each.numbers and each.total in each.numbers)  # Some count from 1.
            present = each.path(min(each.numbers))
            absent = (n for n in range(first, first + each.total) if n not in each.numbers)
            wanted = (path for path in map(each.path, absent) if is_wanted(present, path))
            if named := list(itertools.islice(wanted, _MOST_NAMED + 1)):
                folder, _, name = each.before.rpartition("/")
                listed = ", ".join(path.rpartition("/")[2] for path in named[:_MOST_NAMED])
                yield (
                    f"{shown(folder)} has only {len(each.numbers):,} of the {each.total:,} shards "
                    f"of {name.rstrip('-_.') or each.after[1:]}, and lacks {listed}"
                    f"{' and more' * (len(named) > _MOST_NAMED)}. Copy them, or name the shards "
                    "that you mean with a list or a {first..last} range."
                )


def mixed_generations(sets: list[ShardNames]) -> Iterator[str]:
    alike: dict[tuple[str, str], list[str]] = {}
    for each in sets:
        alike.setdefault((each.before, _ENDING.sub("", each.suffix)), []).append(each.pattern)
    for patterns in alike.values():
        if len(patterns) > 1:
            yield (
                f"{' and '.join(map(shown, sorted(patterns)))} are {len(patterns)} generations of "
                "shards with one name, so their records may come twice. Remove the old one, or "
                "name one of these patterns."
            )


def packed_twins(paths: list[str]) -> Iterator[str]:
    """Files that lie beside their own compressed copy. Numbered sets count as generations."""
    groups = by_form(paths)
    packed = [each for each in groups if _PACKED.search(each[0]) and not _NUMBERED.search(each[0])]
    every = set(paths) if packed and len(groups) > 1 else set()
    if twins := [path for each in packed for path in each if path.rpartition(".")[0] in every]:
        yield (
            f"{shown(twins[0])} lies beside a file of its name without the last suffix"
            f"{f', as do {len(twins) - 1:,} more' * (len(twins) > 1)}, so their records may come "
            "twice. Remove one of the two, or name the other with a glob."
        )
