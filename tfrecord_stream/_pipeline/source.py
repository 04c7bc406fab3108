"""A stream's files and features: everything about its records that holds for every pass."""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from .._codec import backend, codec
from .._codec.inference import Survey
from .._core.arrays import bounds_of
from .._core.cached import cached_property
from .._core.checks import one_of, whole_number
from .._core.errors import ConfigError, FeatureError, RowFaults
from .._core.features import Features, Selection, select
from .._core.slices import parse_subset
from .._core.tuning import Tuning
from .._order import make_order
from .._order.counted import records_in_pass
from .._order.protocol import Order
from .._order.spec import CountMode, OrderSpec, Sources
from .._storage.discovery.listing import Files, list_sources
from .._storage.framing.cursor import MAX_RECORD_BYTES
from .._storage.index.catalog import Catalog
from .._storage.index.published import IndexPlace
from .._storage.index.subset import take_subset
from .._storage.io.filesystem import CacheSpec, FileSystem
from .._storage.io.names import shown
from .._storage.metadata.schema import find_schema
from .._storage.records.refs import RecordRefs
from .._storage.records.sample import (
    fingerprint,
    sample_frames,
    sample_records,
    spread,
    typical_frame_size,
)
from .absent import check_declared
from .decoding import Decode, locate, make_decoder
from .folder_features import inferred
from .messages import MessageFeatures
from .numbering import require_room_for
from .options import Options
from .tables.base import Table
from .windows import no_records, warn_of_empty_source


