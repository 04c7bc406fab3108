"""A pipeline with a mix, or with steps that change the number of rows."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections import deque
from collections.abc import Callable, Generator, Mapping, Sequence
from typing import Any, NamedTuple

from ..._core.arrays import ints
from ..._core.cached import cached_property
from ..._core.errors import ConfigError, worded
from ..._order.row_order import RowOrder, StreamOrder
from ..._order.schedule import BatchSchedule
from .. import checkpoint
from ..chain import Chain, Mix
from ..checkpoint import Checkpoint, Marks, latest_marks
from ..pipeline import EVERY_ROW, Fetcher, Pipeline, ReaderId, threads_of
from ..read_paths import lanes_served, require_memory
from ..rows import Rows
from ..source import Source
from ..stats import Meter, log
from ..steps.base import Context, Parse, Step
from ..steps.batch_by_length import Mask
from . import counting, remix, state
from .fetcher import RowFetcher
from .fresh import fresh_stream, growth
from .lanes import Setting, warn_of_empty_stream
from .marks import KnownMarks
from .node import Node

_DRY_RUN_REMEDY = (
    "Pass count=True to allow a dry run before each epoch",
    'make the stream endless with stop="never" and give it steps_per_epoch',
)


class _Count(NamedTuple):
    before: StreamOrder
    after: StreamOrder
    marks: KnownMarks


@dataclasses.dataclass
class _Learnt:
    """What this process has found out by reading. It only saves reading again."""

    counts: deque[_Count] = dataclasses.field(default_factory=lambda: deque(maxlen=2))
    needed: set[str] = dataclasses.field(default_factory=set)
    place: Checkpoint[RowOrder] | None = None


class RowPipeline(Pipeline[RowOrder]):
    source: Source | Mix

    @cached_property
    def chain(self) -> Chain:
        return Chain(self.source, self.steps)

    @cached_property
    def _learnt(self) -> _Learnt:
        return _Learnt()

    @property
    def _is_by_length(self) -> bool:
        return self.is_batched and self.batch_size is None

    @cached_property
    def _dry_run_bytes(self) -> int:
        return counting.dry_run_bytes(self.chain, self.tuning)

    @property
    def _may_count(self) -> bool:
        count, size = self.options.count, self._dry_run_bytes
        return size <= self.tuning.dry_run_bytes if count == "auto" else count or not size

    @property
    def length_depends_on_lanes(self) -> bool:
        if self.chain.is_endless or not self._may_count:
            return False
        nodes = Node(self.chain, self.fresh_order(0, 1).stream).walk()
        return bool(self._dry_run_bytes) or any(n.order.spec.stop == "first" for n in nodes)

    def fresh_order(self, epoch: int, readers: int) -> RowOrder:
        lanes, tuning = self.options.lanes or readers, self.tuning
        stream = fresh_stream(self.chain, epoch, lanes, tuning.window_bytes, tuning)
        return RowOrder(stream, self.batch_size or 1, 0, [0] * lanes)

    def ready(self, place: Checkpoint[RowOrder], ranks: int) -> Checkpoint[RowOrder]:
        order, marks, size = place.order, place.marks, self.batch_size or 1
        if order.stream.is_endless:
            known = self._learnt.place
            if known and known.order == order:
                marks = latest_marks(marks, known.marks)
            return dataclasses.replace(place, marks=marks)
        if order.stream.lengths is None:
            # One lane on one rank has the same order without counts.
            is_needed = ranks > 1 or order.lanes > 1 or not self._dry_run_bytes
            if self._may_count and (is_needed or self._known_count(order)):
                count = self._count(place)
                order = dataclasses.replace(
                    order.restarted(place.position, size), stream=count.after
                )
                marks = {**marks, **counting.signposts(self._setting(order, count.marks), order)}
            elif any(map(counting.has_rival_ends, Node(self.chain, order.stream).walk())):
                raise ConfigError(
                    f'stop="first" needs the number of rows in each stream, and {self._why_not()}',
                    remedy=(_DRY_RUN_REMEDY[0], 'pass stop="never" to all the streams but one'),
                )
            elif order.run != size:  # A batch must not span lanes that may have ended.
                order = order.restarted(place.position, size)
        if self._is_by_length and self.options.last_batch == "smaller":
            order = counting.evened(self._setting(order, marks), order, place.position, ranks)
        return dataclasses.replace(place, order=order, marks=marks)

    def remember(self, place: Checkpoint[RowOrder]) -> None:
        self._learnt.place = place

    def finite_schedule(self, place: Checkpoint[RowOrder], ranks: int) -> BatchSchedule:
        if (end := place.order.end) is None and ranks > 1:
            raise ConfigError(
                f"Without the number of rows, {ranks} ranks would take unequal steps and hang, "
                f"and {self._why_not()}",
                remedy=_DRY_RUN_REMEDY,
            )
        size = self.batch_size or 1
        return BatchSchedule(place.position, end, size, ranks, self.options.last_batch)

    def finite_length(self, place: Callable[[], Checkpoint[RowOrder]], ranks: int) -> int:
        if (lengths := (start := place()).order.stream.lengths) is None:
            if not self._may_count:
                problem = f"The stream's length is the number of its rows, and {self._why_not()}"
                raise TypeError(f"{problem}. {worded(_DRY_RUN_REMEDY)}.")
            lengths = self._count(start).after.lengths or []
        size = self.batch_size or 1
        return BatchSchedule(0, sum(lengths), size, ranks, self.options.last_batch).steps or 0

    def fetcher(
        self, start: Checkpoint[RowOrder], reader: ReaderId, threads: int, meter: Meter
    ) -> Fetcher:
        order, tuning, size = start.order, self.tuning, self.batch_size or 1
        served = lanes_served(order.lanes, order.run, start.position - order.origin, size, reader)
        setting = self._setting(order, start.marks, threads)
        needed = 2 * len(served) * sum(map(_window_bytes, setting.root.walk()))
        require_memory(needed, tuning.windows_bytes, len(served), order.lanes, order.run, reader)
        # Where readers share a lane, a task's rows lie further apart, in more windows.
        sharing = max(1, len(served) * reader.ranks * reader.workers // order.lanes)
        window = order.stream.spec.window * order.stream.span
        most = min(tuning.task_bytes // self.chain.row_bytes, tuning.task_records, window // 2)
        if not (start.position or reader.rank or reader.worker):
            for node in setting.root.walk():
                for name in node.order.phases[-1].periods if node.is_mix else ():
                    if (lengths := node.order.streams[name].lengths) and not any(lengths):
                        warn_of_empty_stream(node.streams[name])
        for node in setting.root.walk():
            spec = node.order.spec
            log.debug(
                "%scount mode %s, window of %d, lanes %s of %d, %d threads, reading in windows",
                *(node.title, spec.mode, spec.window * node.order.span),
                *(served.tolist(), order.lanes, threads),
            )
        return RowFetcher(setting, order, served, most // sharing, meter)

    def batch_steps(self, order: RowOrder, meter: Meter) -> list[tuple[Step, Context]]:
        setting = self._setting(order, {})
        context = setting.context(meter)
        mask = [(Mask(), dataclasses.replace(context, name="mask"))] * self._is_by_length
        return [(Parse(), context), *mask, *setting.root.later_steps(context)]

    def spare_rows(self, start: Checkpoint[RowOrder], ranks: int) -> Generator[Rows]:
        """The first ones of the deal, which are the same after a resume."""
        order, end = start.order, start.order.origin + ranks * self.options.max_errors + 1
        setting = self._setting(order, start.marks, 0)
        with contextlib.closing(RowFetcher(setting, order, ints([]), 1, Meter())) as fetcher:
            for position in range(order.origin, min(end, order.end or end)):
                if len(rows := fetcher.prepare(ints([position]), ints([1])).rows(EVERY_ROW)):
                    yield rows.take(ints([0]))

    def place_to_plain(self, place: Checkpoint[RowOrder]) -> dict[str, Any]:
        return state.to_plain(place, None)

    def place_from_plain(self, plain: Mapping[str, Any]) -> Checkpoint[RowOrder]:
        return state.from_plain(plain)

    def save(self, place: Checkpoint[RowOrder]) -> dict[str, Any]:
        return checkpoint.sealed(state.to_plain(place, self.chain))

    def load(
        self, given: Mapping[str, Any] | Sequence[Mapping[str, Any]], ranks: int
    ) -> Checkpoint[RowOrder]:
        states = checkpoint.states_in(given, state.VERSION)
        with checkpoint.reading_state():
            place = state.from_plain(states[0])
            marks = functools.reduce(latest_marks, map(state.marks_in, states))
            place, root = (
                dataclasses.replace(place, marks=marks),
                Node(self.chain, place.order.stream),
            )
            found = list(state.differences(root))
        if found:
            raise checkpoint.of_another_stream(found)
        misfit, has_changed = state.lost_counts(root), remix.has_changed(root)
        if not place.position and (misfit or has_changed):
            # Nothing of this epoch was delivered, so any order will do.
            order = self.fresh_order(root.order.spec.epoch, place.order.lanes)
            return dataclasses.replace(place, order=order, marks={})
        if misfit:
            raise misfit
        remix.require_streams(root)
        if has_changed:
            return remix.remixed(self._setting(place.order, marks), place, self.tuning)
        return place

    def _setting(
        self, order: RowOrder, marks: Marks | KnownMarks, threads: int | None = None
    ) -> Setting:
        return Setting(
            Node(self.chain, order.stream),
            self.tensors,
            marks if isinstance(marks, KnownMarks) else KnownMarks(marks),
            threads_of(self, 0) if threads is None else threads,
            self._learnt.needed,
        )

    def _known_count(self, order: RowOrder) -> _Count | None:
        return next((each for each in self._learnt.counts if each.before == order.stream), None)

    def _count(self, place: Checkpoint[RowOrder]) -> _Count:
        if not (count := self._known_count(place.order)):
            setting = self._setting(place.order, place.marks)
            count = _Count(
                place.order.stream, counting.counted(setting, setting.root), setting.marks
            )
            log.debug("a dry run found lanes of %s rows", count.after.lengths)
            self._learnt.counts.append(count)
        return count

    def _why_not(self) -> str:
        if self.options.count is False:
            return "count=False rules out counting them in a dry run"
        return 'counting them in a dry run would read more than count="auto" allows'


def _window_bytes(node: Node) -> int:
    source, order = node.chain.source, node.order
    if isinstance(source, Mix):
        return order.spec.window * source.record_bytes if node.chain.window_steps else 0
    records = order.spec.window * order.span
    if source.records is not None and not order.is_endless:
        records = min(records, source.records // order.spec.lanes + 1)
    return records * (node.chain.episode_bytes or source.record_bytes * growth(node.chain))
