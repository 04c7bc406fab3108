"""Datasets hold no live handle: they pickle, fork and leak nothing."""

import copy
import gc
import json
import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
import tracemalloc
from itertools import islice

import psutil
import pytest
from torch.utils.data import DataLoader, IterableDataset

import tfrecord_stream as tfs
from tests.data import ID, flip, ids, mixture, shards, write
from tests.processes import python


@pytest.mark.usefixtures("forked")
def test_workers_fork_from_a_parent_that_is_reading(tmp_path):
    stream = tfs.TFRecordStream(shards(tmp_path, [2000] * 3), ID, batch_size=10)
    running = iter(stream)
    head = ids(islice(running, 3))
    assert ids(DataLoader(stream, batch_size=None, num_workers=8)) == list(range(6000))
    assert head + ids(running) == list(range(6000))


@pytest.mark.usefixtures("forked")
def test_forking_beside_busy_threads_never_deadlocks(tmp_path):
    files, stop = shards(tmp_path, [300] * 4, "gzip"), threading.Event()
    busy = tfs.TFRecordStream(files, ID, batch_size=10, shuffle=True, stop="never", threads=3)
    reader = threading.Thread(target=lambda: any(stop.is_set() for _ in busy))
    reader.start()
    try:
        for _ in range(15):
            loader = DataLoader(busy, batch_size=None, num_workers=2, timeout=30)
            assert len(ids(islice(loader, 4))) == 40
    finally:
        stop.set()
        reader.join()


def test_an_iterator_goes_on_in_a_forked_child(tmp_path):
    running = iter(tfs.TFRecordStream(shards(tmp_path, [50]), ID, batch_size=5))
    next(running)
    context = multiprocessing.get_context("fork")
    results = context.SimpleQueue()
    child = context.Process(target=lambda: results.put(ids(running)))
    child.start()
    assert results.get() == ids(running) == list(range(5, 50))
    child.join()


class AllOf(IterableDataset):
    """Lets one set of workers, which are slow to spawn, serve several streams."""

    def __init__(self, streams):
        self.streams = streams

    def __iter__(self):
        return ((n, batch) for n, stream in enumerate(self.streams) for batch in stream)


@pytest.mark.parametrize(("method", "workers"), [("spawn", 8), ("spawn", 1), ("forkserver", 3)])
def test_every_start_method_gives_the_order_of_fork(tmp_path, method, workers):
    streams = [
        tfs.TFRecordStream(
            mixture(tmp_path / f"{kind}{count}", kind), ID, batch_size=4, shuffle=True, count=count
        )
        for kind in ("none", "gzip")
        for count in ("auto", False)
    ]
    for stream in streams:
        next(iter(stream))
    options = {"batch_size": None, "num_workers": workers, "persistent_workers": True}
    loaders = [
        DataLoader(AllOf(streams), multiprocessing_context=m, **options) for m in (method, "fork")
    ]

    def read(loader, epoch):
        for stream in streams:
            stream.set_epoch(epoch)
        return [(n, batch["id"].tolist()) for n, batch in loader]

    for epoch in range(2):
        found, forked = (read(loader, epoch) for loader in loaders)
        assert found == forked
        pairs = sorted((n, each) for n, batch in found for each in batch)
        assert pairs == [(n, each) for n in range(4) for each in range(83)]


class Outcomes(AllOf):
    def __iter__(self):
        for n, stream in enumerate(self.streams):
            try:
                yield n, ids(islice(stream, 30))
            except tfs.TFRecordError as error:
                yield n, error


@pytest.mark.filterwarnings("ignore")
def test_spawned_workers_pass_empty_shards_and_report_damage(tmp_path):
    empty, full = shards(tmp_path, [0, 3])
    damaged = shards(tmp_path, [8], name="damaged")
    flip(damaged[0], -1)
    streams = [
        tfs.TFRecordStream({empty: 1, full: 1}, ID, stop="never", count=False),
        tfs.TFRecordStream(empty, ID, stop="never", count=False),
        tfs.TFRecordStream(damaged, ID),
    ]
    options = {"batch_size": None, "num_workers": 2, "multiprocessing_context": "spawn"}
    outcomes = list(DataLoader(Outcomes(streams), **options))
    flowing, nothing, (whole, broken) = ([o for n, o in outcomes if n == k] for k in range(3))
    assert [len(each) for each in flowing] == [30, 30] and {*flowing[0], *flowing[1]} == {0, 1, 2}
    assert all("No source holds a record" in str(each) for each in nothing)
    assert (whole, type(broken)) == ([0, 2, 4, 6], tfs.CorruptRecordError)


