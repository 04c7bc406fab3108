"""A little memory that a process shares with its DataLoader workers, and with nobody else.

Workers hold copies of a dataset, so this is the only way to reach persistent ones, or to hear from
any. It is unlinked from the start, so nothing is left to clean up.
"""

from __future__ import annotations

import multiprocessing.context
import os
import weakref
from multiprocessing.sharedctypes import RawArray
from typing import Any

import numpy as np
from torch.utils.data import get_worker_info

from ..._core.arrays import Ints
from ..._core.system import at_fork

_alive: weakref.WeakValueDictionary[int, SharedInts] = weakref.WeakValueDictionary()


def is_spawning() -> bool:
    """Whether objects are being pickled for a new process at this moment."""
    return multiprocessing.context.get_spawning_popen() is not None


class SharedInts:
    def __init__(self, size: int) -> None:
        self._adopt(RawArray("q", size), os.getpid())

    @property
    def cells(self) -> Ints:
        self._detach_if_foreign()
        return self._cells

    def __getstate__(self) -> dict[str, Any]:
        cells = self.cells
        return (
            {"memory": self._memory, "owner": self._owner}
            if is_spawning()
            else {"copy": cells.copy()}
        )

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "copy" in state:
            self._own(state["copy"])
        else:
            self._adopt(state["memory"], state["owner"])

    def _adopt(self, memory: Any, owner: int) -> None:
        self._memory, self._owner = memory, owner
        self._cells = np.frombuffer(memory, dtype=np.int64)
        _alive[id(self)] = self

    def _own(self, cells: Ints) -> None:
        self._adopt(RawArray("q", len(cells)), os.getpid())
        self._cells[:] = cells

    def _detach_if_foreign(self) -> None:
        """Ranks that one parent started must not share epochs, so each takes a copy."""
        if self._owner != os.getpid() and get_worker_info() is None:
            self._own(self._cells.copy())


def _detach_all() -> None:
    for shared in list(_alive.values()):
        shared._detach_if_foreign()


at_fork(before=_detach_all)
