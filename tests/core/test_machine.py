"""A rank's share of the machine. The kernel's files are laid out in a folder."""

import os
import sys

import pytest

from tests.data import shards
from tests.processes import python
from tfrecord_stream._core import machine

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="cgroups and affinity are Linux's")
V1 = "4:memory:/job/task\n2:cpu,cpuacct:/job/task\n1:cpuset:/other\n0::/"


@pytest.fixture
def lay_out_machine(tmp_path, monkeypatch):
    def lay_out(groups="", files=(), own=64, launcher=64, **variables):
        texts = {f"sys/fs/cgroup/{name}": text for name, text in dict(files).items()}
        for name, text in {"proc/self/cgroup": groups, **texts}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n" if text else "")
        for name, value in variables.items():
            monkeypatch.setenv(name, str(value))
        monkeypatch.setattr(machine, "_ROOT", tmp_path)
        monkeypatch.setattr(
            os, "sched_getaffinity", lambda pid: range(own if pid in (0, os.getpid()) else launcher)
        )

    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return lay_out


def quota(folder, microseconds):
    return {f"{folder}/cpu.cfs_quota_us": microseconds, f"{folder}/cpu.cfs_period_us": 100_000}


@pytest.mark.parametrize(
    ("groups", "files", "cores"),
    [
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/", {"cpu.max": "max 100000"}, 64),
        ("0::/a/b", {"a/cpu.max": "400000 100000", "a/b/cpu.max": "max 100000"}, 4),
        (V1, quota("cpu/job/task", -1) | quota("cpu/job", 600_000), 6),
        (V1, quota("cpu", 50_000), 1),
        (V1, quota("cpu", -1) | quota("cpu/other", 100_000), 64),
    ],
)
def test_the_tightest_quota_at_or_above_the_process_holds(lay_out_machine, groups, files, cores):
    lay_out_machine(groups, files)
    assert machine.usable_cores() == machine.core_share() == cores


@pytest.mark.parametrize(
    ("groups", "files"),
    [
        ("0::/a/b", {"a/memory.max": 4096, "a/b/memory.max": "max"}),
        (
            V1,
            {"memory/job/task/memory.limit_in_bytes": 4096, "memory/memory.limit_in_bytes": 2**63},
        ),
        (V1, {"memory/memory.limit_in_bytes": 4096}),
    ],
)
def test_memory_is_that_of_the_container_or_job(lay_out_machine, groups, files):
    lay_out_machine(groups, files)
    assert machine.physical_memory() == 4096


@pytest.mark.parametrize(
    ("variables", "known", "expected"),
    [
        ({}, 8, 1),
        ({"LOCAL_WORLD_SIZE": 4, "SLURM_STEP_TASKS_PER_NODE": "1(x2)"}, 8, 4),
        ({"LOCAL_SIZE": 4, "WORLD_SIZE": 16}, 1, 4),
        ({"OMPI_COMM_WORLD_LOCAL_SIZE": 2}, 1, 2),
        ({"SLURM_STEP_TASKS_PER_NODE": "4(x2),3", "SLURM_NODEID": 1}, 1, 4),
        ({"SLURM_STEP_TASKS_PER_NODE": "4(x2),3", "SLURM_NODEID": 2}, 1, 3),
        ({"SLURM_TASKS_PER_NODE": 4, "LOCAL_WORLD_SIZE": "many"}, 1, 1),
        ({"LOCAL_RANK": 0, "WORLD_SIZE": 8, "MASTER_ADDR": "127.0.0.1"}, 1, 8),
        ({"LOCAL_RANK": 1, "MASTER_ADDR": "localhost"}, 4, 4),
        ({"LOCAL_RANK": 0, "WORLD_SIZE": 8, "CUDA_VISIBLE_DEVICES": "0,1"}, 8, 2),
        ({"LOCAL_RANK": 2, "WORLD_SIZE": 8}, 8, 3),
    ],
)
def test_each_launchers_local_ranks_share_the_cores(lay_out_machine, variables, known, expected):
    lay_out_machine(**variables)
    assert (machine.local_ranks(known), machine.core_share(known)) == (expected, 64 // expected)


@pytest.mark.parametrize(
    ("own", "launcher", "workers", "expected"),
    [(8, 64, 1, 8), (8, 64, 2, 4), (32, 64, 1, 8), (16, 16, 1, 2), (4, 4, 2, 1), (64, 1, 1, 8)],
)
def test_cores_that_are_a_ranks_own_are_not_divided_again(
    lay_out_machine, own, launcher, workers, expected
):
    lay_out_machine(own=own, launcher=launcher, LOCAL_WORLD_SIZE=8)
    assert machine.core_share(8, workers) == expected


def test_a_real_worker_divides_its_ranks_cores_and_keeps_within_its_own(tmp_path):
    shards(tmp_path, [2])
    result = python(
        """
        import logging, multiprocessing, os, sys, tfrecord_stream as tfs
        multiprocessing.set_start_method("fork")
        cores = {os.getppid(): 64, os.getpid(): 16}
        os.sched_getaffinity = lambda pid: range(cores.get(pid or os.getpid(), own))
        logging.basicConfig(stream=sys.stdout)
        logging.getLogger("tfrecord_stream").setLevel(logging.DEBUG)
        for own in 16, 3:
            list(tfs.StreamLoader(tfs.TFRecordStream(sys.argv[1], "raw"), num_workers=2))
        """,
        tmp_path,
        LOCAL_SIZE="4",
    )
    assert (result.stdout.count(" 8 threads"), result.stdout.count(" 3 threads")) == (2, 2)
