"""Manifests and schemas that were edited, or that hold unusual names."""

import json
import os
import sys

import pytest

import tfrecord_stream as tfs
from tests.data import write
from tests.storage.helpers import PAYLOADS, add_to_manifest
from tfrecord_stream._storage.index import offsets as loading


def with_schema(folder, described, **notes):
    path = write(folder / "a", [{"id": 1}])
    document = {"format": "tfrecord-stream schema", "version": 1, "features": described, **notes}
    (folder / "a.schema.json").write_text(json.dumps(document))
    return path


@pytest.mark.parametrize(
    ("records", "compression", "cause"),
    [
        ("5", "none", r"Expected `int`, got `str` - at `\$.records`"),
        (5, "zstd", r"'zstd' - at `\$.compression`"),
        (-1, "none", "bytes cannot hold -1 records"),
        (10**9, "none", "bytes cannot hold 1,000,000,000 records"),
    ],
)
def test_a_bad_entry_of_a_manifest_is_named(tmp_path, records, compression, cause):
    add_to_manifest(write(tmp_path / "a", PAYLOADS), 5)
    add_to_manifest(write(tmp_path / "b", PAYLOADS), records, compression)
    message = rf"manifest\.json is not a valid .*entry of 'b'.*{cause}.*index --force"
    with pytest.raises(tfs.StaleIndexError, match=message):
        tfs.TFRecordStream(tmp_path, "raw")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_manifest_may_be_saved_with_a_byte_order_mark(tmp_path, monkeypatch, encoding):
    manifest = add_to_manifest(write(tmp_path / "a", PAYLOADS, "gzip"), 5, "gzip")
    manifest.write_text(manifest.read_text(), encoding)
    monkeypatch.setattr(loading, "scan", None)
    assert len(tfs.TFRecordStream(tmp_path, "raw")) == 5


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux allows such names")
def test_a_manifest_holds_a_name_that_is_not_in_utf8(tmp_path, monkeypatch):
    with tfs.ShardWriter(tmp_path / os.fsdecode(b"caf\xe9"), compression="gzip") as writer:
        writer.write({"id": 1})
    monkeypatch.setattr(loading, "scan", None)
    assert len(tfs.TFRecordStream(tmp_path)) == 1


@pytest.mark.parametrize(
    ("described", "notes", "cause"),
    [
        ({"id": {}}, {}, "entry of 'id'.*missing required field `type`"),
        ({"id": {"type": "int", "shap": []}}, {}, "entry of 'id'.*unknown field `shap`"),
        ({"id": {"type": "int", "shape": ["2"]}}, {}, r"entry of 'id'.*`\$.shape\[0\]`"),
        ({"id": {"type": "long"}}, {}, "The type 'long' is unknown"),
        ({"id": {"type": "int"}}, {"text": 5}, r"got `int` - at `\$.text`"),
    ],
)
def test_a_bad_schema_says_what_is_wrong_and_where(tmp_path, described, notes, cause):
    message = rf"a\.schema\.json is not a valid schema .*{cause}.*Restore it"
    with pytest.raises(tfs.FeatureError, match=message):
        tfs.TFRecordStream(with_schema(tmp_path, described, **notes))


def test_a_schema_may_give_a_default(tmp_path):
    described = {"id": {"type": "int"}, "weight": {"type": "float", "default": 0.5}}
    assert list(tfs.TFRecordStream(with_schema(tmp_path, described))) == [{"id": 1, "weight": 0.5}]
