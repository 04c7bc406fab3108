"""Divides files among tasks."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

from .._core.slices import Span
from .._storage.index.catalog import Catalog
from .._storage.index.published import find_abridged
from .._storage.io.info import FileInfo
from ._tasks import packed


class _Piece(NamedTuple):
    info: FileInfo
    size: int
    # A part of a file of the catalog of large ones, or None for the whole file.
    span: Span | None = None


def partitions(
    listed: Catalog, index: str | None, limit: int, catalog_of: Callable[..., Catalog]
) -> list[list[dict[str, Any]]]:
    """For each task, in file order, the plain form of its catalogs.

    A task thus neither lists a folder nor reads a manifest, and it notices a file that has changed.
    No data is scanned here: a file without an index is read whole.
    """
    infos = list(map(listed.info, range(len(listed))))
    published = find_abridged(infos, index, listed.filesystem)
    pairs = zip(infos, published, strict=True)
    large = list(dict.fromkeys(i for i, found in pairs if i.size > limit and found.index_path))
    counted = catalog_of(large, count=True, index=index) if large else listed
    numbers = {info: file for file, info in enumerate(large) if counted.has_offsets[file]}
    pieces: list[_Piece] = []
    for info in infos:
        if (file := numbers.get(info)) is None or not (records := counted.records(file)):
            pieces.append(_Piece(info, info.size))
            continue
        parts = min(records, -(-info.size // limit))
        edges = itertools.pairwise(records * part // parts for part in range(parts + 1))
        pieces += [_Piece(info, info.size // parts, Span(file, a, b - a)) for a, b in edges]

    def catalogs(own: list[_Piece]) -> list[dict[str, Any]]:
        made = []
        for is_whole, run in itertools.groupby(own, lambda piece: piece.span is None):
            if is_whole:
                made.append(catalog_of([piece.info for piece in run], count=False))
            else:
                made.append(counted.narrowed([piece.span for piece in run if piece.span]))
        return [each.to_plain(is_for_tasks=True) for each in made]

    runs = packed([piece.size for piece in pieces], limit)
    return [catalogs(pieces[run.start : run.stop]) for run in runs]
