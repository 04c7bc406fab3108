"""What a stream's copies in DataLoader workers agree on: the epoch, the pass and the losses.

Workers hold copies of a dataset, so shared memory is the only way to reach persistent ones, or to
hear from any. It is unlinked from the start, so nothing is left to clean up.
"""

from __future__ import annotations

import multiprocessing.context
import os
import secrets
import shutil
import tempfile
import time
import weakref
from collections.abc import Callable, Mapping
from multiprocessing.sharedctypes import RawArray
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from torch.utils.data import get_worker_info

from ..._core.arrays import Ints
from ..._core.system import at_fork
from ..internals import open_loop, prefetch_factor

MOST_WORKERS = 256
# How many passes can start at the same time, as in zip(loader, loader).
_ROWS = 8
# The epoch that was set, and the number of passes that had started by then.
_SETTING = slice(0, 2)
# _LOOKED, _LOOPED and _OPEN hold the number of the latest such pass.
_CHOICES, _NEXT_EPOCH, _LOOKED, _LOOPED, _OPEN, _OPEN_EPOCH = range(2, 8)
# Names for the latest choice and for the latest that a pass took, and the epoch that it replaced.
_CHOICE, _TAKEN, _REPLACED, _EPOCHS = range(8, 12)
_SKIPPED = _EPOCHS + _ROWS
_SEATS = _SKIPPED + MOST_WORKERS + 1
# A seat holds a pass's number, its token, and whether the worker has left it.
_TOKEN_BITS = 31
_LEFT = 1 << (_TOKEN_BITS - 1)
# A worker waits no longer than this for the others.
_PATIENCE_SECONDS = 20
_DEFAULT_PREFETCH_FACTOR = 2
_alive: weakref.WeakSet[SharedEpoch] = weakref.WeakSet()


def is_spawning() -> bool:
    """Whether objects are being pickled for a new process at this moment."""
    return multiprocessing.context.get_spawning_popen() is not None


class Turn(NamedTuple):
    """One reader's part in a pass that no StreamLoader runs."""

    # From 1.
    number: int
    epoch: int
    row: int
    seat: int
    # Whether `set_epoch` chose the epoch.
    is_chosen: bool


