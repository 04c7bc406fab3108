"""Chooses how one value is stored, and refuses one that would not come back as it went in."""

from __future__ import annotations

import struct
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._core.features import ValueType
from . import wire


class Form(NamedTuple):
    """What an Example does not record of a value."""

    type: ValueType
    # Such as "<f4", or None for byte strings. A NumPy float64 would compare equal to None.
    dtype: str | None
    shape: tuple[int, ...]


class Unwritable(Exception):
    """The problem completes a sentence whose subject is the feature."""

    def __init__(self, problem: str, remedy: str) -> None:
        super().__init__(problem, remedy)
        self.problem, self.remedy = problem, remedy


INT64, FLOAT32, BOOL = np.dtype(np.int64).str, np.dtype(np.float32).str, np.dtype(bool).str
OUTSIDE_INT64 = "holds an integer outside int64", "Store it as a str or as bytes"
OUTSIDE_FLOAT32 = (
    "holds a number too large for float32",
    "Pass it to ShardWriter as a np.float64, or scale it",
)
_STRINGS = (bytes, str, bytearray, memoryview)


def encode_value(value: Any, has_schema: bool) -> tuple[bytes, Form | None]:
    """A serialised Feature. None and an empty list have no kind, and no form.

    With `has_schema`, an array may be stored as its bytes, since the schema will say what they are.
    """
    if isinstance(value, _STRINGS):
        return wire.bytes_feature([_as_bytes(value)]), Form("byte", None, ())
    if isinstance(value, np.ndarray | np.generic):
        return _encode_array(as_array(value), has_schema)
    if isinstance(value, list | tuple | range):
        return _encode_list(value, has_schema)
    if isinstance(value, int | float):
        return _encode_items([value], (), has_schema)
    return (b"", None) if value is None else _encode_array(as_array(value), has_schema)


def as_array(value: Any) -> NDArray[Any]:
    if type(value) is np.ndarray:
        return value
    if hasattr(value, "detach") and hasattr(value, "numpy"):
        try:
            return np.asarray(value.numpy(force=True))
        except (TypeError, RuntimeError):
            raise Unwritable(
                f"is a tensor that NumPy cannot hold ({value.type()})",
                "Make it dense, and convert it with .float() or .view(torch.int16)",
            ) from None
    if not hasattr(value, "__array__"):
        raise Unwritable(
            f"is a {type(value).__name__}", "Pass a number, str, bytes, list, array or tensor"
        )
    if hasattr(value, "filled") and np.ma.is_masked(value):
        raise Unwritable("has masked values", "Call .filled(), or store the mask as a feature")
    return np.asarray(value)


def _encode_array(array: NDArray[Any], has_schema: bool) -> tuple[bytes, Form | None]:
    dtype, kind = array.dtype, array.dtype.kind
    if kind in "SUT" or (kind == "O" and not array.size):
        strings = map(_as_bytes, array.ravel().tolist())
        return wire.bytes_feature(strings), Form("byte", None, array.shape)
    if kind == "O":
        return _encode_items(array.ravel().tolist(), array.shape, has_schema)
    if kind not in "biufc" or dtype.char in "gG":
        raise Unwritable(
            f"has the dtype {dtype}, which no tensor can hold",
            "Convert it to numbers, with one feature for each field if it has fields",
        )
    if not dtype.isnative:
        dtype = dtype.newbyteorder("=")
    code = f"{kind}{dtype.itemsize}"
    has_no_list = kind == "c" or code in ("f8", "u8")
    # A list would take up to 10 bytes for each pixel or audio sample.
    is_compact = code == "f2" or (code in ("u1", "i1", "i2") and array.ndim > 0)
    if has_schema and (has_no_list or is_compact):
        raw = array.astype(dtype, copy=False).tobytes()
        return wire.bytes_feature([raw]), Form("byte", dtype.str, array.shape)
    if has_no_list:
        narrower = {"f": "np.float32", "u": "np.int64"}.get(kind)
        raise Unwritable(
            f"has the dtype {dtype}, which an Example cannot hold",
            (f"Convert it with .astype({narrower}), or keep" if narrower else "Keep")
            + " every bit with .tobytes() or with ShardWriter",
        )
    if kind == "f":
        packed = array.astype("<f4", copy=False).tobytes()
        return wire.float_feature(packed), Form("float", dtype.str, array.shape)
    flat = array.astype(INT64, copy=False).ravel()
    return wire.int_array_feature(flat), Form("int", dtype.str, array.shape)


