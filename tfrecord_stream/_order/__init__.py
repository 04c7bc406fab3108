"""Which record comes at which position: integer arithmetic that touches no file."""

from __future__ import annotations

from .._core.arrays import Ints
from .counted import CountedOrder
from .protocol import Order
from .spec import OrderSpec, Sources
from .uncounted import UncountedOrder


def make_order(spec: OrderSpec, sources: Sources, sizes: Ints, record_bounds: Ints | None) -> Order:
    """`sizes` are the files' in bytes. A spec that was made without counts keeps its order."""
    if spec.mode == "none" or record_bounds is None:
        return UncountedOrder(spec, sources, sizes)
    return CountedOrder(spec, sources, record_bounds, sizes)
