"""The seed of a dataset that was given none. All readers that divide a pass must share it."""

from __future__ import annotations

from collections import Counter

from torch.utils.data import get_worker_info

from ..._core.draws import derive
from .._job import seed_or_random

_built_in_worker: Counter[str] = Counter()


def default_seed(name: str, world_size: int | None) -> int:
    """`name` tells this dataset from others that a worker builds."""
    if world_size is not None and world_size > 1:
        return 0  # Ranks build their datasets apart, and have nothing else in common.
    if worker := get_worker_info():
        # So do workers, but they have their loader's base seed. Persistent ones keep it, so the
        # count tells their passes apart.
        _built_in_worker[name] += 1
        return derive(worker.seed - worker.id, _built_in_worker[name])
    return seed_or_random(None)
