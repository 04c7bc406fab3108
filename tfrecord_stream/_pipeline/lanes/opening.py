"""`Lanes`: opens the lanes of a pass or of a dry run, and holds what they share."""

from __future__ import annotations

import contextlib
import copy
import functools
import threading
from collections.abc import Iterator

from ..._core.arrays import bounds_of
from ..._core.threads import Pool
from ..._core.warn import warn
from ..._order.protocol import Order
from ..._order.rest import Parts, is_continued, leftovers_of
from ..._order.spec import Leftover, OrderSpec
from ..._storage.io.blocks import BlockReader
from ..._storage.io.open_files import OpenFiles
from ..._storage.records.reader import Reader
from ..decoding import Decode, make_decoder
from ..numbering import numbered
from ..pipeline import Pipeline
from ..placing import window_steps
from ..references import References
from ..source import Source
from ..stats import Meter
from ..steps.base import Context, Steps
from ..windows import WindowReader
from .chunks import Control, Input
from .lane import Lane
from .leftovers import LeftoverMaker
from .marks import KnownMarks
from .mix import MixLane
from .records import RecordLane
from .rest import RestLane
from .steps import StepLane
from .window_maker import WindowMaker

# As bytes that could be read in the same time: placing a record in a window, and reading it alone.
_RECORD_COST, _SEEK_COST = 600, 24_000
# With more readers of a lane than this, each would mostly place the others' records in windows.
_MOST_READERS = 6


