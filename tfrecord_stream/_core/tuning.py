"""The numbers that trade speed against memory, in one object.

A dataset takes the current one when it is created and hands it to everything that it runs, in its
workers too. Tests pass in smaller numbers through `tuned`, to reach rare paths with little data.
"""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import Any

KiB, MiB, GiB = 1 << 10, 1 << 20, 1 << 30


@dataclasses.dataclass(frozen=True)
class Tuning:
    # Storage.
    # count="auto" scans compressed and remote files up to this size in all.
    cheap_scan_bytes: int = 2 * GiB

    # The order of a fresh epoch. docs/order.md has the measurements behind these.
    window_bytes: int = 128 * MiB
    # Without shuffling, a window is only the unit of reading.
    unshuffled_window_bytes: int = 16 * MiB
    window_records: int = 1 << 15
    tracks_with_offsets: int = 64
    tracks_without_offsets: int = 8

    # The executor.
    # A task holds several batches, up to these limits, so that threads seldom need the GIL.
    task_bytes: int = 4 * MiB
    task_records: int = 8192
    # From this size on, reading a record straight from the page cache beats holding it in a window.
    large_record_bytes: int = 32 * KiB
    # What the windows of several lanes may take before their records are read by offset.
    windows_bytes: int = 512 * MiB
    # How many records' ids a process keeps for the lanes that it reads by offset.
    kept_ids: int = 1 << 23
    remote_threads: int = 8


_current = [Tuning()]


def current_tuning() -> Tuning:
    return _current[-1]


def changes_in(tuning: Tuning) -> dict[str, Any]:
    """What `tuned` would need to make it."""
    defaults = vars(Tuning())
    return {name: value for name, value in vars(tuning).items() if value != defaults[name]}


@contextlib.contextmanager
def tuned(**changes: Any) -> Iterator[None]:
    """Datasets that are created meanwhile get these numbers."""
    _current.append(dataclasses.replace(_current[-1], **changes))
    try:
        yield
    finally:
        _current.pop()
