"""One stream of a pipeline's tree, together with its order in a pass."""

from __future__ import annotations

import dataclasses
import itertools
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeAlias
from urllib.parse import quote

from ..._core.cached import cached_property
from ..._order.keyed import Use
from ..._order.row_order import StreamOrder
from ..chain import Chain, Mix
from ..steps.base import Context, Step, named
from ..steps.merge import Merge, Within

Steps: TypeAlias = list[tuple[Step, Context]]


@dataclass(frozen=True)
class Node:
    chain: Chain
    order: StreamOrder
    # The names that lead to it through mixes.
    path: tuple[str, ...] = ()
    # Its first file's number among those of all the sources.
    first_file: int = 0

    @cached_property
    def streams(self) -> dict[str, Node]:
        """Of a mix, those that both the pipeline and the order have."""
        found, first_file = {}, self.first_file
        for name, chain in self.chain.streams.items():
            if name in self.order.streams:
                found[name] = Node(chain, self.order.streams[name], (*self.path, name), first_file)
            first_file += sum(len(source.catalog) for source in chain.sources())
        return found

    @property
    def is_mix(self) -> bool:
        return isinstance(self.chain.source, Mix)

    @property
    def title(self) -> str:
        """What starts a message about it."""
        return f"stream {'/'.join(self.path)!r}, " if self.path else ""

    def walk(self) -> Iterator[Node]:
        yield self
        for stream in self.streams.values():
            yield from stream.walk()

    def following(self, order: StreamOrder) -> Node:
        return dataclasses.replace(self, order=order)

    def lane_name(self, lane: int) -> str:
        return "/".join([*(quote(name, safe="") for name in self.path), str(lane)])

    def key(self, use: Use, *parts: int) -> int:
        """Streams with one seed still draw different numbers."""
        return self.order.spec.key(use, *parts, *(zlib.crc32(n.encode()) for n in self.path))

    def window_steps(self, context: Context) -> Steps:
        own = self._own_steps(context)[: len(self.chain.window_steps)]
        return own and self._merging(context) + own

    def later_steps(self, context: Context) -> Steps:
        """What is left to do to the rows that its lanes give."""
        own = self._own_steps(context)[len(self.chain.window_steps) :]
        return own if self.chain.window_steps else self._merging(context) + own

    def _own_steps(self, context: Context) -> Steps:
        return named(self.chain.steps, dataclasses.replace(context, key=self.key), self.title)

    def _merging(self, context: Context) -> Steps:
        if not isinstance(mix := self.chain.source, Mix):
            return []
        names, staged = tuple(mix.streams), []
        for name, stream in self.streams.items():
            # The streams' steps go side by side, so that those that run ahead do so together.
            stage = 0
            steps = stream.later_steps(context)
            for is_parallel, own in itertools.groupby(steps, key=lambda each: each[0].is_parallel):
                stage += stage % 2 == is_parallel
                staged += [(stage, Within(names.index(name), step), c) for step, c in own]
        merge = Merge(names, mix.source_key), dataclasses.replace(context, name=f"{self.title}mix")
        return [*((step, c) for _, step, c in sorted(staged, key=lambda each: each[0])), merge]
