"""Fits the scan of a damaged file to the count that was published when it was whole."""

from __future__ import annotations

import numpy as np

from ..._core.arrays import Ints
from ..._core.errors import Fault
from .scan import Scan


def lost_in(fault: Fault) -> Fault:
    """For a record that damage has left without a place."""
    return fault._replace(cause=f"it is lost in earlier damage ({fault.cause})")


def fit_to_count(scan: Scan, records: int) -> tuple[Ints, dict[int, Fault]]:
    """The offsets and the faults, of `records` records if damage explains the difference."""
    assert scan.offsets is not None
    offsets, faults = scan.offsets, dict(scan.faults)
    missing = records - scan.records
    if missing > 0 and faults:
        # Which stretch swallowed them is unknown. The longest is the likeliest.
        at = max(faults, key=lambda record: int(offsets[record + 1] - offsets[record]))
        lost = dict.fromkeys(range(at + 1, at + 1 + missing), lost_in(faults[at]))
        moved = {n + missing * (n > at): fault for n, fault in faults.items()}
        return np.insert(offsets, at + 1, np.full(missing, offsets[at + 1])), moved | lost
    if 0 < -missing <= len(faults) and records:
        # Extra bytes, such as padding, have no position. They take the record before them along.
        for at in sorted(faults)[missing:][::-1]:
            host = max(at - 1, 0)
            offsets = np.delete(offsets, host + 1)
            faults = {n - (n > host): fault for n, fault in faults.items()}
    return offsets, faults
