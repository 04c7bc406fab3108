"""Finds this process's rank, as late as possible and without any collective call."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import Any

import torch.distributed as distributed
from torch.utils.data import get_worker_info

from .._core.errors import ConfigError
from .._pipeline.options import Options
from .._pipeline.pipeline import ReaderId
from .internals import is_split_by_accelerate
from .ipc.shared_epoch import MOST_WORKERS
from .ipc.shared_ints import is_spawning


@dataclass
class Ranks:
    given: tuple[int, int] | None = None
    # A spawned worker has no process group, so it is told what its parent found.
    parents: tuple[int, int] | None = None
    parent_uses_accelerate: bool = False

    @classmethod
    def of(cls, rank: int | None, world_size: int | None) -> Ranks:
        return cls(None if rank is None else _checked(rank, world_size))

    def to_plain(self) -> dict[str, Any]:
        if not is_spawning():
            return dict(vars(self))
        found = self.find()
        return dict(vars(Ranks(self.given, found, found[1] > 1 and is_split_by_accelerate())))

    def find(self) -> tuple[int, int]:
        """The rank and the number of ranks."""
        if self.given:
            return self.given
        if distributed.is_available() and distributed.is_initialized():
            return distributed.get_rank(), distributed.get_world_size()
        if self.parents and get_worker_info():
            return self.parents
        rank, ranks = os.environ.get("RANK", ""), os.environ.get("WORLD_SIZE", "")
        return _checked(int(rank), int(ranks)) if rank.isdigit() and ranks.isdigit() else (0, 1)

    def reader(self) -> ReaderId:
        (rank, ranks), worker = self.find(), get_worker_info()
        if ranks > 1 and (is_split_by_accelerate() or (worker and self.parent_uses_accelerate)):
            raise ConfigError(
                f"This stream gives each of {ranks} ranks its own part, and Accelerate would split "
                "that part again, losing the rest",
                remedy=(
                    "Leave the loader out of accelerator.prepare()",
                    "create the stream with rank=0, world_size=1",
                ),
            )
        if worker and worker.num_workers > MOST_WORKERS:
            raise ValueError(f"A stream serves up to {MOST_WORKERS} workers. Lower num_workers.")
        return ReaderId(rank, ranks, *((worker.id, worker.num_workers) if worker else ()))


def _checked(rank: Any, ranks: Any) -> tuple[int, int]:
    Options(rank=rank, world_size=ranks)
    return int(rank), int(ranks)
