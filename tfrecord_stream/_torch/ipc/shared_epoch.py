"""What a stream's copies in DataLoader workers agree on: the epoch, the pass and the losses.

Workers hold copies of a dataset, so shared memory is the only way to reach persistent ones, or to
hear from any. It is unlinked from the start, so nothing is left to clean up.
"""

from __future__ import annotations

import multiprocessing.context
import os
import weakref
from collections.abc import Mapping
from multiprocessing.sharedctypes import RawArray
from typing import Any

import numpy as np
from torch.utils.data import get_worker_info

from ..._core.arrays import Ints
from ..._core.system import at_fork

MOST_WORKERS = 256
# How many passes can start at the same time, as in zip(loader, loader).
_ROWS = 8
# A setting is an epoch, and the number of passes that had started when it was set.
_SETTING, _EARLIER_SETTING = slice(0, 2), slice(2, 4)
_CHOICES, _COMPLETED, _WARNED, _SKIPPED = range(4, 8)
_SEATS = _SKIPPED + MOST_WORKERS + 1
_TOKEN_BITS = 31
_alive: weakref.WeakSet[SharedEpoch] = weakref.WeakSet()


def is_spawning() -> bool:
    """Whether objects are being pickled for a new process at this moment."""
    return multiprocessing.context.get_spawning_popen() is not None


class SharedEpoch:
    def __init__(self) -> None:
        self._memory, self._owner = RawArray("q", _SEATS + _ROWS * MOST_WORKERS), os.getpid()
        self._joined = 0
        _alive.add(self)

    def to_plain(self) -> dict[str, Any]:
        if is_spawning():  # Never stored, so it may hold the shared memory itself.
            self.detach_if_foreign()
            return {"shared": vars(self)}
        epoch, passes_before = self._cells[_SETTING].tolist()
        passes = self.started - passes_before
        return {"epoch": epoch, "passes": passes, "choices": self.choices, "skipped": self.skipped}

    @classmethod
    def from_plain(cls, plain: Mapping[str, Any]) -> SharedEpoch:
        copied = cls()
        if "shared" in plain:
            vars(copied).update(plain["shared"])
            return copied
        cells = copied._cells
        cells[_SETTING] = plain["epoch"], -plain["passes"]
        cells[_CHOICES], cells[_SKIPPED] = plain["choices"], plain["skipped"]
        return copied

    @property
    def epoch(self) -> int:
        return int(self._cells[_SETTING][0])

    @property
    def choices(self) -> int:
        """How often the epoch was set."""
        return int(self._cells[_CHOICES])

    @property
    def started(self) -> int:
        """How many passes have started, other than a StreamLoader's."""
        return int(self._cells[_SEATS:].max()) >> _TOKEN_BITS

    @property
    def skipped(self) -> int:
        return int(self._cells[_SKIPPED:_SEATS].sum())

    def set_epoch(self, epoch: int, for_pass: int | None = None) -> None:
        """Sets the epoch of the next pass, or of one that has been joined."""
        cells = self._cells
        latest = self.started
        if latest > cells[_SETTING][1]:
            cells[_EARLIER_SETTING] = cells[_SETTING]
        cells[_SETTING] = epoch, latest if for_pass is None else for_pass - 1
        cells[_COMPLETED] = False
        cells[_CHOICES] += 1

    def join(self) -> int:
        """The number of the pass that is starting, from 1: the same in each of its workers.

        Each worker notes the pass and a token in a cell of its own, in one write, so no lock is
        needed. DataLoader gives the workers of a pass one base seed, which makes the token.
        """
        worker = get_worker_info()
        self._joined += 1
        seat = worker.id if worker else 0
        # Where seeds repeat, a worker that the last pass lacked would seem late for that one.
        base = worker.seed - worker.id + (worker.num_workers << 20) if worker else 0
        token = (self._joined + base) % (1 << _TOKEN_BITS)
        seats = self._cells[_SEATS:].reshape(_ROWS, MOST_WORKERS)
        numbers, tokens = divmod(seats, 1 << _TOKEN_BITS)
        row = token % _ROWS
        number = int(numbers[row][tokens[row] == token].max(initial=0))
        if not worker or number <= numbers[row, seat]:
            number = int(numbers.max()) + 1
        seats[row, seat] = number << _TOKEN_BITS | token
        return number

    def epoch_of(self, number: int, *, advances: bool) -> int:
        """A pass's epoch: the one set before it began, plus the passes since if it `advances`."""
        epoch, passes = self._cells[_SETTING].tolist()
        if number <= passes:  # This worker is late, and the others have started without it.
            epoch, passes = self._cells[_EARLIER_SETTING].tolist()
        return int(epoch + advances * max(0, number - 1 - passes))

    def note_completed(self) -> None:
        self._cells[_COMPLETED] = True

    def is_first_repeat(self) -> bool:
        """True once: when a pass starts after a whole one, with no `set_epoch` between."""
        cells = self._cells
        is_first = bool(cells[_COMPLETED] and not cells[_WARNED])
        cells[_WARNED] |= is_first
        return is_first

    def note_skipped(self) -> None:
        worker = get_worker_info()
        self._cells[_SKIPPED + (worker.id + 1 if worker else 0)] += 1

    def detach_if_foreign(self) -> None:
        """Ranks that one parent started must not share epochs, so each takes a copy."""
        if self._owner != os.getpid() and get_worker_info() is None:
            self._memory, self._owner = RawArray("q", self._memory[:]), os.getpid()

    @property
    def _cells(self) -> Ints:
        self.detach_if_foreign()
        return np.frombuffer(self._memory, dtype=np.int64)


def _detach_all() -> None:
    for shared in list(_alive):
        shared.detach_if_foreign()


at_fork(before=_detach_all)
