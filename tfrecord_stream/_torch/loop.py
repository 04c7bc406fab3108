"""Follows a loop that no StreamLoader runs, to tell whether it uses up its epoch."""

from __future__ import annotations

import weakref
from collections.abc import Callable

from torch.utils.data import get_worker_info

from .internals import batch_counter, watch_requests
from .ipc.shared_epoch import SharedEpoch


class Loop:
    """One reader's view of it. A loop that takes only one batch is a look.

    A worker judges by the requests that it is sent, and not by how many it has had time to serve,
    so that all ranks come to the same result.
    """

    def __init__(self, shared: SharedEpoch, dataset: object) -> None:
        self._shared, self._turn = shared, shared.join()
        self._count_batches: Callable[[], int] | None = None
        self._first_count = self._latest_request = self._fetched_ahead = 0
        self._is_shutting_down: Callable[[], bool] | None = None
        # Whether `note_item` has anything left to find out.
        self.wants_items = True
        worker = get_worker_info()
        if worker and not shared.is_inherited:  # Workers could not agree.
            self._note_loop()
        elif worker and (is_shutting_down := watch_requests(self._note_request, self._leave)):
            # Inside another dataset, worker 0 may get to this one much later.
            if worker.id and worker.dataset is dataset:
                self._is_shutting_down = is_shutting_down
            self._fetched_ahead = worker.num_workers * shared.prefetch_factor
            self.wants_items = False
        self._end = weakref.finalize(self, shared.note_end, self._turn)

    @property
    def epoch(self) -> int:
        return self._turn.epoch

    @property
    def number(self) -> int:
        return self._turn.number

    def note_item(self) -> None:
        """Before each item. A DataLoader may put many of them into one batch."""
        if self._count_batches is None:
            self._count_batches = batch_counter()
            self._first_count = self._count_batches()
            self._shared.note_look(self._turn)
        elif self._count_batches() != self._first_count:
            self._note_loop()

    def note_end(self) -> None:
        # A worker can get to the end during a look. But after a single batch, no request follows.
        if self._latest_request <= 1:
            self._note_loop()
        elif self._is_shutting_down and self._latest_request < self._fetched_ahead:
            # If this end came before the first batch, DataLoader would send a request for it too.
            self._shared.await_first_batch(self._turn, self._is_shutting_down)
        self._end()

    def resume(self, epoch: int, is_under_way: bool) -> None:
        self._turn = self._shared.resumed(self._turn, epoch, is_under_way)

    def _note_request(self, number: int) -> bool:
        """DataLoader sends one more for each batch that the loop takes. False asks for no more."""
        self._latest_request = number
        if number == self._fetched_ahead:
            self._shared.note_look(self._turn)
        elif number > self._fetched_ahead:
            self._note_loop()
        return number <= self._fetched_ahead

    def _note_loop(self) -> None:
        self._shared.note_loop(self._turn)
        self.wants_items = False

    def _leave(self) -> None:
        self._shared.leave(self._turn)
