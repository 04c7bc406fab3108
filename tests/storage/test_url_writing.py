"""The writers, `convert` and `index`, into buckets."""

import contextlib
import json
import signal
import tempfile
import warnings

import pytest

import tfrecord_stream as tfs
from tests.cli.running import refusal, run
from tests.data import ID, ids, shards
from tests.processes import python
from tfrecord_stream._storage.io.filesystem import FileSystem

OLD, NEW = list(range(6)), list(range(10, 16))


def write_set(store, numbers, size=2, folder="d", **options):
    prefix = f"{store.root}/{folder}/train"
    with tfs.ShardWriter(
        prefix, max_records=size, storage_options=store.options, **options
    ) as writer:
        for number in numbers:
            writer.write({"id": number})
    return writer


def read(store, files="d", features=ID):
    return tfs.TFRecordStream(f"{store.root}/{files}", features, storage_options=store.options)


def names(store, folder="d"):
    return sorted(FileSystem(store.options).names(f"{store.root}/{folder}"))


def cli(store, *arguments, how=run):
    return how(*arguments, "--storage-options", json.dumps(store.options))


@pytest.mark.parametrize("compression", ["none", "gzip"])
def test_a_set_arrives_with_its_indexes_and_schema(any_bucket, compression):
    writer = write_set(any_bucket, OLD, compression=compression)
    shard_names = [f"train-0000{n}-of-00003" for n in range(3)]
    assert writer.paths == [f"{any_bucket.root}/d/{name}" for name in shard_names]
    assert names(any_bucket) == [".tfrecord-index", *shard_names, "train.schema.json"]
    assert ids(read(any_bucket, "d/train@3", None).batch(4)) == OLD
    assert "no faults" in cli(any_bucket, "verify", f"{any_bucket.root}/d").stdout


def test_overwriting_needs_permission_and_leaves_nothing_of_the_old_set(any_bucket):
    write_set(any_bucket, OLD)
    with pytest.raises(FileExistsError, match="overwrite=True"):
        write_set(any_bucket, NEW)
    write_set(any_bucket, NEW, size=3, overwrite=True)
    assert ids(read(any_bucket)) == NEW and len(names(any_bucket)) == 4
    assert len(names(any_bucket, "d/.tfrecord-index")) == 3


def test_one_file_replaces_another_and_its_index(any_bucket):
    url, options = f"{any_bucket.root}/d/a", {"storage_options": any_bucket.options}
    for numbers in OLD, NEW[:4]:
        with tfs.TFRecordWriter(url, overwrite=True, **options) as writer:
            for number in numbers:
                writer.write({"id": number})
        assert ids(read(any_bucket)) == numbers
        assert "Indexed 1 file" in cli(any_bucket, "index", url).stdout
    assert "1 up to date" in cli(any_bucket, "index", url).stdout
    with pytest.raises(FileExistsError):
        tfs.TFRecordWriter(url, **options)
    for kind in tfs.TFRecordWriter, tfs.ShardWriter:
        with pytest.raises((ValueError, IsADirectoryError), match="is a folder"):
            kind(any_bucket.root, **options)


def test_convert_and_index_write_to_urls(any_bucket, tmp_path):
    shards(tmp_path, [4, 2], "gzip")
    report = cli(
        any_bucket, "convert", tmp_path, f"{any_bucket.root}/d/", "--shard-records", 4, "--json"
    )
    assert report.json["sets"][0]["files"] == f"{any_bucket.root}/d/part@2"
    cli(any_bucket, "convert", f"{any_bucket.root}/d", f"{any_bucket.root}/e")
    cli(any_bucket, "index", f"{any_bucket.root}/e", "--out", f"{any_bucket.root}/indexes")
    assert ids(read(any_bucket, "e")) == OLD and len(names(any_bucket, "indexes")) == 2
    assert "JSON object" in refusal("index", tmp_path, "--storage-options", "[1]")


