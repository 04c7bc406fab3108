import functools
import gc
import json
import os
import pickle
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pytest

import tfrecord_stream as tfs
from tests import data
from tests.cli.running import run
from tests.spark.driving import Job, Scan, read, source, write
from tests.storage.conftest import bucket, dummy_login, s3_server, short_pauses  # noqa: F401
from tfrecord_stream._storage.io.filesystem import FileSystem
from tfrecord_stream._storage.io.remote.base import RemoteSource

IDS = pa.schema({"id": pa.int64()})


def ids(*bounds):
    return pa.table({"id": list(range(*bounds))}, IDS)


class Place:
    def __init__(self, path, options):
        self.path, self._filesystem = path, FileSystem(options)
        self.options = {"storage_options": json.dumps(options)}

    def job(self, **options):
        return Job(self.path, IDS, **self.options, **options)

    def write(self, *partitions, **options):
        write(self.path, *partitions, **self.options, **options)

    def ids(self):
        """It also checks every record, index and count."""
        result = run("verify", self.path, "--storage-options", self.options["storage_options"])
        assert result.exit_code == 0, result
        return read(self.path, **self.options)["id"]

    def names(self, inside=""):
        return sorted(self._filesystem.names(self.path + inside))

    def hidden(self):
        return [name for name in self.names() if name[0] == "." and name != ".tfrecord-index"]


@pytest.fixture
def in_bucket(bucket):  # noqa: F811
    return Place(f"{bucket.root}/out", bucket.options)


@pytest.fixture(params=["folder", "bucket"])
def place(request, tmp_path):
    is_local = request.param == "folder"
    return Place(f"{tmp_path}/out", {}) if is_local else request.getfixturevalue("in_bucket")


def test_partitions_become_one_set_with_indexes_and_one_schema(place):
    place.write(ids(0, 5), ids(0), ids(5, 7), max_records=3)
    shards = [f"part-0000{n}-of-00003" for n in range(3)]
    assert place.names() == [".tfrecord-index", *shards, "part.schema.json"]
    assert place.names("/.tfrecord-index") == ["manifest.json", *(f"{s}.idx" for s in shards)]
    assert place.ids() == list(range(7))


@pytest.mark.parametrize("compression", ["none", "gzip"])
def test_the_files_are_those_of_shard_writer(tmp_path, compression):
    table = pa.table({"id": range(6), "x": [[0.5, 1.0]] * 6, "b": [b"a", None] * 3})
    write(tmp_path / "a", table[:3], table[3:], compression=compression, name="train")
    with tfs.ShardWriter(tmp_path / "b/train", max_records=3, compression=compression) as writer:
        writer.write_batch(table)
    ours, theirs = ({p.name: p.read_bytes() for p in tmp_path.glob(f"{f}/t*")} for f in "ab")
    assert ours == theirs
    assert len(ours) == 3


def test_failed_and_duplicated_attempts_add_nothing(place):
    def failing():
        yield from ids(0, 5).to_batches()
        raise ConnectionError

    job = place.job(max_records=2)
    with pytest.raises(ConnectionError):
        job.attempt(failing())
    _, first, second, _ = (job.attempt(ids(n, n + 5).to_batches()) for n in (0, 0, 5, 5))
    assert [name for name in place.names() if name[0] != "."] == []
    job.commit([first, second])
    assert (place.ids(), place.hidden()) == (list(range(10)), [])


def test_an_attempt_that_outlives_the_job_stops_and_leaves_nothing(place):
    job = place.job()
    job.commit([job.attempt(ids(3).to_batches())])
    with pytest.raises(FileNotFoundError, match="The job has ended, or its machines do not share"):
        job.attempt(ids(3).to_batches())
    assert (place.ids(), place.hidden()) == ([0, 1, 2], [])


def test_a_file_that_a_task_renames_during_an_abort_is_removed_too(tmp_path, monkeypatch):
    job, names = Job(tmp_path, IDS), FileSystem.names
    moves = [job.attempt(ids(3).to_batches()).shards[0].data.path]

    def names_and_then_rename(filesystem, folder):
        listed = names(filesystem, folder)
        while moves:
            os.rename(moves.pop(), f"{folder}/renamed")
        return listed

    monkeypatch.setattr(FileSystem, "names", names_and_then_rename)
    job.abort()
    assert (moves, os.listdir(tmp_path)) == ([], [])


@pytest.mark.parametrize("mode", ["overwrite", "append"])
def test_an_aborted_job_changes_nothing(place, mode):
    place.write(ids(3))
    before, job = place.names(), place.job(mode=mode)
    job.attempt(ids(10, 20).to_batches())
    assert place.ids() == [0, 1, 2]
    job.abort()
    assert (place.ids(), place.names()) == ([0, 1, 2], before)


