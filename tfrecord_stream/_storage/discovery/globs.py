"""Matches a pattern against folder listings, for local paths and URLs alike.

Python's and fsspec's globs pass over a folder that fails to list, which would lose its files
without a word. Python's also follows a loop of links round and round.
"""

from __future__ import annotations

import fnmatch
import itertools
import re

from ..io.filesystem import FileSystem
from ..io.names import source_type
from ..io.source import Listing

_WILDCARD = re.compile(r"[*?[]")
_PRIVATE = re.compile(r"[_.]|lost\+found\Z")


def has_wildcard(path: str) -> bool:
    return _WILDCARD.search(path, *source_type(path).pattern_span(path)) is not None


def is_private(name: str) -> bool:
    return _PRIVATE.match(name) is not None


def public_children(folder: str, filesystem: FileSystem) -> Listing:
    return _choose(filesystem.children(folder), folder.rstrip("/"), "*")


def glob(pattern: str, filesystem: FileSystem) -> Listing:
    """The matches of an absolute pattern. A wildcard at the start matches no private name."""
    root = source_type(pattern).pattern_span(pattern)[0]
    return _match(pattern[:root], pattern[root:].strip("/").split("/"), filesystem, set())


def _match(
    folder: str, parts: list[str], filesystem: FileSystem, seen: set[tuple[str, int]]
) -> Listing:
    part, *rest = parts
    # A folder such as "run[1]" is meant literally if it exists.
    inside, source = f"{folder}/{part}", filesystem.source(folder)
    if rest and (
        not _WILDCARD.search(part) or (source.may_exist(part) and source.is_folder(inside))
    ):
        return _match(inside, rest, filesystem, seen)
    place = source.identity(folder or "/"), len(parts)
    if place in seen:
        return {}
    seen.add(place)
    try:
        listing = filesystem.children(folder or "/")
    except (FileNotFoundError, NotADirectoryError):
        return {}
    chosen = _choose(listing, folder, part)
    if not chosen and "[" in part:
        chosen = _choose(listing, folder, part.replace("[", "[[]"))
    if not rest:
        return chosen
    found = _match(folder, rest, filesystem, seen) if part == "**" else {}
    for path, info in sorted(chosen.items()):
        if info.is_folder if info else not source.lists_folders and source.is_folder(path):
            found.update(_match(path, parts if part == "**" else rest, filesystem, seen))
    return found


def _choose(listing: Listing, folder: str, part: str) -> Listing:
    start = len(folder) + 1
    unquoted, *names = source_type(folder).unquoted([part, *[path[start:] for path in listing]])
    pattern = fnmatch.translate(unquoted)
    matches = re.compile(pattern if is_private(part) else f"(?!{_PRIVATE.pattern}){pattern}").match
    return dict(itertools.compress(listing.items(), map(matches, names)))
