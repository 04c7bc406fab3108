"""Turns a path, glob, `name@N`, folder or URL into a sorted list of data files."""

from __future__ import annotations

import os
import posixpath
import re
from collections.abc import Iterable, Iterator
from urllib.parse import unquote

from .filesystem import FileSystem
from .info import Info
from .parallel import map_parallel
from .remote import is_http, is_url, shown

INDEX_SUFFIXES = (".idx", ".index", ".tfindex")
_METADATA_SUFFIXES = (
    *INDEX_SUFFIXES,
    *(".json", ".txt", ".md", ".csv", ".tsv", ".yaml", ".yml", ".pbtxt"),
    *(".crc", ".md5", ".sha1", ".sha256", ".log", ".lock"),
)
_METADATA_NAMES = frozenset({"readme", "license", "licence", "notice", "md5sums", "sha256sums"})
_SHARDED = re.compile(r"(.*)@([1-9]\d*|\*)(\.[^/@]*)?", re.DOTALL)
_DIGITS = re.compile(r"(\d+)")


def normalise(path: str | os.PathLike[str]) -> str:
    """An absolute path, which stays right when the working folder changes, or the URL itself."""
    text = os.fsdecode(path)
    if text.startswith("file://"):
        text = unquote(text.removeprefix("file://"))
    return text if is_url(text) else os.path.abspath(os.path.expanduser(text))


def split(path: str) -> tuple[str, str]:
    """The folder and the name."""
    folder, _, name = (path.partition("?")[0] if is_http(path) else path).rpartition("/")
    return folder or "/", name


def expand(spec: str | os.PathLike[str], filesystem: FileSystem) -> list[Info]:
    """The files that `spec` names. Something that exists under that very name always wins."""
    if not os.fspath(spec):
        raise FileNotFoundError("The path is empty. Name a file, a folder or a glob.")
    path = normalise(spec)
    sharded = _SHARDED.fullmatch(path)
    is_glob = any(sign in shown(path) for sign in "*?[")
    found = None if is_url(path) and (sharded or is_glob) else filesystem.info(path)
    if found and not found.is_folder:
        return [found]
    if found:
        files = list(_walk(filesystem.children(path), filesystem, {_identity(path)}))
    elif sharded and sharded[2] != "*":
        return _shards(sharded[1], int(sharded[2]), sharded[3] or "", filesystem)
    elif sharded or is_glob:
        pattern = f"{sharded[1]}-*-of-*{sharded[3] or ''}" if sharded else _glob_of(spec, path)
        files = list({info.path: info for info in _matches(pattern, filesystem)}.values())
    else:
        raise FileNotFoundError(f"{shown(path)} does not exist. Check the path.")
    if not files:
        raise FileNotFoundError(
            f"No data file {'is in' if found else 'matches'} {shown(path)}. Check the path; "
            "hidden, _*, index and metadata files are left out unless named in full."
        )
    return sorted(files, key=lambda info: natural_key(info.path))


def natural_key(path: str) -> tuple[str, str]:
    """Sorts part-2 before part-10."""
    parts = _DIGITS.split(path)
    parts[1::2] = [digits.zfill(20) for digits in parts[1::2]]
    return "".join(parts), path


def shard_name(base: str, index: int, count: int, suffix: str = "") -> str:
    width = max(5, len(str(count)))
    return f"{base}-{index:0{width}}-of-{count:0{width}}{suffix}"


def describe_all(paths: Iterable[str], filesystem: FileSystem) -> list[Info | None]:
    listed = list(paths)
    if listed and is_url(listed[0]):
        return map_parallel(filesystem.info, listed, threads=16)
    return [filesystem.info(path) for path in listed]


def _glob_of(spec: str | os.PathLike[str], path: str) -> str:
    """The pattern, with any brackets in the working folder's own name made literal."""
    if is_url(path) or os.path.isabs(os.path.expanduser(spec)):
        return path
    here = re.sub(r"([*?[])", r"[\1]", os.getcwd())
    return os.path.normpath(os.path.join(here, spec))


def _shards(base: str, count: int, suffix: str, filesystem: FileSystem) -> list[Info]:
    paths = [shard_name(base, index, count, suffix) for index in range(count)]
    found = describe_all(paths, filesystem)
    missing = [path for path, info in zip(paths, found, strict=True) if info is None]
    if missing:
        raise FileNotFoundError(
            f"{len(missing)} of the {count} shards of {shown(base)}@{count}{suffix} are missing, "
            f"such as {shown(missing[0])}. Copy them, or name the ones you have with a glob."
        )
    return [info for info in found if info]


def _matches(pattern: str, filesystem: FileSystem) -> Iterator[Info]:
    # Only the parts that a wildcard chose can be hidden or private.
    fixed = re.split(r"[*?[]", pattern, maxsplit=1)[0]
    depth = fixed.count("/") + (posixpath.basename(fixed)[:1] in ("_", "."))
    listing = {
        path: info
        for path, info in filesystem.glob(pattern).items()
        if not any(part.startswith(("_", ".")) for part in path.split("/")[depth:])
    }
    return _walk(listing, filesystem, set(), are_names_checked=True)


def _walk(
    listing: dict[str, Info | None],
    filesystem: FileSystem,
    seen: set[str],
    are_names_checked: bool = False,
) -> Iterator[Info]:
    wanted = {}
    for path, info in listing.items():
        name = path.rstrip("/").rpartition("/")[2].lower()
        is_private = not are_names_checked and name.startswith(("_", "."))
        if not (is_private or name.endswith(_METADATA_SUFFIXES) or name in _METADATA_NAMES):
            wanted[path] = info
    undescribed = [path for path, info in wanted.items() if info is None]
    wanted.update(zip(undescribed, describe_all(undescribed, filesystem), strict=True))
    for path, info in sorted(wanted.items()):
        if info is None:
            raise FileNotFoundError(f"{shown(path)} was listed but is gone. Try again.")
        if not info.is_folder:
            yield info
        elif (identity := _identity(path)) not in seen:  # Links may form a loop.
            seen.add(identity)
            yield from _walk(filesystem.children(path), filesystem, seen)


def _identity(folder: str) -> str:
    return folder.rstrip("/") if is_url(folder) else os.path.realpath(folder)