def test_it_needs_local_room_for_one_shard(any_bucket, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with tfs.ShardWriter(
        f"{any_bucket.root}/d/t", max_records=1, storage_options=any_bucket.options
    ) as writer:
        for number in OLD:
            writer.write({"id": number})
            assert len(list(tmp_path.iterdir())) == 1
    assert not list(tmp_path.iterdir())


def test_passing_failures_are_retried_and_a_denial_is_named(bucket):
    faults = [503, "drop", 500]
    bucket.fault = lambda got: faults.pop() if faults and got.method == "PUT" else None
    write_set(bucket, OLD)
    assert ids(read(bucket)) == OLD and not faults
    bucket.fault = lambda got: 403 if got.method == "PUT" else None
    with pytest.raises(PermissionError, match="access is denied"):
        write_set(bucket, NEW, overwrite=True)
    assert ids(read(bucket)) == OLD


def test_an_exception_leaves_the_old_set_and_nothing_else(any_bucket):
    write_set(any_bucket, OLD)
    before = names(any_bucket)
    with pytest.raises(ValueError):
        write_set(any_bucket, [*NEW, object()], overwrite=True)
    assert names(any_bucket) == before and ids(read(any_bucket)) == OLD


def check_after_a_mishap(store, folder):
    """A whole set, or an error. And the old records, or all the new ones, are stored."""
    try:
        found = ids(read(store, folder))
    except FileNotFoundError:
        found = []
    except tfs.TFRecordError as error:
        assert "and lacks" in str(error)
        present = error.remedy.split("'")[1]
        found = ids(tfs.TFRecordStream(present, ID, storage_options=store.options))
    else:
        assert found in ([], OLD, NEW)
    assert set(found) <= set(OLD) or set(found) <= set(NEW)
    if found not in (OLD, NEW):
        (staging,) = (name for name in names(store, folder) if "staging" in name)
        waiting = [
            f"{store.root}/{folder}/{staging}/{n}"
            for n in names(store, f"{folder}/{staging}")
            if n.startswith("train-")
        ]
        rest = ids(tfs.TFRecordStream(waiting, ID, storage_options=store.options))
        assert set(found + rest) >= set(NEW)
    return found


@pytest.mark.timeout(300)
@pytest.mark.filterwarnings("ignore:A write failed")
def test_a_store_that_fails_from_any_request_on_loses_nothing(any_bucket):
    """To the store, that is also what a killed writer looks like."""
    outcomes = []
    while NEW not in outcomes:
        folder, changes = f"d{len(outcomes)}", []
        write_set(any_bucket, OLD, size=3, folder=folder)

        def fault(got, changes=changes):
            changes += [got] * (got.method not in ("GET", "HEAD"))
            return 403 if len(changes) > len(outcomes) else None

        any_bucket.fault = fault
        with contextlib.suppress(OSError):
            write_set(any_bucket, NEW, size=3, folder=folder, overwrite=True)
        any_bucket.fault = lambda got: None
        outcomes.append(check_after_a_mishap(any_bucket, folder))
    assert outcomes[0] == OLD and [] in outcomes


def test_a_killed_writer_leaves_the_old_set(any_bucket):
    write_set(any_bucket, OLD)
    source = f"""
        import os, signal, tfrecord_stream as tfs
        options = {{"overwrite": True, "storage_options": {any_bucket.options}}}
        writer = tfs.ShardWriter("{any_bucket.root}/d/train", max_records=1, **options)
        for number in range(4):
            writer.write({{"id": number}})
        os.kill(os.getpid(), signal.SIGKILL)
    """
    assert python(source, check=False).returncode == -signal.SIGKILL
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert ids(read(any_bucket)) == OLD


def test_a_file_system_with_folders_is_written_too(tmp_path):
    class Memory:
        root, options = f"memory://{tmp_path.name}", {}

    write_set(Memory, OLD)
    write_set(Memory, NEW, size=3, overwrite=True)
    assert ids(read(Memory)) == NEW and len(names(Memory)) == 4
