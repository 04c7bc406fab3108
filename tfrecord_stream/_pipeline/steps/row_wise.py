"""This package's own functions, such as `ImageDecoder`, whose rows are independent."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from ..._core.errors import ConfigError, Fault, Refusal, RowFaults
from ..._core.ragged import as_variable
from ..._core.threads import in_parts
from .. import columns
from ..tables.base import Table, Tensors


@runtime_checkable
class RowWise(Protocol):
    """It may also have these methods.

    `__fitted__(Surroundings)` gives a copy for one place in one pipeline.
    `__uneven__()` names the features of its result whose shapes may differ from row to row.
    """

    def __map_rows__(self, batch: dict[str, Any], keys: NDArray[np.uint64]) -> dict[str, Any]:
        """Takes and gives NumPy values. Several threads call it at once.

        `keys` holds 64 random bits for each row. It raises `RowFaults` with every row that fails.
        """


class UnevenRows(RowFaults):
    """The rows' results differ in shape. That is a fault only if they are to share a batch."""


class Description(NamedTuple):
    """What one dataset says of a feature."""

    # Those of `ImageDecoder` that it stands for.
    arguments: dict[str, Any]
    # Whether no function of the user's can have changed the feature since.
    is_untouched: bool


class Surroundings(NamedTuple):
    earlier_functions: Sequence[Any]
    later_functions: Sequence[Any]
    # For a feature's name. It reads files.
    descriptions: Callable[[str], list[Description]]
    # Whether any of these names and any of those stand for one stored feature.
    overlap: Callable[[Iterable[str], Iterable[str]], bool]


def map_rows(
    function: Any, table: Table, keys: NDArray[np.uint64], tensors: Tensors, may_differ: bool
) -> dict[str, Any] | list[dict[str, Any]]:
    """The columns of the result. Where its rows do not fit into columns, those of each row."""
    try:
        batch = table.columns(tensors)
    except ConfigError:  # Such as whole images of different sizes.
        if len(keys) == 1:
            raise
    else:
        with contextlib.suppress(*[UnevenRows] * (may_differ and len(keys) > 1)):
            return function.__map_rows__(batch, keys)  # type: ignore[no-any-return]
    parts: list[Any] = [None] * len(keys)
    faults: dict[int, Fault] = {}

    def map_part(own: slice) -> None:
        for row in range(len(keys))[own]:
            alone = table.take(np.array([row])).columns(tensors)
            try:
                parts[row] = function.__map_rows__(alone, keys[row : row + 1])
            except RowFaults as failure:
                faults[row] = failure.faults[0]

    in_parts(map_part, len(keys))
    if faults:
        raise RowFaults(faults)
    with contextlib.suppress(Refusal):
        return columns.join(parts)  # type: ignore[no-any-return]
    return parts


def with_ragged_axes(record: dict[str, Any], names: Iterable[str]) -> dict[str, Any]:
    """Marks all the axes of these features as ragged."""
    return record | {name: as_variable(record[name], _axes(record[name])) for name in names}


def _axes(value: Any) -> int:
    if isinstance(value, list):
        return 1 + _axes(value[0] if value else value.blank)  # type: ignore[attr-defined]
    return int(value.ndim)
