"""Many records at once: checked as a whole, then encoded in pieces on several threads."""

from __future__ import annotations

import functools
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

import numpy as np

from .._codec.encoding import Frames, encoder
from .._codec.frames import frame
from .._core.arrays import Ints, bounds_of
from .._core.errors import Refusal
from .._core.threads import Pool
from .columns import NestedLists, stored_column
from .deflate import writing_threads
from .forms import SchemaBuilder
from .tables import chunks_of
from .values import Form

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
        else:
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
        if has_schema:
            self.schema.merge(SchemaBuilder.of(forms))
        self._add(encoder().ColumnEncoder(columns).encode, rows, row_bytes)

    def _add(self, encode: Callable[[int, int], Frames], rows: int, row_bytes: int) -> None:
        step = max(1, _PIECE_BYTES // (row_bytes + 16))
        for start in range(0, rows, step):
            self._pieces.append(functools.partial(encode, start, min(start + step, rows)))
        self.records += rows
