"""Matches a pattern against folder listings, for local paths and URLs alike.

Python's and fsspec's globs pass over a folder that fails to list, which would lose its files
without a word. Python's also follows a loop of links round and round.
"""

from __future__ import annotations

import fnmatch
import itertools
import re
from collections.abc import Callable

from ..io.names import source_type
from ..io.source import Listing
from .data_filter import DataFilter
from .file_names import WORKING_FOLDER

_WILDCARD = re.compile(r"[*?[]")


def has_wildcard(path: str) -> bool:
    return _WILDCARD.search(path, *source_type(path).pattern_span(path)) is not None


def visible_children(folder: str, chooser: DataFilter) -> Listing:
    return _choose(chooser.filesystem.children(folder), folder.rstrip("/"), "*", chooser)


def glob(pattern: str, chooser: DataFilter) -> Listing:
    """The matches of an absolute pattern. A wildcard at the start matches no hidden name."""
    root = source_type(pattern).pattern_span(pattern)[0]
    return _match(pattern[:root], pattern[root:].strip("/").split("/"), chooser, set())


def may_enter(folder: str, part: str, chooser: DataFilter) -> bool:
    """For a folder that this part of a pattern matches. Spelling out its start asks for it."""
    start = _WILDCARD.split(part)[0]
    is_asked_for = (start[:1] == "_" and len(start) > 1) or WORKING_FOLDER.fullmatch(start)
    return bool(is_asked_for) or chooser.enters(folder)


def matcher(part: str, path: str) -> Callable[[str], object]:
    """Tests unquoted names against one part of a pattern, on the file system of `path`."""
    return re.compile(fnmatch.translate(source_type(path).unquoted([part])[0])).match


def _match(
    folder: str, parts: list[str], chooser: DataFilter, seen: set[tuple[str, int]]
) -> Listing:
    part, *rest = parts
    # A folder such as "run[1]" is meant literally if it exists.
    inside, source = f"{folder}/{part}", chooser.filesystem.source(folder)
    if rest and (
        not _WILDCARD.search(part) or (source.may_exist(part) and source.is_folder(inside))
    ):
        return _match(inside, rest, chooser, seen)
    place = source.identity(folder or "/"), len(parts)
    if place in seen:
        return {}
    seen.add(place)
    try:
        listing = source.children(folder or "/")
    except (FileNotFoundError, NotADirectoryError):
        return {}
    chosen = _choose(listing, folder, part, None if rest else chooser)
    if not chosen and "[" in part:
        chosen = _choose(listing, folder, part.replace("[", "[[]"), None if rest else chooser)
    if not rest:
        return chosen
    found = _match(folder, rest, chooser, seen) if part == "**" else {}
    for path, info in sorted(chosen.items()):
        is_folder = info.is_folder if info else not source.lists_folders and source.is_folder(path)
        if is_folder and may_enter(path, part, chooser):
            found.update(_match(path, parts if part == "**" else rest, chooser, seen))
    return found


def _choose(listing: Listing, folder: str, part: str, chooser: DataFilter | None) -> Listing:
    start = len(folder) + 1
    names = source_type(folder).unquoted([path[start:] for path in listing])
    chosen = dict(itertools.compress(listing.items(), map(matcher(part, folder), names)))
    if part[:1] != "." and (hidden := [path for path in chosen if path[start] == "."]):
        for path in hidden:
            del chosen[path]
        if chooser:
            chooser.hide(hidden)
    return chosen