def test_a_lost_file_stops_the_commit_before_the_old_shards_go(place):
    place.write(ids(3))
    job = place.job()
    message = job.attempt(ids(10, 20).to_batches())
    path = message.shards[0].data.path
    place._filesystem.source(path).remove(path)
    with pytest.raises(FileNotFoundError, match="which a task wrote, is gone"):
        job.commit([message])
    assert (place.ids(), place.hidden()) == ([0, 1, 2], [])


def test_a_commit_that_fails_in_a_folder_is_undone(tmp_path, monkeypatch):
    place = Place(str(tmp_path), {})
    place.write(ids(3))

    def failing(rename, old, new):
        if new.endswith("00001-of-00002"):
            raise OSError(28, "No space left on device")
        rename(old, new)

    for name in "replace", "link":
        monkeypatch.setattr(os, name, functools.partial(failing, getattr(os, name)))
    with pytest.raises(OSError, match="No space left"):
        place.write(ids(10, 12), ids(12, 14))
    assert (place.ids(), place.hidden()) == ([0, 1, 2], [])


def test_a_commit_that_fails_in_a_bucket_keeps_the_new_shards(in_bucket, monkeypatch):
    def failing(*_):
        raise PermissionError

    in_bucket.write(ids(3))
    job = in_bucket.job()
    message = job.attempt(ids(10, 20).to_batches())
    monkeypatch.setattr(RemoteSource, "move", failing)
    with pytest.raises(PermissionError), pytest.warns(match="are whole, in"):
        job.commit([message])
    assert read(message.shards[0].data.path, **in_bucket.options)["id"] == list(range(10, 20))


def test_append_adds_after_the_others_and_overwrite_replaces_them_all(place):
    place.write(ids(0, 2), ids(2, 4))
    place.write(ids(4, 6), mode="append")
    place.write(ids(6, 8), mode="append", compression="gzip")
    assert place.ids() == list(range(8))
    place.write(ids(20, 22))
    assert place.ids() == [20, 21]
    assert place.names() == [".tfrecord-index", "part-00000-of-00001", "part.schema.json"]
    assert place.names("/.tfrecord-index") == ["manifest.json", "part-00000-of-00001.idx"]


def test_jobs_that_append_at_the_same_time_both_arrive(place):
    jobs = [place.job(mode="append") for _ in range(2)]
    messages = [job.attempt(ids(3 * n, 3 * n + 3).to_batches()) for n, job in enumerate(jobs)]
    for job, message in zip(jobs, messages, strict=True):
        job.commit([message])
    assert place.ids() == list(range(6))


@pytest.mark.parametrize("mode", ["overwrite", "append"])
def test_an_overwrite_leaves_what_another_job_wrote_meanwhile(place, mode):
    place.write(ids(0))
    job = place.job()
    message = job.attempt(ids(3, 6).to_batches())
    place.write(ids(3), mode=mode)
    with pytest.raises(FileExistsError, match=r'by another writer.*mode\("append"\)'):
        job.commit([message])
    assert (place.ids(), place.hidden()) == ([0, 1, 2], [])
    place.write(ids(3, 6), mode="append")
    assert place.ids() == list(range(6))


def test_appends_that_commit_at_once_keep_all_counts_and_agree_on_the_schema(place):
    tables = [pa.table({"id": [n], f"only{n}": [n]}) for n in range(3)]
    jobs = [Job(place.path, each.schema, "append", **place.options) for each in tables]
    messages = [[job.attempt(each.to_batches())] for job, each in zip(jobs, tables, strict=True)]
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(Job.commit, jobs, messages))
    assert sorted(place.ids()) == [0, 1, 2]
    assert sorted(read(place.path, **place.options)) == ["id", "only0", "only1", "only2"]


def test_tasks_get_the_secrets(bucket):  # noqa: F811
    bucket.only_key = "mine"
    place = Place(f"{bucket.root}/out", {**bucket.options, "key": "mine"})
    place.write(ids(3))
    planned = source(place.path, **place.options)
    schema, data = planned.schema(), pickle.dumps(planned)
    del planned
    gc.collect()
    reader = pickle.loads(data).reader(schema)
    data = pickle.dumps((reader, reader.partitions()))
    gc.collect()
    reader, (partition,) = pickle.loads(data)
    assert [batch["id"].to_pylist() for batch in reader.read(partition)] == [[0, 1, 2]]


@pytest.mark.parametrize("path", ["dbfs:/out", "hdfs:/out", "s3a:/bucket/out"])
def test_a_path_with_one_slash_makes_no_local_folder(tmp_path, monkeypatch, path):
    monkeypatch.chdir(tmp_path)
    for use in lambda: write(path, ids(3)), lambda: read(path):
        with pytest.raises(tfs.ConfigError, match="looks like a URL"):
            use()
    assert os.listdir() == []