def _encode_list(values: Any, has_schema: bool) -> tuple[bytes, Form | None]:
    items, shape = list(values), [len(values)]
    while items and isinstance(items[0], list | tuple | range):
        width = len(items[0])
        if not all(isinstance(row, list | tuple | range) and len(row) == width for row in items):
            raise _ragged()
        items = [item for row in items for item in row]
        shape.append(width)
    return _encode_items(items, tuple(shape), has_schema) if items else (b"", None)


def _encode_items(
    items: list[Any], shape: tuple[int, ...], has_schema: bool
) -> tuple[bytes, Form | None]:
    types = set(map(type, items))
    if all(issubclass(each, _STRINGS) for each in types):
        return wire.bytes_feature(map(_as_bytes, items)), Form("byte", None, shape)
    if types == {bool}:
        return wire.int_feature(list(map(int, items))), Form("int", BOOL, shape)
    if all(issubclass(each, int | np.integer) for each in types) and not _are_numpy(types):
        try:
            feature = wire.int_feature(items if types == {int} else list(map(int, items)))
        except (ValueError, OverflowError):
            raise Unwritable(*OUTSIDE_INT64) from None
        return feature, Form("int", INT64, shape)
    if all(issubclass(each, int | float | np.number) for each in types) and not _are_numpy(types):
        return wire.float_feature(_pack_floats(items, types)), Form("float", FLOAT32, shape)
    if not all(hasattr(each, "__array__") and not issubclass(each, _STRINGS) for each in types):
        names = " and ".join(sorted(each.__name__ for each in types))
        raise Unwritable(f"is a list of {names}", "Pass only numbers, only strings or only arrays")
    arrays = [as_array(item) for item in items]
    if len({array.shape for array in arrays}) > 1:
        raise _ragged()
    if len(dtypes := {str(array.dtype) for array in arrays if array.dtype.kind not in "SU"}) > 1:
        raise Unwritable(f"mixes {' and '.join(sorted(dtypes))}", "Convert it to one dtype")
    return _encode_array(np.stack(arrays).reshape(shape + arrays[0].shape), has_schema)


def _are_numpy(types: set[type]) -> bool:
    return all(issubclass(each, np.generic) for each in types)


def _pack_floats(items: list[Any], types: set[type]) -> bytes:
    if any(issubclass(each, np.complexfloating) for each in types):
        raise Unwritable("mixes real and complex numbers", "Pass an array")
    try:
        packed = struct.pack(f"<{len(items)}f", *items)
    except (OverflowError, struct.error):
        raise Unwritable(*OUTSIDE_FLOAT32) from None
    if types != {float}:
        for item, stored in zip(items, struct.unpack(f"<{len(items)}f", packed), strict=True):
            if isinstance(item, int | np.integer) and int(item) != stored:
                raise Unwritable(
                    f"mixes floats with {item}, which float32 would round",
                    f"Pass float({item}) to accept that, or store it in a feature of its own",
                )
    return packed


def _as_bytes(value: bytes | str | bytearray | memoryview) -> bytes:
    try:
        return value.encode() if isinstance(value, str) else bytes(value)
    except UnicodeEncodeError as error:
        raise Unwritable(
            f"is a str that UTF-8 cannot encode ({error.reason})", "Pass bytes"
        ) from None


def _ragged() -> Unwritable:
    return Unwritable(
        "has rows of different lengths",
        "Pass it in `sequences`, or store the values and the lengths as two features",
    )
