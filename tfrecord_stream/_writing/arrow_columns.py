"""Arrow's arrays as columns, without copying their numbers. Importing this needs pyarrow."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from .._codec.strings import Strings
from .._core.arrays import ints
from .._core.errors import Refusal
from .columns import Axis, NestedLists, Text, places_of

# Smaller chunks are joined, since each costs some work in Python for every column.
_LEAST_ROWS, _LEAST_BYTES = 1 << 13, 1 << 24
_DTYPES = map(np.dtype, ("i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"))
_NUMBERS = {pa.from_numpy_dtype(dtype).id: dtype for dtype in _DTYPES}
_TEXT = (pa.string(), pa.large_string(), pa.string_view())
_BINARY = (pa.binary(), pa.large_binary(), pa.binary_view())
_LISTS = (pa.ListType, pa.LargeListType, pa.ListViewType, pa.LargeListViewType)


def as_table(value: Any) -> Any:
    """From anything that speaks Arrow. None if it is a single column."""
    if isinstance(value, pa.Table):
        return value
    try:
        return pa.table(value if hasattr(value, "__arrow_c_stream__") else pa.record_batch(value))
    except pa.ArrowInvalid as error:
        if "non-struct" in str(error):
            return None
        raise


def chunks_of(table: Any) -> Iterator[list[tuple[str, Any]]]:
    """The named arrays of consecutive rows."""
    batches = [batch for batch in table.to_batches() if batch.num_rows]
    waiting, rows, size = [], 0, 0
    for number, batch in enumerate(batches, 1):
        waiting.append(batch)
        rows, size = rows + batch.num_rows, size + batch.get_total_buffer_size()
        if rows >= _LEAST_ROWS or size >= _LEAST_BYTES or number == len(batches):
            joined = pa.Table.from_batches(waiting) if len(waiting) > 1 else batch
            yield list(zip(joined.column_names, joined.columns, strict=True))
            waiting, rows, size = [], 0, 0


def from_arrow(column: Any) -> Iterator[tuple[str, NestedLists]]:
    """With what it adds to the column's name: nothing, or "/field" for each field of a struct."""
    if not isinstance(column, pa.Array | pa.ChunkedArray):
        is_stream = hasattr(column, "__arrow_c_stream__")
        column = pa.chunked_array(column) if is_stream else pa.array(column)
    if isinstance(column, pa.ChunkedArray):
        column = _combined(column)
    return _nested(column, None)


def _combined(column: Any) -> Any:
    chunks = [chunk for chunk in column.chunks if len(chunk)] or [pa.nulls(0, column.type)]
    try:
        return chunks[0] if len(chunks) == 1 else pa.concat_arrays(chunks)
    except (pa.ArrowInvalid, pa.ArrowCapacityError, pa.ArrowNotImplementedError) as error:
        if pa.types.is_dictionary(column.type):  # Its indices may be too narrow for them all.
            return _combined(pa.chunked_array(list(map(_decoded, chunks))))
        raise Refusal(
            f"has chunks that cannot be joined ({error})", "Write its batches one by one"
        ) from None


