"""Sends a batch out of a worker as one block of memory.

Each tensor would otherwise cost a shared file, a descriptor and about half a millisecond. In the
worker a parcel is an ordinary dict or list of tensors; it arrives as a plain one.
"""

from __future__ import annotations

import contextlib
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ..._core.ragged import Ragged
from . import segments

# A smaller block goes through the pipe, which is cheaper than setting up shared memory.
_WORTH_SHARING = 256 << 10
_ALIGNMENT = 64
_ARRAY, _STRINGS, _RAGGED, _DICT, _OTHER = range(5)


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


class _Packer:
    def __init__(self) -> None:
        self.size = 0
        self.arrays: list[tuple[int, NDArray[Any]]] = []
        self.strings: list[tuple[int, list[bytes]]] = []

    def describe(self, value: Any) -> tuple[Any, ...]:
        if type(value) is torch.Tensor:
            # NumPy cannot view every tensor: those go the usual way.
            with contextlib.suppress(TypeError, RuntimeError):
                return self._array(value.numpy())
        elif type(value) is dict:
            return _DICT, [(name, self.describe(each)) for name, each in value.items()]
        elif type(value) is Ragged:
            return _RAGGED, self.describe(value.values), self.describe(value.offsets)
        elif type(value) is list and all(type(each) is bytes for each in value):
            sizes = list(map(len, value))
            if sum(sizes) >= _WORTH_SHARING:
                self.strings.append((self._reserve(sum(sizes)), value))
                return _STRINGS, self.strings[-1][0], sizes
        return _OTHER, value

    def _array(self, array: NDArray[Any]) -> tuple[Any, ...]:
        strides = None
        if not array.flags.c_contiguous:  # Channels-last stays channels-last.
            array = array if _is_dense(array) else array.copy()
            strides = array.strides
        self.arrays.append((self._reserve(array.nbytes), array))
        return _ARRAY, array.shape, array.dtype.char, self.arrays[-1][0], strides

    def _reserve(self, size: int) -> int:
        start = self.size
        self.size += -(-size // _ALIGNMENT) * _ALIGNMENT
        return start


def _is_dense(array: NDArray[Any]) -> bool:
    return bool(array.transpose(np.argsort(array.strides)[::-1]).flags.c_contiguous)


def _pack(batch: Any) -> tuple[Any, ...]:
    packer = _Packer()
    description = packer.describe(batch)
    # This runs on the queue's thread, where an error would drop the batch and hang the loader. So
    # when shared memory is full, as it often is in a container, the pipe serves.
    segment = segments.take(packer.size) if packer.size >= _WORTH_SHARING else None
    block = bytearray(packer.size) if segment is None else segment
    memory = memoryview(block) if isinstance(block, bytearray) else segments.contents(block).data
    for start, array in packer.arrays:
        strides = None if array.flags.c_contiguous else array.strides
        np.ndarray(array.shape, array.dtype, memory, start, strides)[...] = array
    for start, strings in packer.strings:
        for string in strings:
            memory[start : start + len(string)] = string
            start += len(string)
    return _unpack, (block, description)


def _unpack(block: torch.Tensor | bytearray, description: tuple[Any, ...]) -> Any:
    memory = memoryview(block) if isinstance(block, bytearray) else segments.receive(block).data
    return _rebuild(memory, description)


def _rebuild(memory: memoryview, description: tuple[Any, ...]) -> Any:
    kind, *details = description
    if kind == _ARRAY:
        shape, dtype, start, strides = details
        array = np.ndarray(shape, dtype, memory, start, strides)
        # Labels that are kept must not hold on to their images' shared memory.
        is_minor = len(memory) >= _WORTH_SHARING and 8 * array.nbytes < len(memory)
        return torch.from_numpy(array.copy(order="K") if is_minor else array)
    if kind == _DICT:
        return {name: _rebuild(memory, each) for name, each in details[0]}
    if kind == _RAGGED:
        return Ragged(*(_rebuild(memory, each) for each in details))
    if kind == _STRINGS:
        start, strings = details[0], []
        for size in details[1]:
            strings.append(bytes(memory[start : start + size]))
            start += size
        return strings
    return details[0]
