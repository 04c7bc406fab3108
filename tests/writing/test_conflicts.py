"""Two writers of one name never delete each other's records."""

import json
import multiprocessing
import re
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

import tfrecord_stream as tfs
from tests.cli.running import refusal, run
from tests.data import ID, ids, shards
from tests.processes import python
from tests.storage.conftest import (  # noqa: F401
    bucket,
    dummy_login,
    gcs_server,
    google_bucket,
    s3_server,
    short_pauses,
)
from tfrecord_stream._convert import records

WRITERS = pytest.mark.parametrize("kind", [tfs.ShardWriter, tfs.TFRecordWriter])
RANKS = 4


@pytest.fixture(params=["folder", "bucket", "google_bucket"])
def place(request, tmp_path):
    if request.param == "folder":
        return SimpleNamespace(root=f"{tmp_path}/out", options={})
    return request.getfixturevalue(request.param)


def own(rank):
    return list(range(10 * rank, 10 * rank + 2 + rank))


def opened(kind, place, numbers, name="pred", overwrite=True):
    limits = {"max_records": 2} if kind is tfs.ShardWriter else {}
    path = f"{place.root}/{name}"
    writer = kind(path, overwrite=overwrite, storage_options=place.options, **limits)
    writer.write_batch({"id": numbers})
    return writer


def read(place, files=None):
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        options = {"rank": 0, "world_size": 1, "storage_options": place.options}
        return ids(tfs.TFRecordStream(files or place.root, ID, **options))


def set_aside(error):
    return re.search(r"records are in (\S+)\. ", str(error))[1]


def write_as_process(kind, place, rank, name, barrier, outcomes):
    writer = opened(kind, place, own(rank), name.format(rank=rank))
    barrier.wait()
    try:
        outcomes.put((rank, writer.close()))
    except Exception as error:
        outcomes.put((rank, error))


def race(kind, place, name):
    """The errors of processes that close at the same moment, by rank."""
    context = multiprocessing.get_context("spawn")
    shared = context.Barrier(RANKS), (outcomes := context.Queue())
    place = SimpleNamespace(root=place.root, options=place.options)
    arguments = [(kind, place, rank, name, *shared) for rank in range(RANKS)]
    processes = [context.Process(target=write_as_process, args=each) for each in arguments]
    for process in processes:
        process.start()
    found = dict(outcomes.get(timeout=100) for _ in processes)
    for process in processes:
        process.join()
    return {rank: error for rank, error in found.items() if error}


@WRITERS
@pytest.mark.timeout(300)
def test_of_processes_that_close_at_once_one_wins_and_the_rest_keep_their_records(kind, place):
    opened(kind, place, [99]).close()
    errors = race(kind, place, "pred")
    (winner,) = set(range(RANKS)) - errors.keys()
    assert read(place) == own(winner)
    for rank, error in errors.items():
        assert isinstance(error, FileExistsError) and "Give each rank or process" in error.remedy
        assert read(place, set_aside(error)) == own(rank)


@pytest.mark.timeout(300)
def test_a_prefix_for_each_process_gives_all_records_and_all_counts(place):
    loser = opened(tfs.ShardWriter, place, [1])
    opened(tfs.ShardWriter, place, [2]).close()
    with pytest.raises(FileExistsError) as caught:
        loser.close()
    prefix, pattern = re.findall('"(.*?)"', caught.value.remedy)
    name = prefix.removeprefix(f"{place.root}/")
    for rank in range(RANKS):  # An earlier run, whose counts must all be replaced.
        opened(tfs.ShardWriter, place, [0] * len(own(rank)), name.format(rank=rank)).close()
    assert race(tfs.ShardWriter, place, name) == {}
    stream = tfs.TFRecordStream(pattern, batch_size=5, storage_options=place.options)
    assert ids(stream) == [number for rank in range(RANKS) for number in own(rank)]
    report = run("index", pattern, "--json", "--storage-options", json.dumps(place.options))
    assert [each["records"] for each in report.json["files"]] == [2, 2, 1, 2, 2, 2, 2, 1]


@WRITERS
@pytest.mark.parametrize("overwrite", [True, False])
def test_a_writer_never_replaces_what_appeared_while_it_was_open(kind, place, overwrite):
    first, second = (opened(kind, place, own(rank), overwrite=overwrite) for rank in (0, 1))
    first.close()
    with pytest.raises(FileExistsError, match="by another writer") as caught:
        second.close()
    assert (read(place), read(place, set_aside(caught.value))) == (own(0), own(1))


def test_a_run_that_writes_the_same_bytes_again_still_counts_as_a_writer(place):
    opened(tfs.ShardWriter, place, own(0)).close()
    first, second = (opened(tfs.ShardWriter, place, own(rank)) for rank in (0, 1))
    time.sleep(1.1)  # S3 gives times in seconds.
    first.close()
    with pytest.raises(FileExistsError):
        second.close()
    assert read(place) == own(0)


