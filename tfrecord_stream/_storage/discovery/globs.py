"""Matches a pattern against folder listings, for local paths and URLs alike.

Python's and fsspec's globs pass over a folder that fails to list, which would lose its files
without a word. Python's also follows a loop of links round and round.
"""

from __future__ import annotations

import fnmatch
import os
import re
from urllib.parse import unquote

from ..io.filesystem import FileSystem, Listing
from ..io.names import is_http, is_url

_WILDCARD = re.compile(r"[*?[]")
_PRIVATE = re.compile(r"[_.]|lost\+found\Z")


def has_wildcard(path: str) -> bool:
    below_root = _anchor(path.partition("?")[0] if is_http(path) else path)[1]
    return _WILDCARD.search(below_root) is not None


def is_private(name: str) -> bool:
    return _PRIVATE.match(name) is not None


def public_children(folder: str, filesystem: FileSystem) -> Listing:
    return _choose(filesystem.children(folder), folder.rstrip("/"), "*")


def identity(folder: str) -> str:
    """The same for all the links to one folder."""
    return folder.rstrip("/") if is_url(folder) else os.path.realpath(folder)


def glob(pattern: str, filesystem: FileSystem) -> Listing:
    """The matches of an absolute pattern. A wildcard at the start matches no private name."""
    root, below = _anchor(pattern)
    return _match(root, below.strip("/").split("/"), filesystem, set())


def _anchor(path: str) -> tuple[str, str]:
    """The protocol and host, in which nothing is a wildcard, and the rest."""
    end = (path + "/").index("/", path.index("://") + 3) if is_url(path) else 0
    return path[:end], path[end:]


def _match(
    folder: str, parts: list[str], filesystem: FileSystem, seen: set[tuple[str, int]]
) -> Listing:
    part, *rest = parts
    # A folder such as "run[1]" is meant literally if it exists.
    inside = f"{folder}/{part}"
    is_possible = "*" not in part or not is_url(folder)
    if rest and (not _WILDCARD.search(part) or (is_possible and filesystem.is_folder(inside))):
        return _match(inside, rest, filesystem, seen)
    place = identity(folder or "/"), len(parts)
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
        if info.is_folder if info else _may_be_folder(path, filesystem):
            found.update(_match(path, parts if part == "**" else rest, filesystem, seen))
    return found


def _may_be_folder(path: str, filesystem: FileSystem) -> bool:
    # A listing of URLs marks its folders, so asking about each file would be a waste.
    return not is_url(path) and filesystem.is_folder(path)


def _choose(listing: Listing, folder: str, part: str) -> Listing:
    start, is_quoted = len(folder) + 1, is_http(folder)
    pattern = fnmatch.translate(unquote(part) if is_quoted else part)
    matches = re.compile(pattern if is_private(part) else f"(?!{_PRIVATE.pattern}){pattern}").match
    if is_quoted:
        return {path: info for path, info in listing.items() if matches(unquote(path[start:]))}
    return {path: info for path, info in listing.items() if matches(path, start)}
