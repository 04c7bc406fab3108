"""`Stream`: a pipeline as an IterableDataset, and the steps that users add to it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Literal, TypeVar

from torch.utils.data import IterableDataset, get_worker_info

from .._core.checks import Names, whole_number
from .._core.errors import ConfigError
from .._core.warn import warn
from .._pipeline import epochs
from .._pipeline.build import build
from .._pipeline.describe import describe
from .._pipeline.pipeline import Pipeline
from .._pipeline.sharing import ALONE
from .._pipeline.steps.base import Step
from .._pipeline.steps.batch import Batch
from .._pipeline.steps.batch_by_length import BatchByLength
from .._pipeline.steps.filter import Filter
from .._pipeline.steps.flat_map import FlatMap
from .._pipeline.steps.kinds import checked_kinds
from .._pipeline.steps.map import Map
from .._pipeline.steps.pack import Pack
from .._pipeline.steps.unroll import Unroll
from .distributed import Ranks
from .internals import (
    collation_table,
    feeds_default_collate,
    feeds_default_convert,
    is_batched_by_trainer,
)
from .ipc.shared_work import AmongWorkers
from .loop import Loop
from .parts import StreamParts
from .stackable import stackable, whole
from .stream_iterator import StreamIterator

_S = TypeVar("_S", bound="Stream")


class Stream(IterableDataset[Any]):
    """The base class of all streams, with the steps that you can add to one.

    You get a stream from `TFRecordStream`, `tfds` or `mix`. What it gives are called rows: at first
    the records of the files, and after a step whatever that step makes of them. Each step returns a
    new stream, and leaves the old one as it is. `len(stream)` is the number of batches, or of
    single rows, that this rank gets in the next epoch.

    A function for single rows gets a dict of NumPy values. With `batched=True`, it gets a dict of
    tensors, lists of bytes and `Ragged`. If it has a parameter named `rng`, it also gets a NumPy
    random generator, which draws the same numbers again after a resume.
    """

    __module__ = "tfrecord_stream"
    _parts: StreamParts

    def __init__(self) -> None:
        raise TypeError("A Stream comes from tfs.TFRecordStream, tfs.tfds or tfs.mix.")

    def map(
        self,
        fn: Callable[..., Any],
        *,
        batched: bool = False,
        parallel: bool = False,
        ragged: Names = (),
        dense: Names = (),
    ) -> Stream:
        """Replaces each row with what a function makes of it.

        Args:
            fn: The function, or an `ImageDecoder`.
            batched: Whether to call it on many rows at once, which is much faster. After `batch` it
                gets each batch, and before that any number of rows.
            parallel: Whether to run it ahead of your loop, on the stream's threads. It must be
                thread-safe, and gains only if it releases the GIL. The rows keep their order.
            ragged: The features of the result whose length varies, so that a batch holds them as
                a `Ragged`. Name only new ones: a feature that was ragged stays so.
            dense: The ragged features to which `fn` gives one fixed shape, so that a batch holds
                them as plain tensors.
        """
        return self._then(Map.of(fn, bool(batched), bool(parallel), **checked_kinds(ragged, dense)))

    def filter(self, fn: Callable[..., Any], *, batched: bool = False) -> Stream:
        """Keeps the rows for which a function returns true.

        Args:
            fn: The function. It may be called more than once on a row, and must give the same
                answer each time.
            batched: Whether to call it on many rows at once. It then returns one bool for each.
        """
        return self._then(Filter(function=fn, batched=bool(batched)))

    def flat_map(self, fn: Callable[..., Any], *, ragged: Names = (), dense: Names = ()) -> Stream:
        """Replaces each row with any number of rows.

        Args:
            fn: A function that returns or yields the new rows, which may be none. It may be called
                more than once on a row, and must give the same rows each time.
            ragged: The new features whose length varies, as for `map`.
            dense: The ragged features to which `fn` gives one fixed shape, as for `map`.
        """
        return self._then(FlatMap(function=fn, **checked_kinds(ragged, dense)))

    def pack(
        self,
        features: Names,
        length: int,
        *,
        split: bool = True,
        separator: float | Mapping[str, float] | None = None,
        pad: float | Mapping[str, float] = 0,
        too_long: Literal["raise", "truncate"] = "raise",
    ) -> Stream:
        """Joins sequences, such as tokenized documents, into rows of one length.

        Features that are not packed are dropped. Each row gains `position_ids`, which count from 0
        in each sequence, and `segment_ids`, which number the sequences from 1. Both are 0 in
        padding.

        Args:
            features: The name of the feature to pack, or several names, such as the tokens and
                their labels. Those must be equally long in each record. A single number, such as
                a `record_key`, is repeated for each value of its record.
            length: The number of values in a row.
            split: True lets a sequence continue in the next row. False keeps each one whole, and
                puts together those that fill a row best.
            separator: A value to put after each sequence, such as an end-of-text token. It may be
                a dict with one for each feature.
            pad: The value that fills the rest of a row. It may be a dict too.
            too_long: With `split=False`, whether to `"raise"` an error for a sequence that is
                longer than a row, or to `"truncate"` it.
        """
        keys = self._parts.pipeline.record_keys
        return self._then(Pack.of(features, length, split, separator, pad, too_long, keys))

    def unroll(
        self,
        group: Names,
        offsets: Mapping[str, Iterable[int]] | None = None,
        *,
        edges: Literal["repeat", "drop"] = "repeat",
    ) -> Stream:
        """Turns each episode into one row for each of its time steps.

        Args:
            group: The features that have one value for each time step: a list of names, or a
                prefix such as `"steps"`. The other features are repeated in each row.
            offsets: The time steps that a row should hold, relative to its own, by name or prefix.
                `{"steps/observation": [-1, 0], "steps/action": range(8)}` gives the last two
                observations and the next eight actions, along a new first axis. For each key, the
                new bool feature `<key>_valid` says which of those time steps exist.
            edges: What to do where an offset reaches past an end of the episode: `"repeat"` the
                nearest time step, or `"drop"` the row.
        """
        return self._then(Unroll.of(group, offsets, edges))

    def batch_by_length(
        self, feature: str, *, max_tokens: int, max_rows: int | None = None
    ) -> Stream:
        """Puts rows of similar lengths into the same batch, so that little padding is needed.

        Args:
            feature: The name of the feature whose length counts.
            max_tokens: The largest size of a padded batch: its number of rows times the length of
                its longest row. A row that is longer than this is an error.
            max_rows: The most rows in a batch, or None for no limit.
        """
        if not isinstance(feature, str):
            raise TypeError(f"feature must be the name of one feature, not {feature!r}.")
        most = None if max_rows is None else whole_number("max_rows", max_rows, 1)
        return self._then(BatchByLength(feature, whole_number("max_tokens", max_tokens, 1), most))

    def batch(self, size: int) -> Stream:
        """Gathers the rows into batches, which are dicts of tensors. Only `map` may follow.

        Args:
            size: The number of rows in a batch, on each rank. The stream's `last_batch` says what
                happens at the end of an epoch.
        """
        return self._then(Batch(whole_number("size", size, 1)))

    @property
    def skipped(self) -> int:
        """How many of its records `on_error="skip"` has left out so far, here and in the workers.

        That includes loops over the streams that steps and mixes have made of it.
        """
        return self._parts.shared.skipped

    def set_epoch(self, epoch: int) -> None:
        """Chooses the epoch, and so the shuffled order, of the next loop.

        Without it, each loop starts the next epoch, under any loader. It reaches persistent workers
        too, and the streams that steps and mixes have made of this one.

        Args:
            epoch: The epoch's number, from 0.
        """
        self._parts.shared.set_epoch(whole_number("epoch", epoch, 0))

    def __len__(self) -> int:
        """The number of items that this rank gets in the running pass, or else in the next."""
        parts, ranks = self._parts, self._parts.ranks.find()
        start = partial(epochs.start, parts.pipeline, parts.shared.current_epoch, ranks[1], 0)
        return epochs.length(parts.pipeline, start, ranks[1], parts.peers.share(ranks))

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        return describe(self._parts.pipeline)

    def __iter__(self) -> Iterator[Any]:
        pipeline, shared, reader = (
            self._parts.pipeline,
            self._parts.shared,
            self._parts.ranks.reader(),
        )
        pipeline.require_complete()
        options = pipeline.options
        has_end = options.stop != "never" or bool(options.steps_per_epoch)
        if (pipeline.is_batched or (reader.workers > 1 and has_end)) and is_batched_by_trainer():
            raise ConfigError(
                "Hugging Face's Trainer is batching this stream itself, which stacks batches or "
                "loses each epoch's last records",
                remedy="Add tfrecord_stream.huggingface.StreamTrainerMixin to the Trainer",
            )
        if not (has_end or options.shuffle or reader.worker) and shared.has_looped:
            warn(
                "This endless stream does not shuffle, so this loop starts with the same records "
                "as the last one. To carry on, use tfs.StreamLoader, or pass steps_per_epoch."
            )
        loop = Loop(shared, self)
        peers, ranks, within = self._parts.peers, (reader.rank, reader.ranks), ALONE
        if reader.workers > 1 and shared.is_inherited:
            within = AmongWorkers(shared.folder / str(loop.number), *reader[2:])
        share = peers.share(ranks, within)
        # `len` cannot know the workers, so the length must not depend on them.
        workers = 0 if epochs.length_depends_on_lanes(pipeline, share) else reader.workers
        start = epochs.start(pipeline, loop.epoch, reader.ranks, workers)
        peers.require_agreement(start, ranks)
        start = epochs.ready(pipeline, start, reader.ranks, share)
        epochs.deal(pipeline, start, reader.ranks)  # Refuses a pass that cannot work.
        is_collated = feeds_default_collate() and collation_table() is not None
        # Another dataset in a worker may run a DataLoader of its own.
        is_own = (worker := get_worker_info()) is not None and worker.dataset is self
        is_only_sent = is_own and (pipeline.is_batched if is_collated else feeds_default_convert())
        wrap = (whole if pipeline.is_batched else stackable) if is_collated else None
        return StreamIterator(
            self._parts, start, reader, loop, is_only_sent=is_only_sent, for_collation=wrap
        )

    def _then(self, step: Step) -> Stream:
        pipeline = pipeline_of(self)
        longer = build(pipeline.source, [*pipeline.steps, step], pipeline.tensors)
        return follow(stream_of(Stream, longer), self)


def follow(stream: Stream, earlier: Stream, first_file: int = 0) -> Stream:
    """Ties a stream to one that it was made of, whose files it numbers from `first_file` on."""
    files = range(first_file, first_file + earlier._parts.pipeline.file_count)
    stream._parts.shared.follow(earlier._parts.shared, files)
    return stream


def attach(stream: Stream, pipeline: Pipeline) -> None:
    options = pipeline.options
    stream._parts = StreamParts(pipeline, Ranks.of(options.rank, options.world_size))


def stream_of(kind: type[_S], pipeline: Pipeline) -> _S:
    stream = kind.__new__(kind)
    attach(stream, pipeline)
    return stream


def padded(stream: Stream) -> Stream:
    """The same stream with last_batch="pad"."""
    pipeline = pipeline_of(stream)
    source = replace(pipeline.source, options=replace(pipeline.options, last_batch="pad"))
    return follow(stream_of(Stream, build(source, pipeline.steps, pipeline.tensors)), stream)


def parts_of(stream: Stream) -> StreamParts:
    return stream._parts


def pipeline_of(stream: Stream) -> Pipeline:
    """For a longer pipeline, which would pass over a subclass's own way of iterating."""
    if type(stream).__iter__ is not Stream.__iter__:
        raise TypeError(
            f"{type(stream).__name__} has an __iter__ of its own, which a step would not run. "
            "Do that work in a step such as map()."
        )
    return stream._parts.pipeline