@WRITERS
@pytest.mark.parametrize(
    "names", [("RANK", "WORLD_SIZE"), ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS")]
)
def test_a_rank_that_comes_late_leaves_another_ranks_files_alone(kind, place, monkeypatch, names):
    monkeypatch.setenv(names[1], "2")
    monkeypatch.setenv(names[0], "0")
    for numbers in [99], own(0):  # A rank may replace its own.
        opened(kind, place, numbers).close()
    monkeypatch.setenv(names[0], "1")
    for overwrite in True, False:
        with pytest.raises(FileExistsError, match=r"by rank 0 of this job\. Give each rank"):
            opened(kind, place, own(1), overwrite=overwrite)
    assert read(place) == own(0)
    assert run("verify", place.root, "--storage-options", json.dumps(place.options)).exit_code == 0
    monkeypatch.setenv("SLURM_JOB_ID", "the next")
    opened(kind, place, own(1)).close()
    assert read(place) == own(1)


def test_the_ranks_of_a_process_group_are_told_apart_without_variables(tmp_path):
    source = """
        import sys, torch.distributed as group, tfrecord_stream as tfs
        from torch.testing._internal.distributed.fake_pg import FakeStore
        for rank in 0, 1:
            group.init_process_group("fake", store=FakeStore(), rank=rank, world_size=2)
            with tfs.ShardWriter(sys.argv[1], overwrite=True) as writer:
                writer.write({"id": rank})
            group.destroy_process_group()
    """
    assert "by rank 0 of this job" in python(source, tmp_path / "pred", check=False).stderr
    assert ids(tfs.TFRecordStream(tmp_path)) == [0]


def test_a_conversion_leaves_the_shards_of_one_that_overtook_it(place, tmp_path, monkeypatch):
    (source,), copy = shards(tmp_path / "in", [3]), records._copy
    options = place.root, "--overwrite", "--storage-options", json.dumps(place.options)

    def overtaken(*arguments):
        opened(tfs.ShardWriter, place, [99], "part").close()
        copy(*arguments)

    monkeypatch.setattr(records, "_copy", overtaken)
    assert "Give each conversion a --name" in refusal("convert", source, *options)
    assert run("convert", source, *options, "--name", "second").exit_code == 0
    assert read(place) == [99, 0, 1, 2]


def test_the_lock_of_a_killed_writer_runs_out(bucket, tune):  # noqa: F811
    tune(lease_seconds=0.5)
    changes = []

    def dies_once_it_has_the_lock(got):
        is_dead = any("/locks/" in each for each in changes)
        changes.append(got.path * (got.method == "PUT"))
        return 403 if is_dead else None

    writer, bucket.fault = opened(tfs.ShardWriter, bucket, own(0)), dies_once_it_has_the_lock
    with pytest.raises(PermissionError):
        writer.close()
    bucket.fault = lambda _: None
    opened(tfs.ShardWriter, bucket, own(1)).close()
    assert read(bucket) == own(1)


def test_a_slow_writer_keeps_its_lock(bucket, tune, monkeypatch):  # noqa: F811
    tune(lease_seconds=2)
    slow, fast = (opened(tfs.ShardWriter, bucket, own(rank)) for rank in (0, 1))
    answer, is_copying = bucket.answer, threading.Event()

    def answer_slowly(handler):
        if handler.command == "PUT" and handler.path.endswith("pred-00000-of-00001"):
            is_copying.set()
            time.sleep(4)
        return answer(handler)

    monkeypatch.setattr(bucket, "answer", answer_slowly)
    with ThreadPoolExecutor(1) as pool, pytest.raises(FileExistsError):
        closing = pool.submit(slow.close)
        is_copying.wait()
        fast.close()
    assert closing.result() is None and read(bucket) == own(0)


def test_indexing_drops_no_entry_of_a_writer_that_closes_meanwhile(bucket, monkeypatch):  # noqa: F811
    opened(tfs.ShardWriter, bucket, own(0), "old").close()
    writer = opened(tfs.ShardWriter, bucket, own(1), "new")
    answer, is_indexing, has_closed = bucket.answer, threading.Event(), threading.Event()

    def answer_late(handler):
        is_manifest = handler.command == "PUT" and handler.path.endswith("manifest.json")
        if is_manifest and not is_indexing.is_set():
            is_indexing.set()
            has_closed.wait(1)
        return answer(handler)

    def close():
        is_indexing.wait(60)
        writer.close()
        has_closed.set()

    monkeypatch.setattr(bucket, "answer", answer_late)
    options = "--storage-options", json.dumps(bucket.options), "--json"
    with ThreadPoolExecutor(1) as pool:
        closing = pool.submit(close)
        assert run("index", f"{bucket.root}/old-*", "--force", *options).exit_code == 0
    assert closing.result() is None
    found = run("index", bucket.root, *options).json["files"]
    assert [each["status"] for each in found] == ["current"] * 3


def test_writers_that_may_not_delete_leave_no_lock(bucket, tune):  # noqa: F811
    tune(lease_seconds=1000)
    bucket.fault = lambda got: 403 if got.method == "DELETE" else None
    for rank in 0, 1:
        opened(tfs.ShardWriter, bucket, own(rank), f"pred_{rank}").close()
    assert read(bucket) == own(0) + own(1)
