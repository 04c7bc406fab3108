"""Keeps a worker's segments mapped in the training process, for as long as the worker keeps them.

Mapping a batch's pages anew costs more than copying them does.
"""

from __future__ import annotations

import mmap
import multiprocessing
import threading
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess

from ..._core import system

# Each mapping takes a descriptor. Together they get this part of the limit.
_DESCRIPTOR_SHARE = 8

# By the worker's process id and the segment's name.
_mapped: dict[int, dict[str, mmap.mmap]] = {}


def lasting(handle: object, worker: int, name: str, kept: list[str]) -> mmap.mmap:
    """An earlier mapping of this segment, or a new one. `kept` names all that the worker has."""
    own = _mapped.get(worker)
    if own is None:
        own = _watch(worker)
    for forgotten in own.keys() - set(kept):
        del own[forgotten]
    if (memory := own.get(name)) is not None:
        system.discard_handle(handle)
        return memory
    memory = system.map_segment(handle)
    count, limit = sum(map(len, list(_mapped.values()))), system.descriptor_limit()
    if name in kept and not 0 < limit <= _DESCRIPTOR_SHARE * count:
        own[name] = memory
    return memory


def drop(worker: int) -> None:
    """Segments that the worker has given up take memory for as long as they are mapped."""
    _mapped.get(worker, {}).clear()


def _watch(worker: int) -> dict[str, mmap.mmap]:
    """Nothing is kept for a process that has ended, or that this one did not start."""
    own: dict[str, mmap.mmap] = {}
    for child in multiprocessing.active_children():
        if child.pid == worker:
            _mapped[worker] = own
            name = "tfrecord_stream mappings"
            threading.Thread(None, _forget_after, name, (child, worker), daemon=True).start()
    return own


def _forget_after(child: BaseProcess, worker: int) -> None:
    wait([child.sentinel])
    _mapped.pop(worker, None)


system.at_fork(after_in_child=_mapped.clear)
