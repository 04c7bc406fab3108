"""Sends a batch out of a worker as one block of memory.

Each tensor would otherwise cost a shared file, a descriptor and about half a millisecond. In the
worker a parcel is an ordinary dict or list of tensors; it arrives as a plain one.
"""

from __future__ import annotations

import contextlib
import functools
import io
import itertools
import os
import pickle
from multiprocessing.reduction import ForkingPickler
from typing import Any, NamedTuple, NoReturn

import numpy as np
import torch
from numpy.typing import NDArray

from ..._codec import codec
from ..._codec.interface import Buffer
from ..._codec.strings import Strings, nested_lists
from ..._core.arrays import ints
from ..._core.errors import ConfigError
from ..._pipeline.columns import are_arrays
from ..._pipeline.tables.base import Slicer
from ..views import unstack
from . import mappings, segments

# A smaller block goes through the pipe, which is cheaper than setting up shared memory.
_WORTH_SHARING = 32 << 10
# From this size on, a small tensor does not hold on to its whole block.
_LARGE_BLOCK = 256 << 10
_ALIGNMENT = 64
_MANY_COLUMNS, _SHORT_COLUMN = 8, 32 << 10
# What an array arrives as. Each row of a stack becomes a tensor.
_TENSOR, _BFLOAT, _STACK = range(3)


