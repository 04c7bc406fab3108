"""Reads what `tf.io.serialize_tensor` and `tf.make_tensor_proto` write: a TensorProto."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from .._core.errors import FeatureError, Refusal, Remedy
from . import wire_pb2

# By TensorFlow's number: the name, the bytes of a value, its list, and what an entry there fills.
_DTYPES = {
    1: ("float32", 4, "float_bits", "<u4"),
    2: ("float64", 8, "double_bits", "<u8"),
    3: ("int32", 4, "small_integers", "<i4"),
    4: ("uint8", 1, "small_integers", "u1"),
    5: ("int16", 2, "small_integers", "<i2"),
    6: ("int8", 1, "small_integers", "i1"),
    8: ("complex64", 8, "complex64_bits", "<u4"),
    9: ("int64", 8, "int64s", "<i8"),
    10: ("bool", 1, "bools", "u1"),
    14: ("bfloat16", 2, "half_bits", "<u2"),
    17: ("uint16", 2, "small_integers", "<u2"),
    18: ("complex128", 16, "complex128_bits", "<u8"),
    19: ("float16", 2, "half_bits", "<u2"),
    22: ("uint32", 4, "uint32s", "<u4"),
    23: ("uint64", 8, "uint64s", "<u8"),
}
_STRING = 7
AS_BYTES = 'Read it with Feature("byte", (None,)) to get its strings'


def _no_tensor(cause: str) -> Refusal:
    """The cause completes a sentence whose subject is the feature."""
    return Refusal(cause, (AS_BYTES, Remedy.SKIP), FeatureError)


class Tensor(NamedTuple):
    # NumPy's name, "bfloat16", or None for strings.
    dtype: str | None
    shape: tuple[int, ...]
    # Little-endian and row-major.
    values: bytes | list[bytes]

    def array(self) -> NDArray[np.generic]:
        assert isinstance(self.values, bytes)
        if self.dtype == "bfloat16":
            return widened(self.values).reshape(self.shape)
        return np.frombuffer(self.values, self.dtype).reshape(self.shape)


def spare_bytes(limit: int) -> int:
    """What a record may grow by for sizes that it only states, as a few bytes can state any."""
    return max(4 << 20, limit // 256)


def too_large(shape: tuple[int, ...]) -> Refusal:
    return Refusal(
        f"is a tensor that lists few values, and whose shape {shape} exceeds max_record_bytes, or "
        "the part of it that is allowed for a shape that is not declared",
        ("Declare the whole shape", "raise max_record_bytes", Remedy.SKIP),
        FeatureError,
    )


def read_tensor(data: bytes, limit: int) -> Tensor:
    """`limit` is the most bytes that may be added to a list which is shorter than its shape."""
    try:
        message = wire_pb2.Tensor.FromString(data)
    except DecodeError:
        message = wire_pb2.Tensor()
    shape = tuple([axis.size for axis in message.shape.axes])
    if not message.dtype or message.shape.is_unknown or min(shape, default=0) < 0:
        raise _no_tensor("is no serialized tensor")
    count, content = math.prod(shape), message.content
    if message.dtype == _STRING and not content:
        strings = list(message.strings)
        filling = _missing(len(strings), shape, 8 + len(strings[-1] if strings else b""), limit)
        return Tensor(None, shape, strings + (strings[-1:] or [b""]) * filling)
    if message.dtype not in _DTYPES:
        raise _no_tensor(f"is a tensor of TensorFlow's type {message.dtype} in a form unknown here")
    name, width, field, entry = _DTYPES[message.dtype]
    if not content:
        # TensorFlow repeats the last value of a short list.
        widest = np.uint64 if entry == "<u8" else np.int64
        content = np.array(getattr(message, field)[:], widest).astype(entry).tobytes()
        filling = _missing(len(content) // width, shape, width, limit)
        content += (content[-width:] or bytes(width)) * filling
    if len(content) != count * width:
        raise _no_tensor(f"is a tensor whose {len(content):,} bytes do not fit its shape {shape}")
    return Tensor(name, shape, content)


def recognised(data: bytes) -> Tensor | None:
    """For a string that may be anything."""
    if data[:1] != b"\x08" or data[2:3] != b"\x12":  # The dtype, and then the shape.
        return None
    try:
        return read_tensor(data, len(data))
    except Refusal:
        return None


def leading_tensor(data: memoryview) -> Tensor | None:
    """The tensor of numbers that some strings start with, once they are joined.

    It is strict, since among billions of raw arrays some will start like one.
    """
    if len(data) < 4 or (data[0], data[2]) != (0x08, 0x12) or data[1] not in _DTYPES:
        return None
    try:
        axes = wire_pb2.Shape.FromString(bytes(data[4 : 4 + data[3]])).axes
    except DecodeError:
        return None
    size = math.prod(axis.size for axis in axes) * _DTYPES[data[1]][1]
    # The content's tag, and then its size, seven bits to a byte.
    end = 4 + data[3] + 1 + (size.bit_length() + 6) // 7 + size
    head, rest = bytes(data[:end]), bytes(data[end : end + 3])
    tensor = recognised(head) if not rest or rest[:1] == b"\x18" or rest == head[:3] else None
    if not tensor or not isinstance(tensor.values, bytes):
        return None
    # A single float32 or float64 may be in its list instead.
    is_content = head[4 + data[3] :][:1] in (b"", b"\x22", b"\x2a", b"\x32")
    return tensor if is_content and head.endswith(tensor.values) else None


def header_of(data: bytes, content: bytes) -> bytes:
    """What precedes a tensor's content, if that is its last field. Otherwise nothing."""
    is_last = content and data.endswith(wire_pb2.Tensor(content=content).SerializeToString())
    return data[: -len(content)] if is_last else b""


def declaration(dtype: str | None, shape: Sequence[int | None]) -> list[str]:
    """The arguments of a Feature that reads such tensors, as Python source."""
    sizes = tuple(size or None for size in shape)
    return ['"tensor"', *[str(sizes)] * bool(sizes), *[f'dtype="{dtype}"'] * bool(dtype)]


def advice(
    tensor: Tensor,
    declared: Sequence[int | None] = (),
    sequence: bool = False,
    key: str | None = None,
) -> str:
    """It keeps what was right in the Feature that failed."""
    shape: Sequence[int | None] = tensor.shape
    if len(declared) == len(shape):
        shape = [size and found for size, found in zip(declared, shape, strict=True)]
    others = [f"key={key!r}"] * (key is not None) + ["sequence=True"] * bool(sequence)
    hint = ", with None for each size that differs between records" * any(shape)
    return f"Read it with Feature({', '.join(declaration(tensor.dtype, shape) + others)}){hint}"


def widened(bfloat16s: bytes | bytearray) -> NDArray[np.float32]:
    """NumPy has no bfloat16, and float32 holds each exactly."""
    return (np.frombuffer(bfloat16s, np.uint16).astype(np.uint32) << 16).view(np.float32)


def _missing(listed: int, shape: tuple[int, ...], width: int, limit: int) -> int:
    missing = math.prod(shape) - listed
    if missing < 0:
        raise _no_tensor(f"is a tensor whose {listed:,} values do not fit its shape {shape}")
    if missing * width > limit:
        raise too_large(shape)
    return missing
