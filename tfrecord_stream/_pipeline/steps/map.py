"""`map`, which is also how `transform`, `batch_transform` and `ImageDecoder` run."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, MutableMapping, Sequence
from dataclasses import dataclass
from typing import Any

from ..._core.draws import draws
from ..._core.errors import ConfigError, Fault, Refusal, RowFaults
from ..._core.features import VALID
from ..._core.ragged import Ragged
from ..._core.threads import in_parts
from ..._order.keyed import Use
from .. import columns
from ..copies import Returned, unshared, with_unshared_parts
from ..misfit import error_in
from ..rows import Rows
from ..tables.columns import Columns
from ..tables.records import Records
from . import kinds
from .base import Context, Interrupted, Step, without
from .function import FunctionStep, inputs
from .row_wise import RowWise, map_rows, with_ragged_axes


@dataclass(frozen=True, kw_only=True)
class Map(FunctionStep):
    kind = "map"
    gives_types = True
    parallel: bool = False
    ragged: tuple[str, ...] = ()
    dense: tuple[str, ...] = ()
    # The constructor's argument that it stands for, if any.
    shorthand: str | None = None
    is_after_batch: bool = dataclasses.field(default=False, compare=False)
    # Whether its rows go into a batch with no function of the user's in between.
    ends_in_batch: bool = dataclasses.field(default=False, compare=False)

    @classmethod
    def of(cls, function: Any, batched: bool = False, parallel: bool = False, **rest: Any) -> Map:
        is_ours = isinstance(function, RowWise)
        return cls(
            function=function, batched=batched or is_ours, parallel=parallel or is_ours, **rest
        )

    @property
    def verb(self) -> str:
        return self.shorthand or self.kind

    @property
    def is_parallel(self) -> bool:
        return self.parallel

    @property
    def is_row_wise(self) -> bool:
        return self.parallel and hasattr(self.function, "__map_rows__")

    def following(self, earlier: Sequence[Step]) -> Step:
        is_after_batch = any(step.makes_batches for step in earlier)
        return FunctionStep.following(
            dataclasses.replace(self, is_after_batch=is_after_batch), earlier
        )

    def prepare(self, rows: Rows) -> Rows:
        if rows.is_result and (self.is_row_wise or not self.batched):
            return _as_rows(rows)
        return rows

    def apply(self, rows: Rows, context: Context) -> Rows:
        if not self.batched:
            return self._map_records(rows, context)
        try:
            return (self._map_ours if self.is_row_wise else self._map_batch)(rows, context)
        except Refusal as refusal:
            raise self._unfit(refusal, rows, 0, context) from None

    def _map_records(self, rows: Rows, context: Context) -> Rows:
        record_of, every, faults = inputs(rows), range(len(rows)), dict[int, Fault]()

        def map_part(own: slice) -> list[Any]:
            return self._map_part(record_of, every[own], rows, context, faults)

        if self.parallel:
            results = [result for part in in_parts(map_part, len(every)) for result in part]
        else:
            results = map_part(slice(None))
        made = rows.holding(Records(results, context.blame(rows.origins)))
        if faults:
            raise Interrupted(faults, without(made, list(faults)), is_done=True)
        return made

    def _map_part(
        self,
        record_of: Callable[[int], Any],
        own: range,
        rows: Rows,
        context: Context,
        faults: dict[int, Fault],
    ) -> list[Any]:
        """A row that is to be skipped gives None, and is added to `faults`."""
        results: list[Any] = []
        depths, first, named = None, None, self.ragged + self.dense
        try:
            for row in own:
                record = record_of(row)
                # With a shorthand, the types of the arrays decide what is ragged.
                if depths is None and not self.shorthand:
                    depths = kinds.depths_after(record, self.ragged, self.dense)
                try:
                    result = self.call_on(record, rows, row, context)
                except RowFaults as failure:
                    faults |= failure.faults
                    results.append(None)
                    continue
                if first is None and len(own) > 1:
                    first = Returned(result)
                results.append(
                    result if depths is None else kinds.shape_record(result, depths, named)
                )
            if first:
                first.require_unchanged()
        except Refusal as refusal:
            raise self._unfit(refusal, rows, row, context) from None
        return results

    def _unfit(self, refusal: Refusal, rows: Rows, row: int, context: Context) -> ConfigError:
        place = context.locate(rows.origins[row])[1]
        return error_in(refusal, self.whereabouts(rows, row, context), place)

    def _map_ours(self, rows: Rows, context: Context) -> Rows:
        keys = draws(context.key(Use.RECORD), rows.positions)
        uneven = [n for n in getattr(self.function, "__uneven__", tuple)() if n in self.ragged]
        may_differ, ragged = bool(uneven) or not self.ends_in_batch, set(self.ragged) - set(uneven)
        made = map_rows(self.function, rows.table, keys, context.tensors, may_differ)
        parts = made if isinstance(made, list) else [made]
        parts = [part | kinds.shape_batch(part, ragged, self.dense) for part in parts]
        if len(parts) == 1 and not uneven:
            return rows.holding(Columns(parts[0]))
        records = [with_ragged_axes(each, uneven) for part in parts for each in columns.split(part)]
        return rows.holding(Records(records, rows.table.blame or context.blame(rows.origins)))

    def _map_batch(self, rows: Rows, context: Context) -> Rows:
        tensors = context.tensors
        batch = rows.batch(tensors)
        if rows.valid is not None and isinstance(batch, MutableMapping):
            batch.setdefault(VALID, tensors.wrap_array(rows.valid))
        given = batch.items() if isinstance(batch, dict) and not self.is_after_batch else ()
        depths = {name: kinds.depth_of_column(column) for name, column in given}
        result, blame = self._call_batched(batch, rows, context), context.blame(rows.origins)
        shaped = kinds.shape_batch(result, self.ragged, self.dense)
        if self.is_after_batch:
            whole = Records([{**result, **tensors.wrap(shaped)} if shaped else result])
            return rows.holding(whole, is_result=True)
        if isinstance(result, list) and isinstance(batch, list):  # Payloads.
            _require_length("a list", result, len(rows))
            records = [kinds.shape_record(each, {}, ()) for each in result]
            return rows.holding(Records(records, blame))
        if not isinstance(result, Mapping):
            found = "None" if result is None else f"a {type(result).__name__}"
            raise Refusal(
                f"the function returned {found}",
                "Return a dict of columns, or put this step after batch()",
            )
        values = {
            name: shaped[name]
            if name in shaped
            else kinds.batch_column(name, column, depths.get(name, 0))
            for name, column in columns.to_numpy(result).items()
        }
        _require_length("", values, len(rows))
        return rows.holding(Columns(values, blame=blame))

    def _call_batched(self, batch: Any, rows: Rows, context: Context) -> Any:
        """The result shares no memory with another batch, such as that of a constant."""
        given = _parts_of(batch)
        kept = set(map(id, given))
        results = [self.call_on_batch(batch, rows, context)]
        if results[0] is batch and type(batch) is dict:
            return with_unshared_parts(batch, kept)
        if isinstance(results[0], Mapping) and not self.is_after_batch:
            results = [dict(results.pop())]
        return unshared(results, 0, kept)


def _parts_of(batch: Any) -> list[Any]:
    """Its columns, and whatever those are made of."""
    parts = list(batch.values()) if isinstance(batch, dict) else [batch]
    for part in parts if not {Ragged, dict}.isdisjoint(map(type, parts)) else ():
        if type(part) is Ragged:
            parts += part.values, part.offsets
        elif type(part) is dict:
            parts += part.values()
    return parts


def _require_length(name: str, column: Any, rows: int) -> None:
    if isinstance(column, dict):
        for key, each in column.items():
            _require_length(repr(key), each, rows)
        return
    has_rows = hasattr(column, "__len__") and getattr(column, "ndim", 1) > 0
    if not has_rows or isinstance(column, str | bytes) or len(column) != rows:
        found = f"{len(column):,} rows" if has_rows else "a single value"
        raise Refusal(
            f"the function returned {name} with {found}",
            "Return one value for each row; filter() and flat_map() change the number of rows",
        )


def _as_rows(rows: Rows) -> Rows:
    """Takes a function's batch apart again. Its rows are taken to be in the order that it got."""
    if not isinstance(result := rows.table.held()[0], Mapping):
        raise TypeError(
            f"The step before this one made the batch a {type(result).__name__}, whose rows cannot "
            "be told apart. Have it return a dict."
        )
    values = columns.to_numpy(result)
    valid = values.pop(VALID, rows.valid)
    if (size := columns.length(values)) != len(rows):
        raise ConfigError(
            f"A step made a batch of {len(rows):,} rows into one of {size:,}, so the next step "
            "cannot tell their records",
            remedy="Drop rows with filter(), or work on the rows before this happens",
        )
    return dataclasses.replace(rows, table=Columns(values), valid=valid, is_result=False)
