"""`convert --spark` beside one machine. Here Spark's scheduler is replaced, to try many cases."""

import contextlib
import os
import random
import shutil

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyspark import cloudpickle

import tfrecord_stream as tfs
from tests import data
from tests.cli.running import run
from tests.spark.driving import contents
from tfrecord_stream._convert import hdf5, images
from tfrecord_stream.spark import _cluster


def sent(value):
    return cloudpickle.loads(cloudpickle.dumps(value))


class Repeating:
    """What a command uses of a SparkContext. Tasks run twice, and the last comes first."""

    defaultParallelism = 64
    tasks = 0

    def accumulator(self, inbox, _):
        self._inbox = inbox
        return Reports()

    def parallelize(self, tasks, _):
        self._tasks = tasks
        return self

    def foreach(self, work):
        for task in reversed(self._tasks):
            for _ in range(2):
                (own := sent(work))(sent(task))
            self._inbox += sent(list(own.args[1]))
            self.tasks += 1

    def cancelAllJobs(self):
        pass


class Reports(list):
    add = list.extend


@pytest.fixture
def same(tmp_path, monkeypatch):
    """Converts in both ways, compares, and returns the result and the number of tasks."""
    context, out = Repeating(), tmp_path / "out"
    connected = contextlib.nullcontext(_cluster.SparkCluster(context))
    monkeypatch.setattr(_cluster, "connected", lambda _: connected)
    monkeypatch.setattr(_cluster, "task_bytes", lambda *_: 1)
    monkeypatch.setattr(hdf5, "_PIECE_BYTES", 1000)
    monkeypatch.setattr(images, "_PIECE_IMAGES", 3)

    def compare(source, *options):
        alone, expected = run("convert", source, out, *options), contents(out)
        shutil.rmtree(out, ignore_errors=True)
        assert run("convert", source, out, *options, "--spark", "here") == alone
        assert contents(out) == expected
        return alone, context.tasks

    return compare


@pytest.mark.parametrize("seed", range(12))
def test_records_are_cut_into_the_same_shards(tmp_path, same, seed):
    rng = random.Random(seed)
    for file in range(5):
        sizes = rng.choices([84, 184, 484, 984, 2500], [5, 5, 3, 1, 1], k=rng.choice([0, 1, 4, 30]))
        path, compression = tmp_path / f"in/a-{file}.tfrecord", rng.choice(["none", "gzip"])
        data.write(path, map(rng.randbytes, sizes), compression)
    limits = [
        ["--shard-size", "1kB"],
        ["--shard-records", 4],
        ["--shard-size", "2kB", "--shard-records", 5],
        [],
    ]
    result, tasks = same(
        tmp_path / "in", *limits[seed % 4], "--compression", ["none", "gzip", "zlib"][seed % 3]
    )
    assert result.exit_code == 0 and tasks > 5


def test_a_source_without_records_gives_one_empty_shard(tmp_path, same):
    result, _ = same(*data.shards(tmp_path / "in", [0]))
    assert "0 records into 1 shard" in result.stdout


def test_the_first_damaged_record_is_named_and_nothing_is_left(tmp_path, same):
    for path in data.shards(tmp_path / "in", [5, 5, 5])[1:]:
        data.flip(path, 50)
    result, _ = same(tmp_path / "in")
    assert "part-00001, record 1" in result.stderr
    assert os.listdir(tmp_path / "out") == []


def test_shards_may_replace_their_source(tmp_path, same):
    with tfs.ShardWriter(tmp_path / "d/train", max_records=2) as writer:
        writer.write_batch({"id": np.arange(9)})
    arguments = ["convert", tmp_path / "d", tmp_path / "d", "--spark", "here"]
    assert "exists" in run(*arguments).stderr
    assert "9 records into 1 shard" in run(*arguments, "--overwrite").stdout
    assert data.ids(tfs.TFRecordStream(tmp_path / "d", batch_size=9)) == list(range(9))


def test_images_get_the_same_order_and_classes(tmp_path, same):
    for n in range(20):
        (tmp_path / f"in/c{n % 3}").mkdir(parents=True, exist_ok=True)
        (tmp_path / f"in/c{n % 3}/{n}.jpg").write_bytes(b"\xff\xd8" + bytes(n))
    result, tasks = same(tmp_path / "in", "--seed", 5, "--shard-records", 8)
    assert "20 records into 3 shards" in result.stdout and tasks == 7 + 3


def test_parquet_gets_one_schema_for_all_row_groups(tmp_path, same):
    table = pa.table({"items": [[1, 2]] * 4 + [[3]] * 2, "rare": [None] * 5 + ["a"]})
    pq.write_table(table, tmp_path / "a.parquet", row_group_size=2)
    result, tasks = same(tmp_path / "a.parquet")
    assert "6 records" in result.stdout and tasks == 3 + 1


def test_types_that_differ_between_tasks_are_refused(tmp_path, same):
    pq.write_table(pa.table({"x": [1]}), tmp_path / "a-0.parquet")
    pq.write_table(pa.table({"x": ["one"]}), tmp_path / "a-1.parquet")
    result, _ = same(tmp_path / "a-*")
    assert "a-1.parquet, from row 0: 'x' holds strings" in result.stderr


def test_hdf5_rows_are_divided(tmp_path, same):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["x"], file["y"] = np.arange(200.0).reshape(50, 4), np.arange(50)
    result, tasks = same(tmp_path / "a.h5", "--shard-records", 30)
    assert "50 records into 2 shards" in result.stdout and tasks > 4


def test_fuels_splits_are_divided(tmp_path, same):
    fields = [("split", "S9"), ("source", "S9"), ("start", int), ("stop", int), ("available", bool)]
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["x"] = np.arange(200.0).reshape(50, 4)
        splits = [("train", "x", 5, 40, True), ("test", "x", 40, 50, True)]
        file.attrs["split"] = np.array(splits, fields)
    result, tasks = same(tmp_path / "a.h5")
    assert "35 records" in result.stdout and "10 records" in result.stdout and tasks > 4


@pytest.mark.parametrize("options", [[], ["--dataset", "late"], ["--dataset", "none"]])
def test_hdf5_groups_whose_shapes_differ_between_tasks_are_stored_flat(tmp_path, same, options):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.attrs["note"] = 1
        for n in range(12):
            file[f"demo_{n}/image"] = np.full((2, 3) if n < 11 else (4, 5), n, np.uint8)
        file["demo_11/late"] = 1
    result, _ = same(tmp_path / "a.h5", "--layout", "groups", *options)
    assert ("stored flat" in result.stderr) == (not options)
    assert ("no group has 'none'" in result.stderr) == ("none" in options)
