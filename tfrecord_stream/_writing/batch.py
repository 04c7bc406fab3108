"""Many records at once: checked as a whole, then encoded in pieces on several threads."""

from __future__ import annotations

import functools
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, NamedTuple

import numpy as np

from .._codec.encoding import Frames, StoredColumn, encoder
from .._codec.frames import frame
from .._core.arrays import Ints, bounds_of
from .._core.errors import Refusal
from .._core.features import VALID
from .._core.threads import Pool
from .columns import NestedLists, stored_column
from .deflate import writing_threads
from .forms import SchemaBuilder
from .tables import chunks_of
from .values import Form, as_array

_PIECE_BYTES = 1 << 20
# One thread writes the file, and cannot keep up with more.
_MOST_THREADS = 4


class CheckedBatch:
    """What `write_batch` takes. Creating it raises Refusal, and nothing is refused after that.

    It refers to the table's memory, which must not change until the frames have been taken.
    """

    def __init__(self, table: Any, *, has_schema: bool) -> None:
        self.records = 0
        # Of these records alone, to be merged into that of their set.
        self.schema = SchemaBuilder()
        self._pieces: list[Callable[[], Frames]] = []
        self.is_raw = isinstance(table, list | tuple) and all(
            isinstance(each, bytes | bytearray | memoryview) for each in table
        )
        if self.is_raw:
            self._add_payloads(list(map(bytes, table)))
        elif not self._add_arrays(table, has_schema):
            for chunk in chunks_of(table):
                self._add_columns(chunk, has_schema)

    def encode(self, take: Callable[[Any, Ints], None]) -> None:
        """Passes the frames and their bounds to `take`, in order, while threads encode ahead."""
        threads = min(writing_threads(), _MOST_THREADS) if len(self._pieces) > 1 else 1
        pool = Pool(threads if threads > 1 else 0)
        ahead: deque[Future[Frames]] = deque()
        try:
            for piece in self._pieces:
                ahead.append(pool.submit(piece))
                if len(ahead) > threads or not pool.has_threads:
                    take(*ahead.popleft().result())
            while ahead:
                take(*ahead.popleft().result())
        finally:
            pool.stop()
            pool.join()

    def _add_payloads(self, payloads: list[bytes]) -> None:
        def framed(start: int, stop: int) -> Frames:
            frames = list(map(frame, payloads[start:stop]))
            return np.frombuffer(b"".join(frames), np.uint8), bounds_of(list(map(len, frames)))

        self._add(framed, len(payloads), sum(map(len, payloads)) // max(1, len(payloads)))

    def _add_columns(self, chunk: dict[str, NestedLists], has_schema: bool) -> None:
        if not (rows := next(iter(chunk.values())).rows):
            return  # The types of an empty table are often made up.
        columns, schema, row_bytes = _stored(chunk, has_schema)
        self.schema.merge(schema)
        self._add(encoder().ColumnEncoder(columns).encode, rows, row_bytes)

    def _add_arrays(self, table: Any, has_schema: bool) -> bool:
        """False unless it is a dict of numbers that are stored as they are.

        Checking a small batch takes far longer than encoding it, and the next has the same layout.
        """
        if type(table) is not dict or not all(map(_is_array_type, set(map(type, table.values())))):
            return False
        try:
            arrays = list(map(as_array, table.values()))
        except Refusal:
            return False
        lengths = {array.shape[:1] for array in arrays}
        if len(lengths) != 1 or lengths & {(), (0,)} or set(map(type, table)) != {str}:
            return False
        layout = tuple([(array.dtype, array.shape[1:]) for array in arrays])
        if not (known := _stored_as_they_are(tuple(table), layout, has_schema)):
            return False
        columns = [
            StoredColumn(column.key, array.ravel(), None, column.cells)
            for column, array in zip(known.columns, arrays, strict=True)
        ]
        self.schema.known, self.schema.has_records = dict(known.schema.known), has_schema
        self._add(encoder().ColumnEncoder(columns).encode, len(arrays[0]), known.row_bytes)
        return True

    def _add(self, encode: Callable[[int, int], Frames], rows: int, row_bytes: int) -> None:
        step = max(1, _PIECE_BYTES // (row_bytes + 16))
        for start in range(0, rows, step):
            self._pieces.append(functools.partial(encode, start, min(start + step, rows)))
        self.records += rows


class _Stored(NamedTuple):
    columns: list[StoredColumn]
    # It has no records unless the writer keeps a schema.
    schema: SchemaBuilder
    row_bytes: int


def _stored(chunk: dict[str, NestedLists], has_schema: bool) -> _Stored:
    columns, row_bytes = [], 0
    forms: dict[tuple[str, bool], Form] = {}
    for key, nested in chunk.items():
        if nested.values is None:
            continue
        try:
            column, form = stored_column(key, nested, has_schema)
        except Refusal as refusal:
            raise refusal.after(repr(key)) from None
        has_nulls = nested.places is not None and int(nested.places.min()) < 0
        if has_nulls and not nested.is_sequence:
            form = form._replace(is_ever_absent=True)
        forms[key, nested.is_sequence] = form
        columns.append(column)
        row_bytes += len(key) + 10 + column.values.nbytes // max(1, nested.count)
    return _Stored(columns, SchemaBuilder.of(forms) if has_schema else SchemaBuilder(), row_bytes)


def _is_array_type(kind: type) -> bool:
    return kind is np.ndarray or (kind.__module__, kind.__name__) == ("torch", "Tensor")


@functools.lru_cache(16)
def _stored_as_they_are(
    keys: tuple[str, ...], layout: tuple[tuple[Any, tuple[int, ...]], ...], has_schema: bool
) -> _Stored | None:
    """What becomes of a row of zeros of these dtypes and shapes, if that leaves it unchanged."""
    if VALID in keys or any(dtype.kind not in "biuf" for dtype, _ in layout):
        return None
    row = [np.zeros((1, *shape), dtype) for dtype, shape in layout]
    try:
        stored = _stored(next(chunks_of(dict(zip(keys, row, strict=True)))), has_schema)
    except Refusal:
        return None
    pairs = zip(stored.columns, row, strict=True)
    if any(c.strings is not None or c.values.dtype != given.dtype for c, given in pairs):
        return None
    # The cache must not hold a large row.
    return stored._replace(columns=[c._replace(values=np.empty(0)) for c in stored.columns])
