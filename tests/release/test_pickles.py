"""Pickles of every release load, and go on at the same record."""

import json
import os
import pickle
import pickletools

import pytest

import tfrecord_stream as tfs
from tests.data import ID, ids, shards
from tests.processes import python

from . import pickled
from .pickled import PICKLES, contents

pytestmark = pytest.mark.filterwarnings("ignore:Skipped", "ignore:.*have damage")
STORED = [
    (path.stem, name)
    for path in sorted(PICKLES.glob("*.json"))
    for name in json.loads(path.read_text())
]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    if not os.path.isdir(pickled.HERE):
        pytest.skip(f"The pickles' paths need {pickled.HERE}")
    pickled.lay_out(tmp_path)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def stored(release, name):
    data = pickle.loads((PICKLES / f"{release}.pickle").read_bytes())[name]
    return data, json.loads((PICKLES / f"{release}.json").read_text())[name]


def packed_values(batches):
    rows = (
        row for b in batches for row in zip(b["from"], b["tags"], b["segment_ids"], strict=True)
    )
    return sorted((own, n) for own, *row in rows for n, used in zip(*row, strict=True) if used)


@pytest.mark.parametrize(("release", "name"), STORED)
def test_a_stored_pickle_goes_on_as_it_did(folder, release, name):
    data, expected = stored(release, name)
    loaded = pickle.loads(data)
    if isinstance(loaded, tfs.StreamLoader) and expected[0]["version"] > 1:
        # Most of such a state is opaque, so the stored one goes through a loader.
        (twin := pickle.loads(data)).load_state_dict(expected[0])
        expected[0] = twin.state_dict()
        # Its next loop is a new epoch, which has the same values in this release's order.
        (fresh := tfs.StreamLoader(pickle.loads(data).dataset)).set_epoch(1)
        stored_batches, expected[1:] = expected[1:], map(contents, fresh)
        assert packed_values(expected[1:]) == packed_values(stored_batches)
    assert contents(pickle.loads(pickle.dumps(loaded))) == expected
    assert contents(loaded) == expected


def test_an_unversioned_pickle_loads_before_anything_is_imported(folder):
    data, expected = stored("unversioned", "iterator")
    (folder / "saved").write_bytes(data)
    source = "import pickle; print([b['id'].tolist() for b in pickle.load(open('saved', 'rb'))])"
    assert json.loads(python(source).stdout) == [batch["id"] for batch in expected]


def test_new_pickles_name_no_private_module(folder):
    for name, value in pickled.objects().items():
        words = [arg for _, arg, _ in pickletools.genops(pickle.dumps(value, protocol=2))]
        private = [
            each for each in words if str(each).startswith("tfrecord_stream") and "._" in each
        ]
        assert not private, name


def test_a_later_version_is_refused_with_the_remedy(tmp_path):
    data = pickle.dumps(tfs.TFRecordStream(shards(tmp_path, [3]), ID), protocol=2)
    at = data.index(b"K\x01", data.index(b"version"))
    with pytest.raises(tfs.ConfigError, match=r"has version 2.*Upgrade"):
        pickle.loads(data[:at] + b"K\x02" + data[at + 2 :])


def test_a_copy_neither_lists_nor_counts_again(tmp_path):
    shards(tmp_path, [3, 4], "gzip")
    data = pickle.dumps(tfs.TFRecordStream(tmp_path, ID))
    shards(tmp_path, [5], name="added")
    tmp_path.rename(away := tmp_path.with_name(tmp_path.name + "-away"))
    copy = pickle.loads(data)
    assert len(copy) == 7
    away.rename(tmp_path)
    assert ids(copy) == list(range(7))
