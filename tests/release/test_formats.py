"""Shards, indexes, manifests, schemas and states of every released version still open."""

import json
import shutil

import pytest
import torch

import tfrecord_stream as tfs
from tests.data import ids
from tfrecord_stream._storage.index import offsets as loading

from . import stored_steps
from .stored import STATES, STORED, arguments


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("name", STATES)
def test_the_recorded_records_follow_a_saved_state(name, workers):
    saved = json.loads((STORED / "states.json").read_text())[name]
    files, options = arguments(name)
    loader = tfs.StreamLoader(tfs.TFRecordStream(files, **options), num_workers=workers)
    loader.load_state_dict(saved["state"])
    assert loader.state_dict() == saved["state"]
    assert ids(loader) == saved["following"]


@pytest.mark.usefixtures("forked")
@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("name", stored_steps.PIPELINES)
@pytest.mark.parametrize("version", stored_steps.PATHS)
def test_the_recorded_rows_follow_a_state_with_steps(version, name, workers):
    state, following = stored_steps.stored(version, name)
    assert state["version"] == version and len(following) >= 3
    assert stored_steps.following(name, state, workers) == following


def test_the_schema_restores_shapes_and_dtypes():
    batch = next(iter(tfs.TFRecordStream(STORED / "plain@3", batch_size=3)))
    assert (batch["pair"].dtype, batch["pair"].tolist()) == (
        torch.float64,
        [[[0, n / 3]] for n in range(3)],
    )
    assert (batch["tags"].lengths.tolist(), batch["name"]) == ([0, 1, 2], [b"0", b"1", b"2"])


def test_the_manifest_and_the_indexes_stand_in_for_a_scan(tmp_path, monkeypatch):
    monkeypatch.setattr(loading, "scan", None)
    assert len(tfs.TFRecordStream(STORED / "packed@3")) == 60
    assert tfs.IndexedDataset(STORED / "plain@3")[41]["id"] == 41


@pytest.mark.parametrize("name", [".tfrecord-index/manifest.json", "plain.schema.json"])
def test_a_later_version_is_refused_with_the_remedy(tmp_path, name):
    path = shutil.copytree(STORED, tmp_path / "copy") / name
    path.write_text(path.read_text().replace('"version": 1', '"version": 2'))
    with pytest.raises(tfs.TFRecordError, match=r"has version 2.*Upgrade"):
        tfs.TFRecordStream(tmp_path / "copy/plain@3")
