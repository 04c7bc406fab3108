"""Brings a loader's batches to a device, one step ahead of the loop where that is a GPU."""

from __future__ import annotations

import copy
import dataclasses
import functools
import weakref
from collections import UserDict
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch

from .._core.casts import with_usual_dtype
from .._core.errors import ConfigError
from .._core.ragged import Ragged
from .._core.threads import Pool
from . import blocks
from .worker_dataset import Failure


def usable(device: torch.device) -> torch.device:
    """With its index, since each thread has a current device of its own."""
    try:
        return torch.empty(0, device=device).device
    except (AssertionError, ImportError, RuntimeError) as error:
        raise ConfigError(
            f"The loader's device, {device}, cannot be used ({str(error).splitlines()[0]})",
            remedy='Pass one that this machine has, such as device="cpu"',
        ) from error


def is_copied_ahead(device: torch.device | None) -> bool:
    """Other backends may not allow a second thread. "meta" lets a dry run go the way of a GPU."""
    return device is not None and device.type in ("cuda", "meta")


def on_device(deliveries: Iterator[Any], device: torch.device) -> Iterator[Any]:
    if is_copied_ahead(device):
        return _Ahead(deliveries, device)
    return map(functools.partial(_moved_at_once, device), deliveries)


def _moved_at_once(device: torch.device, delivery: Any) -> Any:
    if isinstance(delivery, Failure):
        return delivery
    return *delivery[:2], _moved(delivery[2], device), *delivery[3:]


class _Sent(NamedTuple):
    batch: Any
    # Whether it holds something that only its own `to` can move.
    has_rest: bool
    owners: list[torch.Tensor]
    # On a GPU, it follows the copies.
    event: Any


class _Ahead:
    """A thread copies the next batch while the loop works on this one.

    The loop's own thread takes the deliveries, so that users' functions stay on it. It takes one
    only when the last has been read, since a function may fill the same tensor again.
    """

    def __init__(self, deliveries: Iterator[Any], device: torch.device) -> None:
        self._deliveries, self._device, self._pool = deliveries, device, Pool(1)
        # A delivery with its batch on the way, or what is to be raised in its place.
        self._next: Any = None
        self._close = weakref.finalize(self, _stop, self._pool)

    def __iter__(self) -> _Ahead:
        return self

    def __next__(self) -> Any:
        try:
            if self._next is None:
                self._take()
            if isinstance(self._next, Exception):
                raise self._next
            if isinstance(self._next, Failure):
                self._next.reraise()
            step, rows, sending, *rest = self._next
            batch = self._received(sending.result())
            self._take()
        except BaseException:
            # The traceback refers to this object, and must not keep the workers alive.
            self._end(StopIteration())
            raise
        return step, rows, batch, *rest

    def _take(self) -> None:
        """An error waits for its turn, so that the loop still gets the batch before it."""
        try:
            self._next = delivery = next(self._deliveries)
        except StopIteration:
            return self._end(StopIteration())  # Without the traceback, which would form a cycle.
        except Exception as error:
            return self._end(error)
        if not isinstance(delivery, Failure):
            sending = self._pool.submit(functools.partial(_send, delivery[2], self._device))
            self._next = *delivery[:2], sending, *delivery[3:]

    def _end(self, error: Exception) -> None:
        self._deliveries, self._next = iter(()), error
        self._close()

    def _received(self, sent: _Sent) -> Any:
        if sent.event:
            stream = torch.cuda.current_stream(self._device)
            stream.wait_event(sent.event)
            # The allocator would otherwise give a dropped batch's memory to the next copy, while
            # kernels that read it are still queued.
            for owner in sent.owners:
                owner.record_stream(stream)
        return _moved(sent.batch, self._device) if sent.has_rest else sent.batch


def _stop(pool: Pool) -> None:
    """It also runs at exit, where a thread that is inside torch would abort the process."""
    pool.stop()
    pool.join()


def _send(batch: Any, device: torch.device) -> _Sent:
    plain, rest = list[torch.Tensor](), list[Any]()

    def collect(leaf: Any) -> Any:
        (plain if isinstance(leaf, torch.Tensor) and blocks.can_join(leaf) else rest).append(leaf)
        return leaf

    batch, stream = _mapped(collect, batch), None
    if device.type == "cuda":
        # A new thread is on the first GPU, where every rank would then start a context.
        torch.cuda.set_device(device)
        torch.cuda.set_stream(stream := _side_stream(device))
    tensors, owners = blocks.copied(plain, device)
    copies = dict(zip(map(id, plain), tensors, strict=True))
    batch = _mapped(lambda leaf: copies.get(id(leaf), leaf), batch)
    return _Sent(batch, bool(rest), owners, stream.record_event() if stream else None)


@functools.cache
def _side_stream(device: torch.device) -> Any:
    """The same in every epoch, since the allocator caches memory for each stream apart."""
    return torch.cuda.Stream(device)  # type: ignore[no-untyped-call]


def _moved(batch: Any, device: torch.device) -> Any:
    return _mapped(lambda leaf: leaf.to(device), batch)


def _mapped(change: Callable[[Any], Any], value: Any) -> Any:
    """Changes whatever has a `to`. NumPy's numbers become tensors first, as in a DataLoader."""
    kind = type(value)
    if kind is torch.Tensor:
        return change(value)
    if kind is dict:
        return {name: _mapped(change, each) for name, each in value.items()}
    if kind is Ragged:
        return Ragged(_mapped(change, value.values), _mapped(change, value.offsets))
    if isinstance(value, np.ndarray | np.generic):
        return change(_tensor_of(value)) if value.dtype.kind in "biufc" else value
    if callable(getattr(kind, "to", None)):
        return change(value)
    if isinstance(value, list | tuple):
        if set(map(type, value)) <= {bytes, str}:
            return value
        return getattr(kind, "_make", kind)([_mapped(change, each) for each in value])
    return _mapped_parts(change, value)


def _mapped_parts(change: Callable[[Any], Any], value: Any) -> Any:
    """Of a user's own mapping or dataclass, which keeps its type if it can."""
    if isinstance(value, Mapping):
        other: Any = copy.copy(value) if isinstance(value, dict | UserDict) else {}
        for name, each in value.items():
            other[name] = _mapped(change, each)
        return other
    if not dataclasses.is_dataclass(value) or isinstance(value, type):
        return value
    other = copy.copy(value)
    for field in dataclasses.fields(value):
        object.__setattr__(other, field.name, _mapped(change, getattr(value, field.name)))
    return other


def _tensor_of(values: Any) -> torch.Tensor:
    array = np.asarray(values)
    # torch takes no other byte order, no negative stride and no read-only memory.
    if not (array.flags.writeable and array.dtype.isnative and min(array.strides, default=0) >= 0):
        array = array.astype(array.dtype.newbyteorder("="), order="C")
    return torch.from_numpy(with_usual_dtype(array))
