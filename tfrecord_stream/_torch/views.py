"""Views the rows of arrays as tensors, many at a time.

DLPack's C API, which newer releases of torch have, takes half the time of `from_numpy`. Views of
one tensor would be cheaper still, but would share the version that autograd checks.
"""

from __future__ import annotations

from typing import Any

import torch
from numpy.typing import NDArray

from .._codec import codec
from .._core.ragged import Ragged
from .._pipeline.columns import are_arrays
from .._pipeline.tables.base import Slicer


def slicer(columns: dict[str, Any]) -> Slicer | None:
    def through_numpy(start: int, stop: int) -> dict[str, Any]:
        return {name: torch.from_numpy(array[start:stop]) for name, array in columns.items()}

    native = codec().tensor_slicer(columns, _exchange(), Ragged)
    return native or (through_numpy if are_arrays(columns) else None)


def unstack(stack: NDArray[Any]) -> list[torch.Tensor]:
    return codec().unstack(stack, _exchange()) or list(map(torch.from_numpy, stack))


def _exchange() -> object:
    return getattr(torch.Tensor, "__dlpack_c_exchange_api__", None)
