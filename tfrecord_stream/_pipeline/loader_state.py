"""Where a StreamLoader stands: one frozen value, and the transitions between such values."""

from __future__ import annotations

from typing import Literal, NamedTuple

from msgspec.structs import replace

from .._order.deal import Deal
from .._order.state import Marks, State, latest_marks
from .options import Options


class Started(NamedTuple):
    """A pass that has been started."""

    start: State
    deal: Deal
    # The state's `choices` at that time.
    choices: int


class LoaderState(NamedTuple):
    # What an epoch is: all the records, a number of steps of an endless order, or all of that.
    epochs: Literal["finite", "steps", "endless"]
    epoch: int = 0
    # None is a fresh start of `epoch`, whose ranks and workers may be unknown yet.
    start: State | None = None
    # The pass that went on from `start`, and what it has delivered.
    deal: Deal | None = None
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
    # Whether `start` was reached by reading, and not just worked out from the epoch.
    is_carried_on: bool = False
    # Where the pass began, while it has delivered only one item and may prove to be a look.
    before_look: LoaderState | None = None
    follows_look: bool = False
    # How many epochs before this one a skip has left nothing of.
    skipped_epochs: int = 0

    @classmethod
    def initial(cls, options: Options) -> LoaderState:
        if options.stop != "never":
            return cls("finite")
        return cls("steps" if options.steps_per_epoch else "endless")

    def place(self) -> State | None:
        """After the last delivered item."""
        start = self.start
        if start is None or self.deal is None or not self.steps:
            return start and replace(start, follows_whole_pass=self.follows_whole_pass)
        position, marks = self.deal.position(self.steps), self.marks or start.marks
        return replace(
            start,
            position=position,
            step=start.step + self.steps,
            follows_whole_pass=False,
            marks=marks,
        )

    def before_pass(self) -> LoaderState:
        """A look is taken back when the next pass starts, and any longer pass is left behind."""
        state = self._without_look()
        return state._moved_on() if state.steps else state

    def used(self) -> LoaderState:
        """The pass was no look, however few items it delivered."""
        return self._replace(before_look=None, follows_look=False)

    def left(self) -> LoaderState:
        """For a trainer's next epoch. It also leaves a pass that was loaded in its middle."""
        if not self.steps and not (self.start and self.start.step):
            return self.used()
        return self._replace(choices=self.choices + 1)._moved_on()

    def begun(self, start: State, deal: Deal) -> tuple[LoaderState, Started]:
        return self._replace(start=start, deal=deal), Started(start, deal, self.choices)

    def after_empty_pass(self) -> LoaderState:
        return self._replace(is_next_pass_empty=False)

    def is_outdated(self, running: Started) -> bool:
        return running.choices != self.choices

    def delivered(self, running: Started, step: int, marks: Marks | None = None) -> LoaderState:
        if self.is_outdated(running):
            return self
        state = self._following(running)._replace(steps=step + 1)
        if marks:
            state = state._replace(marks=latest_marks(state.marks or running.start.marks, marks))
        if step + 1 == running.deal.steps:
            state = state.finished(running)
        if not self.steps and running.deal is self.deal:
            # A second look in a row is not taken back, so that a loop of looks gets new data.
            return state._replace(
                follows_look=True, before_look=None if self.follows_look else self
            )
        return state.used() if state.follows_look else state

    def finished(self, running: Started) -> LoaderState:
        if self.is_outdated(running):
            return self
        return self._following(running)._moved_on().used()._replace(follows_whole_pass=True)

    def loaded(self, place: State, stream_choices: int) -> LoaderState:
        return self._at(place.epoch, place)._replace(
            choices=self.choices + 1,
            stream_choices=stream_choices,
            is_loaded=True,
            follows_whole_pass=place.follows_whole_pass,
            is_carried_on=bool(place.position),
        )

    def with_epoch(self, epoch: int) -> LoaderState:
        if self.before_look:  # The look's iterator no longer counts either.
            return self._without_look()._replace(choices=self.choices + 1).with_epoch(epoch)
        is_behind = 0 < self.epoch - epoch <= max(self.follows_whole_pass, self.skipped_epochs)
        if self.is_loaded and (epoch == self.epoch or is_behind):
            return self._replace(is_next_pass_empty=is_behind, follows_look=False)
        chosen = self._replace(choices=self.choices + 1)
        is_unchanged = epoch == self.epoch and not self.steps
        if self._carries_on_in(epoch):
            return self if is_unchanged else chosen._moved_on(epoch)
        if is_unchanged and self.start and (self.epochs == "steps" or not self.start.position):
            return self._replace(follows_look=False)  # Workers that have started on it can go on.
        # Epochs of one batch would otherwise stay at the start of an endless order.
        follows_look = self.follows_look and self.epochs == "endless" and epoch > self.epoch
        return chosen._at(epoch, None)._replace(follows_look=follows_look)

    def caught_up(self, epoch: int) -> LoaderState:
        """Like `with_epoch`, but it never goes back, or restarts an endless stream in use."""
        if epoch <= self.epoch or (self.epochs == "endless" and self.is_under_way):
            return self
        return self.with_epoch(epoch)

    @property
    def is_under_way(self) -> bool:
        return bool(self.steps or self.is_carried_on)

    def _carries_on_in(self, epoch: int) -> bool:
        """One endless order runs through all the epochs that follow the one it began in."""
        if self.epochs == "finite" or not (self.start and self.is_under_way):
            return False
        if self.epochs == "steps":
            return epoch > self.epoch
        # A resumed job may count its epochs from 0 again.
        return self.is_loaded or epoch > self.start.order.epoch

    def _without_look(self) -> LoaderState:
        if not self.before_look:
            return self
        counts = {"choices": self.choices, "stream_choices": self.stream_choices}
        return self.before_look._replace(follows_look=True, **counts)  # type: ignore[arg-type]

    def _following(self, running: Started) -> LoaderState:
        """Of two passes at once, the state follows the one that delivered last."""
        if running.deal is not self.deal:
            return self._at(running.start.epoch, running.start)._replace(deal=running.deal)
        return self._replace(is_loaded=False) if self.is_loaded else self

    def _moved_on(self, epoch: int | None = None) -> LoaderState:
        if self.epochs == "finite" or (place := self.place()) is None:
            return self._at(self.epoch + 1, None)._replace(follows_look=self.follows_look)
        epoch = self.epoch + (self.epochs == "steps") if epoch is None else epoch
        start = replace(place, epoch=epoch, step=0, follows_whole_pass=False)
        return self._at(epoch, start)._replace(is_carried_on=True, follows_look=self.follows_look)

    def _at(self, epoch: int, start: State | None) -> LoaderState:
        counts = {"choices": self.choices, "stream_choices": self.stream_choices}
        return LoaderState(self.epochs, epoch, start, **counts)  # type: ignore[arg-type]
