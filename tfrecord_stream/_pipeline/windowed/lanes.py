"""Opens the lanes of a pass, for real or for a dry run."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import threading
from collections.abc import Callable
from typing import TypeVar

from ..._core.features import Feature
from ..._core.threads import Pool
from ..._core.warn import warn
from ..._order.protocol import Order
from ..._storage.io.open_files import OpenFiles
from ..._storage.records.reader import Reader
from ..decoding import Decode, make_decoder
from ..references import References
from ..rows import Tensors
from ..source import Source
from ..stats import Meter
from ..steps.base import Context, Parse
from ..steps.partial import NeedsFeatures
from ..windows import WindowReader
from .inputs import Input, MixInput, RecordInput
from .lane import RowLane
from .marks import KnownMarks
from .mix_lane import MixLane, RemovedLane
from .node import Node
from .window_lane import WindowLane
from .window_maker import WindowMaker

_T = TypeVar("_T")
# Each try of a dry run reads a window again, so after this many it takes every feature.
_TRIES = 3


@dataclasses.dataclass(frozen=True)
class Setting:
    """What all the lanes of a pass share."""

    root: Node
    tensors: Tensors
    marks: KnownMarks
    threads: int
    # The features that dry runs have turned out to need. It grows.
    needed: set[str]
    # Set when the pass is abandoned, which may be in the middle of a long dry run.
    ending: threading.Event = dataclasses.field(default_factory=threading.Event)

    def context(self, meter: Meter) -> Context:
        return Context(self.root.key, list(self.root.chain.sources()), self.tensors, meter, "parse")

    def dry_run(self, work: Callable[[Lanes], _T]) -> _T:
        """The lanes run only the steps that decide counts, on the features that those need."""
        for tries in range(1, _TRIES + 2):
            with contextlib.closing(Lanes(self, Meter(), 1, is_dry=True)) as lanes:
                try:
                    return work(lanes)
                except NeedsFeatures as needs:
                    self.needed.update(needs.names if tries < _TRIES else lanes.unread)
        raise AssertionError("A step needs a feature, and all were read.")


def warn_of_empty_stream(node: Node) -> None:
    steps = ".".join(map(str, node.chain.window_steps))
    cause = f"what {steps} lets through (byte strings are bytes, and equal no str)"
    warn(
        f"The stream {'/'.join(node.path)!r} gives no row, so the mix goes without it. Check "
        f"{cause if steps else 'its files'}, or give it the weight 0."
    )


class Lanes:
    def __init__(self, setting: Setting, meter: Meter, count: int, is_dry: bool = False) -> None:
        """`count` is how many will be open at once."""
        self._setting, self._meter, self._count, self._is_dry = setting, meter, count, is_dry
        self._files: dict[tuple[str, ...], tuple[Order, Reader]] = {}
        self._context = setting.context(meter)
        typed = {s: s.selection for s in self._context.sources if isinstance(s.selection, dict)}
        chosen = {s: self._chosen(s, f) for s, f in typed.items()} if is_dry else {}
        self.unread = frozenset(n for s, own in chosen.items() for n in typed[s].keys() - own)
        self._decoders = {s: make_decoder(own, s.catalog) for s, own in chosen.items()}
        # One pool of descriptors, however many streams are mixed.
        self._local = OpenFiles(self._context.sources[0].catalog.filesystem)
        self._context = dataclasses.replace(
            self._context, unread=self.unread, references=References(self._local)
        )

    def open(self, node: Node, lane: int, pool: Pool | None = None) -> RowLane:
        """With a pool, windows are made on it, one ahead."""
        source, spec, marks = node.chain.source, node.order.spec, self._setting.marks
        has_steps, records = bool(node.chain.window_steps), None
        if isinstance(source, Source):
            order, reader = self._files_of(node, source)
            threads = source.io_threads(self._setting.threads)
            windows = WindowReader(
                order, lane, reader, threads, self._meter, source.window_allowance(spec)
            )
            decode: Decode = self._decoders.get(source) or source.decoder()
            given: Input = RecordInput(windows, spec.window, decode, node.first_file, self._meter)
            records = None if has_steps else order.lane_length(lane)
        else:
            mix = self._open_mix(node, lane, None if has_steps else pool)
            if not has_steps:
                return mix
            given = MixInput(mix, spec.window, marks)
        steps = [(Parse(), self._context), *node.window_steps(self._context)] if has_steps else []
        maker = WindowMaker(node, lane, given, steps, self._setting.threads, self._setting.ending)
        needs_dry_run = has_steps and not self._is_dry
        dry_run = functools.partial(self._catch_up, node, lane) if needs_dry_run else None
        return WindowLane(node, lane, maker, marks, pool or Pool(0), records, dry_run)

    def close(self) -> None:
        for _, reader in list(self._files.values()):
            reader.close()
        self._local.close()

    def _open_mix(self, node: Node, lane: int, pool: Pool | None) -> MixLane:
        streams: dict[str, RowLane] = {}
        for name, order in node.order.streams.items():
            if name in node.streams:
                streams[name] = self.open(node.streams[name], lane, pool)
            else:
                gone = dataclasses.replace(node, path=(*node.path, name))
                known = self._setting.marks.rows(gone.lane_name(lane))
                streams[name] = RemovedLane(name, order, lane, known)
        return MixLane(node, lane, streams, functools.partial(self._check_empty, node, lane))

    def _check_empty(self, mix: Node, lane: int, name: str) -> None:
        """The first lane speaks for all. `RowPipeline.fetcher` does where the rows are counted."""
        node = mix.streams.get(name)
        if lane or self._is_dry or not node or node.order.lengths is not None:
            return
        others = range(1, node.order.spec.lanes)
        if not self._setting.dry_run(
            lambda dry: any(dry.open(node, n).reach(0, 1) for n in others)
        ):
            warn_of_empty_stream(node)

    def _files_of(self, node: Node, source: Source) -> tuple[Order, Reader]:
        if node.path not in self._files:
            # All the sources share what a process may hold for reading ahead.
            tracks = (node.order.spec.tracks + len(source.groups)) * len(self._context.sources)
            shared = None if source.catalog.is_remote else self._local
            reader = Reader(source.catalog, self._count * tracks, shared)
            self._files[node.path] = source.order(node.order.spec), reader
        return self._files[node.path]

    def _catch_up(self, node: Node, lane: int, place: int) -> None:
        def find(dry: Lanes) -> None:
            twin = dry.open(node, lane)
            assert isinstance(twin, WindowLane)
            twin.last_window(place)

        with self._meter.timing("dry run"):
            self._setting.dry_run(find)

    def _chosen(self, source: Source, features: dict[str, Feature]) -> dict[str, Feature]:
        if source.options.on_error == "skip":  # Any feature can be why a record is skipped.
            return features
        steps = (step for node in self._setting.root.walk() for step in node.chain.window_steps)
        names = self._setting.needed.union(*(step.needs(features) for step in steps))
        # A table needs a column to have rows.
        smallest = min(
            features, key=lambda n: (features[n].type == "byte", len(features[n].shape), n)
        )
        return {n: features[n] for n in features if n in names} or {smallest: features[smallest]}
