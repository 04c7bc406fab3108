"""The `files` argument: sources with their weights, each a list of files."""

from __future__ import annotations

import math
import numbers
import os
import re
import warnings
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

from .._errors import UnfitError
from .filesystem import FileSystem
from .info import Info
from .paths import expand, normalise, split
from .remote import is_url, shown
from .tfds_info import read_splits

Path: TypeAlias = str | os.PathLike[str]
Files: TypeAlias = Path | Iterable[Path] | Mapping[Any, float]

_SPLIT = re.compile(r"(?<![a-z])(train|val|eval|dev|test)(?:ing|id|idation)?(?![a-z])")


def list_sources(files: Files, filesystem: FileSystem) -> tuple[list[list[Info]], list[float]]:
    """The files and the weight of each source. Sources of weight 0 are not even looked at."""
    weighted = list(files.items()) if isinstance(files, Mapping) else [(files, 1.0)]
    for name, weight in weighted:
        if not isinstance(weight, numbers.Real) or not 0 <= float(weight) < math.inf:
            raise ValueError(f"The weight of {name} is {weight!r}. Use a finite number, 0 or more.")
    weighted = [(name, float(weight)) for name, weight in weighted if weight]
    if not weighted:
        raise ValueError("No source has a weight above 0. Give at least one a positive weight.")
    sources = [_list_source(name, filesystem) for name, _ in weighted]
    path, times = Counter(info.path for infos in sources for info in infos).most_common(1)[0]
    if times > 1:
        warnings.warn(
            f"{shown(path)} is named {times} times in files, so its records come {times} times in "
            "each pass. If that is not meant, make the patterns distinct.",
            stacklevel=4,
        )
    return sources, [weight for _, weight in weighted]


def _list_source(source: Any, filesystem: FileSystem) -> list[Info]:
    is_single = isinstance(source, str | bytes | os.PathLike) or not isinstance(source, Iterable)
    specs = [source] if is_single else list(source)
    if not specs:
        raise ValueError("The list of files is empty. Check the pattern that made it.")
    if wrong := [spec for spec in specs if not isinstance(spec, str | bytes | os.PathLike)]:
        raise TypeError(f"{wrong[0]!r} is not a path. Name files, folders, globs or URLs.")
    if isinstance(source, set | frozenset):  # Each rank would see another order.
        specs.sort(key=os.fsdecode)
    infos = []
    for spec in specs:
        found = expand(spec, filesystem)
        if len(found) > 1:
            _check_splits(normalise(spec), found, filesystem)
        infos += found
    return infos


def _check_splits(spec: str, found: list[Info], filesystem: FileSystem) -> None:
    """Training on a folder's validation split by accident gives no other sign."""
    folders = list(dict.fromkeys(split(info.path)[0] for info in found))
    if found[0].path.startswith(spec.rstrip("/") + "/"):
        for folder in folders:
            splits = read_splits(folder, filesystem) or {}
            if len(splits) > 1:
                raise UnfitError(
                    f"{shown(folder)} holds the splits {', '.join(splits)}. "
                    f"Choose one: tfs.tfds({shown(folder)!r}, {next(iter(splits))!r})."
                )
    # Names differ only in their digits, so even 100,000 of them have few forms.
    no_digits = str.maketrans("0123456789", " " * 10)
    shared = len(os.path.commonpath(folders).split("/")) + is_url(spec)
    forms = {info.path.split("/", shared)[-1].translate(no_digits) for info in found}
    names = {tuple(_SPLIT.findall(form.lower())) for form in forms} - {()}
    if len(names) > 1:
        listed = ", ".join(sorted({"/".join(name) for name in names}))
        warnings.warn(
            f"{shown(spec)} seems to hold several splits ({listed}), which are read as one. "
            "Name one split with a glob, or pass a list of globs if you mean them all.",
            stacklevel=6,
        )