class _DictParcel(dict[Any, Any]):
    def __copy__(self) -> _DictParcel:
        return _DictParcel(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return _pack(dict(self))


class _ListParcel(list[Any]):
    def __copy__(self) -> _ListParcel:
        return _ListParcel(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return _pack(list(self))


def parcel(batch: Any) -> Any:
    if type(batch) is dict:
        return _DictParcel(batch)
    return _ListParcel(batch) if type(batch) is list else batch


class Envelope:
    """A parcel of any value, where no user's code sees it before it leaves the worker."""

    def __init__(self, value: Any) -> None:
        self._value = value

    def __reduce__(self) -> tuple[Any, ...]:
        return _pack(self._value)


class _Rows(NamedTuple):
    """Consecutive rows of arrays, which arrive as a dict of tensors."""

    # The names of all the arrays and of those in each group, pickled once for many batches.
    names: bytes
    # The arrays of a group have one type and shape.
    groups: list[list[NDArray[Any]]]
    rows: slice


def slicer(arrays: dict[str, Any]) -> Slicer | None:
    """For batches that go straight into an `Envelope`, so that the worker makes no tensor."""
    if not are_arrays(arrays):
        return None
    alike: dict[Any, list[str]] = {}
    for name, array in arrays.items():
        alike.setdefault((array.dtype, array.shape) if array.ndim == 1 else name, []).append(name)
    names = pickle.dumps((list(arrays), list(alike.values())))
    groups = [[np.ascontiguousarray(arrays[name]) for name in own] for own in alike.values()]
    return lambda start, stop: _Rows(names, groups, slice(start, stop))


class _Packer(ForkingPickler):
    """Leaves tensors and large lists of byte strings out of the pickle, for the block."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.size = 0
        self.contents: list[NDArray[Any] | list[Buffer]] = []
        # Where each starts in the block, and what is needed to rebuild it.
        self.layout: list[tuple[Any, ...]] = []

    def persistent_id(self, value: Any) -> Any:
        if type(value) is _Rows:
            return self._add_rows(value)
        if type(value) is Strings:
            return self._add_strings(value)
        if type(value) is dict and len(value) >= _MANY_COLUMNS:
            with contextlib.suppress(TypeError, RuntimeError):
                return self._add_table(value)
        elif type(value) is torch.Tensor:
            # NumPy cannot view every tensor: those go the usual way.
            with contextlib.suppress(TypeError, RuntimeError):
                return self._add_tensor(value)
        elif type(value) is list and all(type(each) is bytes for each in value):
            sizes = list(map(len, value))
            if sum(sizes) >= _WORTH_SHARING:
                return self._add(value, sum(sizes), ints(sizes).tobytes(), (), None)
        return None

    def fill(self, memory: memoryview) -> None:
        for content, (start, *_) in zip(self.contents, self.layout, strict=True):
            if isinstance(content, list):
                codec().join_into(memory[start:], content)
            elif content.nbytes >= _LARGE_BLOCK and content.flags.c_contiguous:
                codec().join_into(memory[start:], [content.reshape(-1).view(np.uint8)])
            else:
                strides = _strides(content)
                np.ndarray(content.shape, content.dtype, memory, start, strides)[...] = content

    def _add_rows(self, rows: _Rows) -> tuple[bytes, int]:
        first = len(self.layout)
        for group in rows.groups:
            parts: list[Any] = [array[rows.rows] for array in group]
            shape, size = (len(parts), *parts[0].shape), len(parts) * parts[0].nbytes
            self._add(parts, size, shape, parts[0].dtype.char, None, _STACK)
        return rows.names, first

    def _add_strings(self, strings: Strings) -> int:
        """Those that were parsed into shared memory stay where they are."""
        sent = segments.send(strings.buffer)
        copied = strings.buffer[: 0 if sent else strings.offsets[-1]]
        sizes = np.diff(strings.offsets).tobytes()
        return self._add([copied], len(copied), sizes, strings.row_shape, sent)

    def _add_table(self, table: dict[Any, Any]) -> tuple[Any, ...]:
        """Short columns of one type travel as one tensor. The rest is pickled as usual."""
        alike: dict[Any, list[Any]] = {}
        rest = {}
        for name, column in table.items():
            if type(column) is torch.Tensor and column.ndim == 1 and column.nbytes < _SHORT_COLUMN:
                alike.setdefault((column.dtype, column.nbytes), []).append(name)
            else:
                rest[name] = column
        stacks = [torch.stack([table[name] for name in names]).numpy() for names in alike.values()]
        numbers = [
            self._add(each, each.nbytes, each.shape, each.dtype.char, None, _STACK)
            for each in stacks
        ]
        return tuple(table), list(zip(alike.values(), numbers, strict=True)), list(rest.items())

    def _add_tensor(self, tensor: torch.Tensor) -> int:
        is_bfloat = tensor.dtype == torch.bfloat16 and not tensor.requires_grad
        array = (tensor.view(torch.int16) if is_bfloat else tensor).numpy()
        if not array.flags.c_contiguous and not _is_dense(array):
            array = array.copy()
        details = array.shape, array.dtype.char, _strides(array), _BFLOAT if is_bfloat else _TENSOR
        return self._add(array, array.nbytes, *details)

    def _add(self, content: NDArray[Any] | list[Buffer], size: int, *details: Any) -> int:
        self.contents.append(content)
        self.layout.append((self.size, *details))
        self.size += -(-size // _ALIGNMENT) * _ALIGNMENT
        return len(self.layout) - 1


def _strides(array: NDArray[Any]) -> tuple[int, ...] | None:
    """Channels-last stays channels-last."""
    return None if array.flags.c_contiguous else array.strides


def _is_dense(array: NDArray[Any]) -> bool:
    return bool(array.transpose(np.argsort(array.strides)[::-1]).flags.c_contiguous)


def _pack(batch: Any) -> tuple[Any, ...]:
    """It runs on the queue's thread, where an error would drop the batch and hang the loader."""
    try:
        packer = _Packer(file := io.BytesIO())
        packer.dump(batch)
        # When shared memory is full, as it often is in a container, the pipe serves.
        room = segments.take(packer.size) if packer.size >= _WORTH_SHARING else None
        sent = segments.send(room)
        block = sent or bytearray(packer.size)
        packer.fill(room.data if sent and room is not None else memoryview(block))
    except Exception as error:
        return _refuse, (f"{type(error).__name__}: {error}",)
    return _unpack, (block, packer.layout, file.getvalue(), os.getpid())


def _refuse(cause: str) -> NoReturn:
    raise ConfigError(
        f"A worker could not send an item ({cause})",
        remedy="Have your functions return values that can be pickled, or pass num_workers=0",
    )


def _unpack(block: Any, layout: list[tuple[Any, ...]], pickled: bytes, worker: int) -> Any:
    is_piped = isinstance(block, bytearray)
    if is_piped and len(block) >= _WORTH_SHARING:  # The worker lacks room.
        mappings.drop(worker)
    memory = memoryview(block) if is_piped else segments.receive(block)
    return _Unpacker(pickled, [_rebuild(memory, *each) for each in layout]).load()


class _Unpacker(pickle.Unpickler):
    def __init__(self, pickled: bytes, contents: list[Any]) -> None:
        super().__init__(io.BytesIO(pickled))
        self._contents = contents

    def persistent_load(self, packed: Any) -> Any:
        if isinstance(packed, int):
            return self._contents[packed]
        if isinstance(packed[0], bytes):
            (order, groups), rest = _names(packed[0]), ()
            stacks = zip(groups, itertools.count(packed[1]))
        else:
            order, stacks, rest = packed
        table = dict.fromkeys(order)
        table.update(rest)
        for names, number in stacks:
            table.update(zip(names, self._contents[number], strict=True))
        return table


_names = functools.lru_cache(16)(pickle.loads)


def _rebuild(memory: memoryview, start: int, *details: Any) -> Any:
    if isinstance(details[0], bytes):
        sizes, row_shape, sent = details
        joined = segments.receive(sent) if sent else memory[start:]
        return nested_lists(codec().strings(joined, np.frombuffer(sizes, np.int64)), row_shape)
    shape, dtype, strides, kind = details
    array = np.ndarray(shape, dtype, memory, start, strides)
    # Labels that are kept must not hold on to their images' shared memory.
    is_minor = len(memory) >= _LARGE_BLOCK and 8 * array.nbytes < len(memory)
    array = array.copy(order="K") if is_minor else array
    if kind == _STACK:
        return unstack(array)
    tensor = torch.from_numpy(array)
    return tensor.view(torch.bfloat16) if kind == _BFLOAT else tensor
