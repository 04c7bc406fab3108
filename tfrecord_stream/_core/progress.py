"""A progress bar that leaves no thread behind."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING, Any, NoReturn

from tqdm import tqdm

from .system import at_fork

if TYPE_CHECKING:
    _Tqdm = tqdm[NoReturn]
else:
    _Tqdm = tqdm


class _Bar(_Tqdm):
    # tqdm would otherwise leave a monitor thread and a semaphore behind.
    monitor_interval = 0


_Bar.set_lock(threading.RLock())
at_fork(after_in_child=lambda: _Bar.set_lock(threading.RLock()))


def progress_bar(description: str, total: int | None, unit: str = "B", delay: float = 0.5) -> Any:
    """A tqdm bar on stderr that shows only on a terminal, and only for work that takes a while."""
    return _Bar(
        desc=description,
        total=total,
        unit=unit,
        unit_scale=True,
        delay=delay,
        leave=False,
        disable=None,
    )