class Lanes:
    def __init__(
        self,
        pipeline: Pipeline,
        marks: KnownMarks,
        threads: int,
        *,
        served: int = 1,
        sharing: float = 1,
        room: int = 2,
        growth: float = 1,
        is_dry: bool = False,
    ) -> None:
        """`served` lanes will be open at once, and each has about `sharing` readers.

        The memory has `room` for so many windows of each, times `growth`. A dry run's lanes run
        only the steps that decide counts.
        """
        self.pipeline, self.marks, self.threads, self.meter = pipeline, marks, threads, Meter()
        self._served, self._sharing, self.growth = served, sharing, growth
        self._room, self._is_dry, sources = room, is_dry, pipeline.sources
        # One pool of descriptors and one of connections, however many streams are mixed.
        blocks = BlockReader(pipeline.tuning, in_background=threads > 0)
        self._local = OpenFiles(sources[0].catalog.filesystem, blocks=blocks)
        first_files = bounds_of([len(source.catalog) for source in sources])[:-1]
        self.context = Context(
            sources, first_files, pipeline.tensors, self.meter, References(self._local)
        )
        # Remote files are read ahead by themselves, and without counts planning is reading.
        is_overlapped = all(not s.catalog.is_remote and s.records is not None for s in sources)
        self._at_once = max(1, min(threads, pipeline.tuning.windows_at_once * is_overlapped))
        if threads and all(s.catalog.is_remote and s.has_only_seek_points for s in sources):
            # Their few tracks would each wait for the first bytes of the next file.
            self._at_once = pipeline.tuning.remote_windows_at_once
        self._reading = Pool(self._at_once if threads else 0)
        # One thread, so that a user's function is never called twice at once.
        self._stepping = Pool(0 if is_dry else min(threads, 1))
        # All the lanes may hold two windows' worth times `growth`, of which one is in use.
        count = served * len(sources)
        self._windows_at_once = max(1, min(self._at_once, int(2 * growth - 1) // count))
        self._starting = Pool(self._windows_at_once - 1)
        self._calling = Pool(min(1, self._windows_at_once - 1))
        self._control = Control(threading.Event(), self._calling)
        self._readers: dict[int, Reader] = {}
        # What the lanes of an order share, by its id. Each entry keeps its order alive.
        self._files: dict[int, tuple[Order, Decode | None, OrderSpec]] = {}
        self._parts: dict[int, tuple[OrderSpec, Parts]] = {}
        self._steps: dict[int, tuple[OrderSpec, Steps]] = {}
        self._opened = 0

    def open(
        self, stream: Pipeline, order: OrderSpec, lane: int, feeds_steps: bool = False
    ) -> Lane:
        # A mix must know where its streams end, which marks tell. They also hold bookmarks.
        is_marked = order.mode == "none" and bool(stream.path or order.rest) and not stream.streams
        if not (stream.window_steps or is_marked):
            return self._open_input(stream, order, lane, False, feeds_steps)
        maker: WindowMaker | LeftoverMaker = (own := self._maker(stream, order, lane, feeds_steps))
        if leftovers := leftovers_of(order, lane):
            reopen = functools.partial(self._reopen, stream, order, feeds_steps)
            maker = LeftoverMaker(own, leftovers, reopen)
        catch_up = functools.partial(self._catch_up, stream, order, lane)
        pool = Pool(0) if feeds_steps else self._stepping
        is_slow = bool(stream.window_steps) and not self._is_dry
        return StepLane(maker, self.marks, pool, catch_up if is_slow else None)

    def with_marks(self, marks: KnownMarks) -> Lanes:
        """For the lanes of an earlier order, whose names are the same."""
        lanes = copy.copy(self)
        lanes.marks = marks
        return lanes

    def gathers(self, stream: Pipeline, order: OrderSpec) -> bool:
        """Whether it reads records by their offsets: if those are known, and windows are wasted."""
        source = stream.source
        if not (stream.is_plain and isinstance(source, Source) and source.has_offsets):
            return False
        is_in_sequence = not order.shuffle and len(source.groups) == 1 and not stream.path
        # Each reader of a lane reads all of its windows, which is cheap only for small records.
        waste = self._sharing * (source.record_bytes + _RECORD_COST) * (self._sharing > 2)
        is_sparse = source.has_large_records or waste > _SEEK_COST or self._sharing > _MOST_READERS
        is_wasted = not self._room or (is_sparse and source.catalog.is_on_disk)
        is_unused = order.shuffle == "global" or is_in_sequence
        # In a compressed file, each scattered record would cost the way from a seek point.
        return order.mode != "none" and (is_unused or (is_wasted and source.has_record_offsets))

    @contextlib.contextmanager
    def dry(self) -> Iterator[Lanes]:
        with dry_lanes(self.pipeline, self.marks, self.threads) as lanes:
            lanes._control = self._control
            yield lanes

    def close(self) -> None:
        if not self._is_dry:
            self._control.ending.set()
        self._stepping.stop()
        self._starting.stop()
        self._calling.stop()
        self._reading.stop()
        for reader in list(self._readers.values()):
            reader.close()
        self._local.close()
        self._stepping.join()
        self._starting.join()
        self._calling.join()
        self._reading.join()
        self._local.blocks.join()

    def _maker(
        self, stream: Pipeline, order: OrderSpec, lane: int, feeds_steps: bool
    ) -> WindowMaker:
        if id(order) not in self._steps:
            self._steps[id(order)] = order, window_steps(stream, order, self.context)
        count = self._windows_at_once if _has_separate_windows(stream, order) else 1
        inputs = [self._open_input(stream, order, lane, True, feeds_steps) for _ in range(count)]
        steps, threads = self._steps[id(order)][1], -(-self.threads // count)
        return WindowMaker(
            stream, order, lane, inputs, steps, threads, self._starting, self._control
        )

    def _reopen(
        self, stream: Pipeline, order: OrderSpec, feeds_steps: bool, leftover: Leftover
    ) -> WindowMaker:
        """It checks the window as a whole, so the windows of a mix's streams may differ."""
        lanes = self.with_marks(KnownMarks({}, are_checked=False))
        return lanes._maker(stream, order.earlier[leftover.order], leftover.lane, feeds_steps)

    def _open_input(
        self, stream: Pipeline, order: OrderSpec, lane: int, has_steps: bool, feeds_steps: bool
    ) -> Input:
        if isinstance(source := stream.source, Source) and stream.first_file not in self._readers:
            # All the sources share what a process may hold for reading ahead.
            tracks = self._served * len(self.context.sources) * (order.tracks + len(source.groups))
            local = None if source.catalog.is_remote else self._local
            blocks = self._local.blocks
            self._readers[stream.first_file] = Reader(source.catalog, tracks, local, blocks)
        if rest := order.rest:
            if id(order) not in self._parts:
                self._parts[id(order)] = order, Parts(rest, order.lanes)
            open_base = functools.partial(self._open_records, stream, order, has_steps, feeds_steps)
            return RestLane(rest, self._parts[id(order)][1], lane, open_base)
        if isinstance(source, Source):
            return self._open_records(stream, order, has_steps, feeds_steps, lane)
        streams = {
            name: self.open(each, order.streams[name], lane, feeds_steps or has_steps)
            for name, each in stream.streams.items()
            if name in order.streams
        }
        # It refers to no lane, or the windows would outlive their pass.
        on_empty = functools.partial(self._check_empty, stream, order, lane)
        return MixLane(stream.path, order, lane, streams, self.marks, on_empty, stream.streams)

    def _open_records(
        self, stream: Pipeline, top: OrderSpec, has_steps: bool, feeds_steps: bool, lane: int
    ) -> RecordLane:
        """If the order `top` has a rest, the lane is one of its base."""
        spec = top.rest.base if top.rest else top
        source, count = stream.source, self._served * len(self.context.sources)
        assert isinstance(source, Source)
        if id(top) not in self._files:
            pruned = _pruned(stream) if self._is_dry and not top.is_measured else None
            self._files[id(top)] = source.order(spec), pruned, top
        (order, pruned, _), reader = self._files[id(top)], self._readers[stream.first_file]
        most = self._at_once // count if order.records is not None else 0
        # Its twins then read the next windows.
        has_twins = has_steps and self._windows_at_once > 1 and _has_separate_windows(stream, top)
        allowed = int(source.window_allowance(spec) * (1 if has_steps else 2 * self.growth - 1))

        def ahead(size: int) -> int:
            """Windows that take the memory of a default one. Steps hold two of their own."""
            fitting = allowed * 2 // 3 // max(1, size)
            if self._room < 2 or has_twins:
                return 0
            if has_steps or feeds_steps:
                return min(most, fitting // 4)
            return max(1, min(most, fitting))

        files = WindowReader(
            order, lane, reader, source.io_threads(self.threads), self.meter, allowed
        )
        self._opened, key = self._opened + 1, source.options.record_key
        return RecordLane(
            files,
            pruned if pruned and not feeds_steps else source.decoder(),
            stream.first_file,
            self._reading,
            None if not feeds_steps and self.gathers(stream, spec) else ahead,
            number=functools.partial(numbered, key, source.catalog) if key else None,
            record_bytes=source.record_bytes,
            is_large=source.has_large_records and source.has_record_offsets,
            kept_bytes=source.tuning.kept_order_bytes // min(self._opened, count),
            preloads=spec.shuffle is True and count <= 2 and not source.catalog.is_remote,
        )

    def _check_empty(self, mix: Pipeline, order: OrderSpec, lane: int, name: str) -> None:
        """The first lane speaks for all. A `Pass` does where the rows have been counted."""
        stream, own = mix.streams.get(name), order.streams[name]
        if lane or self._is_dry or not stream or own.lengths is not None or is_continued(own):
            return
        with self.dry() as dry:
            if not any(dry.open(stream, own, n, True).reach(0, 1) for n in range(1, own.lanes)):
                warn_of_empty_stream(stream)

    def _catch_up(self, stream: Pipeline, order: OrderSpec, lane: int, place: int) -> None:
        with self.meter.timing("dry run"), self.dry() as dry:
            twin = dry.open(stream, order, lane)
            assert isinstance(twin, StepLane)
            twin.last_window(place)


def dry_lanes(pipeline: Pipeline, marks: KnownMarks, threads: int) -> contextlib.closing[Lanes]:
    return contextlib.closing(Lanes(pipeline, marks, threads, is_dry=True))


def warn_of_empty_stream(stream: Pipeline) -> None:
    steps = ".".join(map(str, stream.window_steps))
    cause = f"what {steps} lets through (byte strings are bytes, and equal no str)"
    warn(
        f"The stream {'/'.join(stream.path)!r} gives no row, so the mix goes without it. Check "
        f"{cause if steps else 'its files'}, or give it the weight 0."
    )


def _has_separate_windows(stream: Pipeline, order: OrderSpec) -> bool:
    """Whether any window of its steps can be read without those before it, and as cheaply."""
    source = stream.source
    is_direct = isinstance(source, Source) and source.has_record_offsets
    return is_direct and bool(stream.window_steps) and order.mode != "none" and not order.rest


def _pruned(stream: Pipeline) -> Decode | None:
    """For a dry run: a decoder of only the features that the steps say they need."""
    source = stream.source
    assert isinstance(source, Source)
    # Any feature can be why a record is skipped.
    if not isinstance(features := source.selection, dict) or source.options.on_error == "skip":
        return None
    names = {name for step in stream.window_steps for name in step.needs(features)}
    names -= stream.record_keys
    if not names or not names < features.keys():
        return None
    return make_decoder(
        {name: features[name] for name in features if name in names}, source.catalog
    )
