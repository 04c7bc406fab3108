"""Workers under real limits and signals, and what they cannot send."""

import multiprocessing
import os
import signal
import subprocess
import sys
from collections import UserDict
from itertools import islice

import psutil
import pytest
import torch
from torch.utils.data import DataLoader

import tfrecord_stream as tfs
from tests.data import ID, ids, shards
from tests.processes import python, run

FULL_SHARED_MEMORY = """
import collections, os, sys, psutil, torch, tfrecord_stream as tfs

torch.multiprocessing.set_start_method("fork")

def large(batch):
    return {**batch, "x": torch.full([100_000], float(batch["id"]))}

def boxed(batch):
    return collections.UserDict(id=batch["id"], x=(batch["x"].bfloat16().repeat(2),))

stream = tfs.TFRecordStream(sys.argv[1], {"id": "int"}, batch_size=1, batch_transform=large)
options = {"num_workers": 2, "timeout": 60, "persistent_workers": True}
for strategy in "file_descriptor", "file_system":
    torch.multiprocessing.set_sharing_strategy(strategy)
    for loader in (
        tfs.StreamLoader(stream, **options),
        tfs.StreamLoader(stream, collate_fn=boxed, **options),
        torch.utils.data.DataLoader(stream, batch_size=None, **options),
    ):
        kept = list(loader)
        assert [batch["x"][0].max().item() for batch in kept] == list(range(100))
        assert max(each.num_fds() for each in psutil.Process().children()) < 60
        assert not os.listdir("/dev/shm")
"""


def test_batches_go_through_the_pipe_when_shared_memory_is_full(tmp_path):
    mounted = ["sh", "-c", 'mount -t tmpfs -o size=6m tmpfs /dev/shm && exec "$@"', "-"]
    private = ["unshare", "--mount", "--map-root-user", *mounted]
    if sys.platform != "linux" or subprocess.run([*private, "true"], check=False).returncode:
        pytest.skip("this system allows no private mount")
    shards(tmp_path, [100])
    run([*private, sys.executable, "-c", FULL_SHARED_MEMORY, tmp_path])


def test_at_any_descriptor_limit_a_pass_ends_or_raises(tmp_path):
    shards(tmp_path, [1] * 12)
    result = python(
        """
        import resource, sys, psutil, torch, tfrecord_stream as tfs

        torch.multiprocessing.set_start_method("fork")

        def limit(_):
            most = psutil.Process().num_fds() + spare
            resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))

        def large(batch):
            return {**batch, "x": torch.ones(100_000)}

        stream = tfs.TFRecordStream(sys.argv[1], {"id": "int"}, batch_size=1, batch_transform=large)
        for spare in [*range(6, 22), *range(22, 70, 4)]:
            loader = tfs.StreamLoader(stream, num_workers=1, worker_init_fn=limit, timeout=20)
            try:
                print([int(batch["id"]) for batch in loader] == list(range(12)))
            except OSError as error:
                print(error.strerror)
        """,
        tmp_path,
    )
    outcomes = result.stdout.splitlines()
    assert set(outcomes) == {"Too many open files", "True"} and outcomes[-12:] == ["True"] * 12


@pytest.mark.usefixtures("forked")
@pytest.mark.parametrize("loader", [tfs.StreamLoader, DataLoader])
def test_an_item_that_cannot_be_pickled_raises_and_does_not_hang(tmp_path, loader):
    stream = tfs.TFRecordStream(shards(tmp_path, [2]), ID, batch_size=2)
    unfit = stream.map(lambda batch: {**batch, "f": lambda: 0}, batched=True)
    with pytest.raises(tfs.ConfigError, match=r"could not send.*lambda.*num_workers=0"):
        list(loader(unfit, batch_size=None, num_workers=1, timeout=60))


@pytest.mark.usefixtures("forked")
def test_tensors_in_any_container_arrive_as_separate_copies(tmp_path):
    def boxed(batch):
        return batch["id"], UserDict(id=batch["id"], half=batch["id"].bfloat16())

    stream = tfs.TFRecordStream(shards(tmp_path, [2]), ID, batch_size=2, batch_transform=boxed)
    ((first, box),) = tfs.StreamLoader(stream, num_workers=1)
    first += 1
    assert (type(box), box["id"].tolist(), box["half"].tolist()) == (UserDict, [0, 1], [0, 1])
    assert box["half"].dtype == torch.bfloat16


@pytest.mark.usefixtures("forked")
@pytest.mark.parametrize("goes_on", [False, True], ids=["between passes", "during a pass"])
def test_persistent_workers_are_replaced_after_ctrl_c(tmp_path, goes_on):
    def interruptible(_):
        signal.signal(signal.SIGINT, signal.default_int_handler)

    stream = tfs.TFRecordStream(shards(tmp_path, [200]), ID, batch_size=2)
    others = set(multiprocessing.active_children())
    loader = tfs.StreamLoader(
        stream, num_workers=2, persistent_workers=True, worker_init_fn=interruptible
    )
    running = iter(loader)
    seen = list(islice(running, 5))
    workers = set(multiprocessing.active_children()) - others
    for worker in workers:
        os.kill(worker.pid, signal.SIGINT)
    for worker in workers:
        worker.join(30)
    assert len(workers) == 2 and not any(psutil.pid_exists(each.pid) for each in workers)
    if goes_on:
        with pytest.raises(RuntimeError, match="exited unexpectedly"):
            seen.extend(running)
    loader.load_state_dict(loader.state_dict())
    assert ids([*seen, *loader]) == ids(loader) == list(range(200))
