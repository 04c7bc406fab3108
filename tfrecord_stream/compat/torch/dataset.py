"""`TFRecordDataset` and `MultiTFRecordDataset`."""

from __future__ import annotations

import copy
import os
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

from torch.utils.data import IterableDataset, get_worker_info

from ..._core.checks import whole_number
from ..._core.draws import derive
from ..._core.warn import warn
from ..._pipeline.plain import PICKLE_VERSION, require_version
from ..._pipeline.steps.function import call
from ..._storage.discovery.listing import Path
from ..._storage.io.credentials import WITHHELD, without_secrets
from ..._storage.io.names import is_local, shown
from ..._storage.io.pickling import Secrets, storable
from ..._torch.distributed import Ranks
from ..._torch.internals import feeds_default_collate
from ..._torch.ipc.shared_epoch import SharedEpoch
from ..._torch.loop import Loop
from ..._torch.stackable import stackable
from .. import iterator_utils, reader
from .._decoding import ExampleDecoder
from .._description import BytesAs, Described
from .._errors import translated
from .._job import Job, Split, seed_or_random, splits_of
from ._seeds import default_seed

__all__ = ["MultiTFRecordDataset", "TFRecordDataset", "iterator_utils", "reader"]


class _Dataset(IterableDataset[Any]):
    """Each pass reads the public attributes anew, because users assign to them."""

    description: Described
    sequence_description: Described
    shuffle_queue_size: int | None
    transform: Callable[[Any], Any] | None
    compression_type: str | None
    bytes_as: BytesAs

    def set_epoch(self, epoch: int) -> None:
        """Chooses the order of the next pass. Later passes go on from there."""
        self._passes.set_epoch(whole_number("epoch", epoch, 0))

    def __iter__(self) -> Iterator[Any]:
        reader, loop = self._ranks.reader(), Loop(self._passes, self)
        records = _followed(self._job().records(reader, loop.epoch), loop)
        if self.transform is not None:
            records = map(partial(call, self.transform), records)
        return map(stackable, records) if feeds_default_collate() else records

    def __getstate__(self) -> dict[str, Any]:
        plain = {
            name: getattr(self, name).to_plain() for name in ("_ranks", "_own_rank", "_passes")
        }
        state = {**self.__dict__, **plain, "_pickle": {"version": PICKLE_VERSION}}
        public = {name: each for name, each in self._storable().items() if each != state[name]}
        return {**state, **public, "_secrets": Secrets({name: state[name] for name in public})}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        for name, whole in self.__dict__.pop("_secrets", {}).items():
            setattr(self, name, copy.copy(whole))
        if stamp := self.__dict__.pop("_pickle", None):
            require_version(stamp)
            self._ranks, self._own_rank = Ranks(**state["_ranks"]), Ranks(**state["_own_rank"])
            self._passes = SharedEpoch.from_plain(state["_passes"])

    def _splits(self) -> list[Split]:
        raise NotImplementedError

    def _storable(self) -> dict[str, Any]:
        """The attributes that may hold secrets, without those."""
        raise NotImplementedError

    def _is_infinite(self) -> bool:
        return False

    def _start(
        self, name: Path, has_index: bool, seed: int | None, rank: int | None, ranks: int | None
    ) -> None:
        if (rank is None) != (ranks is None):
            raise ValueError("Pass rank and world_size together, or neither to give a rank all.")
        self._ranks = Ranks((0, 1)) if rank is None else Ranks.of(rank, ranks)
        self._seed = default_seed(str(name), ranks) if seed is None else seed_or_random(seed)
        # Ranks that were handed copies of one dataset, and each read all of it, must not agree.
        self._own_rank = Ranks(None if seed is None and rank is None else (0, 1))
        self._passes = SharedEpoch()
        worker = get_worker_info()
        if worker and worker.num_workers > 1 and not has_index:
            warn(
                f"The dataset of {shown(str(name))} is created inside a DataLoader worker, and "
                f"gives it only 1/{worker.num_workers} of the records. If each worker has files of "
                "its own, read them with tfrecord_loader or multi_tfrecord_loader, which do not "
                "split.",
            )
        if ranks is not None and ranks > 1 and not self._is_infinite():
            # Equal steps need counts. Scanning here fills the cache once for all the workers.
            with translated(self.compression_type):
                self._job().pipeline(needs_counts=True)

    def _job(self) -> Job:
        return Job(
            self._splits(),
            ExampleDecoder(self.description, self.sequence_description, self.bytes_as),
            self.compression_type,
            derive(self._seed, self._own_rank.find()[0]),
            self._is_infinite(),
            self.shuffle_queue_size,
        )


