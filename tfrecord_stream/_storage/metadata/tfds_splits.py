"""Which shards of a TFDS folder a split such as "train[:95%]" needs, and which of their records."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import NamedTuple, TypeAlias

from ..._core.arrays import bounds_of
from ..._core.errors import ConfigError
from ..._core.slices import Slice, parse_split, parse_subset, spans
from ..io.names import shown

_Splits: TypeAlias = Mapping[str, Mapping[str, int]]


class _Piece(NamedTuple):
    shard: str
    first: int
    records: int


def choose_shards(
    splits: _Splits, split: str, subset: str | None, folder: str
) -> tuple[list[str], str | None]:
    """Their names, and the `subset` of them that gives the records. None if that is all."""
    if subset is None and isinstance(split, str) and splits.get(split):
        return list(splits[split]), None
    pieces = []
    for name, chosen in _terms(splits, split, folder):
        whole = [_Piece(shard, 0, count) for shard, count in splits[name].items()]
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
    counts = {shard: count for shards in splits.values() for shard, count in shards.items()}
    needed = {piece.shard: counts[piece.shard] for piece in pieces}
    if pieces == [(shard, 0, count) for shard, count in needed.items()]:
        return list(needed), None
    starts = dict(zip(needed, bounds_of(list(needed.values())).tolist(), strict=False))
    places = ((starts[shard] + first, records) for shard, first, records in pieces)
    return list(needed), "+".join(f"[{start}:{start + records}]" for start, records in places)


def _terms(splits: _Splits, split: str, folder: str) -> Iterator[tuple[str, Slice]]:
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
