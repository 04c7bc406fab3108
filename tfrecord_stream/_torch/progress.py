"""Where a StreamLoader stands, and where its next pass starts."""

from __future__ import annotations

import dataclasses

from .._order.deal import Deal
from .._reading.checkpoint import Checkpoint
from .._reading.plan import Plan


class Progress:
    """`ranks` and `workers` are passed to each call, because they may be known only late."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._epoch = 0
        # None stands for a fresh start of `_epoch`, whose lanes are still open.
        self._start: Checkpoint | None = None
        self._was_loaded = self._follows_whole_pass = False
        # The pass under way: what it deals, and how many of its steps were delivered.
        self._deal: Deal | None = None
        self._steps = 0

    def here(self, ranks: int, workers: int) -> Checkpoint:
        """The place after the last delivered item."""
        start = self._start or Checkpoint.at_epoch(self._plan, self._epoch, ranks, workers)
        if not (self._deal and self._steps):
            return dataclasses.replace(start, follows_whole_pass=self._follows_whole_pass)
        return Checkpoint(
            start.layout, start.epoch, self._deal.position(self._steps), start.step + self._steps
        )

    def begin(self, ranks: int, workers: int) -> tuple[Checkpoint, Deal]:
        if self._steps:
            self._move_on(ranks, workers)
        self._start = self.here(ranks, workers)
        self._deal = self._start.deal(self._plan, ranks)
        return self._start, self._deal

    def deliver(self, deal: Deal, step: int, ranks: int, workers: int) -> None:
        if deal is self._deal:  # Not a pass that was replaced meanwhile.
            self._steps, self._was_loaded = step + 1, False
            if self._steps == deal.steps:
                self.finish(deal, ranks, workers)

    def finish(self, deal: Deal, ranks: int, workers: int) -> None:
        if deal is self._deal:
            self._move_on(ranks, workers)
            self._follows_whole_pass = True

    def load(self, checkpoint: Checkpoint) -> None:
        self._reset(checkpoint.epoch, checkpoint)
        self._was_loaded, self._follows_whole_pass = True, checkpoint.follows_whole_pass

    def set_epoch(self, epoch: int, ranks: int, workers: int) -> bool:
        """False if the loaded state has that very epoch behind it, so that nothing is left."""
        if self._was_loaded and epoch == self._epoch:
            return True
        if self._was_loaded and self._follows_whole_pass and epoch == self._epoch - 1:
            return False
        if self._plan.options.steps_per_epoch and self._start:
            # One endless order runs through all the epochs, so it goes on where it can.
            if epoch == self._epoch + 1 and (self._steps or self._start.step):
                self._move_on(ranks, workers)
            if epoch == self._epoch and not self._steps:
                return True
        self._reset(epoch, None)
        return True

    def _move_on(self, ranks: int, workers: int) -> None:
        options = self._plan.options
        if options.stop != "never":
            self._reset(self._epoch + 1, None)
            return
        here, epoch = self.here(ranks, workers), self._epoch + bool(options.steps_per_epoch)
        self._reset(epoch, Checkpoint(here.layout, epoch, here.position))

    def _reset(self, epoch: int, start: Checkpoint | None) -> None:
        self._epoch, self._start, self._deal, self._steps = epoch, start, None, 0
        self._was_loaded = self._follows_whole_pass = False
