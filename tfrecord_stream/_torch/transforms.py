"""The last steps of an item, on the iterating thread: the user's transforms, tensors and mask."""

from __future__ import annotations

import inspect
from collections.abc import Callable, MutableMapping
from typing import Any

import numpy as np
import torch

from .._core.features import VALID
from .._order.keyed import Use
from .._order.spec import OrderSpec
from .._pipeline.assembly import Item
from .tensors import collate, to_tensors


def call(transform: Callable[..., Any], value: Any, **options: Any) -> Any:
    try:
        return transform(value, **options)
    except StopIteration as error:  # It would pass for the end of the data.
        raise RuntimeError("A transform raised StopIteration.") from error


class Transform:
    def __init__(self, name: str, function: Callable[..., Any], use: Use) -> None:
        if not callable(function):
            raise TypeError(f"{name} must be callable, not {function!r}.")
        self._function, self._use = function, use
        self._takes_rng = any(map(_has_rng, (function, getattr(function, "forward", None))))

    def __call__(self, value: Any, layout: OrderSpec, position: int) -> Any:
        if not self._takes_rng:
            return call(self._function, value)
        bits = np.random.PCG64(layout.key(self._use, position))
        return call(self._function, value, rng=np.random.Generator(bits))


class Finisher:
    def __init__(
        self,
        transform: Callable[..., Any] | None,
        batch_transform: Callable[..., Any] | None,
        is_batched: bool,
    ) -> None:
        if batch_transform is not None and not is_batched:
            raise ValueError("batch_transform needs batches. Pass batch_size, or use transform.")
        self._is_batched = is_batched
        self._record = self._batch = None
        if transform is not None:
            self._record = Transform("transform", transform, Use.TRANSFORM)
        if batch_transform is not None:
            self._batch = Transform("batch_transform", batch_transform, Use.BATCH)

    @property
    def needs_records(self) -> bool:
        return self._record is not None

    def __call__(self, item: Item, layout: OrderSpec) -> Any:
        data, transform = item.data, self._record
        if not self._is_batched:
            return transform(data, layout, item.positions[0]) if transform else data
        if transform:
            if isinstance(data, dict):  # The image decoder has run, on the whole batch.
                data = [
                    dict(zip(data, row, strict=True)) for row in zip(*data.values(), strict=True)
                ]
            pairs = zip(data, item.positions, strict=True)
            data = collate([transform(record, layout, position) for record, position in pairs])
        else:
            data = to_tensors(data)
        valid = None if item.valid is None else torch.from_numpy(item.valid)
        if self._batch:
            if valid is not None and isinstance(data, MutableMapping):
                data[VALID] = valid
            data = self._batch(data, layout, item.positions[0])
        if valid is not None:
            if not isinstance(data, MutableMapping):
                raise TypeError(
                    'last_batch="pad" puts its mask under the key tfs.VALID, but the batch is a '
                    f"{type(data).__name__}. Pass a transform that returns a dict."
                )
            data.setdefault(VALID, valid)
        return data


def _has_rng(function: Any) -> bool:
    try:
        return "rng" in inspect.signature(function).parameters
    except (TypeError, ValueError):  # It is not callable, or is built in.
        return False
