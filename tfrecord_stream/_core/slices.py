"""Slices such as "[:95%]", by the syntax and the rounding of tensorflow-datasets."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from .arrays import Ints, bounds_of
from .errors import ConfigError

_TERM = re.compile(r"([\w-]*)(?:\[(.+)\])?")
_BOUND = re.compile(r"(?:(-?[\d_.]+)(%|shard)?)?")
_FORMS = "[:95%], [100:200], [-100:], [2shard] or [:2shard]"


class Slice(NamedTuple):
    """The default is everything."""

    text: str = ""
    start: float | None = None
    stop: float | None = None
    # "%", "shard", or "" for records.
    unit: str = ""


class Span(NamedTuple):
    """Consecutive records of one file."""

    file: int
    first: int
    records: int


def parse_split(split: str) -> list[tuple[str, Slice]]:
    """Each term of a union, as a name and its slice."""
    return _terms("split", split, f"Write a split's name, alone or before a slice such as {_FORMS}")


def parse_subset(subset: str) -> list[Slice]:
    terms = _terms("subset", subset, f"Write a slice such as {_FORMS}")
    if any(name for name, _ in terms):
        raise ConfigError(
            f"subset={subset!r} has a name in it",
            remedy=f"Write only slices, such as {_FORMS}. To choose a split, use tfs.tfds",
        )
    return [each for _, each in terms]


def spans(slices: Iterable[Slice], counts: Sequence[int] | Ints, owner: str) -> Iterator[Span]:
    """What the slices take from files with these counts. Errors call the files `owner`."""
    bounds = bounds_of(counts)
    for each in slices:
        start, stop = _resolved(each, bounds, owner)
        for file in range(bounds.searchsorted(start, "right") - 1, bounds.searchsorted(stop)):
            low, high = bounds[file : file + 2].tolist()
            if records := min(stop, high) - max(start, low):
                yield Span(file, max(start - low, 0), records)


def _terms(argument: str, text: str, remedy: str) -> list[tuple[str, Slice]]:
    if not isinstance(text, str):
        raise TypeError(f"{argument} must be a str, not {text!r}. {remedy}.")
    try:
        return [_term(term.strip()) for term in text.split("+")]
    except ValueError:
        if re.search(r"%:[^]]*shard|shard:[^]]*%", text):
            remedy = "Give both bounds of a slice in one unit: in percent, or in shards"
        else:
            remedy += ". Join several with +"
        raise ConfigError(f"The {argument} {text!r} is not understood", remedy=remedy) from None


def _term(text: str) -> tuple[str, Slice]:
    if not text or not (term := _TERM.fullmatch(text)):
        raise ValueError
    name, inside = term.groups()
    if inside is None:
        return name, Slice(text)
    bounds = [_BOUND.fullmatch(each) for each in inside.split(":")]
    if not all(bounds):
        raise ValueError
    # As in TFDS, one unit is that of both bounds. Two different ones raise here.
    (unit,) = {bound[2] for bound in bounds if bound and bound[2]} or {""}
    number = float if unit == "%" else int
    numbers = [number(bound[1]) if bound and bound[1] else None for bound in bounds]
    if unit == "shard" and len(numbers) == 1:
        numbers.append(int(numbers[0] or 0) + 1 or None)  # [-1shard] runs to the end.
    start, stop = numbers
    return name, Slice(text, start, stop, unit)


def _resolved(chosen: Slice, bounds: Ints, owner: str) -> tuple[int, int]:
    """The first record, and the one after the last."""
    text, start, stop, unit = chosen
    total = int(bounds[-1])
    if unit == "shard":
        files = range(len(bounds) - 1)[int(start or 0) : None if stop is None else int(stop)]
        first, end = int(bounds[files.start]), int(bounds[files.stop])
    else:
        most = 100 if unit == "%" else total
        edges = [start or 0, most if stop is None else stop]
        if max(map(abs, edges)) > most:
            raise ConfigError(
                f"The slice {text} reaches beyond the {total:,} records of {owner}",
                remedy=f"Keep its bounds between -{most}{unit} and {most}{unit}",
            )
        # TFDS looks at the sign after rounding, so that its [-1%:] of ten records takes all ten.
        first, end = (
            (round(edge * total / 100.0) if unit else int(edge)) + total * (edge < 0)
            for edge in edges
        )
    if end < first:
        raise ConfigError(
            f"The slice {text} would run backwards, from record {first:,} to {end:,} of {owner}",
            remedy="Put the earlier bound first",
        )
    return first, end
