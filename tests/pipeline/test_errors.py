"""Errors as data, a function's own exceptions, and where warnings point."""

import pickle
import traceback
import warnings

import pytest
from torch.utils.data import DataLoader

import tfrecord_stream as tfs
from tests.data import ID, example, flip, frame, ids, shards, write

SIZE = len(frame(example({"id": 1})))


def place(error):
    return error.path, error.record, error.offset


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("compression", ["none", "gzip"])
def test_an_error_holds_its_place_and_remedy_also_from_a_worker(tmp_path, compression, workers):
    path = write(tmp_path / "a", [{"id": 0}, {"id": 1}, {"id": 2}, {"id": b"x"}], compression)
    with pytest.raises(tfs.FeatureError) as caught:
        list(tfs.StreamLoader(tfs.TFRecordStream(path, ID, batch_size=2), num_workers=workers))
    for error in caught.value, pickle.loads(pickle.dumps(caught.value)):
        assert place(error) == (path, 3, 3 * SIZE)
        assert str(error) == str(caught.value) and str(error).endswith(f". {error.remedy}.")


@pytest.mark.parametrize(
    "read",
    [
        lambda path: list(tfs.TFRecordStream(path, ID)),
        lambda path: list(tfs.TFRecordStream(path, "raw", count=False)),
        lambda path: tfs.IndexedDataset(path, ID)[2],
    ],
    ids=["counted", "uncounted", "indexed"],
)
def test_damage_has_one_place_however_it_is_met(tmp_path, read):
    (path,) = shards(tmp_path, [5])
    flip(path, 3 * SIZE - 1)
    with pytest.raises(tfs.CorruptRecordError) as caught:
        read(path)
    assert place(caught.value) == (path, 2, 2 * SIZE)


def test_a_config_error_is_a_value_error_without_a_place(tmp_path):
    with pytest.raises(tfs.ConfigError) as caught:
        tfs.TFRecordStream(shards(tmp_path, [5]), ID, count=False, stop="first")
    assert isinstance(caught.value, ValueError) and isinstance(caught.value, tfs.TFRecordError)
    assert place(caught.value) == (None, None, None) and "count=True" in caught.value.remedy


class Picky(Exception):
    pass


class TwoArguments(Exception):
    def __init__(self, code, reason):
        super().__init__(code, reason)


def failing(error):
    def check(value):
        if (value["id"] == 6).any():
            raise error
        return value

    return check


def shown(error):
    return "".join(traceback.format_exception(error))


@pytest.mark.usefixtures("forked")
@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("parallel", [False, True])
@pytest.mark.parametrize("batched", [False, True])
def test_a_functions_exception_keeps_its_type_and_names_its_place(
    tmp_path, batched, parallel, workers
):
    paths = shards(tmp_path, [4, 8])
    records = tfs.TFRecordStream(paths, ID, on_error="skip").map(dict)
    stream = records.map(failing(Picky("no")), batched=batched, parallel=parallel).batch(3)
    loader, seen = tfs.StreamLoader(stream, num_workers=workers), []
    with pytest.raises(Picky) as caught:
        seen.extend(loader)
    assert "step 2, map(check)" in shown(caught.value)
    assert f"{paths[1]}, record 2 at byte {2 * SIZE}" in shown(caught.value)
    assert (ids(seen), loader.state_dict()["position"]) == (list(range(6)), 6)


@pytest.mark.usefixtures("forked")
@pytest.mark.parametrize("error", [TwoArguments(1, "why"), KeyError("k"), tfs.FeatureError("mine")])
def test_an_exception_leaves_a_worker_whole_and_with_its_traceback(tmp_path, error):
    stream = tfs.TFRecordStream(shards(tmp_path, [8]), ID, transform=failing(error))
    with pytest.raises(type(error)) as caught:
        list(tfs.StreamLoader(stream, num_workers=1))
    assert caught.value.args[: len(error.args)] == error.args
    assert "in check" in shown(caught.value) and "transform(check)" in shown(caught.value)


@pytest.mark.usefixtures("forked")
def test_an_exception_that_cannot_be_pickled_still_arrives(tmp_path):
    stream = tfs.TFRecordStream(shards(tmp_path, [8]), ID).map(failing(Picky(lambda: 0)))
    with pytest.raises(Picky, match="record 6"):
        list(tfs.StreamLoader(stream, num_workers=1, timeout=60))


@pytest.mark.parametrize(
    "loader", [iter, tfs.StreamLoader, lambda stream: DataLoader(stream, batch_size=None)]
)
def test_warnings_point_at_the_users_line(tmp_path, loader):
    (path,) = shards(tmp_path, [5])
    flip(path, SIZE - 1)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        list(loader(tfs.TFRecordStream(path, ID, on_error="skip", rank=0, world_size=2)))
    assert [(str(each.message)[:7], each.filename) for each in caught] == [
        ("This ep", __file__),
        ("Skipped", __file__),
    ]