class SharedEpoch:
    def __init__(self) -> None:
        self._own(RawArray("q", _SEATS + _ROWS * MOST_WORKERS))
        self._joined = 0
        # A worker is told what only the stack of its parent shows.
        self._prefetch_factor: int | None = None
        self._open_loop: tuple[int, int] | None = None
        # Of the streams that it was made of, with the numbers of their files; and the reverse.
        self._earlier = weakref.WeakKeyDictionary[SharedEpoch, list[range]]()
        self._later = weakref.WeakSet[SharedEpoch]()
        _alive.add(self)

    def __getstate__(self) -> dict[str, Any]:
        """Only for a process that is being spawned."""
        self.detach_if_foreign()
        links = {"_earlier": list(self._earlier.items()), "_later": None}
        seen = {"_prefetch_factor": prefetch_factor(), "_open_loop": open_loop()}
        return {**vars(self), **links, **seen}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _earlier=weakref.WeakKeyDictionary(state["_earlier"]))
        # Nothing else may hold them in this process.
        self._held, self._later = state["_earlier"], weakref.WeakSet()
        for earlier in self._earlier:
            earlier._later.add(self)
        _alive.add(self)

    def to_plain(self) -> dict[str, Any]:
        if is_spawning():  # Never stored, so it may hold the shared memory itself.
            return {"shared": self}
        return {
            "epoch": self.epoch,
            "passes": self.next_epoch - self.epoch,
            "follows_look": self._follows_look,
            "choices": self.choices,
            "skipped": self.skipped,
        }

    @classmethod
    def from_plain(cls, plain: Mapping[str, Any]) -> SharedEpoch:
        if isinstance(shared := plain.get("shared"), SharedEpoch):
            return shared
        copied = cls()
        cells = copied._cells
        # Its past stands as the passes -1 and 0.
        cells[_SETTING], cells[_NEXT_EPOCH] = (plain["epoch"], -1), plain["epoch"] + plain["passes"]
        cells[_LOOKED] = 0 if plain.get("follows_look") else -1
        cells[_LOOPED] = 0 if plain["passes"] and not plain.get("follows_look") else -1
        cells[_CHOICES], cells[_SKIPPED] = plain["choices"], plain["skipped"]
        return copied

    @property
    def epoch(self) -> int:
        """The one that was set last."""
        return int(self._cells[_SETTING][0])

    @property
    def current_epoch(self) -> int:
        """That of the pass that is running, or else of the next."""
        cells = self._cells
        is_open = cells[_OPEN] > max(0, cells[_SETTING][1])
        return int(cells[_OPEN_EPOCH]) if is_open else self.next_epoch

    @property
    def next_epoch(self) -> int:
        cells = self._cells
        return int(max(cells[_NEXT_EPOCH], cells[_REPLACED] * self.is_choice_taken))

    @property
    def is_choice_taken(self) -> bool:
        """Whether the epoch was set on an earlier stream, and a loop over that one came first.

        It was meant for that loop then, as for a validation, and must not take this stream back.
        """
        choice = self._cells[_CHOICE]
        is_pending = bool(choice) and self._is_chosen
        return is_pending and any(each._cells[_TAKEN] == choice for each in self._earlier)

    @property
    def latest_loop(self) -> int:
        """The number of the latest pass that was more than a look."""
        return int(self._cells[_LOOPED])

    @property
    def is_inherited(self) -> bool:
        """In a worker: whether the stream is older than it, so that the others share this."""
        return self._owner != os.getpid()

    @property
    def prefetch_factor(self) -> int:
        """In a worker: that of its DataLoader."""
        return prefetch_factor() or self._prefetch_factor or _DEFAULT_PREFETCH_FACTOR

    @property
    def choices(self) -> int:
        """How often the epoch was set."""
        return int(self._cells[_CHOICES])

    @property
    def has_looped(self) -> bool:
        return self.latest_loop > 0

    @property
    def started(self) -> int:
        """How many passes have started, other than a StreamLoader's."""
        return int(self._cells[_SEATS:].max()) >> _TOKEN_BITS

    @property
    def skipped(self) -> int:
        return int(self._cells[_SKIPPED:_SEATS].sum())

    def set_epoch(self, epoch: int) -> None:
        choice = secrets.randbits(62) + 1
        for each, replaced in [(each, each.next_epoch) for each in (self, *self._later)]:
            cells = each._cells
            cells[_SETTING], cells[_NEXT_EPOCH] = (epoch, each.started), epoch
            cells[_CHOICE], cells[_REPLACED] = choice, replaced
            cells[_CHOICES] += 1

    def take_choice(self) -> None:
        """For a pass that is starting."""
        self._cells[_TAKEN] = self._cells[_CHOICE]

    def follow(self, earlier: SharedEpoch, files: range) -> None:
        """Takes the epochs that are set for `earlier`, and tells it of losses in these files."""
        for each, spans in (earlier, [range(len(files))]), *earlier._earlier.items():
            self._earlier.setdefault(each, []).extend(files[s.start : s.stop] for s in spans)
            each._later.add(self)
        if earlier.choices and not self.choices:
            self.set_epoch(earlier.epoch)

    def join(self) -> Turn:
        """This reader's part in the pass that is starting. All its workers get the same epoch.

        Each worker notes the pass and a token in a cell of its own, in one write, so no lock is
        needed. DataLoader gives the workers of a pass one base seed, which makes the token.
        """
        worker, cells = get_worker_info(), self._cells
        self._joined += 1
        last, self._open_loop = self._open_loop, None
        seat = worker.id if worker else 0
        # These are read before the seats: a worker that has moved them on is then seen among them.
        looked = int(cells[_LOOKED])
        epoch, last_epoch = self.next_epoch, int(cells[_OPEN_EPOCH])
        numbers, tokens = divmod(self._seats & ~_LEFT, 1 << _TOKEN_BITS)
        self.take_choice()

        def find(seed: int) -> tuple[int, int, int]:
            """The token, row and number of the pass with this base seed."""
            # Where seeds repeat, a worker that the last pass lacked would seem late for that one.
            token = (self._joined + seed + (worker.num_workers << 20 if worker else 0)) % _LEFT
            row = token % _ROWS
            return token, row, int(numbers[row][tokens[row] == token].max(initial=0))

        token, row, number = find(worker.seed - worker.id if worker else 0)
        if worker and number > numbers[row, seat]:
            epoch = int(cells[_EPOCHS + row])  # The others have started without it.
        else:
            number = int(numbers.max())
            # The workers of the last pass may still be too busy to have seen how far it went.
            if worker and last and find(last[0])[2] == number > max(0, cells[_SETTING][1]):
                turn = Turn(number, last_epoch, row, seat, is_chosen=False)
                if last[1] > 1 or number > looked > max(cells[_SETTING][1], cells[_LOOPED]):
                    epoch = last_epoch + 1
                (self.note_loop if last[1] > 1 else self.note_look)(turn)
            number, cells[_EPOCHS + row] = number + 1, epoch
        self._seats[row, seat] = number << _TOKEN_BITS | token
        if not seat:
            cells[_OPEN_EPOCH], cells[_OPEN] = epoch, number
        return Turn(number, epoch, row, seat, is_chosen=self._is_chosen)

    def note_look(self, turn: Turn) -> None:
        """The pass has given one batch. Only after another look does that use up its epoch."""
        # Read first, since another process may be noting the same look.
        follows_look, cells = self._follows_look, self._cells
        if self._is_undecided(turn):
            if follows_look:
                cells[_NEXT_EPOCH] = turn.epoch + 1
            cells[_LOOKED] = turn.number

    def note_loop(self, turn: Turn) -> None:
        """The pass is more than a look."""
        cells = self._cells
        if turn.number > max(cells[_SETTING][1], cells[_LOOPED]):
            cells[_NEXT_EPOCH], cells[_LOOPED] = turn.epoch + 1, max(turn.number, cells[_LOOKED])

    def note_end(self, turn: Turn) -> None:
        """Workers end before the loop does, so an epoch that was set stays the current one."""
        cells = self._cells
        if cells[_OPEN] == turn.number and not (turn.is_chosen and get_worker_info()):
            cells[_OPEN] = 0

    def resumed(self, turn: Turn, epoch: int, is_under_way: bool) -> Turn:
        """For a pass that has loaded a state, and that torchdata may drop without reading it."""
        if not turn.seat:
            self._cells[_OPEN_EPOCH] = epoch
            if not turn.is_chosen:
                self._cells[_NEXT_EPOCH] = epoch + is_under_way
        return turn._replace(epoch=epoch)

    def await_first_batch(self, turn: Turn, is_shutting_down: Callable[[], bool]) -> None:
        """Until worker 0 has noted that the loop took it, or has left the pass."""

        def has_left() -> bool:
            first = int(self._seats[turn.row, 0])
            return first >> _TOKEN_BITS >= turn.number and bool(first & _LEFT)

        _wait_for(lambda: not self._is_undecided(turn) or has_left() or is_shutting_down())

    def leave(self, turn: Turn) -> None:
        """A persistent worker's last act in a pass. The others may yet find that it was a loop."""
        seats = self._seats[turn.row]
        seats[turn.seat] |= _LEFT
        _wait_for(
            lambda: (
                self.latest_loop >= turn.number
                or (seats[seats >> _TOKEN_BITS == turn.number] & _LEFT).all()
            )
        )

    def note_skipped(self, file: int) -> None:
        worker = get_worker_info()
        earlier = [each for each, own in self._earlier.items() if any(file in s for s in own)]
        for each in self, *earlier:
            each._cells[_SKIPPED + (worker.id + 1 if worker else 0)] += 1

    def detach_if_foreign(self) -> None:
        """Ranks that one parent started must not share epochs, so each takes a copy."""
        if self._owner != os.getpid() and get_worker_info() is None:
            self._own(RawArray("q", self._memory[:]))

    def _own(self, memory: Any) -> None:
        self._memory, self._owner = memory, os.getpid()
        # For what its workers tell each other. The first that needs it makes it.
        self.folder = Path(tempfile.gettempdir(), f"tfrecord-stream-{secrets.token_hex(16)}")
        weakref.finalize(self, _remove, self.folder, self._owner)

    def _is_undecided(self, turn: Turn) -> bool:
        cells = self._cells
        return bool(turn.number > max(cells[_SETTING][1], cells[_LOOKED], cells[_LOOPED]))

    @property
    def _follows_look(self) -> bool:
        cells = self._cells
        return bool(cells[_LOOKED] > max(cells[_SETTING][1], cells[_LOOPED]))

    @property
    def _is_chosen(self) -> bool:
        """Whether no loop has come since `set_epoch`."""
        return bool(self.choices and self.latest_loop <= self._cells[_SETTING][1])

    @property
    def _seats(self) -> Ints:
        return self._cells[_SEATS:].reshape(_ROWS, MOST_WORKERS)

    @property
    def _cells(self) -> Ints:
        self.detach_if_foreign()
        return np.frombuffer(self._memory, dtype=np.int64)


def _wait_for(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.001)


def _remove(folder: Path, owner: int) -> None:
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)


def _before_fork() -> None:
    last = open_loop()
    for shared in list(_alive):
        shared.detach_if_foreign()
        shared._open_loop = last


at_fork(before=_before_fork)