def test_an_append_widens_the_schema_of_every_set(tmp_path):
    write(tmp_path, {"id": [0], "tokens": [[1, 2]], "old": ["a"], "x": [0.1]})
    write(tmp_path, {"id": [1], "tokens": [[3]], "new": ["b"], "x": [0.2]}, mode="append")
    assert len({path.read_bytes() for path in tmp_path.glob("*.schema.json")}) == 1
    assert read(tmp_path) == {
        "id": [0, 1],
        "tokens": [[1, 2], [3]],
        "old": ["a", None],
        "x": [0.1, 0.2],
        "new": [None, "b"],
    }


@pytest.mark.parametrize("value", ["text", [1], [[1]]])
def test_an_append_of_another_type_is_refused_before_any_task_runs(tmp_path, value):
    write(tmp_path, ids(3))
    with pytest.raises(tfs.ConfigError, match="'id'"):
        Job(tmp_path, pa.table({"id": [value]}).schema, "append")
    assert Place(str(tmp_path), {}).hidden() == []


def test_a_table_without_rows_keeps_its_columns_and_does_not_mark_later_ones(tmp_path):
    table = pa.table({"id": [1], "name": ["a"], "tokens": [[1, 2]]})
    write(tmp_path, table[:0], table[:0])
    assert Scan(tmp_path).schema.simpleString() == (
        "struct<id:bigint,name:string,tokens:array<bigint>>"
    )
    assert read(tmp_path) == table[:0].to_pydict()
    write(tmp_path, table, mode="append")
    before = sorted(os.listdir(tmp_path))
    write(tmp_path, table[:0], mode="append")
    assert sorted(os.listdir(tmp_path)) == before
    (batch,) = tfs.TFRecordStream(tmp_path, batch_size=1)
    assert (batch["id"].shape, batch["tokens"].shape) == ((1,), (1, 2))


def test_the_schema_fits_the_rows_of_all_tasks(tmp_path):
    first = pa.table({"same": [[1, 2]], "varies": [[1, 2]], "rare": pa.array([None], pa.int64())})
    write(tmp_path, first, {"same": [[3, 4]], "varies": [[5]], "rare": [7]})
    (batch,) = tfs.TFRecordStream(tmp_path, batch_size=2)
    assert batch["same"].tolist() == [[1, 2], [3, 4]]
    assert batch["varies"].lengths.tolist() == [2, 1]
    assert read(tmp_path)["rare"] == [None, 7]


def test_other_data_in_the_folder_is_refused_unless_the_shards_have_a_name(tmp_path):
    (old,) = data.shards(tmp_path, [2])
    (tmp_path / "_SUCCESS").touch()
    with pytest.raises(tfs.ConfigError, match=r"part-00000 would be read together.*\"name\""):
        write(tmp_path, ids(3))
    write(tmp_path, ids(3), name="train")
    write(tmp_path, ids(5, 6), name="train-2")
    write(tmp_path, ids(4), name="train")
    assert read(tmp_path / "train@1")["id"] == [0, 1, 2, 3]
    assert read(tmp_path / "train-2@1")["id"] == [5]
    assert read(old)["id"] == [0, 1]


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"at": pa.timestamp("us", "UTC")}, {}, "'at' holds timestamp.*unix_micros"),
        ({"a": pa.struct({"b": pa.list_(pa.decimal128(5, 2))})}, {}, "'a/b' holds decimal"),
        (IDS, {"codec": "gzip"}, "no option 'codec'. Use some of: compression"),
        (IDS, {"compression": "zstd"}, "'zstd' is unknown"),
        (IDS, {"max_records": 0}, "max_records is '0'"),
        (IDS, {"name": "_a"}, "name is '_a'"),
        (IDS, {"storage_options": {"anon": True}}, "no JSON object"),
    ],
)
def test_what_cannot_work_is_refused_before_anything_is_made(tmp_path, columns, options, message):
    with pytest.raises(ValueError, match=message):
        Job(tmp_path / "out", pa.schema(columns), **options)
    assert os.listdir(tmp_path) == []


def test_a_file_in_place_of_the_folder_is_refused(tmp_path):
    with pytest.raises(tfs.ConfigError, match="part-00000 is a file"):
        write(*data.shards(tmp_path, [1]), ids(3))


def test_a_null_inside_an_array_is_refused_by_name(tmp_path):
    with pytest.raises(tfs.ConfigError, match="'tokens' has a null inside a list"):
        write(tmp_path, {"tokens": [[1, None]]})
