"""Gives the cells of several stored features, which the parser has interleaved, their new axis."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._codec.strings import Strings, nested_lists
from .._core.errors import Fault, RowFaults
from .._core.ragged import Ragged
from .columns import Shapes
from .nested import Nested
from .shaping import Flat, Shaped, owners


class Stacked:
    """Like `Shaped`. `shape_cells` takes each cell for a record of its own."""

    def __init__(
        self, keys: Sequence[str], column: Flat, shape_cells: Callable[[Flat], Shaped | Nested]
    ) -> None:
        values, bounds, self._steps = column
        self._keys = keys
        try:
            self._cells = shape_cells((values, bounds, None))
        except RowFaults as failure:
            raise RowFaults(self._of_rows(failure.faults)) from None

    def batched(self) -> Any:
        cells, count = self._cells.batched(), len(self._keys)
        if isinstance(cells, Ragged):
            return self._in_steps(self._grouped(cells))
        if isinstance(cells, list):
            return self._in_steps(nested_lists(cells, [count]))
        shape = cells.row_shape if isinstance(cells, Strings) else cells.shape[1:]
        return self._in_steps(cells.reshape(-1, count, *shape))

    def shapes(self) -> Shapes | None:
        own = self._cells.shapes()
        return own and own._replace(found=self._in_steps(self._grouped(own.found)))

    def _grouped(self, cells: Any) -> Ragged:
        return Ragged(cells, np.arange(0, len(cells) + 1, len(self._keys), dtype=np.int64))

    def _in_steps(self, column: Any) -> Any:
        return column if self._steps is None else Ragged(column, self._steps)

    def _of_rows(self, faults: dict[int, Fault]) -> dict[int, Fault]:
        found: dict[int, Fault] = {}
        for cell, fault in sorted(faults.items()):
            group, member = divmod(cell, len(self._keys))
            row = group if self._steps is None else int(owners(self._steps, group))
            cause = f"under the key {self._keys[member]!r}, {fault.cause}"
            found.setdefault(row, fault._replace(cause=cause))
        return found
