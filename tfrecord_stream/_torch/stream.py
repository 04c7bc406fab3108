"""`TFRecordStream`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any, Literal

from torch.utils.data import IterableDataset

from .._core.checks import whole_number
from .._core.features import Features
from .._core.warn import warn
from .._order.spec import LastBatch, Shuffle, Stop
from .._pipeline.checkpoint import Checkpoint
from .._pipeline.options import Options, open_catalog
from .._pipeline.plan import COUNT_REMEDY, Plan
from .._pipeline.stage import RowStage
from .._storage.discovery.listing import Files
from .._storage.framing.cursor import MAX_RECORD_BYTES
from .._storage.index.published import IndexPlace
from .iterator import Parts, StreamIterator
from .ranks import Ranks
from .transforms import Finisher


class TFRecordStream(IterableDataset[Any]):
    """Streams TFRecord files, each record once, divided among ranks and DataLoader workers.

    Args:
        files: A path, glob, `name@N`, folder or URL; a list of those; or a dict of those to split
            ratios, which makes each one a source.
        features: None for everything, a list of names, a dict of name to "int", "float", "byte" or
            `Feature`, or "raw" for the payloads.
        batch_size: With a size, items are dicts of tensors; without, records of NumPy values.
        shuffle: True shuffles in windows, with sequential reads. "global" is a true permutation.
        shuffle_buffer: Records in a window. The default follows from the record size.
        seed: With the epoch, it decides all randomness.
        stop: End when "all" sources have ended, with the "first", or "never".
        steps_per_epoch: With stop="never", the items that a rank gets in a pass.
        last_batch: Make it "smaller", "drop" it, or "pad" it and add a mask under `VALID`.
        transform: Applied to each record. A parameter named `rng` gets a keyed NumPy generator.
        batch_transform: The same, for each batch.
        rank: With `world_size`, overrides torch.distributed and the launcher's environment.
        world_size: See `rank`.
        lanes: The logical streams of the order. The default is one for each worker of each rank.
        count: Whether to count records, which gives `len`, equal steps and instant resume.
        index: A folder, glob, list or "{}" pattern of index files that are kept elsewhere.
        on_error: With "skip", a bad record gives a warning and is counted in `skipped`.
        max_errors: How many records a process may skip in a pass.
        compression: "auto", "none", "gzip" or "zlib".
        threads: Prefetch threads in each process. With 0, the iterating thread does everything.
        storage_options: Passed to fsspec for URLs.
        max_record_bytes: A larger record is refused before it is read.
    """

    def __init__(
        self,
        files: Files,
        features: Features = None,
        *,
        batch_size: int | None = None,
        shuffle: Shuffle = False,
        shuffle_buffer: int | None = None,
        seed: int = 0,
        stop: Stop = "all",
        steps_per_epoch: int | None = None,
        last_batch: LastBatch = "smaller",
        transform: Callable[..., Any] | None = None,
        batch_transform: Callable[..., Any] | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        lanes: int | None = None,
        count: bool | Literal["auto"] = "auto",
        index: IndexPlace = None,
        on_error: Literal["raise", "skip"] = "raise",
        max_errors: int = 100,
        compression: str | None = "auto",
        threads: int | None = None,
        storage_options: Mapping[str, Any] | None = None,
        max_record_bytes: int = MAX_RECORD_BYTES,
    ) -> None:
        options = Options(
            batch_size=batch_size,
            shuffle=shuffle,
            shuffle_buffer=shuffle_buffer,
            seed=seed,
            stop=stop,
            steps_per_epoch=steps_per_epoch,
            last_batch=last_batch,
            lanes=lanes,
            on_error=on_error,
            max_errors=max_errors,
            threads=threads,
        )
        ranks, stage = Ranks(rank, world_size), None
        if isinstance(batch_transform, RowStage) and transform is None and batch_size:
            stage, batch_transform = batch_transform, None
        finisher = Finisher(transform, batch_transform, is_batched=batch_size is not None)
        if last_batch == "pad" and features == "raw" and not (transform or batch_transform):
            raise ValueError(
                'last_batch="pad" puts its mask into a dict, but raw batches are lists. '
                "Pass a transform that returns a dict, or another last_batch."
            )
        catalog, sources = open_catalog(
            files,
            count,
            index,
            compression,
            storage_options,
            max_record_bytes,
            options.shuffle == "global",
        )
        plan = Plan(
            catalog, sources, features, options, needs_types=bool(batch_size) and transform is None
        )
        self._parts = Parts(plan, ranks, finisher, stage)

    @property
    def skipped(self) -> int:
        """How many records this process and its workers have skipped, over all passes."""
        return self._parts.passes.skipped

    def set_epoch(self, epoch: int) -> None:
        """Chooses the order of the next pass. It reaches persistent workers."""
        self._parts.passes.set_epoch(whole_number("epoch", epoch, 0))

    def __len__(self) -> int:
        """The number of items that this rank gets in a pass."""
        plan, ranks = self._parts.plan, self._parts.ranks.find()[1]
        # list() tolerates only TypeError from __len__.
        if plan.options.stop == "never" and not plan.options.steps_per_epoch:
            raise TypeError("An endless stream has no length. Pass steps_per_epoch to give it one.")
        if plan.options.stop != "never" and plan.records is None:
            raise TypeError(f"Without record counts the stream has no length. {COUNT_REMEDY}.")
        return Checkpoint.at_epoch(plan, 0, ranks, 0).deal(plan, ranks).steps or 0

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[Any]:
        parts, passes, options = self._parts, self._parts.passes, self._parts.plan.options
        seat = parts.ranks.seat()
        number, advances = passes.join(), bool(options.steps_per_epoch)
        epoch = passes.epoch_of(number, advances=advances)
        if options.shuffle and not (advances or seat.worker) and passes.is_first_repeat():
            warn(
                f"This pass repeats the shuffled order of epoch {epoch}. Call "
                "stream.set_epoch(epoch) before each pass, or use tfs.StreamLoader, which does.",
            )
        start = Checkpoint.at_epoch(parts.plan, epoch, seat.ranks, seat.workers)
        return StreamIterator(parts, start, seat, number)
