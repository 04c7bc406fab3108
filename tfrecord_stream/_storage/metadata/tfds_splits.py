"""Which shards of a TFDS folder a split such as "train[:95%]" needs, and which of their records."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

from ..._core.arrays import bounds_of
from ..._core.errors import ConfigError
from ..._core.slices import Slice, parse_split, parse_subset, spans
from ..io.names import shown
from .tfds_info import Splits


class _Piece(NamedTuple):
    shard: str
    first: int
    records: int


def choose_shards(
    splits: Splits,
    split: str,
    subset: str | None,
    folder: str,
    count: Callable[[list[str]], list[int]],
) -> tuple[list[str], str | None]:
    """Their names, and the `subset` of them that gives the records. None if that is all.

    `count` gives the records of shards whose counts are not stored.
    """
    if subset is None and isinstance(split, str) and splits.get(split):
        return list(splits[split]), None
    terms = list(_terms(splits, split, folder))
    stored = {shard: n for name, _ in terms for shard, n in splits[name].items()}
    counts = {shard: n for shard, n in stored.items() if n is not None}
    if unknown := [shard for shard in stored if shard not in counts]:
        is_whole = subset is None and not any("[" in chosen.text for _, chosen in terms)
        if is_whole and len(dict(terms)) == len(terms):
            return list(stored), None
        counts.update(zip(unknown, count(unknown), strict=True))
    pieces = []
    for name, chosen in terms:
        whole = [_Piece(shard, 0, counts[shard]) for shard in splits[name]]
        pieces += _cut(whole, [chosen], f"the split {name!r}")
    if subset is not None:
        pieces = _cut(pieces, parse_subset(subset), f"the split {split!r}")
    if not pieces:
        within = f" with subset={subset!r}" if subset else ""
        raise ConfigError(
            f"{shown(folder)} has no record in {split!r}{within}",
            remedy="Choose a wider slice",
            path=shown(folder),
        )
    needed = {piece.shard: counts[piece.shard] for piece in pieces}
    if pieces == [(shard, 0, records) for shard, records in needed.items()]:
        return list(needed), None
    starts = dict(zip(needed, bounds_of(list(needed.values())).tolist(), strict=False))
    places = ((starts[shard] + first, records) for shard, first, records in pieces)
    return list(needed), "+".join(f"[{start}:{start + records}]" for start, records in places)


def _terms(splits: Splits, split: str, folder: str) -> Iterator[tuple[str, Slice]]:
    known = [name for name in splits if splits[name]]
    for name, chosen in parse_split(split):
        if name in known:
            yield name, chosen
        elif chosen.text == "all":
            yield from ((each, chosen) for each in known)
        elif name == "all":
            raise ConfigError(
                f"{chosen.text} is no split, since TFDS does not slice all of them together",
                remedy=f'Pass "all" with subset={chosen.text.removeprefix(name)!r}',
                path=shown(folder),
            )
        else:
            raise ConfigError(
                f"{shown(folder)} has no shards for the split {name!r}",
                remedy=f"Pass one of these: {', '.join(known)}",
                path=shown(folder),
            )


def _cut(pieces: list[_Piece], slices: list[Slice], owner: str) -> list[_Piece]:
    taken = spans(slices, [piece.records for piece in pieces], owner)
    return [
        _Piece(pieces[n].shard, pieces[n].first + first, records) for n, first, records in taken
    ]
