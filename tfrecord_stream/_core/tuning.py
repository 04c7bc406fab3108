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
    # A smaller local file is scanned as fast as its entry in the cache would be read.
    cached_scan_bytes: int = 256 * KiB
    # A folder's files of one unknown suffix are looked into one by one, up to this many names.
    sniffed_names: int = 64
    # Offsets that come to more bytes stay on disk. Where they cannot, those of the latest files are
    # held all the same.
    offsets_files: int = 256
    offsets_bytes: int = 64 * MiB
    # A sequential read, unless a record is larger.
    read_bytes: int = 1 * MiB
    # Above this, passing a local record by its header is cheaper than reading it.
    hop_bytes: int = 16 * KiB
    # Reading this much that is not needed costs less than another request.
    local_gap_bytes: int = 2 * KiB
    remote_gap_bytes: int = 256 * KiB
    inflate_bytes: int = 256 * KiB
    # Of a compressed file's content, between two seek points. A file of half this size needs none.
    point_bytes: int = 512 * KiB
    # ISA-L is about three times as fast as zlib, and needs twice the memory.
    fast_inflaters: int = 1024
    # The descriptors that are kept, that may be lent to the codec, and that one native read takes.
    open_files: int = 64
    lent_files: int = 128
    files_per_read: int = 16
    # How many files are counted, looked up or inflated at once, and how many blocks are fetched.
    parallel_files: int = 16
    connections: int = 64
    # What the remote files of a pass share for reading ahead, and the most for one place in them.
    read_ahead_bytes: int = 64 * MiB
    largest_read_ahead_bytes: int = 8 * MiB
    smallest_request_bytes: int = 16 * KiB
    largest_request_bytes: int = 64 * MiB
    # Each read from a server without ranges starts at the file's first byte.
    largest_without_ranges_bytes: int = 16 * MiB
    # In a dataset this large, or after this much, a long read is cut into blocks.
    split_after_bytes: int = 32 * MiB
    smallest_block_bytes: int = 512 * KiB
    cache_block_bytes: int = 2 * MiB
    # The limit on a call of a client that does not show its progress, and on waiting for a lock.
    call_seconds: float = 600.0
    # A writer that holds a lock in a bucket and is silent for this long counts as killed.
    lease_seconds: float = 60.0
    # A server that is silent for this long counts as a failed attempt.
    stall_seconds: float = 20.0
    # The pauses before each further attempt, in seconds, on average.
    retry_pauses: tuple[float, ...] = (0.05, 0.2, 0.5, 1.0, 2.0, 4.0, 8.0, 15.0)

    # The order of a fresh epoch. docs/order.md has the measurements behind these.
    window_bytes: int = 128 * MiB
    # Without shuffling, a window is only the unit of reading.
    unshuffled_window_bytes: int = 16 * MiB
    window_records: int = 1 << 15
    tracks_with_offsets: int = 64
    tracks_without_offsets: int = 8
    # Entering a compressed file costs the way from a seek point. So a lane gets one track or stripe
    # for so much of its data, but at least so many stripes.
    entry_bytes: int = 4 * MiB
    compressed_stripes: int = 64
    # Switching between inflaters costs a fifth of the speed where each gives much less than this.
    inflated_run_bytes: int = 2 * MiB

    # An unrolled window holds a local string from this size on as a reference. It is then read in
    # parts of a fraction of `window_bytes`, and its records may come to a multiple of that.
    referenced_bytes: int = 1 * KiB
    reads_per_window: int = 8
    referenced_windows: int = 16

    # count="auto" allows a dry run over this many bytes of files for each rank that shares it.
    # A byte counts `slow_factor` times if it is remote, and again if a function gets single rows.
    dry_run_bytes: int = 1 * GiB
    slow_factor: int = 8

    # A replay that will take longer than this is announced.
    long_replay_seconds: float = 10.0

    # A pass.
    # A task holds several batches, up to these limits, so that threads seldom need the GIL.
    # The bytes are those of its records or of its parsed rows, whichever are more.
    task_bytes: int = 16 * MiB
    task_records: int = 1 << 15
    # No further task starts while those that are ahead of the loop come to this.
    prefetch_bytes: int = 256 * MiB
    # `prefetch_bytes` and the room for windows suffice for so many threads. Both grow with more of
    # them, up to a multiple, which also needs so much memory for each time.
    threads_per_growth: int = 5
    most_growth: int = 4
    memory_per_growth: int = 4 * GiB
    # From this size on, reading a record straight from the page cache beats holding it in a window.
    large_record_bytes: int = 32 * KiB
    # What the windows of several lanes may take before their records are read by offset.
    windows_bytes: int = 512 * MiB
    # The most windows that are read at once: local ones, and those of remote compressed files.
    windows_at_once: int = 4
    remote_windows_at_once: int = 6
    # What a process keeps of the shuffles of the lanes that it reads by offset.
    kept_order_bytes: int = 64 * MiB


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