class TFRecordDataset(_Dataset):
    """The records of one file, each once in a pass, divided among the DataLoader's workers.

    Args:
        data_path: The file.
        index_path: Its index, or None. With one, each worker reads only its own records; without
            workers, a pass then starts at a random record and wraps round.
        description: The features to give: a list of names, or a dict of name to "byte", "float" or
            "int", which is checked. None or an empty one gives all.
        shuffle_queue_size: Shuffles at least this many records together.
        transform: Applied to each record.
        sequence_description: The same as `description`, for feature lists. With anything but None,
            a record is the pair of a SequenceExample's context and its feature lists.
        compression_type: "gzip" or "zlib", which is checked, or None to detect it.
        seed: Fixes the order of every pass. Each pass still has another.
        rank: With `world_size`, divides the records among ranks too.
        world_size: See `rank`.
        bytes_as: With "array", a byte string comes as an array of uint8.
    """

    def __init__(
        self,
        data_path: Path,
        index_path: Path | None,
        description: Described = None,
        shuffle_queue_size: int | None = None,
        transform: Callable[[Any], Any] | None = None,
        sequence_description: Described = None,
        compression_type: str | None = None,
        *,
        seed: int | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        bytes_as: BytesAs = "bytes",
    ) -> None:
        super().__init__()
        self.data_path, self.index_path = data_path, index_path
        self.description, self.sequence_description = description, sequence_description
        self.shuffle_queue_size, self.transform = shuffle_queue_size, transform
        self.compression_type, self.bytes_as = compression_type, bytes_as
        self._start(data_path, index_path is not None, seed, rank, world_size)

    def _splits(self) -> list[Split]:
        return [Split(self.data_path, self.index_path)]

    def _storable(self) -> dict[str, Any]:
        return {"data_path": _marked(self.data_path), "index_path": _marked(self.index_path)}


class MultiTFRecordDataset(_Dataset):
    """A weighted mix of files, divided among the DataLoader's workers.

    Args:
        data_pattern: A path with `{}`, which each key of `splits` fills.
        index_pattern: The same for the indexes, or None.
        splits: The ratio of each file. One of ratio 0 is left out.
        infinite: Whether a file that ends starts again. If not, a pass gives each record once.

    `TFRecordDataset` describes the other arguments.
    """

    def __init__(
        self,
        data_pattern: Path,
        index_pattern: Path | None,
        splits: Mapping[Any, float],
        description: Described = None,
        shuffle_queue_size: int | None = None,
        transform: Callable[[Any], Any] | None = None,
        sequence_description: Described = None,
        compression_type: str | None = None,
        infinite: bool = True,
        *,
        seed: int | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        bytes_as: BytesAs = "bytes",
    ) -> None:
        super().__init__()
        self.data_pattern, self.index_pattern = data_pattern, index_pattern
        self.splits, self.infinite = splits, infinite
        self.description, self.sequence_description = description, sequence_description
        self.shuffle_queue_size, self.transform = shuffle_queue_size, transform
        self.compression_type, self.bytes_as = compression_type, bytes_as
        self._start(data_pattern, index_pattern is not None, seed, rank, world_size)

    def _splits(self) -> list[Split]:
        return splits_of(self.data_pattern, self.index_pattern, self.splits)

    def _storable(self) -> dict[str, Any]:
        def stored(key: Any) -> Any:  # It may be a whole URL, or the end of one with its query.
            is_in_url = isinstance(key, str) and not is_local(pattern.format(key))
            return _marked(key, partial(without_secrets, mark=WITHHELD)) if is_in_url else key

        pattern = os.fspath(self.data_pattern)
        return {
            "data_pattern": _marked(self.data_pattern),
            "index_pattern": _marked(self.index_pattern),
            "splits": {stored(key): ratio for key, ratio in self.splits.items()},
        }

    def _is_infinite(self) -> bool:
        return bool(self.infinite)


def _followed(records: Iterator[Any], loop: Loop) -> Iterator[Any]:
    for record in records:
        if loop.wants_items:
            loop.note_item()
        yield record
    loop.note_end()


def _marked(path: Path | None, strip: Callable[[str], str] = storable) -> Path | None:
    """A URL that loses a secret is refused later. No version was kept to show it is that file."""
    if path is None or (public := strip(os.fsdecode(path))) == os.fsdecode(path):
        return path
    return public.removesuffix(WITHHELD) + WITHHELD
