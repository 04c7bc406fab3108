"""What the machine offers this process."""

from __future__ import annotations

import os
import sys


def usable_cores() -> int:
    """The cores that this process may run on, within a container's quota."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    try:
        with open("/sys/fs/cgroup/cpu.max") as file:
            quota, period = map(int, file.read().split())
    except (OSError, ValueError):
        return cores
    return max(1, min(cores, -(-quota // period)))


def physical_memory() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def local_ranks() -> int:
    """How many ranks share this machine."""
    launched = os.environ.get("LOCAL_WORLD_SIZE", "")
    return int(launched) if launched.isdigit() and int(launched) else 1
