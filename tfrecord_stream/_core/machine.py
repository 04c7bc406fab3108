"""What the machine offers this process, and how many ranks it is shared with.

loky misses the quota of a nested cgroup, such as a Slurm job's. psutil knows none, and needs /proc.
"""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from .system import affinity, installed_memory

_ROOT = Path("/")
# Of torchrun and Accelerate, DeepSpeed, torch_xla, Open MPI, MPICH and Intel MPI, and MVAPICH.
_LOCAL_SIZES = (
    *("LOCAL_WORLD_SIZE", "LOCAL_SIZE", "PJRT_LOCAL_PROCESS_COUNT"),
    *("OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS", "MV2_COMM_WORLD_LOCAL_SIZE"),
)
# The rank and size that srun, mpirun and others set. Their processes may be independent tasks.
LAUNCHERS = (
    ("HOROVOD_RANK", "HOROVOD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    # SLURM_NTASKS is set in a batch script too, which is one process.
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
)
_LOOPBACK = ("localhost", "127.0.0.1", "::1")


def usable_cores() -> int:
    """The cores that this process may run on, within a container's quota."""
    return min(affinity(0), _core_quota())


def core_share(ranks: int = 1, workers: int = 1) -> int:
    """The cores for one of a rank's `workers`, in a job of `ranks`.

    A process may have been bound to cores of its own, which must not be divided again. So what is
    divided is what its parent may run on.
    """
    is_worker = multiprocessing.current_process().daemon
    parent = multiprocessing.parent_process()
    rank = parent.pid if is_worker and parent and parent.pid else os.getpid()
    launched = min(max(affinity(_parent_of(rank)), affinity(rank)), _core_quota())
    of_rank = min(affinity(rank), launched // local_ranks(ranks))
    return max(1, min(affinity(0), of_rank // max(1, workers)))


def physical_memory() -> int:
    """Within a container's or a job's limit."""
    limits = (
        limit
        for group in _control_groups("memory")
        for limit in _numbers(group / "memory.max") + _numbers(group / "memory.limit_in_bytes")
    )
    return min([installed_memory(), *limits])


def local_ranks(ranks: int = 1) -> int:
    """How many ranks share this machine, in a job that is known to have at least `ranks`."""
    if size := next(filter(None, map(number_in, _LOCAL_SIZES)), 0):
        return size
    if (tasks := _slurm_tasks_here()) > 1:
        return tasks
    # Lightning's launchers and torch.multiprocessing.spawn do not say.
    ranks = max(ranks, number_in("WORLD_SIZE"))
    if os.environ.get("MASTER_ADDR") in _LOOPBACK:
        return ranks
    if "LOCAL_RANK" in os.environ:
        return max(min(ranks, _gpus()), number_in("LOCAL_RANK") + 1)
    return 1


def number_in(variable: str) -> int:
    """0 if it is not set to one."""
    value = os.environ.get(variable, "")
    return int(value) if value.isdecimal() else 0


def _slurm_tasks_here() -> int:
    """srun lists them for each node, as in "4(x2),3"."""
    runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", os.environ.get("SLURM_STEP_TASKS_PER_NODE", ""))
    tasks = [int(count) for count, nodes in runs for _ in range(int(nodes or 1))]
    node = number_in("SLURM_NODEID")
    return tasks[node] if node < len(tasks) else 0


def _gpus() -> int:
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return len(visible.split(","))
    return len(list(_ROOT.glob("dev/nvidia[0-9]*")))


def _parent_of(process: int) -> int:
    found = re.search(r"^PPid:\s*(\d+)", _text(Path(f"/proc/{process}/status")), re.MULTILINE)
    return int(found[1]) if found else 0


def _core_quota() -> int:
    cores = sys.maxsize
    for group in _control_groups("cpu"):
        for names in ["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]:
            with contextlib.suppress(ValueError):  # There is no quota.
                quota, period = (each for name in names for each in _numbers(group / name))
                cores = min(cores, -(-quota // period))
    return cores


def _control_groups(controller: str) -> Iterator[Path]:
    """The folders of this process's cgroup and all above it, in version 1 or 2.

    A container may see only its own group, at the top.
    """
    for line in _text(_ROOT / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            group = Path(path.lstrip("/"))
            for each in group, *group.parents:
                yield _ROOT / "sys/fs/cgroup" / (controllers and controller) / each


def _numbers(path: Path) -> list[int]:
    """Without "max" and -1, which stand for no limit."""
    return [int(word) for word in _text(path).split() if word.isdecimal()]


def _text(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:
        return ""
