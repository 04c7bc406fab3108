"""Builds the items of several steps from their frames, and applies the error policy to rows."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._core.arrays import Ints, bounds_of, ints
from .._core.errors import RowFaults, TFRecordError
from .._order.keyed import Use, draws
from .._order.spec import OrderSpec
from .._storage.records.random_read import RandomRead
from .._storage.records.refs import RecordRefs
from .decoding import Decode, Rows, TypedDecoder, locate
from .plan import Plan
from .stage import RowStage
from .supply import Fetch


class Item(NamedTuple):
    step: int
    # A record or a batch; with `as_records`, a batch is a list of records. None for an empty step.
    data: Any
    # The position of each row.
    positions: Sequence[int] = ()
    # Under "pad", which rows are real.
    valid: NDArray[np.bool_] | None = None
    skipped: Sequence[TFRecordError] = ()
    # What ends the pass at this step.
    error: Exception | None = None


class Assembler:
    """Thread-safe."""

    def __init__(
        self,
        plan: Plan,
        layout: OrderSpec,
        decode: Decode,
        stage: RowStage | None,
        as_records: bool,
        first_frames: Callable[[], Iterator[RecordRefs]] | None,
    ) -> None:
        """`first_frames` offers records for a step that has none. Without it, it stays empty."""
        self._plan, self._decode, self._stage, self._as_records = plan, decode, stage, as_records
        self._size, self._pads = plan.options.batch_size, plan.options.last_batch == "pad"
        self._key = layout.key(Use.RECORD)
        self._first_frames = first_frames
        self._spare: RecordRefs | None = None
        self._spare_lock = threading.Lock()

    def assemble(self, fetch: Fetch, steps: Ints, firsts: Ints, sizes: Ints) -> list[Item]:
        if not self._first_frames and not sizes.all():  # Lanes without counts have ended.
            full = sizes > 0
            items = (
                self.assemble(fetch, steps[full], firsts[full], sizes[full]) if full.any() else []
            )
            items += [Item(step, None) for step in steps[~full].tolist()]
            return sorted(items, key=lambda item: item.step)
        fetched, bounds = fetch(), bounds_of(sizes).tolist()
        spans = [range(a, a + n) for a, n in zip(firsts.tolist(), sizes.tolist(), strict=True)]
        is_regular = not self._stage and sizes.min() >= (self._size or 1 if self._pads else 1)
        if is_regular and (rows := self._all_rows(fetched)):
            built = zip(steps.tolist(), self._split(rows, bounds), spans, strict=True)
            return [
                Item(step, data, span, np.ones(len(span), bool) if self._pads else None)
                for step, data, span in built
            ]
        frames = fetched.frames()
        items = []
        for index, (step, span) in enumerate(zip(steps.tolist(), spans, strict=True)):
            items.append(
                self._with_care(step, frames.take(slice(*bounds[index : index + 2])), span)
            )
            if items[-1].error:
                break
        return items

    def _all_rows(self, fetched: RecordRefs | RandomRead) -> Rows | None:
        """None if any row fails."""
        try:
            if (
                self._plan.has_large_records
                and isinstance(fetched, RandomRead)
                and isinstance(self._decode, TypedDecoder)
                and (rows := fetched.lend(self._decode.from_files))
            ):
                return rows
            return self._decode(fetched.frames())
        except RowFaults:
            return None

    def _split(self, rows: Rows, bounds: list[int]) -> list[Any]:
        if not self._size:
            return rows.records()
        if not self._as_records:
            return rows.batches(bounds)
        records = rows.records()
        return [records[bounds[index] : bounds[index + 1]] for index in range(len(bounds) - 1)]

    def _build(self, frames: RecordRefs, positions: Ints) -> Any:
        if not self._stage:
            return self._split(self._decode(frames), [0, len(frames)])[0]
        batch = self._decode(frames).batches([0, len(frames)])[0]
        return self._stage._run_rows(batch, draws(self._key, positions))

    def _with_care(self, step: int, frames: RecordRefs, span: range) -> Item:
        """Builds one item, again and again without the rows that fail."""
        is_good = np.zeros((self._size or 1) if self._pads else len(frames), dtype=bool)
        is_good[: len(frames)] = True
        skipped: dict[int, TFRecordError] = {}
        while len(good := np.flatnonzero(is_good)):
            rows = np.where(is_good, np.arange(len(is_good)), good[0]) if self._pads else good
            try:
                data = self._build(frames.take(rows), span.start + rows)
            except RowFaults as failure:
                for row, fault in sorted((int(rows[n]), f) for n, f in failure.faults.items()):
                    error = locate(fault, frames, row, self._plan.catalog)
                    if self._plan.options.on_error == "raise" or not fault.skippable:
                        return Item(step, None, error=error)
                    is_good[row], skipped[row] = False, error
            else:
                positions, valid = (span.start + rows).tolist(), is_good if self._pads else None
                return Item(step, data, positions, valid, list(skipped.values()))
        if not self._first_frames:
            return Item(step, None, skipped=list(skipped.values()))
        rows = np.zeros(len(is_good) if self._pads else 1, dtype=np.int64)
        data = self._build(self._spare_record().take(rows), span.start + rows)
        valid = is_good if self._pads else None
        return Item(step, data, (span.start + rows).tolist(), valid, list(skipped.values()))

    def _spare_record(self) -> RecordRefs:
        """The first good record of the epoch, which is the same one after a resume."""
        assert self._first_frames
        with self._spare_lock:
            error = None
            for frames in self._first_frames() if self._spare is None else ():
                try:
                    self._build(frames, ints([0]))
                except RowFaults as failure:
                    error = error or locate(failure.faults[0], frames, 0, self._plan.catalog)
                else:
                    self._spare = frames.compacted()
                    break
            if self._spare is None:
                assert error
                raise type(error)(f"No good record was found to fill a step. The first is {error}")
            return self._spare