def pickled(value):
    return pickle.loads(pickle.dumps(value))


@pytest.mark.parametrize("duplicate", [pickled, copy.deepcopy])
@pytest.mark.parametrize("count", ["auto", False])
def test_a_copy_of_an_iterator_continues_at_the_same_record(tmp_path, duplicate, count):
    stream = tfs.TFRecordStream(mixture(tmp_path, "gzip"), ID, shuffle=True, count=count)
    running = iter(stream)
    head = ids(islice(running, 17))
    twin, rest = duplicate(running), ids(running)
    assert (len(rest), ids(twin)) == (66, rest)
    other = duplicate(stream)
    stream.set_epoch(1)
    other.set_epoch(0)
    assert ids(other) == head + rest != ids(stream)


def test_two_streams_on_one_file_are_independent(tmp_path):
    (path,) = shards(tmp_path, [30], "gzip")
    ahead, behind = (iter(tfs.TFRecordStream(path, ID)) for _ in range(2))
    next(ahead)
    assert [(a["id"], b["id"]) for a, b in zip(ahead, behind, strict=False)] == [
        (n + 1, n) for n in range(29)
    ]


def test_no_thread_or_file_is_held_outside_a_pass(tmp_path):
    def held():
        files = [each.path for each in psutil.Process().open_files() if str(tmp_path) in each.path]
        return files, [each for each in threading.enumerate() if each.name == "tfrecord_stream"]

    gc.collect()
    stream = tfs.TFRecordStream(mixture(tmp_path), ID, shuffle=True, stop="never")
    running = iter(stream)
    assert held() == ([], [])
    next(running)
    assert all(held())
    gc.disable()
    try:
        del running
        assert held() == ([], [])
        try:
            list(stream.map(lambda row: row["absent"]))
        except KeyError:
            assert all(held())  # The pass could go on.
        assert held() == ([], [])
    finally:
        gc.enable()


def test_resources_stay_flat_over_thousands_of_passes_and_abandoned_iterators(tmp_path):
    """In a process of its own, where no other test's memory comes and goes."""
    source = """
        import gc, json, sys, threading, psutil, tfrecord_stream as tfs
        stream = tfs.TFRecordStream(sys.argv[1:], {"id": "int"}, batch_size=4, shuffle=True)
        loader, process = tfs.StreamLoader(stream), psutil.Process()
        for rounds in (100, 1000):
            for _ in range(rounds):
                assert len(list(loader)) == 2
                next(iter(loader))
            gc.collect()
            megabytes = process.memory_info().rss / 2**20
            print(json.dumps([process.num_fds(), threading.active_count(), megabytes]))
        """
    files = shards(tmp_path, [5]) + shards(tmp_path, [3], "gzip", name="packed")
    before, after = map(json.loads, python(source, *files).stdout.splitlines())
    assert after[:2] <= before[:2]
    assert after[2] - before[2] < 8


def test_kept_batches_cost_no_descriptors(tmp_path):
    features = {f"f{n}": tfs.Feature("int", key="id") for n in range(40)}
    stream = tfs.TFRecordStream(shards(tmp_path, [200]), features, batch_size=2)
    before = psutil.Process().num_fds()
    kept = list(DataLoader(stream, batch_size=None, num_workers=2))
    assert (len(kept), psutil.Process().num_fds() - before < 20) == (100, True)


def test_5000_weighted_files_need_few_descriptors_and_little_memory(tmp_path):
    for n in range(5000):
        write(tmp_path / f"{n}", [{"id": 30 * n + k} for k in range(30)], ["none", "gzip"][n % 2])
    result = python(
        """
        import resource, sys, psutil, torch, tfrecord_stream as tfs
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
        before = peak = psutil.Process().memory_info().rss
        files = {f"{sys.argv[1]}/{n}": 1 + n % 3 for n in range(5000)}
        found = []
        for batch in tfs.TFRecordStream(files, {"id": "int"}, batch_size=1000, shuffle=True):
            found += batch["id"].tolist()
            peak = max(peak, psutil.Process().memory_info().rss)
        assert sorted(found) == list(range(150_000))
        print((peak - before) / 2**20)
        """,
        tmp_path,
    )
    assert float(result.stdout) < 250


