"""`Stream`: a pipeline as an IterableDataset, and the steps that users add to it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any, Literal, TypeVar

from torch.utils.data import IterableDataset

from .._core.checks import Names, whole_number
from .._core.warn import warn
from .._pipeline.build import build
from .._pipeline.describe import describe
from .._pipeline.pipeline import Pipeline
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
from .internals import feeds_default_collate, is_batched_by_trainer
from .parts import StreamParts
from .stream_iterator import StreamIterator

_S = TypeVar("_S", bound="Stream")


class Stream(IterableDataset[Any]):
    """Rows that divide themselves among ranks and DataLoader workers.

    A stream starts as a `TFRecordStream`, whose rows are its records. Each step returns a new
    stream, and leaves the old one as it is.

    A function for single rows gets a dict of NumPy values. A batched one gets a dict of tensors,
    lists of bytes and `Ragged`. If it has a parameter named `rng`, that gets a NumPy generator
    which draws the same numbers after a resume.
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
        """Replaces each row with what `fn` makes of it.

        Args:
            fn: The function, or an `ImageDecoder`.
            batched: Call it on many rows at once: after `batch` on each batch, and before it on
                any number.
            parallel: Run it ahead on the stream's threads. It must be thread-safe, and gains only
                if it releases the GIL. The results keep their order.
            ragged: Features of the result whose length varies, so that a batch holds a `Ragged`.
                A feature keeps its kind by its name, and a new name is dense.
            dense: Ragged features that `fn` gives one shape.
        """
        return self._then(Map.of(fn, bool(batched), bool(parallel), **checked_kinds(ragged, dense)))

    def filter(self, fn: Callable[..., Any], *, batched: bool = False) -> Stream:
        """Keeps the rows for which `fn` is true.

        Args:
            fn: It may run more than once on a row, and must give the same answer each time.
            batched: Call it on many rows at once. It then returns a mask, with one bool for each.
        """
        return self._then(Filter(function=fn, batched=bool(batched)))

    def flat_map(self, fn: Callable[..., Any], *, ragged: Names = (), dense: Names = ()) -> Stream:
        """Replaces each row with the rows that `fn` returns or yields, which may be none.

        `fn` may run more than once on a row, and must give the same rows each time. `ragged` and
        `dense` are as for `map`.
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
        """Packs sequences into rows of one length. Other features are dropped.

        A row also holds `position_ids`, which count from 0 in each segment, and `segment_ids`,
        which count from 1 and are 0 in padding.

        Args:
            features: A name, or several whose lengths are equal in each record.
            length: The values in a row.
            split: True joins the records and cuts them into rows. False keeps each one whole, and
                fills the rows by best fit.
            separator: A value to put after each record, or a dict with one for each feature.
            pad: The value that fills a row, or a dict of those by feature.
            too_long: With split=False, what to do with a record that fits no row.
        """
        return self._then(Pack.of(features, length, split, separator, pad, too_long))

    def unroll(self, group: Names, offsets: Mapping[str, Iterable[int]] | None = None) -> Stream:
        """Makes one row of each step of an episode. Features outside the group are repeated.

        Args:
            group: A prefix such as "steps", or a list of names: the features that have one value
                for each step.
            offsets: For a name or prefix in the group, the steps that a row holds, counted from
                its own, as in {"steps/observation": [-1, 0], "steps/action": range(8)}. Those
                features gain a first axis. Past an end of the episode the nearest step is
                repeated, and the bool feature `<key>_valid` is false.
        """
        return self._then(Unroll.of(group, offsets))

    def batch_by_length(
        self, feature: str, *, max_tokens: int, max_rows: int | None = None
    ) -> Stream:
        """Batches of rows in which `feature` has like lengths.

        Args:
            feature: The name of a sequence.
            max_tokens: The most that a batch's rows times its longest row may come to.
            max_rows: The most rows in a batch.
        """
        if not isinstance(feature, str):
            raise TypeError(f"feature must be the name of one feature, not {feature!r}.")
        most = None if max_rows is None else whole_number("max_rows", max_rows, 1)
        return self._then(BatchByLength(feature, whole_number("max_tokens", max_tokens, 1), most))

    def batch(self, size: int) -> Stream:
        """Batches of `size` rows, as dicts of tensors. It follows the stream's `last_batch`."""
        return self._then(Batch(whole_number("size", size, 1)))

    @property
    def skipped(self) -> int:
        """How many records this process and its workers have skipped, over all passes."""
        return self._parts.shared.skipped

    def set_epoch(self, epoch: int) -> None:
        """Chooses the order of the next pass. It reaches persistent workers."""
        self._parts.shared.set_epoch(whole_number("epoch", epoch, 0))

    def __len__(self) -> int:
        """The number of items that this rank gets in the next pass."""
        parts, ranks = self._parts, self._parts.ranks.find()[1]
        pipeline = parts.pipeline
        return pipeline.length(lambda: pipeline.start(parts.shared.epoch, ranks, 0), ranks)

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
        if (
            not reader.worker
            and (pipeline.is_batched or reader.workers > 1)
            and is_batched_by_trainer()
        ):
            warn(
                "Hugging Face's Trainer is batching this stream itself, which stacks batches or "
                "loses each epoch's last records. Use "
                "tfrecord_stream.huggingface.StreamTrainerMixin."
            )
        number, advances = shared.join(), bool(pipeline.options.steps_per_epoch)
        epoch = shared.epoch_of(number, advances=advances)
        if (
            pipeline.options.shuffle
            and not (advances or reader.worker)
            and shared.is_first_repeat()
        ):
            warn(
                f"This epoch repeats the shuffled order of epoch {epoch}. Call "
                "stream.set_epoch(epoch) before each epoch, or use tfs.StreamLoader, which does."
            )
        # `len` cannot know the workers, so the length must not depend on them.
        workers = 0 if pipeline.length_depends_on_lanes else reader.workers
        start = pipeline.ready(pipeline.start(epoch, reader.ranks, workers), reader.ranks)
        pipeline.schedule(start, reader.ranks)  # Refuses a pass that cannot work.
        iterator = StreamIterator(self._parts, start, reader, number)
        iterator.is_collated = not pipeline.is_batched and feeds_default_collate()
        return iterator

    def _then(self, step: Step) -> Stream:
        pipeline, shared = pipeline_of(self), self._parts.shared
        longer = build(pipeline.source, [*pipeline.steps, step], pipeline.tensors)
        stream = stream_of(Stream, longer)
        if shared.choices:
            stream.set_epoch(shared.epoch)
        return stream


def attach(stream: Stream, pipeline: Pipeline[Any]) -> None:
    options = pipeline.options
    stream._parts = StreamParts(pipeline, Ranks.of(options.rank, options.world_size))


def stream_of(kind: type[_S], pipeline: Pipeline[Any]) -> _S:
    stream = kind.__new__(kind)
    attach(stream, pipeline)
    return stream


def padded(stream: Stream) -> Stream:
    """The same stream with last_batch="pad"."""
    pipeline = pipeline_of(stream)
    source = replace(pipeline.source, options=replace(pipeline.options, last_batch="pad"))
    return stream_of(Stream, build(source, pipeline.steps, pipeline.tensors))


def parts_of(stream: Stream) -> StreamParts:
    return stream._parts


def pipeline_of(stream: Stream) -> Pipeline[Any]:
    """For a longer pipeline, which would pass over a subclass's own way of iterating."""
    if type(stream).__iter__ is not Stream.__iter__:
        raise TypeError(
            f"{type(stream).__name__} has an __iter__ of its own, which a step would not run. "
            "Do that work in a step such as map()."
        )
    return stream._parts.pipeline
