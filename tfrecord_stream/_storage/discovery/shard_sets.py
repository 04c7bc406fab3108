"""What names such as train-00003-of-00008 say of shards that are missing, or there twice."""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from ..io.names import shown
from .file_names import CODEC_SUFFIX, DATA_SUFFIX, by_form

# More than any dataset has, so a larger number in a name or a pattern means something else.
MOST_SHARDS = 10_000_000
_NUMBERED = re.compile(r"(?<![0-9])([0-9]+)[-_]of[-_]([0-9]+)((?:\.[^/?]*)?)\Z")
_ENDING = re.compile(rf"(\.({DATA_SUFFIX}|{CODEC_SUFFIX}))*\Z")
_PACKED = re.compile(rf"\.({CODEC_SUFFIX})\Z")
# Longer braces would bury the message.
_LONGEST_BRACES = 200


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
    def first(self) -> int:
        """Some sets count from 1."""
        return int(0 not in self.numbers and self.total in self.numbers)

    @property
    def is_whole(self) -> bool:
        return len(self.numbers) - (0 in self.numbers and self.total in self.numbers) == self.total

    @property
    def kind(self) -> str:
        """The suffix, apart from what compressing or renaming a shard would change."""
        return _ENDING.sub("", self.suffix)

    def span(self, first: int, last: int) -> str:
        ends = [f"{number:0{self.width}}" for number in (first, last)]
        return ends[0] if first == last else f"{{{ends[0]}..{ends[1]}}}"

    def pattern(self) -> str:
        """Names every shard that it should have."""
        return f"{self.before}{self.span(self.first, self.first + self.total - 1)}{self.after}"


class Gap(NamedTuple):
    """A set that is not whole."""

    # Several where it is spread over folders, or partly compressed.
    parts: list[ShardNames]
    # With the numbers that need not be looked for.
    names: ShardNames

    def paths(self) -> Iterator[str]:
        return (part.path(number) for part in self.parts for number in part.numbers)

    def absent(self) -> Iterator[int]:
        every = range(self.names.first, self.names.first + self.names.total)
        return itertools.filterfalse(self.names.numbers.__contains__, every)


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


def gaps(sets: list[ShardNames]) -> Iterator[Gap]:
    alike: dict[tuple[str, int, str], list[ShardNames]] = {}
    for each in sets:
        if not each.is_whole:
            name = each.before.rpartition("/")[2]
            alike.setdefault((name, each.total, each.kind), []).append(each)
    for parts in alike.values():
        # Parts of one name fill each other's gaps. A number that comes twice shows two datasets.
        times = Counter(number for each in parts for number in each.numbers)
        datasets = max(times.values())
        filled = {number for number in times if times[number] == datasets}
        for group in [parts] if datasets == 1 else [[each] for each in parts]:
            names = group[0]._replace(numbers=group[0].numbers | filled)
            if not names.is_whole:
                yield Gap(group, names)


def remedy_for_missing(present: Sequence[ShardNames], is_list: bool = False) -> str:
    how = "name them with braces" if is_list else "pass them in a list"
    if len(present) == 1:
        (names,) = present
        starts = sorted(number for number in names.numbers if number - 1 not in names.numbers)
        ends = sorted(number for number in names.numbers if number + 1 not in names.numbers)
        spans = ",".join(map(names.span, starts, ends))
        if len(spans) <= _LONGEST_BRACES:
            braces = spans if len(starts) == 1 else f"{{{spans}}}"
            how = f"name them as {shown(names.before + braces + names.after)!r}"
    return f"Copy what is missing. To read only the shards that you have, {how}"


def generations(sets: list[ShardNames]) -> Iterator[list[ShardNames]]:
    """Sets of one name, as a job leaves them that is run again with another number of shards."""
    alike: dict[tuple[str, str], list[ShardNames]] = {}
    for each in sets:
        alike.setdefault((each.before, each.kind), []).append(each)
    for group in alike.values():
        numbers = [number for each in group for number in each.numbers] if len(group) > 1 else []
        if len({each.total for each in group}) > 1 or len(set(numbers)) < len(numbers):
            yield group


def packed_twins(paths: Sequence[str]) -> list[str]:
    """Compressed copies that lie beside their file. Numbered sets count as generations."""
    groups = by_form(paths)
    packed = [each for each in groups if _PACKED.search(each[0]) and not _NUMBERED.search(each[0])]
    every = set(paths) if packed and len(groups) > 1 else set()
    return [path for each in packed for path in each if path.rpartition(".")[0] in every]