@dataclass(frozen=True, eq=False)
class Source:
    catalog: Catalog
    # The weighted groups of files.
    groups: Sources
    options: Options
    # What a record is taken to need in memory.
    record_bytes: int
    # The features to read, or a front end's own decoder.
    selection: Selection | Callable[[Catalog, RecordRefs], Table] = "raw"

    @classmethod
    def open(
        cls,
        files: Files,
        index: IndexPlace = None,
        compression: str | None = "auto",
        storage_options: Mapping[str, Any] | None = None,
        max_record_bytes: int = MAX_RECORD_BYTES,
        subset: str | None = None,
        cache: str | os.PathLike[str] | None = None,
        cache_bytes: int | None = None,
        **options: Any,
    ) -> Source:
        """Lists and counts the files. It takes the arguments of `TFRecordStream`."""
        checked = Options(**options)
        filesystem = FileSystem(storage_options, CacheSpec.of(cache, cache_bytes))
        reading = index, compression, filesystem, max_record_bytes
        found = open_catalog(files, checked.count, *reading, checked.shuffle == "global", subset)
        return cls.of(*found, checked)

    @classmethod
    def of(cls, catalog: Catalog, groups: Sources, options: Options) -> Source:
        codec()  # Warns now if the core is missing, and imports it before any thread or fork.
        source = cls(catalog, groups, options, 0)
        source._check_against_files()
        # The mix changes as sources end, so memory is planned for the largest records.
        sampled = spread(len(groups), 5000 if source.has_record_offsets else 8)
        sizes = [typical_frame_size(catalog, groups.files(group)) for group in sampled]
        return dataclasses.replace(source, record_bytes=max(64, *sizes))

    def reading(self, features: Features, message: Any = None) -> Source:
        selection: Selection | MessageFeatures
        if message is not None:
            selection = MessageFeatures.in_files(message, features, self.catalog)
        else:
            selection = resolve_features(features, self.catalog)
            if isinstance(features, Mapping):  # A schema's names are not misspelt.
                check_declared(selection, self.catalog, self.groups)
        if key := self.options.record_key:
            require_room_for(key, selection)
        return dataclasses.replace(self, selection=selection)

    @property
    def tuning(self) -> Tuning:
        return self.catalog.filesystem.tuning

    @cached_property
    def count_mode(self) -> CountMode:
        if self.catalog.record_bounds is None:
            return "none"
        return "offsets" if self.catalog.has_offsets.all() else "counts"

    @property
    def has_offsets(self) -> bool:
        """Whether its files can be read from any record on."""
        return self.count_mode == "offsets"

    @cached_property
    def has_record_offsets(self) -> bool:
        """Whether none of them needs seek points for that."""
        return self.has_offsets and bool(self.catalog.has_record_offsets.all())

    @property
    def has_only_seek_points(self) -> bool:
        return self.has_offsets and not self.catalog.has_record_offsets.any()

    @cached_property
    def records(self) -> int | None:
        """The records in a pass, or in one cycle of each source. None without counts."""
        bounds, stop = self.catalog.record_bounds, self.options.stop
        return None if bounds is None else sum(records_in_pass(self.groups, bounds, stop))

    @property
    def has_large_records(self) -> bool:
        return self.record_bytes >= self.tuning.large_record_bytes

    @cached_property
    def _decoders(self) -> dict[str, Decode]:
        return {}

    @cached_property
    def identity(self) -> dict[str, int | str]:
        """What a saved state knows the dataset by."""
        weights = repr((self.groups.periods, self.groups.file_bounds.tolist())).encode()
        return {**fingerprint(self.catalog), "weights": hashlib.sha256(weights).hexdigest()[:16]}

    def io_threads(self, threads: int) -> int:
        """A request mostly waits, so more of them run at once than there are cores."""
        is_remote = threads and self.catalog.is_remote
        return max(threads, self.tuning.connections) if is_remote else threads

    def decoder(self) -> Decode:
        """One for all passes, because it keeps memory for reuse."""
        if callable(self.selection):
            return functools.partial(self.selection, self.catalog)
        if backend() not in self._decoders:
            self._decoders[backend()] = make_decoder(self.selection, self.catalog)
        return self._decoders[backend()]

    def require_types(self) -> None:
        if self.selection is None or isinstance(self.selection, tuple):
            raise _untyped_batches(self.catalog, self.selection)

    def order(self, spec: OrderSpec) -> Order:
        return make_order(spec, self.groups, self.catalog.sizes, self.catalog.record_bounds)

    def fresh_order(self, epoch: int, lanes: int, budget: int, may_end: bool) -> OrderSpec:
        """`budget` is the most bytes of records that a default window may hold.

        A pass `may_end` before all its records have been read.
        """
        options, tuning, mode = self.options, self.tuning, self.count_mode
        window = options.shuffle_buffer or self._default_window(lanes, budget)
        tracks, stripes = tuning.tracks_with_offsets, 0
        # Where a file can only be read from its start, each place that lies inside one is costly.
        few = min(tuning.tracks_without_offsets, max(1, len(self.catalog) // lanes))
        if not self.has_offsets:
            tracks = tuning.tracks_without_offsets
            if mode == "counts" and options.shuffle and may_end:  # Or no epoch sees their ends.
                mode, tracks, stripes = "offsets", few, few
        elif self.catalog.lacks_points:
            tracks = stripes = few
        elif not self.has_record_offsets:
            entries = (self.records or 0) * self.record_bytes // (lanes * tuning.entry_bytes)
            # Points lie further apart in what compresses very well.
            entries = min(entries, int(self.catalog.sizes.sum()) // (lanes * tuning.point_bytes))
            runs = window * self.record_bytes // tuning.inflated_run_bytes
            tracks = min(tracks, max(min(entries, runs), tuning.tracks_without_offsets))
            stripes = max(entries, tuning.compressed_stripes)
        return OrderSpec(
            seed=options.seed,
            epoch=epoch,
            shuffle=options.shuffle,
            stop=options.stop,
            mode=mode,
            lanes=lanes,
            run=1,
            window=window,
            tracks=tracks if options.shuffle is True else 1,
            stripes=stripes,
        )

    def window_allowance(self, spec: OrderSpec) -> int:
        """The bytes of a window that stay in memory. Half as much again allows for chance."""
        asked = spec.window * self.record_bytes if self.options.shuffle_buffer else 0
        return max(self.tuning.window_bytes, asked) * 3 // 2

    def _default_window(self, lanes: int, budget: int) -> int:
        fitting = max(1, budget // self.record_bytes)
        if self.options.shuffle is not True:
            budget = min(budget, self.tuning.unshuffled_window_bytes)
        window = min(max(1, budget // self.record_bytes), self.tuning.window_records)
        # Each source costs a read in every window. Among very many, that is most of the work.
        per_source = 64 if 64 * len(self.groups) > self.tuning.window_records else 16
        window = max(window, min(per_source * len(self.groups), fitting))
        if self.options.stop == "never":
            # Many cycles of a tiny dataset in one window would only delay the first batch.
            records = self.records or 8 * int(self.catalog.sizes.sum()) // self.record_bytes
            window = min(window, max(256, records // lanes))
        return window

    def _check_against_files(self) -> None:
        catalog, options = self.catalog, self.options
        if options.shuffle == "global" and not self.has_offsets:
            raise ConfigError(
                'shuffle="global" needs the offset of every record', remedy=COUNT_REMEDY
            )
        if catalog.record_bounds is None:
            if options.stop == "first":
                raise ConfigError('stop="first" needs record counts', remedy=COUNT_REMEDY)
            if options.record_key:
                raise ConfigError("record_key needs record counts", remedy=COUNT_REMEDY)
            return
        if options.stop == "never" and not self.records:
            raise no_records()
        sizes = records_in_pass(self.groups, catalog.record_bounds, "all")
        for source in [source for source, size in enumerate(sizes) if not size]:
            path = catalog.info(self.groups.files(source).start).path
            if options.stop == "never":
                warn_of_empty_source(path)
            elif options.stop == "first":
                raise ConfigError(
                    f'The source that starts with {shown(path)} holds no record, so stop="first" '
                    "would end at once",
                    remedy='Leave it out, or pass stop="all"',
                    path=shown(path),
                )


COUNT_REMEDY = "Run `tfrecord-stream index` on the files, or pass count=True"


def open_catalog(
    files: Files,
    count: bool | Literal["auto"],
    index: IndexPlace,
    compression: str | None,
    filesystem: FileSystem,
    max_record_bytes: int,
    needs_offsets: bool = False,
    subset: str | None = None,
) -> tuple[Catalog, Sources]:
    slices = None if subset is None else parse_subset(subset)
    if index is not None and not count:
        raise ValueError("count=False reads no index. Leave out one of the two arguments.")
    named = (compression or "none").lower() if isinstance(compression, str | None) else compression
    declared = one_of("compression", named, "auto", "none", "gzip", "zlib")
    limit = whole_number("max_record_bytes", max_record_bytes, 0)
    sources, weights = list_sources(files, filesystem)
    catalog = Catalog(
        [info for infos in sources for info in infos],
        filesystem,
        count=count,
        index=index,
        compression=None if declared == "auto" else declared,
        max_record_bytes=min(limit, 1 << 62),
        needs_offsets=needs_offsets,
    )
    file_bounds = bounds_of([len(infos) for infos in sources])
    if slices:
        if catalog.record_bounds is None:
            raise ConfigError("A slice needs record counts", remedy=COUNT_REMEDY)
        catalog, file_bounds = take_subset(catalog, file_bounds, slices)
    return catalog, Sources(weights, file_bounds)


def resolve_features(features: Features, catalog: Catalog) -> Selection:
    """Takes the types from a schema file, where the user gave none."""
    selection = select(features)
    if selection is not None and not isinstance(selection, tuple):
        return selection
    schema = find_schema(catalog.paths(), catalog.filesystem)
    if schema and selection:
        schema |= inferred((name for name in selection if name not in schema), catalog)
    if schema and (selection is None or set(selection) <= set(schema)):
        return {name: schema[name] for name in selection or schema}
    return selection


def _untyped_batches(catalog: Catalog, names: tuple[str, ...] | None) -> Exception:
    records = sample_records(catalog)
    if not records and len(frames := sample_frames(catalog, 1, 1)):
        try:
            make_decoder(None, catalog)(frames)
        except RowFaults as failure:
            return locate(failure.faults[0], frames, 0, catalog)
    survey = Survey(
        (
            {key: value for key, value in features.items() if names is None or key in names},
            {key: steps for key, steps in lists.items() if names is None or key in names},
        )
        for features, lists in records
    )
    return FeatureError(
        f"Batches need typed features, and {shown(catalog.info(0).path)} has no schema file beside "
        f"it. This fits the first {survey.records} records; check it and pass it:\n\n"
        + survey.features_block(),
        path=shown(catalog.info(0).path),
    )