ENDLESS_JOB = """
import multiprocessing, sys, tfrecord_stream as tfs
stream = tfs.TFRecordStream(sys.argv[1], {"id": "int"}, batch_size=4, shuffle=True, stop="never")
for step, batch in enumerate(tfs.StreamLoader(stream, num_workers=int(sys.argv[2]))):
    if step == 20:
        print("running", *(each.pid for each in multiprocessing.active_children()), flush=True)
"""


@pytest.mark.parametrize(("workers", "victim"), [(0, "Ctrl-C"), (2, "Ctrl-C"), (2, "worker")])
def test_ctrl_c_or_a_killed_worker_ends_the_job_and_leaves_no_process(tmp_path, workers, victim):
    shards(tmp_path, [500, 500], "gzip")
    command = [sys.executable, "-c", ENDLESS_JOB, tmp_path, str(workers)]
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as job:
        try:
            word, *pids = job.stdout.readline().split()
            assert (word, len(pids)) == ("running", workers)
            children = psutil.Process(job.pid).children(recursive=True)
            if victim == "worker":
                os.kill(int(pids[0]), signal.SIGKILL)
            else:
                os.killpg(job.pid, signal.SIGINT)
            errors = job.communicate(timeout=60)[1]
        finally:
            job.kill()
    assert ("KeyboardInterrupt" if victim == "Ctrl-C" else "DataLoader worker") in errors
    # A fork server and its resource tracker are processes too.
    helpers = 2 if workers and multiprocessing.get_start_method() == "forkserver" else 0
    assert (len(children), psutil.wait_procs(children, timeout=10)[1]) == (workers + helpers, [])


@pytest.mark.parametrize("method", ["fork", "forkserver"])
def test_a_killed_job_leaves_no_process(tmp_path, method):
    shards(tmp_path, [500, 500])
    source = f"import multiprocessing; multiprocessing.set_start_method({method!r})" + ENDLESS_JOB
    command = [sys.executable, "-c", source, tmp_path, "1"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as job:
        try:
            assert job.stdout.readline().startswith("running")
            children = psutil.Process(job.pid).children(recursive=True)
        finally:
            job.kill()
    left = psutil.wait_procs(children, timeout=30)[1]
    for each in left:
        each.kill()
    assert children and left == []


def test_the_interpreter_exits_quietly_with_an_iterator_running(tmp_path):
    shards(tmp_path, [5000], "gzip")
    source = """
        import sys, tfrecord_stream as tfs
        running = iter(tfs.TFRecordStream(sys.argv[1], "raw", stop="never", shuffle=True))
        next(running)
        """
    assert python(source, tmp_path).stderr == ""


@pytest.mark.parametrize("count", ["auto", False])
@pytest.mark.parametrize(("compression", "padding"), [("gzip", 0), ("none", 40_000)])
def test_an_abandoned_pass_frees_its_buffers_without_the_garbage_collector(
    tmp_path, on_open, traced, compression, padding, count
):
    files = shards(tmp_path, [10] * 40, compression, padding=padding)
    options = {"shuffle": True, "shuffle_buffer": 8, "threads": 2, "count": count}
    stream = tfs.TFRecordStream(files, ID, **options)
    on_open.append(lambda _: time.sleep(0.003))  # Reads are still under way when it is dropped.
    next(iter(stream))  # It imports what reading needs.
    gc.collect()
    gc.disable()
    try:
        for steps in range(1, 9):
            memory, running = traced(), iter(stream)
            assert len(list(islice(running, steps))) == steps
            del running
            # A decompressor takes more than this, and so does a padded record.
            largest = max(each.size for each in tracemalloc.take_snapshot().traces)
            assert largest < 30_000 < memory()[1]
        gc.set_debug(gc.DEBUG_SAVEALL)
        gc.collect()
        assert not [kind for kind in map(type, gc.garbage) if "tfrecord_stream" in repr(kind)]
    finally:
        gc.set_debug(0)
        gc.garbage.clear()
        gc.enable()
