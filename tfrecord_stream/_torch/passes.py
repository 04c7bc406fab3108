"""What a stream's copies in DataLoader workers agree on: the epoch, the pass and the losses."""

from __future__ import annotations

from torch.utils.data import get_worker_info

from .board import Board

MOST_WORKERS = 256
# How many passes can start at the same time, as in zip(loader, loader).
_ROWS = 8
_EPOCH, _EPOCH_WRITES, _PASSES_BEFORE_EPOCH, _COMPLETED, _WARNED, _SKIPPED = range(6)
_SEATS = _SKIPPED + MOST_WORKERS + 1
_TOKEN_BITS = 31


class Passes:
    def __init__(self) -> None:
        self._board = Board(_SEATS + _ROWS * MOST_WORKERS)
        self._joined = 0

    @property
    def epoch(self) -> int:
        return int(self._board.cells[_EPOCH])

    @property
    def epoch_writes(self) -> int:
        return int(self._board.cells[_EPOCH_WRITES])

    @property
    def skipped(self) -> int:
        return int(self._board.cells[_SKIPPED:_SEATS].sum())

    def set_epoch(self, epoch: int, for_pass: int | None = None) -> None:
        """Sets the epoch of the next pass, or of one that has been joined."""
        cells = self._board.cells
        latest = int(cells[_SEATS:].max()) >> _TOKEN_BITS
        cells[_PASSES_BEFORE_EPOCH] = latest if for_pass is None else for_pass - 1
        cells[_EPOCH], cells[_COMPLETED] = epoch, False
        cells[_EPOCH_WRITES] += 1

    def join(self) -> int:
        """The number of the pass that is starting, from 1: the same in each of its workers.

        Each worker notes the pass and a token in a cell of its own, in one write, so no lock is
        needed. DataLoader gives the workers of a pass one base seed, which makes the token.
        """
        worker = get_worker_info()
        self._joined += 1
        seat = worker.id if worker else 0
        token = (self._joined + (worker.seed - worker.id if worker else 0)) % (1 << _TOKEN_BITS)
        seats = self._board.cells[_SEATS:].reshape(_ROWS, MOST_WORKERS)
        numbers, tokens = divmod(seats, 1 << _TOKEN_BITS)
        row = token % _ROWS
        number = int(numbers[row][tokens[row] == token].max(initial=0))
        if not worker or number <= numbers[row, seat]:
            number = int(numbers.max()) + 1
        seats[row, seat] = number << _TOKEN_BITS | token
        return number

    def since_epoch_was_set(self, number: int) -> int:
        """How many passes came between `set_epoch` and the pass `number`."""
        return max(0, number - 1 - int(self._board.cells[_PASSES_BEFORE_EPOCH]))

    def note_completed(self) -> None:
        self._board.cells[_COMPLETED] = True

    def is_first_repeat(self) -> bool:
        """True once: when a pass starts after a whole one, with no `set_epoch` between."""
        cells = self._board.cells
        is_first = bool(cells[_COMPLETED] and not cells[_WARNED])
        cells[_WARNED] |= is_first
        return is_first

    def add_skipped(self, count: int) -> None:
        worker = get_worker_info()
        self._board.cells[_SKIPPED + (worker.id + 1 if worker else 0)] += count
