"""The `files` argument: sources with their weights, each a list of files."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

from ..._core.checks import checked_weights
from ..._core.errors import ConfigError, error_of
from ..._core.threads import map_parallel
from ..._core.warn import warn
from ..io.filesystem import FileSystem
from ..io.info import FileInfo
from ..io.names import shown, split
from ..metadata.tfds_info import read_splits
from .paths import expand, forms_of, normalise

Path: TypeAlias = str | os.PathLike[str]
Files: TypeAlias = Path | Iterable[Path] | Mapping[Any, float]

_SPLIT = re.compile(r"(?<![a-z])(train|val|eval|dev|test)(?:ing|id|idation)?(?![a-z])")


def list_sources(files: Files, filesystem: FileSystem) -> tuple[list[list[FileInfo]], list[float]]:
    """The files and the weight of each source. Sources of weight 0 are not even looked at."""
    weighted = list(files.items()) if isinstance(files, Mapping) else [(files, 1.0)]
    pairs = zip(weighted, checked_weights(weighted), strict=True)
    weighted = [(name, weight) for (name, _), weight in pairs if weight]
    sources = [_list_source(name, filesystem) for name, _ in weighted]
    path, times = Counter(info.path for infos in sources for info in infos).most_common(1)[0]
    if times > 1:
        warn(
            f"{shown(path)} is named {times} times in files, so its records come {times} times in "
            "each pass. If that is not meant, make the patterns distinct.",
        )
    return sources, [weight for _, weight in weighted]


def _list_source(source: Any, filesystem: FileSystem) -> list[FileInfo]:
    is_single = isinstance(source, str | bytes | os.PathLike) or not isinstance(source, Iterable)
    specs = [source] if is_single else list(source)
    if not specs:
        raise error_of(
            ValueError,
            "The list of files is empty",
            remedy="Check the pattern that made it",
            path=None,
        )
    if wrong := [spec for spec in specs if not isinstance(spec, str | bytes | os.PathLike)]:
        raise error_of(
            TypeError,
            f"{wrong[0]!r} is not a path",
            remedy="Name files, folders, globs or URLs",
            path=None,
        )
    if isinstance(source, set | frozenset):  # Each rank would see another order.
        specs.sort(key=os.fsdecode)
    threads = filesystem.source(os.fsdecode(specs[0])).parallel_lookups
    expanded = map_parallel(lambda spec: expand(spec, filesystem), specs, threads)
    infos = []
    for spec, found in zip(specs, expanded, strict=True):
        if len(found) > 1:
            _check_splits(normalise(spec), found, filesystem)
        infos += found
    return infos


def _check_splits(spec: str, found: list[FileInfo], filesystem: FileSystem) -> None:
    """Training on a folder's validation split by accident gives no other sign."""
    paths = [info.path for info in found]
    folders = list(dict.fromkeys([path.rpartition("/")[0] or "/" for path in paths]))
    is_folder = paths[0].startswith(spec.rstrip("/") + "/")
    tfds_splits = {folder: read_splits(folder, filesystem) or {} for folder in folders}
    for folder, splits in tfds_splits.items():
        if is_folder and len(splits) > 1:
            raise ConfigError(
                f"{shown(folder)} holds the splits {', '.join(splits)}",
                remedy=f"Choose one: tfs.tfds({shown(folder)!r}, {next(iter(splits))!r})",
                path=shown(folder),
            )
    rows = [folder.rstrip("/").split("/") for folder in folders]
    shared = next(
        (n for n, parts in enumerate(zip(*rows, strict=False)) if len(set(parts)) > 1),
        min(map(len, rows)),
    )
    forms = (form.split("/", shared)[-1].lower() for form in forms_of(paths))
    names = {"/".join(_SPLIT.findall(form)) for form in forms} - {""}
    if any(tfds_splits.values()):
        chosen = {split(path)[1] for path in paths}
        every = (pair for splits in tfds_splits.values() for pair in splits.items())
        names = {name for name, shards in every if not chosen.isdisjoint(shards)} or names
    if len(names) > 1:
        listed = ", ".join(sorted(names))
        warn(
            f"{shown(spec)} seems to hold several splits ({listed}), which are read as one. "
            "Name one split with a glob, or pass a list of globs if you mean them all.",
        )
