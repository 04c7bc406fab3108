"""Lets the ranks divide work of which each needs all the results, such as a dry run."""

from __future__ import annotations

import functools
import json
import random
import time
from collections.abc import Callable, Mapping
from typing import Any

from ..._pipeline.sharing import ALONE, Share, Work
from .identity import digest
from .store import Notes

_POLL_SECONDS = 0.05


class AmongRanks(Share):
    """Each does its own pieces. It then does those of others, but only until their note comes."""

    def __init__(
        self,
        connect: Callable[[], Notes | None],
        key: Callable[[], str],
        rank: int,
        ranks: int,
        within: Share,
    ) -> None:
        """The rank's own readers share `within` it, and only one of them has to `connect`."""
        self._connect, self._key, self._rank, self._within = connect, key, rank, within
        self.ranks = ranks

    def results(self, topic: Any, work: Work) -> Mapping[str, Any]:
        own = list(work)[self._rank % self.ranks :: self.ranks]
        if self._within is ALONE:
            return self._exchange(topic, work, own, None)
        done = self._within.results(topic, {name: work[name] for name in own})
        rest = dict(work) | {name: functools.partial(_given, each) for name, each in done.items()}
        exchange = functools.partial(self._exchange, topic, rest, own)
        found: Mapping[str, Any] = self._within.results(topic, {"all": exchange})["all"]
        return found

    def _exchange(self, topic: Any, work: Work, own: list[str], _: object) -> Mapping[str, Any]:
        if (notes := self._connect()) is None:
            return ALONE.results(topic, work)
        key, found = f"{self._key()}/{digest([topic, list(work)])}", dict[str, bytes]()
        # Ranks that are done early should not all help with the same piece.
        for turn, name in enumerate(own + random.Random(self._rank).sample(list(work), len(work))):
            if name not in found:
                new = list(set(notes.lines(key)) - found.keys())
                found.update(zip(new, notes.get([f"{key}/{each}" for each in new]), strict=False))
            if name in found:
                continue
            result = work[name](None if turn < len(own) else _watching(notes, f"{key}/{name}"))
            if result is None and (values := notes.get([f"{key}/{name}"])):
                found[name] = values[0]
                continue
            # The first result stays, so that all ranks have the same.
            text = json.dumps(work[name](None) if result is None else result)
            found[name] = notes.put_first(f"{key}/{name}", text.encode())
            notes.add_line(key, name)
        return {name: json.loads(found[name]) for name in work}


def _given(result: Any, _: object) -> Any:
    return result


def _watching(notes: Notes, key: str) -> Callable[[], bool]:
    asked = time.monotonic()

    def has_come() -> bool:
        nonlocal asked
        if time.monotonic() < asked + _POLL_SECONDS:
            return False
        asked = time.monotonic()
        return notes.has(key)

    return has_come
