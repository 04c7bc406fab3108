"""Where a StreamLoader stands, and where its next pass starts."""

from __future__ import annotations

import dataclasses
from typing import NamedTuple

from .._core.warn import warn
from .._order.schedule import BatchSchedule
from .._pipeline.checkpoint import Checkpoint
from .._pipeline.plan import Plan


class Begun(NamedTuple):
    """A pass that has been started."""

    start: Checkpoint
    deal: BatchSchedule
    # How many setter calls came before it.
    settings: int


class Progress:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._epoch = 0
        # None stands for a fresh start of `_epoch`, whose ranks and workers may be unknown yet.
        self._start: Checkpoint | None = None
        self._was_loaded = self._follows_whole_pass = self._is_next_pass_empty = False
        # The pass under way: what it deals, and how many of its steps were delivered.
        self._deal: BatchSchedule | None = None
        self._steps = self._settings = 0

    def here(self, ranks: int, workers: int) -> Checkpoint:
        """The place after the last delivered item."""
        start = self._start or Checkpoint.at_epoch(self._plan, self._epoch, ranks, workers)
        return self._after_delivered(start)

    def begin(self, ranks: int, workers: int) -> Begun | None:
        """Starts a pass. None if a loaded state has the epoch that was set behind it."""
        if self._is_next_pass_empty:
            self._is_next_pass_empty = False
            return None
        if self._steps:
            self._move_on()
        self._start = self.here(ranks, workers)
        self._deal = self._start.deal(self._plan, ranks)
        return Begun(self._start, self._deal, self._settings)

    @property
    def is_in_mid_pass(self) -> bool:
        return bool(self._steps)

    def is_outdated(self, begun: Begun) -> bool:
        """Whether a setter has chosen another place since."""
        return begun.settings != self._settings

    def deliver(self, begun: Begun, step: int) -> None:
        if self._follow(begun):
            self._steps = step + 1
            if self._steps == begun.deal.steps:
                self.finish(begun)

    def finish(self, begun: Begun) -> None:
        if self._follow(begun):
            self._move_on()
            self._follows_whole_pass = True

    def load(self, checkpoint: Checkpoint) -> None:
        self._settings += 1
        self._reset(checkpoint.epoch, checkpoint)
        self._was_loaded, self._follows_whole_pass = True, checkpoint.follows_whole_pass

    def set_epoch(self, epoch: int) -> None:
        is_behind = self._follows_whole_pass and epoch == self._epoch - 1
        if self._was_loaded and (epoch == self._epoch or is_behind):
            self._is_next_pass_empty = is_behind
            return
        if self._plan.options.steps_per_epoch and self._start:
            # One endless order runs through all the epochs, so it goes on where it can.
            if epoch == self._epoch + 1 and (self._steps or self._start.step):
                self._settings += 1
                self._move_on()
            if epoch == self._epoch and not self._steps:
                return
        elif epoch == self._epoch and self._start and not (self._steps or self._start.position):
            return  # The workers that have started on it can go on.
        self._settings += 1
        self._reset(epoch, None)

    def catch_up(self, epoch: int) -> None:
        """Like `set_epoch`, but it never goes back, or restarts an endless stream in use."""
        options = self._plan.options
        is_running = bool(self._steps or (self._start and self._start.position))
        has_epochs = options.stop != "never" or options.steps_per_epoch
        if epoch > self._epoch and (has_epochs or not is_running):
            if not has_epochs:
                warn(
                    f"The endless stream starts afresh in epoch {epoch}, as no state was restored. "
                    "Give it steps_per_epoch, so that it goes on where that epoch begins.",
                )
            self.set_epoch(epoch)

    def _follow(self, begun: Begun) -> bool:
        """Of two passes at once, the state follows the one that delivered last."""
        if self.is_outdated(begun):
            return False
        if begun.deal is not self._deal:
            self._reset(begun.start.epoch, begun.start)
            self._deal = begun.deal
        self._was_loaded = False
        return True

    def _after_delivered(self, start: Checkpoint) -> Checkpoint:
        if not (self._deal and self._steps):
            return dataclasses.replace(start, follows_whole_pass=self._follows_whole_pass)
        position = self._deal.position(self._steps)
        return Checkpoint(start.layout, start.epoch, position, start.step + self._steps)

    def _move_on(self) -> None:
        options = self._plan.options
        if options.stop != "never" or not self._start:
            self._reset(self._epoch + 1, None)
            return
        here, epoch = (
            self._after_delivered(self._start),
            self._epoch + bool(options.steps_per_epoch),
        )
        self._reset(epoch, Checkpoint(here.layout, epoch, here.position))

    def _reset(self, epoch: int, start: Checkpoint | None) -> None:
        self._epoch, self._start, self._deal, self._steps = epoch, start, None, 0
        self._was_loaded = self._follows_whole_pass = self._is_next_pass_empty = False
