"""Where a StreamLoader stands: one frozen value, and the transitions between such values."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Literal, NamedTuple

from .._order.schedule import BatchSchedule
from .checkpoint import Checkpoint, Marks, latest_marks
from .options import Options


class Pass(NamedTuple):
    """A pass that has been started."""

    start: Checkpoint[Any]
    schedule: BatchSchedule
    # The state's `choices` at that time.
    choices: int


class LoaderState(NamedTuple):
    # What an epoch is: all the records, a number of steps of an endless order, or all of that.
    epochs: Literal["finite", "steps", "endless"]
    epoch: int = 0
    # None is a fresh start of `epoch`, whose ranks and workers may be unknown yet.
    start: Checkpoint[Any] | None = None
    # The pass that went on from `start`, and what it has delivered.
    schedule: BatchSchedule | None = None
    steps: int = 0
    marks: Marks | None = None
    # How often a place was chosen. A pass that is older than the last choice no longer counts.
    choices: int = 0
    # How many calls of the stream's own `set_epoch` have been honoured.
    stream_choices: int = 0
    # Whether it was loaded and has delivered nothing since.
    is_loaded: bool = False
    follows_whole_pass: bool = False
    # The epoch that was set lies just behind a loaded state, so nothing of it is left.
    is_next_pass_empty: bool = False

    @classmethod
    def initial(cls, options: Options) -> LoaderState:
        if options.stop != "never":
            return cls("finite")
        return cls("steps" if options.steps_per_epoch else "endless")

    def place(self) -> Checkpoint[Any] | None:
        """After the last delivered item."""
        start = self.start
        if start is None or self.schedule is None or not self.steps:
            return start and replace(start, follows_whole_pass=self.follows_whole_pass)
        position, marks = self.schedule.position(self.steps), self.marks or start.marks
        return Checkpoint(start.order, start.epoch, position, start.step + self.steps, False, marks)

    def before_pass(self) -> LoaderState:
        """A pass that delivered anything is left behind when the next one starts."""
        return self._moved_on() if self.steps else self

    def left(self) -> LoaderState:
        """Like `before_pass`, but it also leaves a pass that was loaded in its middle."""
        if not self.steps and not (self.start and self.start.step):
            return self
        return self._replace(choices=self.choices + 1)._moved_on()

    def begun(self, start: Checkpoint[Any], schedule: BatchSchedule) -> tuple[LoaderState, Pass]:
        return self._replace(start=start, schedule=schedule), Pass(start, schedule, self.choices)

    def after_empty_pass(self) -> LoaderState:
        return self._replace(is_next_pass_empty=False)

    def is_outdated(self, running: Pass) -> bool:
        return running.choices != self.choices

    def delivered(self, running: Pass, step: int, marks: Marks | None = None) -> LoaderState:
        if self.is_outdated(running):
            return self
        state = self._following(running)._replace(steps=step + 1)
        if marks:
            state = state._replace(marks=latest_marks(state.marks or running.start.marks, marks))
        return state.finished(running) if step + 1 == running.schedule.steps else state

    def finished(self, running: Pass) -> LoaderState:
        if self.is_outdated(running):
            return self
        return self._following(running)._moved_on()._replace(follows_whole_pass=True)

    def loaded(self, place: Checkpoint[Any], stream_choices: int) -> LoaderState:
        return self._at(place.epoch, place)._replace(
            choices=self.choices + 1,
            stream_choices=stream_choices,
            is_loaded=True,
            follows_whole_pass=place.follows_whole_pass,
        )

    def with_epoch(self, epoch: int) -> LoaderState:
        is_behind = self.follows_whole_pass and epoch == self.epoch - 1
        if self.is_loaded and (epoch == self.epoch or is_behind):
            return self._replace(is_next_pass_empty=is_behind)
        chosen = self._replace(choices=self.choices + 1)
        if self.epochs == "steps" and self.start:
            # One endless order runs through all the epochs, so it goes on where it can.
            if epoch == self.epoch + 1 and (self.steps or self.start.step):
                return chosen._moved_on()
            if epoch == self.epoch and not self.steps:
                return self
        elif epoch == self.epoch and self.start and not self.is_under_way:
            return self  # The workers that have started on it can go on.
        return chosen._at(epoch, None)

    def following_stream(self, epoch: int, stream_choices: int) -> LoaderState:
        """Honours `stream.set_epoch`, which a loop written for torch's DataLoader calls."""
        if stream_choices == self.stream_choices:
            return self
        return self.with_epoch(epoch)._replace(stream_choices=stream_choices)

    def caught_up(self, epoch: int) -> LoaderState:
        """Like `with_epoch`, but it never goes back, or restarts an endless stream in use."""
        if epoch <= self.epoch or (self.epochs == "endless" and self.is_under_way):
            return self
        return self.with_epoch(epoch)

    @property
    def is_under_way(self) -> bool:
        return bool(self.steps or (self.start and self.start.position))

    def _following(self, running: Pass) -> LoaderState:
        """Of two passes at once, the state follows the one that delivered last."""
        if running.schedule is not self.schedule:
            return self._at(running.start.epoch, running.start)._replace(schedule=running.schedule)
        return self._replace(is_loaded=False) if self.is_loaded else self

    def _moved_on(self) -> LoaderState:
        if self.epochs == "finite" or (place := self.place()) is None:
            return self._at(self.epoch + 1, None)
        epoch = self.epoch + (self.epochs == "steps")
        return self._at(epoch, replace(place, epoch=epoch, step=0, follows_whole_pass=False))

    def _at(self, epoch: int, start: Checkpoint[Any] | None) -> LoaderState:
        counts = {"choices": self.choices, "stream_choices": self.stream_choices}
        return LoaderState(self.epochs, epoch, start, **counts)  # type: ignore[arg-type]
