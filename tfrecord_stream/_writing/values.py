"""Chooses how one value is stored, and refuses one that would not come back as it went in.

The cause of a Refusal from here completes a sentence whose subject is the feature.
"""

from __future__ import annotations

import struct
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .._codec.encoding import Value
from .._core.errors import Refusal
from .._core.features import ValueType
from .._core.ragged import Ragged

# The size of an axis that lies inside nothing but empty or absent values.
UNSEEN = -1


class Form(NamedTuple):
    """What an Example does not record of a value, or of all the values under one key."""

    # None while there have been only empty lists, or no values at all.
    type: ValueType | None = None
    # Such as "<f4", or None for byte strings. A NumPy float64 would compare equal to None.
    dtype: str | None = None
    # Among several values, an axis may also vary (None) or be UNSEEN.
    shape: tuple[int | None, ...] = ()
    # Whether its strings were all `str`.
    is_text: bool = False
    is_ever_absent: bool = False


ABSENT = Form(is_ever_absent=True)


class EncodedText(list[bytes]):
    """Strings that were all `str`."""


# Numbers in one axis, contiguous and in the machine's byte order; or byte strings.
Flat: TypeAlias = NDArray[Any] | list[bytes]
Shaped: TypeAlias = tuple[Flat, tuple[int, ...]]

INT64, FLOAT32, BOOL = np.dtype(np.int64).str, np.dtype(np.float32).str, np.dtype(bool).str
STRINGS = (bytes, str, bytearray, memoryview)
LISTS = (list, tuple, range)


def stored(value: Any, has_schema: bool) -> tuple[Value, Form]:
    """What the encoder takes. None and an empty list have no kind."""
    if (found := flattened(value)) is None:
        return None, ABSENT
    flat, shape = found
    if isinstance(flat, list):
        return flat, Form("byte", None, shape, isinstance(flat, EncodedText))
    form = Form(stored_type(flat.dtype, bool(shape), has_schema), flat.dtype.str, shape)
    if form.type == "byte":
        return flat.tobytes(), form
    return flat.astype(INT64 if form.type == "int" else FLOAT32, copy=False), form


def stored_type(dtype: np.dtype[Any], has_axes: bool, has_schema: bool) -> ValueType:
    """With `has_schema`, numbers may be stored as their bytes, which the schema explains."""
    code = f"{dtype.kind}{dtype.itemsize}"
    has_no_list = dtype.kind == "c" or code in ("f8", "u8")
    # A list would take up to 10 bytes for each pixel or audio sample.
    is_compact = code == "f2" or (code in ("u1", "i1", "i2") and has_axes)
    if has_schema and (has_no_list or is_compact):
        return "byte"
    if has_no_list:
        narrower = {"f": "np.float32", "u": "np.int64"}.get(dtype.kind)
        raise Refusal(
            f"has the dtype {dtype}, which an Example cannot hold",
            (f"Convert it with .astype({narrower}), or keep" if narrower else "Keep")
            + " every bit with .tobytes() or with ShardWriter",
        )
    return "float" if dtype.kind == "f" else "int"


def flattened(value: Any) -> Shaped | None:
    if isinstance(value, STRINGS):
        return _as_bytes([value]), ()
    if isinstance(value, np.ndarray | np.generic):
        return flattened_array(as_array(value))
    if isinstance(value, LISTS):
        return _flattened_list(value)
    if isinstance(value, int | float):
        return flattened_items([value], ())
    return None if value is None else flattened_array(as_array(value))


def as_array(value: Any) -> NDArray[Any]:
    if type(value) is np.ndarray:
        return value
    if hasattr(value, "detach") and hasattr(value, "numpy"):
        try:
            return np.asarray(value.numpy(force=True))
        except (TypeError, RuntimeError):
            raise Refusal(
                f"is a tensor that NumPy cannot hold ({value.type()})",
                "Make it dense, and convert it with .float() or .view(torch.int16)",
            ) from None
    if isinstance(value, Ragged):
        raise Refusal("is a Ragged", "Pass a batch to write_batch, with the Ragged as a column")
    if not hasattr(value, "__array__"):
        raise Refusal(
            f"is a {type(value).__name__}", "Pass a number, str, bytes, list, array or tensor"
        )
    if hasattr(value, "filled") and np.ma.is_masked(value):
        raise Refusal("has masked values", "Call .filled(), or store the mask as a feature")
    return np.asarray(value)


