"""A variable-length feature that no record has."""

import warnings

import pytest

import tfrecord_stream as tfs
from tests.data import example, write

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
        ({"frames": LIST}, "Give its Feature sequence=True"),
        ({"tags": STEPS}, "Leave out sequence=True"),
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
