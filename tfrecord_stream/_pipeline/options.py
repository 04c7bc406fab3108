"""The checked arguments of a stream, other than its files, features and steps."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, NamedTuple

from .._core.checks import one_of, whole_number
from .._core.features import VALID
from .._core.machine import core_share
from .._order.spec import LastBatch, Shuffle, Stop


class ReaderId(NamedTuple):
    """Which reader this is. A process without DataLoader workers is worker 0 of 1."""

    rank: int = 0
    ranks: int = 1
    worker: int = 0
    workers: int = 1


@dataclass(frozen=True)
class Options:
    """`TFRecordStream` describes them."""

    shuffle: Shuffle = False
    shuffle_buffer: int | None = None
    seed: int = 0
    stop: Stop = "all"
    on_error: Literal["raise", "skip"] = "raise"
    max_errors: int = 100
    count: bool | Literal["auto"] = "auto"
    steps_per_epoch: int | None = None
    last_batch: LastBatch = "smaller"
    rank: int | None = None
    world_size: int | None = None
    lanes: int | None = None
    threads: int | None = None
    record_key: str | None = None

    def __post_init__(self) -> None:
        if (self.rank is None) != (self.world_size is None):
            raise ValueError("Pass rank and world_size together, or neither to detect them.")
        for name, least in [
            ("shuffle_buffer", 1),
            ("steps_per_epoch", 1),
            ("rank", 0),
            ("world_size", 1),
            ("lanes", 1),
            ("threads", 0),
        ]:
            if getattr(self, name) is not None:
                object.__setattr__(self, name, whole_number(name, getattr(self, name), least))
        object.__setattr__(self, "max_errors", whole_number("max_errors", self.max_errors, 0))
        object.__setattr__(self, "seed", whole_number("seed", self.seed, -(1 << 63)))
        object.__setattr__(self, "shuffle", one_of("shuffle", self.shuffle, False, True, "global"))
        object.__setattr__(self, "count", one_of("count", self.count, "auto", True, False))
        one_of("stop", self.stop, "all", "first", "never")
        one_of("last_batch", self.last_batch, "smaller", "drop", "pad")
        one_of("on_error", self.on_error, "raise", "skip")
        if not isinstance(key := self.record_key, str | None) or key in ("", VALID):
            raise TypeError(f"record_key must be the name of a new feature, not {key!r}.")
        if self.rank is not None and self.world_size and self.rank >= self.world_size:
            raise ValueError(
                f"rank is {self.rank}, but must be below world_size, which is {self.world_size}."
            )
        if self.shuffle_buffer and self.shuffle is not True:
            raise ValueError("shuffle_buffer applies only to shuffle=True. Pass that, or drop it.")
        if self.steps_per_epoch and self.stop != "never":
            raise ValueError('steps_per_epoch needs an endless stream. Pass stop="never" too.')

    def threads_for(self, reader: ReaderId) -> int:
        return core_share(reader.ranks, reader.workers) if self.threads is None else self.threads
