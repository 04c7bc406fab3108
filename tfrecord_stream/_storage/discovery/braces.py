"""The shell's braces, as in shard-{000..127} and {train,extra}-*."""

from __future__ import annotations

import itertools
import math
import re

from ..._core.errors import error_of
from ..io.names import shown, source_type
from .shard_sets import MOST_SHARDS

_BRACES = re.compile(
    r"\{(?:(?P<first>[0-9]{1,18})\.\.(?P<last>[0-9]{1,18})(?:\.\.(?P<step>[1-9][0-9]{0,17}))?"
    r"|(?P<words>[^{}]*,[^{}]*))\}"
)


def find_braces(path: str) -> list[re.Match[str]]:
    return (
        list(_BRACES.finditer(path, *source_type(path).pattern_span(path))) if "{" in path else []
    )


def spelt_out(path: str, braces: list[re.Match[str]]) -> list[str]:
    """The paths that these braces stand for, in the order written."""
    choices = [each["words"].split(",") if each["words"] else _numbers(each) for each in braces]
    if math.prod(map(len, choices)) > MOST_SHARDS:
        problem = f"{shown(path)} names over {MOST_SHARDS:,} files"
        raise error_of(FileNotFoundError, problem, remedy="Check the range", path=shown(path))
    parts, done = [], 0
    for each, choice in zip(braces, choices, strict=True):
        # As in the shell, a leading zero at either end pads every number.
        ends = [each["first"] or "", each["last"] or ""]
        width = max(map(len, ends)) if any(re.match("0[0-9]", end) for end in ends) else 0
        parts.append([path[done : each.start()] + str(item).zfill(width) for item in choice])
        done = each.end()
    return ["".join(each) + path[done:] for each in itertools.product(*parts)]


def _numbers(braces: re.Match[str]) -> range:
    first, last, step = int(braces["first"]), int(braces["last"]), int(braces["step"] or 1)
    return range(first, last + 1, step) if first <= last else range(first, last - 1, -step)
