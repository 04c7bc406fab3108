"""One fsspec client for each process, protocol and set of options."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable, Hashable
from typing import Any

from ...._core.system import at_fork
from ...._core.warn import warn

# A child process keeps its parent's clients but never uses them: closing one would disturb the
# parent's connections.
_clients: dict[tuple[int, Hashable], Any] = {}
_locks: dict[int, threading.Lock] = {}


def shared_client(key: Hashable, connect: Callable[[], Any]) -> Any:
    process = os.getpid()
    with _locks.setdefault(process, threading.Lock()):
        if (process, key) not in _clients:
            _clients[process, key] = connect()
            if "fsspec.asyn" in sys.modules and not _loop_reset():
                warn(
                    "This version of fsspec has no asyn.reset_lock, so forked workers may hang on "
                    'URLs. Pass multiprocessing_context="spawn", or upgrade tfrecord-stream.',
                    RuntimeWarning,
                )
        return _clients[process, key]


def _loop_reset() -> Callable[[], None] | None:
    """It is not part of fsspec's documented interface."""
    return getattr(sys.modules.get("fsspec.asyn"), "reset_lock", None)


def _forget_event_loop() -> None:
    """Older fsspec waits for its parent's loop for ever, and newer may inherit its lock held."""
    if reset := _loop_reset():
        reset()


at_fork(after_in_child=_forget_event_loop)
