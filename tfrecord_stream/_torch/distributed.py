"""Finds this process's rank, as late as possible and without any collective call."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import Any

import torch.distributed as distributed
from torch.utils.data import get_worker_info

from .._core.errors import ConfigError
from .._core.machine import LAUNCHERS, number_in
from .._core.warn import warn
from .._pipeline.options import Options, ReaderId
from .internals import is_split_by_accelerate, running_xla
from .ipc.shared_epoch import MOST_WORKERS, is_spawning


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
        found = self._detect()
        uses_accelerate = bool(found and found[1] > 1 and is_split_by_accelerate())
        return dict(vars(Ranks(self.given, found, uses_accelerate)))

    def find(self) -> tuple[int, int]:
        """The rank and the number of ranks."""
        return self._detect() or (0, 1)

    def for_pass(self) -> tuple[int, int]:
        """Like `find`, when it is too late for a process group to appear."""
        if found := self._detect():
            return found
        worker = get_worker_info()
        launched = [(rank, size) for rank, size in LAUNCHERS if number_in(size) > 1]
        if launched and not (worker and worker.id):
            rank, size = launched[0]
            warn(
                f"{size} says that {number_in(size)} processes were started, but there is no "
                "process group, so each of them reads all the records. To divide them, call "
                "torch.distributed.init_process_group() first, or give the stream "
                f'rank=int(os.environ["{rank}"]), world_size=int(os.environ["{size}"]). If the '
                "processes are independent, pass rank=0, world_size=1."
            )
        return 0, 1

    def reader(self, found: tuple[int, int] | None = None) -> ReaderId:
        (rank, ranks), worker = found or self.for_pass(), get_worker_info()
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

    def _detect(self) -> tuple[int, int] | None:
        if self.given:
            return self.given
        if distributed.is_available() and distributed.is_initialized():
            return distributed.get_rank(), distributed.get_world_size()
        if self.parents and get_worker_info():
            return self.parents
        if xla := running_xla():
            if xla.is_spmd():  # One process feeds all the devices of its host.
                return xla.process_index(), xla.process_count()
            if xla.world_size() > 1:
                return xla.global_ordinal(), xla.world_size()
        rank, ranks = os.environ.get("RANK", ""), os.environ.get("WORLD_SIZE", "")
        return _checked(int(rank), int(ranks)) if rank.isdecimal() and ranks.isdecimal() else None


def _checked(rank: Any, ranks: Any) -> tuple[int, int]:
    Options(rank=rank, world_size=ranks)
    return int(rank), int(ranks)