def _nested(array: Any, axes: list[Axis] | None) -> Iterator[tuple[str, NestedLists]]:
    """`axes` are those that lead to the array. They are None if each item is a whole row."""
    kind, outer = array.type, axes or []
    if kind.id in _NUMBERS and not array.null_count:  # Most columns, so they come first.
        yield "", NestedLists(len(array), _values(array), list(outer))
    elif isinstance(kind, pa.FixedShapeTensorType):
        for suffix, nested in _nested(array.storage, axes):
            if kind.permutation and kind.permutation != sorted(kind.permutation):
                raise Refusal("holds tensors with permuted axes", "Pass a NumPy array")
            nested.axes[-1:] = kind.shape
            yield suffix, nested
    elif isinstance(kind, pa.BaseExtensionType):
        yield from _nested(array.storage, axes)
    elif pa.types.is_run_end_encoded(kind):
        yield from _nested(pc.run_end_decode(array), axes)
    elif pa.types.is_dictionary(kind) and axes is None:
        places = ints(array.indices.cast(pa.int64()).fill_null(-1).to_numpy())
        for suffix, nested in _nested(array.dictionary, None):
            yield suffix, nested.take(places)
    elif pa.types.is_dictionary(kind):
        yield from _nested(_decoded(array), axes)
    elif pa.types.is_struct(kind):
        for field, child in zip(kind, array.flatten(), strict=True):
            try:
                for suffix, nested in _nested(child, axes):
                    yield f"/{field.name}{suffix}", nested
            except Refusal as refusal:
                raise refusal.after(f"has a field {field.name!r} that") from None
    elif pa.types.is_map(kind):
        entries = pa.struct([kind.key_field, kind.item_field])
        yield from _nested(array.cast(pa.list_(entries)), axes)
    elif array.null_count and axes is not None:
        raise Refusal(
            "has a null inside a list",
            "Fill such nulls, or leave them out. Only a whole row's value can be absent",
        )
    elif pa.types.is_null(kind):
        yield "", NestedLists(len(array), None)
    elif isinstance(kind, (*_LISTS, pa.FixedSizeListType)):
        # Both the lengths and the values leave null lists out.
        count, is_fixed = len(array) - array.null_count, isinstance(kind, pa.FixedSizeListType)
        axis = kind.list_size if is_fixed else ints(array.value_lengths().drop_null().to_numpy())
        for suffix, nested in _nested(array.flatten(), [*outer, axis]):
            nested.count = count
            nested.is_sequence |= bool(outer) and not is_fixed
            yield suffix, nested.take(places_of(_is_valid(array))) if array.null_count else nested
    else:
        nested = NestedLists(len(array), _values(array), list(outer))
        if array.null_count:
            nested.places = np.where(_is_valid(array), np.arange(len(array), dtype=np.int64), -1)
        yield "", nested


def _values(array: Any) -> NDArray[Any] | Strings:
    """One for each item. What stands in the place of a null means nothing."""
    kind = array.type
    if kind.id in _NUMBERS:
        return _buffer(array, 1, _NUMBERS[kind.id])[array.offset : array.offset + len(array)]
    if pa.types.is_boolean(kind):
        return np.asarray(array.fill_null(False).to_numpy(zero_copy_only=False))
    if not _holds_strings(kind):
        raise Refusal(
            f"has the type {kind}, which no tensor can hold",
            "Cast it to numbers or strings, or leave it out",
        )
    strings = Text if kind in _TEXT else Strings
    if not len(array):
        return strings.of([])
    is_narrow = kind in (pa.string(), pa.binary())
    array = array if is_narrow else array.cast(pa.large_binary())
    offsets = _buffer(array, 1, np.int32 if is_narrow else np.int64)
    bounds = ints(offsets[array.offset : array.offset + len(array) + 1])
    return strings(_buffer(array, 2, np.uint8)[bounds[0] : bounds[-1]], bounds - bounds[0])


def _holds_strings(kind: Any) -> bool:
    return pa.types.is_fixed_size_binary(kind) or kind in (*_TEXT, *_BINARY)


def _decoded(array: Any) -> Any:
    dictionary = array.dictionary
    if _holds_strings(dictionary.type):  # Arrow cannot take from views.
        dictionary = dictionary.cast(
            pa.large_string() if dictionary.type in _TEXT else pa.large_binary()
        )
    return dictionary.take(array.indices)


def _buffer(array: Any, index: int, dtype: Any) -> NDArray[Any]:
    buffer = array.buffers()[index] or b""
    return np.frombuffer(buffer, dtype, len(buffer) // np.dtype(dtype).itemsize)


def _is_valid(array: Any) -> NDArray[np.bool_]:
    return np.asarray(array.is_valid().to_numpy(zero_copy_only=False))
