"""The `files` argument: sources with their weights, each a list of files."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from ..._core.checks import checked_weights
from ..._core.errors import error_of
from ..._core.threads import map_parallel
from ..._core.warn import warn
from ..io.filesystem import FileSystem
from ..io.info import FileInfo
from ..io.names import shown
from .data_filter import LeftOut
from .mistakes import MOST_NAMED, Mistake, empty_shards, repeated_files, set_mistakes
from .paths import Found, discover, joined, masked
from .shard_sets import MOST_SHARDS
from .splits import require_one_split

Path: TypeAlias = str | os.PathLike[str]
Files: TypeAlias = Path | Iterable[Path] | Mapping[Any, float]


class ChosenFiles(tuple[str, ...]):
    """Paths that are known to be just the right ones, so that a gap among them means nothing."""


class TableFiles(tuple[Path, ...]):
    """Paths whose folders become columns, so that split=train and split=test stay apart."""

    @classmethod
    def of(cls, files: Path | Iterable[Path]) -> TableFiles:
        _refuse_streams(files)
        specs = _specs(files)
        return cls(sorted(specs, key=os.fsdecode) if isinstance(files, set | frozenset) else specs)


def list_sources(files: Files, filesystem: FileSystem) -> tuple[list[list[FileInfo]], list[float]]:
    """The files and the weight of each source. Sources of weight 0 are not even looked at."""
    weighted = list(files.items()) if isinstance(files, Mapping) else [(files, 1.0)]
    for pair in weighted:
        _refuse_streams(*pair)
    weights = checked_weights((_described(name), weight) for name, weight in weighted)
    pairs = zip(weighted, weights, strict=True)
    sources = [_list_source(name, filesystem) for (name, _), weight in pairs if weight]
    found = joined(sources)
    mistakes = set_mistakes(found, filesystem)
    refuse(mistakes)
    for search in found.searches:
        require_one_split(search, filesystem, isinstance(files, TableFiles))
    warn_of(found, mistakes, filesystem)
    return [each.files for each in sources], list(filter(None, weights))


def refuse(mistakes: Sequence[Mistake]) -> None:
    """Raises the first that cannot be meant."""
    for mistake in mistakes:
        if not mistake.may_be_meant:
            raise mistake.error


def warn_of(found: Found, mistakes: Sequence[Mistake], filesystem: FileSystem) -> None:
    """Of whatever may lose or repeat records."""
    for mistake in mistakes[:MOST_NAMED]:
        warn(str(mistake.error))
    if more := len(mistakes[MOST_NAMED:]):
        warn(f"{more:,} more sets of shards have such faults. `tfrecord-stream verify` lists all.")
    if doubtful := [each for each in found.left_out if each.may_be_data]:
        warn(
            f"Left out, but may be data: {listed(doubtful)}. To read one, name it in full. "
            "Otherwise move it away, or use a glob that does not match it."
        )
    for message in (*empty_shards(found.files, filesystem), *repeated_files(found.files)):
        warn(message)


def listed(left_out: Sequence[LeftOut]) -> str:
    every = (f"{shown(path)} ({each.reason})" for each in left_out for path in each.paths)
    more = sum(len(each.paths) for each in left_out) - MOST_NAMED
    return ", ".join(itertools.islice(every, MOST_NAMED)) + f" and {more:,} more" * (more > 0)


def _refuse_streams(*values: object) -> None:
    """By their classes' module, which needs no torch. A stream's raw records look like paths."""
    for value in (each for each in values if not isinstance(each, ChosenFiles | TableFiles)):
        kinds = (*type(value).__mro__, *type(getattr(value, "dataset", None)).__mro__)
        if any(kind.__module__.partition(".")[0] == "tfrecord_stream" for kind in kinds):
            raise error_of(
                TypeError,
                f"files takes paths, but got a {type(value).__name__}",
                remedy='To combine streams, use tfs.mix({"a": a, "b": b}, {"a": 1, "b": 1})',
                path=None,
            )


def _described(value: object) -> str:
    """For a message. A repr could show the password or signature of a URL anywhere inside it."""
    if isinstance(value, str | bytes | os.PathLike):
        return masked(os.fsdecode(value))
    if isinstance(value, list | tuple) and value:
        first = _described(value[0]) if _is_single(value[0]) else "..."
        return f"[{first}{', ...' * (len(value) > 1)}]"
    is_plain = value is None or isinstance(value, int | float)
    return repr(value) if is_plain else f"<{type(value).__name__}>"


def _is_single(source: object) -> bool:
    return isinstance(source, str | bytes | os.PathLike) or not isinstance(source, Iterable)


def _specs(source: Any) -> list[Any]:
    """Checks each as it comes, since an iterable may never end."""
    specs = []
    for spec in [source] if _is_single(source) else itertools.islice(source, MOST_SHARDS + 1):
        if type(spec) is not str and not isinstance(spec, str | bytes | os.PathLike):
            _refuse_streams(spec)
            remedy = "Name files, folders, globs or URLs, in one flat list"
            raise error_of(TypeError, f"{_described(spec)} is not a path", remedy=remedy, path=None)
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
    found = joined(map_parallel(lambda spec: discover(spec, filesystem), specs, threads))
    # Only a list can come from the user's own glob.
    is_exact = _is_single(source) or isinstance(source, ChosenFiles)
    is_exact |= isinstance(source, TableFiles) and len(source) == 1
    return found._replace(named=()) if is_exact else found
