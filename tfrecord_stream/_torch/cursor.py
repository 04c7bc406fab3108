"""A StreamLoader's place in its stream."""

from __future__ import annotations

import weakref
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch.utils.data import DataLoader

from .._core.warn import warn
from .._pipeline.checkpoint import Checkpoint
from .._pipeline.loader_state import LoaderState
from .parts import StreamParts


class Cursor:
    """Holds the current `LoaderState`, and looks up what its transitions need to be told."""

    def __init__(self, loader: DataLoader[Any], parts: StreamParts, state: LoaderState) -> None:
        self._loader, self._parts = weakref.proxy(loader), parts
        self.state = state
        # The state before each of the latest requests, for a trainer that has not used them yet.
        self.earlier: deque[LoaderState] = deque(maxlen=2)
        # A trainer's count of epochs may slip when it resumes, so a restored place is worth more.
        self.is_restored = False
        self.before_next_item: Callable[[], None] | None = None

    def place(self, state: LoaderState) -> Checkpoint[Any]:
        if not state.start:
            ranks, workers = self._parts.ranks.find()[1], self._loader.num_workers
            state = state._replace(start=self._parts.pipeline.start(state.epoch, ranks, workers))
        place = state.place()
        assert place
        return place

    def steps_left(self) -> int | None:
        """In this pass, on today's ranks and with today's batch size."""
        pipeline, ranks = self._parts.pipeline, self._parts.ranks.find()[1]
        return pipeline.schedule(pipeline.ready(self.place(self.state), ranks), ranks).steps

    def set_epoch(self, epoch: int) -> None:
        state = self.state.with_epoch(epoch)
        self.state = state._replace(stream_choices=self._parts.shared.choices)

    def follow_stream(self) -> None:
        shared = self._parts.shared
        self.state = self.state.following_stream(shared.epoch, shared.choices)

    def save(self, state: LoaderState) -> dict[str, Any]:
        return self._parts.pipeline.save(self.place(state))

    def load(self, saved: Mapping[str, Any] | Sequence[Mapping[str, Any]]) -> None:
        place = self._parts.pipeline.load(saved, self._parts.ranks.find()[1])
        self.state = self.state.loaded(place, self._parts.shared.choices)
        self.earlier.clear()

    def keep_earlier(self, requests: int) -> None:
        if requests > (self.earlier.maxlen or 0):
            self.earlier = deque(self.earlier, requests)

    def state_before(self, requests: int) -> LoaderState:
        return [*self.earlier, self.state][max(0, len(self.earlier) - requests)]

    def catch_up(self, epoch: int) -> None:
        """Follows a trainer's count of epochs, where that is ahead."""
        self.follow_stream()
        if self.is_restored:
            return
        before, self.state = self.state, self.state.caught_up(epoch)
        if before.epochs == "endless" and self.state.epoch != before.epoch:
            warn(
                f"The endless stream starts afresh in epoch {epoch}, as no state that fits it was "
                "restored. If it should carry on, create it as it was when the state was saved."
            )
