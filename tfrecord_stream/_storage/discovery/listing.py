"""The `files` argument: sources with their weights, each a list of files."""

from __future__ import annotations

import itertools
import os
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from ..._core.checks import checked_weights
from ..._core.errors import ConfigError, error_of
from ..._core.threads import map_parallel
from ..._core.warn import warn
from ..io.filesystem import FileSystem
from ..io.info import FileInfo
from ..io.names import shown, split
from ..metadata.tfds_info import read_splits
from .braces import find_braces
from .data_filter import LeftOut
from .file_names import by_form
from .globs import has_wildcard
from .paths import Found, discover, joined, normalise
from .shard_sets import MOST_SHARDS, mixed_generations, sets_among

Path: TypeAlias = str | os.PathLike[str]
Files: TypeAlias = Path | Iterable[Path] | Mapping[Any, float]

_MOST_NAMED = 5
_SPLIT = re.compile(r"(?<![a-z])(train|val|eval|dev|test)(?:ing|id|idation)?(?![a-z])")


def list_sources(files: Files, filesystem: FileSystem) -> tuple[list[list[FileInfo]], list[float]]:
    """The files and the weight of each source. Sources of weight 0 are not even looked at."""
    weighted = list(files.items()) if isinstance(files, Mapping) else [(files, 1.0)]
    for pair in weighted:
        _refuse_streams(*pair)
    pairs = zip(weighted, checked_weights(weighted), strict=True)
    weighted = [(name, weight) for (name, _), weight in pairs if weight]
    found = [_list_source(name, filesystem) for name, _ in weighted]
    warn_of(joined(found))
    sources = [each.files for each in found]
    path, times = Counter(info.path for infos in sources for info in infos).most_common(1)[0]
    if times > 1:
        warn(
            f"{shown(path)} is named {times} times in files, so its records come {times} times in "
            "each epoch. If that is not meant, make the patterns distinct.",
        )
    return sources, [weight for _, weight in weighted]


def warn_of(found: Found) -> None:
    """Of whatever may lose or repeat records."""
    for problem in found.problems[:_MOST_NAMED]:
        warn(problem)
    if more := len(found.problems[_MOST_NAMED:]):
        warn(f"{more:,} more sets of shards have such faults. `tfrecord-stream verify` lists all.")
    if doubtful := [each for each in found.left_out if each.may_be_data]:
        warn(
            f"Left out, but may be data: {listed(doubtful)}. To read one, name it in full. "
            "Otherwise move it away, or use a glob that does not match it."
        )


def listed(left_out: Sequence[LeftOut]) -> str:
    every = (f"{shown(path)} ({each.reason})" for each in left_out for path in each.paths)
    more = sum(len(each.paths) for each in left_out) - _MOST_NAMED
    return ", ".join(itertools.islice(every, _MOST_NAMED)) + f" and {more:,} more" * (more > 0)


def _refuse_streams(*values: object) -> None:
    """By their classes' module, which needs no torch. A stream's raw records look like paths."""
    for value in values:
        kinds = (*type(value).__mro__, *type(getattr(value, "dataset", None)).__mro__)
        if any(kind.__module__.partition(".")[0] == "tfrecord_stream" for kind in kinds):
            raise error_of(
                TypeError,
                f"files takes paths, but got a {type(value).__name__}",
                remedy='To combine streams, use tfs.mix({"a": a, "b": b}, {"a": 1, "b": 1})',
                path=None,
            )


def _specs(source: Any) -> list[Any]:
    """Checks each as it comes, since an iterable may never end."""
    is_single = isinstance(source, str | bytes | os.PathLike) or not isinstance(source, Iterable)
    specs = []
    for spec in [source] if is_single else itertools.islice(source, MOST_SHARDS + 1):
        if type(spec) is not str and not isinstance(spec, str | bytes | os.PathLike):
            _refuse_streams(spec)
            remedy = "Name files, folders, globs or URLs"
            raise error_of(TypeError, f"{spec!r:.200} is not a path", remedy=remedy, path=None)
        specs.append(spec)
    if not specs:
        remedy = "Check the pattern that made it"
        raise error_of(ValueError, "The list of files is empty", remedy=remedy, path=None)
    if len(specs) > MOST_SHARDS:
        remedy = 'To repeat them for ever, pass stop="never"'
        raise error_of(
            ValueError, f"files has over {MOST_SHARDS:,} entries", remedy=remedy, path=None
        )
    return specs


def _list_source(source: Any, filesystem: FileSystem) -> Found:
    specs = _specs(source)
    if isinstance(source, set | frozenset):  # Each rank would see another order.
        specs.sort(key=os.fsdecode)
    threads = filesystem.source(os.fsdecode(specs[0])).parallel_lookups
    parts = map_parallel(lambda spec: discover(spec, filesystem), specs, threads)
    for spec, part in zip(specs, parts, strict=True):
        # Braces name their splits on purpose, as a list does.
        if len(part.files) > 1 and not any(each["words"] for each in find_braces(normalise(spec))):
            _check_splits(normalise(spec), part.files, filesystem)
    # A list of files may be a part on purpose. Two generations in it come from the user's own glob.
    singles = [part.files[0].path for part in parts if len(part.files) == 1]
    return joined([*parts, Found([], (), list(mixed_generations(sets_among(singles))))])


def _check_splits(spec: str, found: list[FileInfo], filesystem: FileSystem) -> None:
    """Training on a folder's validation split by accident gives no other sign."""
    paths = [info.path for info in found]
    folders = list(dict.fromkeys([path.rpartition("/")[0] or "/" for path in paths]))
    is_folder = paths[0].startswith(spec.rstrip("/") + "/")
    # name@N or a range cannot take in another split by accident, and may not be allowed to list.
    searched = folders if is_folder or has_wildcard(spec) else []
    tfds_splits = {folder: read_splits(folder, filesystem) or {} for folder in searched}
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
    forms = (group[0].split("/", shared)[-1].lower() for group in by_form(paths))
    names = {"/".join(_SPLIT.findall(form)) for form in forms} - {""}
    if any(tfds_splits.values()):
        chosen = {split(path)[1] for path in paths}
        every = (pair for splits in tfds_splits.values() for pair in splits.items())
        names = {name for name, shards in every if not chosen.isdisjoint(shards)} or names
    if len(names) > 1:
        splits_seen = ", ".join(sorted(names))
        warn(
            f"{shown(spec)} seems to hold several splits ({splits_seen}), which are read as one. "
            "Name one split with a glob, or pass a list of globs if you mean them all.",
        )
