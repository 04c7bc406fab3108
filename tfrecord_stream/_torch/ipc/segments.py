"""Shared memory that a worker uses again once the training process has dropped the batch in it.

Fresh shared pages cost more than parsing a batch does. A segment's first byte says whether it is in
use: the worker sets it, and the receiver clears it when the last tensor on the segment is gone.
"""

from __future__ import annotations

import os
import weakref

import numpy as np
import torch
from numpy.typing import NDArray

from ..internals import shared_bytes

_HEADER = 64
# A segment beyond these is forgotten by its worker, and freed with the batch that is in it.
_MOST_KEPT = 8

_kept: list[torch.Tensor] = []
_forks = 0


def take(size: int) -> torch.Tensor | None:
    """In a worker: a segment for `size` bytes, or None if shared memory is full."""
    for index, segment in enumerate(_kept):
        if not segment.numpy()[0] and size <= len(segment) - _HEADER <= 2 * size:
            del _kept[index]
            break
    else:
        try:
            # A little extra lets batches of varying size fit.
            segment = shared_bytes(_HEADER + size + size // 16)
        except RuntimeError:
            return None
    segment.numpy()[0] = 1
    _kept[:] = [*_kept[1 - _MOST_KEPT :], segment]
    return segment


def contents(segment: torch.Tensor) -> NDArray[np.uint8]:
    return segment.numpy()[_HEADER:]


def receive(segment: torch.Tensor) -> NDArray[np.uint8]:
    """The contents, which stay unchanged for as long as anything views them."""
    viewed = segment.numpy()
    weakref.finalize(viewed, _give_back, segment, _forks).atexit = False
    return viewed[_HEADER:]


def _give_back(segment: torch.Tensor, forks_at_arrival: int) -> None:
    if forks_at_arrival == _forks:  # Otherwise another process may still hold the batch.
        segment.numpy()[0] = 0


def _note_fork() -> None:
    global _forks
    _forks += 1


os.register_at_fork(before=_note_fork, after_in_child=_kept.clear)
