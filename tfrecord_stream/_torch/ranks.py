"""Finds this process's rank, as late as possible and without any collective call."""

from __future__ import annotations

import os
import sys
from types import FrameType
from typing import Any

import torch.distributed as distributed
from torch.utils.data import get_worker_info

from .._core.checks import whole_number
from .._core.errors import ConfigError
from .._pipeline.engine import ReaderId
from .ipc.shared_epoch import MOST_WORKERS
from .ipc.shared_ints import is_spawning


class Ranks:
    def __init__(self, rank: int | None, world_size: int | None) -> None:
        if (rank is None) != (world_size is None):
            raise ValueError("Pass rank and world_size together, or neither to detect them.")
        self._given = None if rank is None else _checked(rank, world_size)
        # A spawned worker has no process group, so it is told what its parent found.
        self._parents: tuple[int, int] | None = None
        self._parent_uses_accelerate = False

    def __getstate__(self) -> dict[str, Any]:
        told = {"_parents": self.find(), "_parent_uses_accelerate": _is_under_accelerate()}
        return {**self.__dict__, **told} if is_spawning() else self.__dict__

    def find(self) -> tuple[int, int]:
        """The rank and the number of ranks."""
        if self._given:
            return self._given
        if distributed.is_available() and distributed.is_initialized():
            return distributed.get_rank(), distributed.get_world_size()
        if self._parents and get_worker_info():
            return self._parents
        rank, ranks = os.environ.get("RANK", ""), os.environ.get("WORLD_SIZE", "")
        return _checked(int(rank), int(ranks)) if rank.isdigit() and ranks.isdigit() else (0, 1)

    def seat(self) -> ReaderId:
        (rank, ranks), worker = self.find(), get_worker_info()
        if ranks > 1 and (_is_under_accelerate() or (worker and self._parent_uses_accelerate)):
            raise ConfigError(
                f"This stream gives each of {ranks} ranks its own part, and Accelerate would split "
                "that part again, losing the rest. Leave the loader out of accelerator.prepare(), "
                "or create the stream with rank=0, world_size=1."
            )
        if worker and worker.num_workers > MOST_WORKERS:
            raise ValueError(f"A stream serves up to {MOST_WORKERS} workers. Lower num_workers.")
        return (
            ReaderId(rank, ranks, worker.id, worker.num_workers)
            if worker
            else ReaderId(rank, ranks, 0, 1)
        )


def _checked(rank: Any, ranks: Any) -> tuple[int, int]:
    rank, ranks = whole_number("rank", rank, 0), whole_number("world_size", ranks, 1)
    if rank >= ranks:
        raise ValueError(f"rank is {rank}, but must be below world_size, which is {ranks}.")
    return rank, ranks


def _is_under_accelerate() -> bool:
    """Whether a splitting wrapper of Accelerate is iterating, here or where this was forked."""
    frame: FrameType | None = sys._getframe()
    while frame:
        if frame.f_globals.get("__name__") == "accelerate.data_loader":
            wrapper = type(frame.f_locals.get("self")).__name__
            if wrapper in ("IterableDatasetShard", "DataLoaderDispatcher"):
                return True
        frame = frame.f_back
    return False
