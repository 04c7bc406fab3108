"""Puts a pipeline together from a source and steps."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from .._core.checks import whole_number
from .._core.errors import ConfigError
from .fitting import fitted
from .mix import Mix
from .pipeline import Pipeline
from .source import Source
from .steps.base import Step
from .steps.batch import Batch
from .steps.map import Map
from .steps.row_wise import RowWise
from .tables.base import NUMPY, Tensors


def build(source: Source | Mix, steps: Iterable[Step] = (), tensors: Tensors = NUMPY) -> Pipeline:
    placed: list[Step] = []
    for step in fitted(source, list(steps)):
        if not isinstance(step, Map) and any(each.makes_batches for each in placed):
            raise ConfigError(
                f"{step} comes after batching, where only map is allowed",
                remedy="Put it before batch(), and leave out batch_size",
            )
        if not step.takes_records and not any(each.gives_types for each in placed):
            source.require_types()
        placed.append(step.following(placed))
    is_raw = getattr(source, "selection", None) == "raw"
    kinds = [step.kind for step in placed if step.kind != "filter"]
    if is_raw and kinds == ["batch"] and source.options.last_batch == "pad":
        raise ValueError(
            'last_batch="pad" puts its mask into a dict, but raw batches are lists. '
            "Pass a transform that returns a dict, or another last_batch."
        )
    return Pipeline(source, tuple(placed), tensors)


def shorthand_steps(
    batch_size: int | None = None,
    transform: Callable[..., Any] | None = None,
    batch_transform: Callable[..., Any] | None = None,
) -> list[Step]:
    """What these arguments of `TFRecordStream` stand for."""
    steps: list[Step] = []
    if transform is not None:
        steps.append(Map(function=transform, shorthand="transform"))
    if batch_size is not None:
        steps.append(Batch(whole_number("batch_size", batch_size, 1)))
    if batch_transform is not None:
        if batch_size is None:
            raise ValueError("batch_transform needs batches. Pass batch_size, or use transform.")
        # After a transform, an image decoder is called like any function, which decides its crops.
        runs_ahead = transform is None and isinstance(batch_transform, RowWise)
        step = Map(
            function=batch_transform, batched=True, parallel=runs_ahead, shorthand="batch_transform"
        )
        steps.insert(0 if runs_ahead else len(steps), step)
    return steps
