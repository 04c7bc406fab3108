"""A place in a stream, and the versioned JSON that saves it."""

from __future__ import annotations

import dataclasses
import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from .._core.errors import ConfigError
from .._order.schedule import BatchSchedule
from .._order.spec import OrderSpec
from .._storage.records.sample import fingerprint
from .plan import COUNT_REMEDY, Plan

_VERSION = 1
_DIFFERENCES = {
    "files": "the number of files",
    "bytes": "the size of the files in bytes",
    "names": "the names or the order of the files",
    "content": "the content of the files",
    "weights": "the sources or their weights",
}


@dataclass(frozen=True)
class Checkpoint:
    layout: OrderSpec
    # The layout's epoch too, except where steps_per_epoch cuts one endless order into passes.
    epoch: int
    position: int = 0
    # The steps that each rank has taken in this pass.
    step: int = 0
    # Whether the epoch before this one was just completed.
    follows_whole_pass: bool = False

    @classmethod
    def at_epoch(cls, plan: Plan, epoch: int, ranks: int, workers: int) -> Checkpoint:
        steps, readers = plan.options.steps_per_epoch, ranks * max(1, workers)
        if steps is None:
            return cls(plan.layout(epoch, readers), epoch)
        position = epoch * steps * ranks * (plan.options.batch_size or 1)
        return cls(plan.layout(0, readers), epoch, position)

    def deal(self, plan: Plan, ranks: int) -> BatchSchedule:
        """The rest of the pass."""
        options, size = plan.options, plan.options.batch_size or 1
        if options.stop == "never":
            steps = options.steps_per_epoch and max(0, options.steps_per_epoch - self.step)
            return BatchSchedule(self.position, None, size, ranks, options.last_batch, steps)
        if self.layout.mode != "none":
            return BatchSchedule(self.position, plan.records, size, ranks, options.last_batch)
        if ranks > 1:
            raise ConfigError(
                f"Without record counts, {ranks} ranks would take unequal steps and hang. "
                f'{COUNT_REMEDY}, or make the stream endless with stop="never".'
            )
        return BatchSchedule(self.position, None, size, ranks, options.last_batch)

    def flat(self) -> dict[str, Any]:
        layout = dataclasses.asdict(self.layout)
        layout["order_epoch"], layout["count_mode"] = layout.pop("epoch"), layout.pop("mode")
        return {
            "epoch": self.epoch,
            "position": self.position,
            "step": self.step,
            "follows_whole_pass": self.follows_whole_pass,
            **layout,
        }

    @classmethod
    def from_flat(cls, state: Mapping[str, Any]) -> Checkpoint:
        layout = OrderSpec(
            seed=state["seed"],
            epoch=_number(state, "order_epoch", 0),
            shuffle=state["shuffle"],
            stop=state["stop"],
            mode=state["count_mode"],
            lanes=_number(state, "lanes", 1),
            run=_number(state, "run", 1),
            window=_number(state, "window", 1),
            tracks=_number(state, "tracks", 1),
        )
        if layout.mode not in ("offsets", "counts", "none"):
            raise ValueError(f"count_mode is {layout.mode!r}")
        places = (_number(state, name, 0) for name in ("epoch", "position", "step"))
        epoch, position, step = places
        return cls(layout, epoch, position, step, bool(state["follows_whole_pass"]))


class StateFormat:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._dataset: dict[str, int | str] | None = None

    def encode(self, checkpoint: Checkpoint) -> dict[str, Any]:
        return {"version": _VERSION, **checkpoint.flat(), "dataset": dict(self._identity())}

    def decode(self, state: Mapping[str, Any], ranks: int) -> Checkpoint:
        if not isinstance(state, Mapping) or "version" not in state:
            raise ConfigError("This is not a stream's state. Pass what state_dict() returned.")
        if state["version"] != _VERSION:
            raise ConfigError(
                f"The state has version {state['version']!r}, and this release reads version "
                f"{_VERSION}. Upgrade tfrecord-stream."
            )
        try:
            checkpoint = Checkpoint.from_flat(state)
            dataset = {name: state["dataset"][name] for name in _DIFFERENCES}
        except (KeyError, TypeError, ValueError) as error:
            raise ConfigError(
                f"The state is damaged ({type(error).__name__}: {error}). "
                "Pass what state_dict() returned, unchanged."
            ) from None
        if differences := self._differences(checkpoint.layout, dataset):
            raise ConfigError(
                f"The state is of another stream. These differ: {'; '.join(differences)}. Create "
                "the stream as it was, or start a fresh epoch with set_epoch() instead."
            )
        problem = self._count_problem(checkpoint, ranks)
        if problem and checkpoint.position:
            raise ConfigError(f"{problem}, or start a fresh epoch with set_epoch() instead.")
        has_gained_counts = checkpoint.layout.mode == "none" != self._plan.mode
        if problem or (has_gained_counts and not checkpoint.position):
            # Nothing of this epoch was delivered, so any order will do.
            layout = self._plan.layout(checkpoint.layout.epoch, checkpoint.layout.lanes)
            return dataclasses.replace(checkpoint, layout=layout)
        return checkpoint

    def _identity(self) -> dict[str, int | str]:
        if self._dataset is None:
            sources = self._plan.sources
            mix = repr((sources.periods, sources.file_bounds.tolist())).encode()
            weights = hashlib.sha256(mix).hexdigest()[:16]
            self._dataset = {**fingerprint(self._plan.catalog), "weights": weights}
        return self._dataset

    def _differences(self, layout: OrderSpec, dataset: Mapping[str, Any]) -> list[str]:
        found = []
        for name in ("seed", "shuffle", "stop"):
            saved, now = getattr(layout, name), getattr(self._plan.options, name)
            if saved != now:
                found.append(f"{name} (saved {saved!r}, now {now!r})")
        for name, words in _DIFFERENCES.items():
            saved, now = dataset[name], self._identity()[name]
            if saved != now:
                found.append(
                    f"{words} (saved {saved}, now {now})" if isinstance(now, int) else words
                )
        return found

    def _count_problem(self, checkpoint: Checkpoint, ranks: int) -> str | None:
        layout, plan = checkpoint.layout, self._plan
        if layout.mode != "none":
            if plan.records is None:
                return f"The state was saved with record counts; now there are none. {COUNT_REMEDY}"
            if layout.stop != "never" and checkpoint.position > plan.records:
                return f"The state's position lies beyond the {plan.records:,} records. Check it"
        elif layout.stop != "never":
            without = "The state was saved without record counts, so until its epoch ends"
            if ranks > 1:
                return f"{without} it needs one rank, not {ranks}. Finish the epoch on one"
            if layout.run != (plan.options.batch_size or 1):
                return f"{without} it needs batch_size={layout.run}. Pass that"
        return None


def _number(state: Mapping[str, Any], name: str, least: int) -> int:
    value = state[name]
    if type(value) is not int or not least <= value < 1 << 62:
        raise ValueError(f"{name} is {value!r}")
    return value
