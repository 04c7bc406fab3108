"""Loads the pickles of release 0.1.0, which had no version and named private classes.

pickle fills a stand-in for each such class. The outermost ones then turn what they hold into
version 1 of the plain data, and become the objects of today.
"""

from __future__ import annotations

import os
from typing import Any

import numpy as np

from ._core.errors import ConfigError
from ._core.features import Feature, deflated
from ._core.ragged import StringList, VariableArray, VariableList
from ._storage.index.catalog import Catalog
from ._torch.distributed import Ranks
from ._torch.ipc.shared_epoch import SharedEpoch
from ._torch.parts import StreamParts
from ._torch.record_stream import TFRecordStream
from ._torch.stream_iterator import StreamIterator
from ._torch.worker_dataset import unchanged


class _Old:
    """Keeps the attributes, or a named tuple's values."""

    values: tuple[Any, ...]

    def __new__(cls, *values: Any) -> _Old:
        made = super().__new__(cls)
        made.values = values
        return made

    def become(self, new: object) -> None:
        self.__dict__, self.__class__ = vars(new), type(new)  # type: ignore[assignment]


def _restored(kind: Any, plain: dict[str, Any]) -> Any:
    made = kind.__new__(kind)
    made.__setstate__({"version": 1, **plain})
    return made


def _strings(old: Any) -> list[str]:
    return os.fsdecode(old._text).split("\0")[:-1]


def _place(old: Any) -> dict[str, Any]:
    order = dict(vars(old.layout), order_epoch=old.layout.epoch, count_mode=old.layout.mode)
    return {**order, **vars(old)}


class _DeflatedFeature(_Old):
    def __setstate__(self, old: dict[str, Any]) -> None:
        self.become(deflated(Feature(**old)))


class _Catalog(_Old):
    def __setstate__(self, old: dict[str, Any]) -> None:
        kept = ("sizes", "record_bounds", "has_offsets", "learnt_counts", "max_record_bytes")
        plain = {
            **{name: old[name] for name in kept},
            "paths": _strings(old["_paths"]),
            "versions": old["_versions"],
            "index_paths": _strings(old["_index_paths"]),
            "compressions": [(None, "none", "gzip", "zlib")[n] for n in old["_compressions"]],
            "compression": old["_declared"],
            "needs_offsets": old["_needs_offsets"],
            "storage_options": old["filesystem"].remote._options,
            "tuning": {},
        }
        self.become(Catalog.from_plain(plain))


class _Ranks(_Old):
    def __setstate__(self, old: dict[str, Any]) -> None:
        self.become(Ranks(old["_given"]))


class _Passes(_Old):
    def __setstate__(self, old: dict[str, Any]) -> None:
        cells = old["_board"].copy
        started, skipped = int(cells[264:].max()) >> 31, int(np.sum(cells[7:264]))
        plain = {"epoch": cells[0], "passes": started - cells[1], "choices": cells[4]}
        self.become(SharedEpoch.from_plain({**plain, "skipped": skipped}))


class _Parts(_Old):
    def __setstate__(self, old: dict[str, Any]) -> None:
        plan, finisher, stage = old["plan"], old["finisher"], old["stage"]
        options = {name: value for name, value in vars(plan.options).items() if name != "values"}
        size, (rank, ranks) = options.pop("batch_size"), old["ranks"].given or (None, None)
        steps = [
            {"kind": "map", "function": each, "batched": True, "parallel": True}
            for each in getattr(stage, "_stages", [stage] * bool(stage))
        ]
        if each := finisher._record:
            steps.append({"kind": "map", "function": each._function, "shorthand": "transform"})
        if size:
            steps.append({"kind": "batch", "size": size})
        if each := finisher._batch:
            batched = {"batched": True, "shorthand": "batch_transform"}
            steps.append({"kind": "map", "function": each._function, **batched})
        pipeline = {
            "files": plan.catalog.to_plain(),
            "periods": plan.sources.periods,
            "file_bounds": plan.sources.file_bounds,
            "record_bytes": plan.frame_size,
            "features": plan.selection,
            "options": {**options, "rank": rank, "world_size": ranks},
            "steps": steps,
        }
        shared = {"ranks": old["ranks"].to_plain(), "epoch": old["passes"].to_plain()}
        self.become(_restored(StreamParts, {"pipeline": pipeline, **shared}))


class _Iterator(_Old):
    def __setstate__(self, old: dict[str, Any]) -> None:
        plain = {name: old[f"_{name}"] for name in ("step", "has_ended", "skipped")}
        start = {"start": _place(old["_start"]), "reader": old["_seat"].values}
        self.become(_restored(StreamIterator, {"stream": old["_parts"], **start, **plain}))


class _Progress(_Old):
    def catch_up(self, epoch: int) -> None:
        """The old loader's sampler refers to it."""

    def migrate(self: Any, loader: dict[str, Any]) -> dict[str, Any]:
        state = {
            "version": 1,
            "start": self._start and _place(self._start),
            "ranks": self._deal and self._deal._ranks,
            "epoch": self._epoch,
            "steps": self._steps,
            "stream_choices": loader["_epoch_writes_seen"],
            "is_loaded": self._was_loaded,
            "follows_whole_pass": self._follows_whole_pass,
            "is_next_pass_empty": self._is_next_pass_empty,
        }
        gone = ("_progress", "_feed", "_inner", "_epoch_writes_seen")
        return {name: loader[name] for name in loader.keys() - gone} | {"_state": state}


class _Labels(_Old):
    def __setstate__(self, old: dict[str, Any]) -> None:
        from .vision import ShiftLabels  # It needs Pillow.

        self.become(ShiftLabels(old["_offset"], old["_classes"]))


_ONLY_KEPT = (
    *("Board", "Checkpoint", "Deal", "Fault", "Feed", "FileSystem", "Finisher", "Layout"),
    *("Options", "Plan", "Remote", "Seat", "Sources", "StateFormat", "Transform"),
    *("_Chain", "_Strings"),
)
OLD_NAMES = {
    **dict.fromkeys(_ONLY_KEPT, _Old),
    "Catalog": _Catalog,
    "DeflatedFeature": _DeflatedFeature,
    "Parts": _Parts,
    "Passes": _Passes,
    "Progress": _Progress,
    "Ranks": _Ranks,
    "StreamIterator": _Iterator,
    "StringList": StringList,
    "TFRecordStream": TFRecordStream,
    "UnfitError": ConfigError,
    "VariableArray": VariableArray,
    "VariableList": VariableList,
    "_Labels": _Labels,
    "unchanged": unchanged,
}
