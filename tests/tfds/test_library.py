"""Compares features and slices with tensorflow-datasets, on folders that it wrote.

They are in one module, so that a parallel run builds the folders once.
"""

import json
import pickle
import re
import shutil
import sys

import cv2
import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

import tfrecord_stream as tfs
from tests.data import ids
from tests.processes import run
from tests.tfds import cases

pytestmark = pytest.mark.timeout(400)

FOLDERS = [
    (place, group)
    for place in cases.PLACES
    for group in ("read", "filled", "written")
    if cases.chosen(place, group)
]
PARTS = {
    "Translation": ["/de", "/en"],
    "TranslationVariableLanguages": ["/language", "/translation"],
}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tfds")
    run([sys.executable, "-m", "tests.tfds.library_job", folder], timeout=380)
    return folder


@pytest.fixture(scope="module")
def theirs(root):
    return pickle.loads((root / "results.pickle").read_bytes())


def named(place, group):
    """The case of each feature in a folder."""
    prefix = "steps/" * len(cases.PLACES[place][0])
    chosen = cases.chosen(place, group)
    return {f"{prefix}{case}{part}": case for case in chosen for part in PARTS.get(case.kind, [""])}


def plain(value, case):
    """Nested lists, with images decoded. It checks the dtype on the way."""
    if isinstance(value, list | tfs.Ragged):
        return [plain(each, case) for each in value]
    if isinstance(value, bytes):
        return value if case.dtype == "string" else pixels(value, case)
    assert str(value.dtype).removeprefix("torch.") == case.dtype.replace("bfloat16", "float32")
    return value.tolist()


def pixels(encoded, case):
    image = np.atleast_3d(cv2.imdecode(np.frombuffer(encoded, np.uint8), cv2.IMREAD_UNCHANGED))
    image = image.take([2, 1, 0, 3][: image.shape[2]], axis=2) if image.shape[2] > 1 else image
    return image.view(case.dtype).tolist()


def rows_of(batches):
    return [
        dict(zip(batch, row, strict=True))
        for batch in batches
        for row in zip(*batch.values(), strict=True)
    ]


def assert_equal(rows, expected, names):
    for row, wanted in zip(rows, expected, strict=True):
        assert set(wanted) <= set(names) <= set(row)
        for name, case in names.items():
            assert plain(row[name], case) == wanted.get(name, []), name


@pytest.mark.parametrize(("place", "group"), FOLDERS)
def test_records_and_batches_hold_the_librarys_values(root, theirs, place, group, backend):
    folder, names = root / f"{place}-{group}", named(place, group)
    assert_equal(tfs.tfds(folder, "train"), theirs[place, group], names)
    assert_equal(rows_of(tfs.tfds(folder, "train", batch_size=3)), theirs[place, group], names)


def layout(column):
    """The levels of a Ragged, and the dtype and the inner shape of its values."""
    if isinstance(column, tfs.Ragged):
        return ["ragged", *layout(column.values)]
    return [column.dtype, *column.shape[1:]] if isinstance(column, torch.Tensor) else []


@pytest.mark.parametrize(("place", "group"), [each for each in FOLDERS if each[1] != "filled"])
@pytest.mark.parametrize("size", [1, 4])
def test_every_way_to_a_batch_gives_the_same_columns(root, theirs, place, group, size):
    """In batches of one, some columns are wholly empty."""
    folder, names = root / f"{place}-{group}", named(place, group)
    stream = pickle.loads(pickle.dumps(tfs.tfds(folder, "train")))
    indexed = tfs.IndexedDataset(folder / "toy-train.tfrecord*")
    first, *_ = stream.batch(size)
    for batches in map(
        list, [stream.map(dict).batch(size), DataLoader(stream, size), DataLoader(indexed, size)]
    ):
        assert_equal(rows_of(batches), theirs[place, group], names)
        for batch in batches:
            assert {n: layout(batch[n]) for n in names} == {n: layout(first[n]) for n in names}


@pytest.mark.parametrize(("place", "group"), [each for each in FOLDERS if "dataset" in each[0]])
def test_an_episodes_columns_have_one_row_for_each_step(root, theirs, place, group):
    (batch,) = tfs.tfds(root / f"{place}-{group}", "train", batch_size=cases.RECORDS)
    names = named(place, group)
    assert set(batch) == set(names)
    steps = [max(map(len, record.values()), default=0) for record in theirs[place, group]]
    assert len(set(steps)) > 2
    for name, case in names.items():
        assert batch[name].lengths.tolist() == steps
        if place == "dataset" and case.kind == "Tensor" and None not in case.shape:
            assert np.shape(batch[name].values) == (sum(steps), *case.shape)


@pytest.mark.parametrize("place", [each for each in cases.PLACES if cases.chosen(each, "lost")])
def test_what_the_library_cannot_read_back_is_refused_by_name(root, theirs, place):
    assert theirs[place, "lost"] == []
    for name in named(place, "lost"):
        with pytest.raises(tfs.FeatureError, match=f"'{name}' has the shape .* does not store"):
            tfs.tfds(root / f"{place}-lost", "train", features=[name])


@pytest.mark.parametrize("has_older_form", [False, True])
def test_odd_features_are_read_or_refused(root, theirs, tmp_path, has_older_form):
    folder = shutil.copytree(root / "oddities", tmp_path / "copy")
    if has_older_form:
        (folder / "features.json").write_text(json.dumps(theirs["json"]))
    with pytest.raises(
        tfs.FeatureError, match=r"'lost' is an Audio.*; 'tiny' has the dtype float8"
    ):
        tfs.tfds(folder, "train")
    (record,) = tfs.tfds(folder, "train", features=["sound", "tokens", "a", "rows", "grid"])
    assert record.pop("sound") == b"RIFF"
    assert [row.tolist() for row in record.pop("rows")] == [[1, 2], [], [3]]
    assert {name: value.tolist() for name, value in record.items()} == {
        "tokens": [ord("a") + 1, ord("b") + 1],
        "a/b/c": 1,
        "rows/ragged_flat_values": [1, 2, 3],
        "rows/ragged_row_lengths_0": [2, 0, 1],
        "grid": [[1], [2]],
        "grid/shape": [2, 1],
        "grid/value": [1, 2],
    }


@pytest.mark.parametrize("split", cases.SLICES)
def test_a_slice_has_the_librarys_records_in_its_order(root, theirs, split):
    stream, expected = tfs.tfds(root / "slices", split), theirs["slices"][split]
    assert (ids(stream), len(stream)) == (expected, len(expected))
    if set(re.findall(r"(?:^|\+) ?([\w-]+)", split)) == {"train"} != {split}:
        files, subset = root / "slices/sliced/1.0.0/*-train.*", split.replace("train", "")
        assert ids(tfs.TFRecordStream(files, subset=subset)) == expected
        assert ids(tfs.IndexedDataset(files, subset=subset)) == expected


@pytest.mark.parametrize("split", cases.BAD_SLICES)
def test_a_slice_that_the_library_refuses_is_refused(root, theirs, split):
    assert theirs["slices"][split] is None
    with pytest.raises(tfs.ConfigError) as caught:
        tfs.tfds(root / "slices", split)
    assert caught.value.remedy


@pytest.mark.parametrize("split", cases.EMPTY_SLICES)
def test_a_slice_of_nothing_is_refused_where_the_library_takes_everything(root, theirs, split):
    assert len(theirs["slices"][split]) == cases.SPLITS[split.partition("[")[0]]
    with pytest.raises(tfs.ConfigError, match="has no record"):
        tfs.tfds(root / "slices", split)
