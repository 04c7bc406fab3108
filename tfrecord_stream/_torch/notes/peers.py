"""`Peers`: a stream's link to its copies on the other ranks."""

from __future__ import annotations

from typing import Any, NamedTuple

from msgspec.structs import replace
from torch.utils.data import get_worker_info

from ..._core.cached import cached_property
from ..._core.system import at_fork
from ..._order.state import Marks, State
from ..._pipeline import states
from ..._pipeline.pipeline import Pipeline
from ..._pipeline.sharing import ALONE, Share
from ..internals import prefetch_factor
from .agreement import LOADED, Facts, facts_of_loop, facts_of_stream, require_agreement
from .identity import LoopPlace, Origin, digest, given_numbers
from .marks import MarkNotes, marks_of_all
from .store import Address, Notes, group_notes
from .work import AmongRanks


class _Parent(NamedTuple):
    """What a DataLoader's worker is told by the rank that starts it."""

    address: Address
    loop: LoopPlace


# That of the workers which this process is forking or, in one of them, its own.
_forked: list[_Parent | None] = [None]
_compared_places: set[str] = set()


class Peers:
    """Without a process group, and for a stream of one rank, it does nothing."""

    def __init__(self, pipeline: Pipeline, sent: tuple[Origin, _Parent | None] | None = None):
        self._pipeline = pipeline
        self._origin, self._spawner = sent or (Origin.here(pipeline), None)
        # A stream that a worker has made may differ in each epoch, with no sign of it.
        self._is_linked = get_worker_info() is None
        self._has_compared, self._loops = False, dict[LoopPlace, Facts]()

    def for_spawning(self) -> tuple[Origin, _Parent | None]:
        return self._origin, _parent()

    def require_agreement(
        self, start: State, ranks: tuple[int, int], is_resumed: bool = False, is_retry: bool = False
    ) -> None:
        """At the start of a loop. It `is_retry` if the last one ended in an error."""
        worker, parent = get_worker_info(), self._parent
        # A persistent worker cannot tell where in the program its later loops are.
        if ranks[1] == 1 or (worker and (worker.id or self._loops)) or not (notes := self._notes()):
            return
        self._compare_streams(notes, ranks)
        place = parent.loop if worker and parent else LoopPlace.here()
        last, facts = self._loops.get(place), facts_of_loop(self._pipeline, start)
        self._loops[place] = facts
        # One rank alone may take up its loop again.
        if last and not (place.is_fixed and (facts != last or not (is_retry or start.step))):
            return
        loaded = {LOADED: str(is_resumed and bool(start.position) and not last)}
        occasion = f"{self._origin.name}/{place.name}"
        require_agreement(notes, self._origin, occasion, facts | loaded, ranks)

    def share(self, ranks: tuple[int, int], within: Share = ALONE) -> Share:
        """`within` is how the workers of this rank share."""
        if ranks[1] == 1 or not (group := self._group):
            return within
        if isinstance(group, Notes):
            self._compare_streams(group, ranks)  # Ranks that disagree would each do all the work.
        count = min(ranks[1], group.ranks)
        return AmongRanks(self._notes, lambda: f"{self._key}/work", ranks[0], count, within)

    def post_marks(self, own: MarkNotes, start: State, position: int, news: Marks) -> None:
        if notes := group_notes():
            own.post(notes, f"{self._key}/marks", start, position, news)

    def with_all_marks(self, state: State) -> State:
        if not state.position or not (notes := group_notes()):
            return state
        return replace(state, marks=marks_of_all(notes, f"{self._key}/marks", state))

    @cached_property
    def _key(self) -> str:
        """Equal on two ranks only if their orders hold the same rows."""
        pipeline = self._pipeline
        size, group = pipeline.options.world_size, self._group
        # Several teams in one group may each have functions of their own.
        numbers = given_numbers(pipeline) if size and group and group.ranks >= 2 * size else None
        return f"{self._origin.name}/{digest([numbers, states.identities(pipeline)])}"

    @property
    def _parent(self) -> _Parent | None:
        return (self._spawner or _forked[0]) if self._is_linked else None

    @property
    def _group(self) -> Address | Notes | None:
        """It makes no connection."""
        if get_worker_info() is None:
            return group_notes()
        return self._parent.address if self._parent else None

    def _compare_streams(self, notes: Notes, ranks: tuple[int, int]) -> None:
        origin, was_compared, self._has_compared = self._origin, self._has_compared, True
        # Streams of other files have other names, so only their place can match them.
        occasions = [origin.name, *[origin.place] * (origin.place not in _compared_places)]
        _compared_places.add(origin.place)
        for occasion in () if was_compared else occasions:
            require_agreement(notes, origin, occasion, facts_of_stream(self._pipeline), ranks)

    def _notes(self) -> Notes | None:
        if get_worker_info() is None:
            return group_notes()
        return (parent := self._parent) and Notes.at(parent.address)


def _parent() -> _Parent | None:
    """If a DataLoader is starting a worker."""
    notes: Any = prefetch_factor() and get_worker_info() is None and group_notes()
    return _Parent(notes.address, LoopPlace.here()) if notes and notes.address else None


def _before_fork() -> None:
    _forked[0] = _parent()


at_fork(before=_before_fork)