def flattened_array(array: NDArray[Any]) -> Shaped:
    dtype, kind = array.dtype, array.dtype.kind
    if kind in "SU" or (kind == "O" and not array.size):
        return _as_bytes(array.ravel().tolist()), array.shape
    if kind in "OT":
        return flattened_items(array.ravel().tolist(), array.shape)
    if kind not in "biufc" or dtype.char in "gG":
        raise Refusal(
            f"has the dtype {dtype}, which no tensor can hold",
            "Convert it to numbers, with one feature for each field if it has fields",
        )
    if not dtype.isnative:
        array = array.astype(dtype.newbyteorder("="))
    return array.ravel(), array.shape


def flattened_items(items: list[Any], shape: tuple[int, ...]) -> Shaped:
    """The items fill `shape`. If they are arrays, their own axes are added to it."""
    types = set(map(type, items))
    if types == {bytes}:
        return items, shape
    if all(issubclass(each, STRINGS) for each in types):
        return _as_bytes(items), shape
    if types == {bool}:
        return np.array(items, bool), shape
    are_numpy = all(issubclass(each, np.generic) for each in types)
    if all(issubclass(each, int | np.integer) for each in types) and not are_numpy:
        try:
            return np.array(items if types == {int} else list(map(int, items)), np.int64), shape
        except OverflowError:
            raise Refusal(
                "holds an integer outside int64", "Store it as a str or as bytes"
            ) from None
    if all(issubclass(each, int | float | np.number) for each in types) and not are_numpy:
        return _as_floats(items, types), shape
    if not all(hasattr(each, "__array__") and not issubclass(each, STRINGS) for each in types):
        names = " and ".join(sorted(each.__name__ for each in types))
        raise Refusal(f"is a list of {names}", "Pass only numbers, only strings or only arrays")
    if len(types) == 1 and isinstance(items[0], np.number | np.bool_):
        return flattened_array(np.array(items).reshape(shape))
    arrays = [as_array(item) for item in items]
    if len({array.shape for array in arrays}) > 1:
        raise _ragged()
    require_one_dtype({array.dtype for array in arrays if array.dtype.kind not in "SU"})
    return flattened_array(np.stack(arrays).reshape(shape + arrays[0].shape))


def require_one_dtype(dtypes: set[Any]) -> None:
    if len(dtypes) > 1:
        names = " and ".join(sorted(map(str, dtypes)))
        raise Refusal(f"mixes {names}", "Convert it to one dtype")


def _flattened_list(values: Any) -> Shaped | None:
    items, shape = list(values), [len(values)]
    while items and isinstance(items[0], LISTS):
        width = len(items[0])
        if not all(isinstance(row, LISTS) and len(row) == width for row in items):
            raise _ragged()
        items = [item for row in items for item in row]
        shape.append(width)
    return flattened_items(items, tuple(shape)) if items else None


def _as_floats(items: list[Any], types: set[type]) -> NDArray[np.float32]:
    if any(issubclass(each, np.complexfloating) for each in types):
        raise Refusal("mixes real and complex numbers", "Pass an array")
    try:
        packed = struct.pack(f"<{len(items)}f", *items)
    except (OverflowError, struct.error):
        raise Refusal(
            "holds a number too large for float32",
            "Pass it to ShardWriter as a np.float64, or scale it",
        ) from None
    floats = np.frombuffer(packed, "<f4").astype(np.float32, copy=False)
    if types != {float}:
        for item, rounded in zip(items, floats.tolist(), strict=True):
            if isinstance(item, int | np.integer) and int(item) != rounded:
                raise Refusal(
                    f"mixes floats with {item}, which float32 would round",
                    f"Pass float({item}) to accept that, or store it in a feature of its own",
                )
    return floats


def _as_bytes(strings: list[Any]) -> list[bytes]:
    try:
        if all(isinstance(each, str) for each in strings):
            return EncodedText(map(str.encode, strings))
        return [each.encode() if isinstance(each, str) else bytes(each) for each in strings]
    except UnicodeEncodeError as error:
        raise Refusal(f"is a str that UTF-8 cannot encode ({error.reason})", "Pass bytes") from None


def _ragged() -> Refusal:
    return Refusal(
        "has rows of different lengths",
        "Pass it in `sequences`, or store the values and the lengths as two features",
    )
