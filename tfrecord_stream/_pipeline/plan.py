"""A stream's checked arguments and its files: everything about it that holds for every pass."""

from __future__ import annotations

from .._codec import codec
from .._codec.inference import Survey
from .._core.errors import ConfigError, FeatureError, RowFaults
from .._core.features import Features, Selection, select
from .._order.counted import records_in_pass
from .._order.spec import CountMode, OrderSpec, Sources
from .._storage.index.catalog import Catalog
from .._storage.io.names import shown
from .._storage.metadata.schema import find_schema
from .._storage.records.sample import sample_frames, sample_records, spread, typical_frame_size
from .decoding import locate, make_decoder
from .options import Options
from .windows import NO_RECORDS, warn_of_empty_source


class Plan:
    def __init__(
        self,
        catalog: Catalog,
        sources: Sources,
        features: Features,
        options: Options,
        needs_types: bool,
    ) -> None:
        codec()  # Warns now if the core is missing, and imports it before any thread or fork.
        self.catalog, self.sources, self.options = catalog, sources, options
        self.mode: CountMode = "none"
        # The records in a pass, or in one cycle of each source.
        self.records: int | None = None
        if catalog.record_bounds is not None:
            self.mode = "offsets" if catalog.has_offsets.all() else "counts"
            self.records = sum(records_in_pass(self.sources, catalog.record_bounds, options.stop))
        self._check_against_files()
        self.selection = resolve_features(features, catalog, needs_types)
        # The mix changes as sources end, so memory is planned for the largest records.
        sampled = spread(len(self.sources), 5000 if self.mode == "offsets" else 8)
        sizes = [typical_frame_size(catalog, self.sources.files(source)) for source in sampled]
        self.frame_size = max(64, *sizes)

    @property
    def has_large_records(self) -> bool:
        """Whether reading each record straight from the page cache beats holding it in a window."""
        return self.frame_size >= 32 << 10

    def layout(self, epoch: int, readers: int) -> OrderSpec:
        """The order of an epoch that starts afresh, on this many workers of all ranks."""
        options = self.options
        lanes = options.lanes or readers
        if len(self.sources) == 1 and self.mode == "offsets" and options.shuffle is not True:
            lanes = 1  # Every reader picks its own records out of one order.
        tracks = (
            self.catalog.filesystem.tuning.tracks_with_offsets
            if self.mode == "offsets"
            else self.catalog.filesystem.tuning.tracks_without_offsets
        )
        return OrderSpec(
            seed=options.seed,
            epoch=epoch,
            shuffle=options.shuffle,
            stop=options.stop,
            mode=self.mode,
            lanes=lanes,
            run=options.batch_size or 1,
            window=options.shuffle_buffer or self._default_window(lanes),
            tracks=tracks if options.shuffle is True else 1,
        )

    def _default_window(self, lanes: int) -> int:
        fitting = max(1, self.catalog.filesystem.tuning.window_bytes // self.frame_size)
        budget = (
            self.catalog.filesystem.tuning.window_bytes
            if self.options.shuffle is True
            else self.catalog.filesystem.tuning.unshuffled_window_bytes
        )
        window = min(
            max(1, budget // self.frame_size), self.catalog.filesystem.tuning.window_records
        )
        # Each source costs a read in every window.
        window = max(window, min(16 * len(self.sources), fitting))
        if self.options.stop == "never":
            # Many cycles of a tiny dataset in one window would only delay the first batch.
            records = self.records or 8 * int(self.catalog.sizes.sum()) // self.frame_size
            window = min(window, max(256, records // lanes))
        return window

    def _check_against_files(self) -> None:
        catalog, options = self.catalog, self.options
        if options.shuffle == "global" and self.mode != "offsets":
            raise ConfigError(f'shuffle="global" needs the offset of every record. {COUNT_REMEDY}.')
        if catalog.record_bounds is None:
            if options.stop == "first":
                raise ConfigError(f'stop="first" needs record counts. {COUNT_REMEDY}.')
            return
        if options.stop == "never" and not self.records:
            raise ConfigError(NO_RECORDS)
        sizes = records_in_pass(self.sources, catalog.record_bounds, "all")
        for source in [source for source, size in enumerate(sizes) if not size]:
            path = catalog.info(self.sources.files(source).start).path
            if options.stop == "never":
                warn_of_empty_source(path)
            elif options.stop == "first":
                raise ConfigError(
                    f'The source that starts with {shown(path)} holds no record, so stop="first" '
                    'would end at once. Leave it out, or pass stop="all".'
                )


COUNT_REMEDY = "Run `tfrecord-stream index` on the files, or pass count=True"


def resolve_features(features: Features, catalog: Catalog, needs_types: bool) -> Selection:
    """Takes the types from a schema file, where the user gave none."""
    selection = select(features)
    if selection is not None and not isinstance(selection, tuple):
        return selection
    schema = find_schema(catalog.paths(), catalog.filesystem)
    if schema and (selection is None or set(selection) <= set(schema)):
        return {name: schema[name] for name in selection or schema}
    if needs_types:
        raise _untyped_batches(catalog, selection)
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
        + survey.features_block()
    )
