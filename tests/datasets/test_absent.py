"""Declared features that the records lack, where reading them gives no error."""

import warnings

import fsspec
import pytest

import tfrecord_stream as tfs
from tests.data import example, frame, write

LIST, STEPS = tfs.Feature("int", (None,)), tfs.Feature("int", sequence=True)


def clips(path, compression="none"):
    return write(path, [example({"tags": [1, 2]}, {"frames": [3, 4]})] * 8, compression)


def warnings_of(make):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        make()
    return [str(each.message) for each in caught]


@pytest.mark.parametrize(
    ("features", "remedy"),
    [
        ({"tag": LIST}, "Correct the name"),
        ({"frame": STEPS}, "Correct the name"),
        ({"tag": tfs.Feature("int", default=0)}, "The closest is 'tags'"),
        ({"tag": tfs.Feature("int", (None,), default=[])}, "The closest is 'tags'"),
        ({"tags": tfs.Feature("tensor", (None,), dtype="int32", key="Tags")}, "Correct the name"),
    ],
)
def test_it_warns_once_at_the_start_with_the_keys_present(tmp_path, backend, features, remedy):
    path = clips(tmp_path / "a")
    for make in (
        lambda: list(tfs.StreamLoader(tfs.TFRecordStream(clips(tmp_path / "z", "gzip"), features))),
        lambda: tfs.IndexedDataset(path, features),
    ):
        (message,) = warnings_of(make)
        for part in repr(*features), str(tmp_path), "keys 'tags'", "keys 'frames'", remedy:
            assert part in message


@pytest.mark.parametrize("default", [None, 0])
def test_a_feature_list_read_as_a_feature_is_an_error_and_so_is_the_reverse(tmp_path, default):
    path = clips(tmp_path / "a")
    for name, sequence, remedy in ("frames", False, "Give its"), ("tags", True, "Leave out"):
        wrong = tfs.Feature("int", (None,), default=default, sequence=sequence)
        for kind in tfs.TFRecordStream, tfs.IndexedDataset:
            with pytest.raises(tfs.FeatureError, match=f"/a: '{name}' is a.*{remedy}.* sequence="):
                kind(path, {name: wrong})
    row = next(iter(tfs.TFRecordStream(path, {"frames": STEPS, "tags": LIST})))
    assert (row["frames"].tolist(), row["tags"].tolist()) == ([3, 4], [1, 2])


@pytest.mark.parametrize("renamed", [[0], [3], [7], [4, 5, 6, 7]], ids=str)
def test_shards_that_call_a_feature_otherwise_are_named_and_can_be_read(tmp_path, renamed):
    keys = {f"{tmp_path}/{n}": "ids" if n in renamed else "tokens" for n in range(8)}
    files = [write(path, [{key: [1, 2]}] * 9) for path, key in keys.items()]
    (message,) = warnings_of(lambda: tfs.TFRecordStream(files, {"tokens": LIST}))
    assert f"from {files[renamed[0]]} on" in message and "keys 'ids'" in message
    streams = {
        key: tfs.TFRecordStream(
            [path for path in files if keys[path] == key],
            {"tokens": tfs.Feature("int", (None,), key=key)},
        )
        for key in ("ids", "tokens")
    }
    mixed = tfs.mix(streams, {"ids": 1, "tokens": 1})
    assert [row["tokens"].tolist() for row in mixed] == [[1, 2]] * 72
    meant = {"tokens": tfs.Feature("int", (None,), default=[])}
    assert warnings_of(lambda: tfs.TFRecordStream(files, meant)) == []


def test_a_default_is_no_mistake_where_nothing_else_can_have_been_meant(tmp_path):
    features = {"id": "int", "weight": tfs.Feature("float", default=1.0)}
    old = write(tmp_path / "old", [{"id": 1, "name": b"a"}])
    other = write(tmp_path / "other", [{"id": 1, "price": 0.5}])
    new = write(tmp_path / "new", [{"id": 1, "weight": 2.0}])
    with tfs.ShardWriter(tmp_path / "rare/train") as writer:
        writer.write_batch({"id": [1] * 99, "price": [0.5] * 99, "weight": [None] * 98 + [2.0]})
    for files in old, [other, new], {other: 1, new: 1}, tmp_path / "rare":
        assert warnings_of(lambda files=files: tfs.TFRecordStream(files, features)) == []


def test_the_look_reads_no_more_of_many_remote_shards_than_of_a_few(tmp_path, monkeypatch):
    def requests(count, features):
        for n in range(count):
            memory.pipe(f"/{tmp_path.name}/{count}/{n:04}", frame(example({"tags": [1]})))
        opened.clear()
        warnings_of(
            lambda: tfs.TFRecordStream(f"memory://{tmp_path.name}/{count}", features, count=False)
        )
        return len(set(opened))

    def cat_file(self, path, *arguments, **options):
        opened.append(path)
        return original(self, path, *arguments, **options)

    memory, opened = fsspec.filesystem("memory"), []
    original = type(memory).cat_file
    monkeypatch.setattr(type(memory), "cat_file", cat_file)
    for features in {"tags": LIST}, {"tag": LIST}, {"tag": tfs.Feature("int", default=0)}:
        assert 1 < requests(500, features) == requests(20, features) <= 6
    memory.rm(f"/{tmp_path.name}", recursive=True)


def test_each_source_is_looked_at(tmp_path):
    good, bad = clips(tmp_path / "good"), write(tmp_path / "bad", [{"labels": [1]}])
    (message,) = warnings_of(lambda: tfs.TFRecordStream({good: 1, bad: 1}, {"tags": LIST}))
    assert bad in message and "'labels'" in message


def test_rare_empty_and_optional_features_give_no_warning(tmp_path):
    files = [write(tmp_path / "0", []), write(tmp_path / "a", [{"empty": int}] * 9)]
    files.append(write(tmp_path / "b", [{}] * 30 + [{"rare": 1}]))
    features = {"rare": LIST, "empty": LIST, "optional": tfs.Feature("int", (None,), default=[])}
    assert warnings_of(lambda: list(tfs.TFRecordStream(files, features))) == []
    assert warnings_of(lambda: tfs.TFRecordStream(files[0], features)) == []
