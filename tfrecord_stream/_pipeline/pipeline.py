"""`Pipeline`: files or a mix of other pipelines, and a list of steps. Every front end reads one."""

from __future__ import annotations

import functools
import math
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from .._core.cached import cached_property
from .._core.features import as_given
from .._core.tuning import Tuning
from .._order.keyed import Use
from .._order.spec import OrderSpec
from .._order.state import Marks, lane_name
from .options import Options
from .references import can_refer, held_per_record
from .source import Source
from .steps.base import Step
from .steps.batch import Batch
from .steps.flat_map import FlatMap
from .steps.map import Map
from .steps.unroll import Unroll
from .tables.base import NUMPY, Tensors

if TYPE_CHECKING:
    from .mix import Mix


@dataclass(frozen=True, eq=False)
class Pipeline:
    """It holds no open file, thread or position. A `Pass` reads it from a `State`."""

    source: Source | Mix
    steps: tuple[Step, ...] = ()
    tensors: Tensors = NUMPY
    # Inside a mix: the names that lead to it, and its first file's number among all the files.
    path: tuple[str, ...] = ()
    first_file: int = 0

    @property
    def options(self) -> Options:
        return self.source.options

    @property
    def tuning(self) -> Tuning:
        return self.source.tuning

    @property
    def is_endless(self) -> bool:
        return self.options.stop == "never"

    @property
    def is_batched(self) -> bool:
        return any(step.makes_batches for step in self.steps)

    @property
    def batch_size(self) -> int | None:
        return next((step.size for step in self.steps if isinstance(step, Batch)), None)

    @property
    def is_by_length(self) -> bool:
        return self.is_batched and self.batch_size is None

    @property
    def is_plain(self) -> bool:
        """Whether each row is a record of its own files."""
        return isinstance(self.source, Source) and not self.window_steps

    @cached_property
    def window_steps(self) -> tuple[Step, ...]:
        """Those up to the last that changes the number of rows. The rest run on batches."""
        last = max((n for n, step in enumerate(self.steps, 1) if step.changes_count), default=0)
        return self.steps[:last]

    @cached_property
    def row_bytes(self) -> int:
        size = self.source.record_bytes
        return functools.reduce(lambda size, step: step.row_bytes(size), self.window_steps, size)

    @cached_property
    def episode_bytes(self) -> int | None:
        """If it unrolls its own records, what one of them takes in a window."""
        kinds = [type(step) for step in self.window_steps]
        if Unroll not in kinds or not isinstance(source := self.source, Source):
            return None
        return held_per_record(source, can_refer(source))

    @cached_property
    def default_bytes(self) -> int:
        """What the defaults of its own features take in a record that lacks them all."""
        features = getattr(self.source, "selection", None)
        typed = map(as_given, features.values()) if isinstance(features, dict) else ()
        return sum(
            (len(f.default) if isinstance(f.default, bytes) else 8)
            * math.prod(filter(None, f.shape))
            for f in typed
            if f.default is not None
        )

    @cached_property
    def has_maps(self) -> bool:
        """Whether functions make what its windows hold, so that only they can tell its size."""
        return any(map(_is_map, self.window_steps)) or any(
            each.has_maps or (bool(self.window_steps) and any(map(_is_map, each.steps)))
            for each in self.streams.values()
        )

    @cached_property
    def learnt(self) -> deque[tuple[OrderSpec, OrderSpec, Marks]]:
        """The latest orders that this process has read, each also with its lengths and marks.

        They only save reading again.
        """
        return deque(maxlen=2)

    @property
    def streams(self) -> Mapping[str, Pipeline]:
        return {} if isinstance(self.source, Source) else self.source.streams

    @cached_property
    def sources(self) -> list[Source]:
        if isinstance(self.source, Source):
            return [self.source]
        return [source for stream in self.streams.values() for source in stream.sources]

    @property
    def record_keys(self) -> set[str]:
        return {key for source in self.sources if (key := source.options.record_key)}

    @property
    def file_count(self) -> int:
        return sum(len(source.catalog) for source in self.sources)

    @property
    def title(self) -> str:
        """What starts a message about it."""
        return f"stream {'/'.join(self.path)!r}, " if self.path else ""

    def within(self, name: str, first_file: int) -> Pipeline:
        """Itself as a stream of a mix."""
        source = self.source
        if not isinstance(source, Source):
            inner = {key: each.within(name, first_file) for key, each in source.streams.items()}
            source = replace(source, streams=inner)
        path, first = (name, *self.path), first_file + self.first_file
        return Pipeline(source, self.steps, self.tensors, path, first)

    def everything(self) -> Iterator[Pipeline]:
        """Itself and the streams inside it."""
        yield self
        for stream in self.streams.values():
            yield from stream.everything()

    def walk(self, order: OrderSpec) -> Iterator[tuple[Pipeline, OrderSpec]]:
        """Itself and the streams inside it that the order has too, each with its own order."""
        yield self, order
        for name, stream in self.streams.items():
            if name in order.streams:
                yield from stream.walk(order.streams[name])

    def lane_name(self, lane: int) -> str:
        return lane_name(self.path, lane)

    def key(self, order: OrderSpec, use: Use, *parts: int) -> int:
        return order.key_at(self.path, use, *parts)

    def require_complete(self) -> None:
        """Refuses what a later step could still have put right."""
        if self.options.last_batch == "pad" and not self.is_batched:
            raise ValueError(
                'last_batch="pad" needs batches. Pass batch_size to the stream, or call batch().'
            )


def _is_map(step: Step) -> bool:
    return isinstance(step, Map | FlatMap)
