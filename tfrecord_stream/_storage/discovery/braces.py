"""The shell's braces, as in shard-{000..127} and {train,extra}-*."""

from __future__ import annotations

import bracex

from ..._core.errors import error_of
from ..io.names import shown, source_type
from .shard_sets import MOST_SHARDS


def has_braces(path: str) -> bool:
    return "{" in path and path.find("{", *source_type(path).pattern_span(path)) >= 0


def spelt_out(path: str, start: int, end: int) -> list[str]:
    """The paths that the braces in `path[start:end]` stand for, in the order written."""
    try:
        words = bracex.expand(path[start:end], limit=MOST_SHARDS)
    except bracex.ExpansionLimitException:
        problem = f"{shown(path)} names over {MOST_SHARDS:,} files"
    except RecursionError:
        problem = f"{shown(path):.200} has too many braces inside each other"
    else:
        return [path[:start] + word + path[end:] for word in words or [""]]
    raise error_of(FileNotFoundError, problem, remedy="Check the braces", path=shown(path))
