"""One fsspec client for each process, protocol and set of options, until its login changes."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable, Hashable, Iterable
from typing import Any

from ...._core.system import at_fork
from ...._core.warn import warn

# A child process keeps its parent's clients but never uses them: closing one would disturb the
# parent's connections.
_clients: dict[tuple[int, Hashable], Any] = {}
_logins: dict[tuple[int, Hashable], object] = {}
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


def note_login(key: Hashable, login: object) -> None:
    """Clients read their keys only once, so one that was made with others is dropped."""
    process = os.getpid()
    with _locks.setdefault(process, threading.Lock()):
        if _logins.get((process, key)) != login:
            _logins[process, key] = login
            _clients.pop((process, key), None)


def drop_client(key: Hashable, client: Any) -> None:
    """Unless another thread has replaced it already."""
    process = os.getpid()
    with _locks.setdefault(process, threading.Lock()):
        if _clients.get((process, key)) is client:
            del _clients[process, key]


def login_state(prefixes: tuple[str, ...], files: Iterable[str]) -> object:
    """What changes with the variables that start so, or with one of these files."""
    variables = {name: os.environ.get(name) for name in os.environ if name.startswith(prefixes)}
    return variables, list(map(_file_state, files))


def _file_state(path: str) -> tuple[int, ...] | None:
    try:
        found = os.stat(os.path.expanduser(path))
    except (OSError, ValueError):
        return None
    return found.st_ino, found.st_size, found.st_mtime_ns


def _loop_reset() -> Callable[[], None] | None:
    """It is not part of fsspec's documented interface."""
    return getattr(sys.modules.get("fsspec.asyn"), "reset_lock", None)


def _forget_event_loop() -> None:
    """Older fsspec waits for its parent's loop for ever, and newer may inherit its lock held."""
    if reset := _loop_reset():
        reset()


at_fork(after_in_child=_forget_event_loop)
