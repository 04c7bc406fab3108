"""A URL that pathlib or abspath has changed never becomes a local folder."""

import os
import re
import sys
from pathlib import Path, PureWindowsPath

import pytest

import tfrecord_stream as tfs
from tests.cli.running import refusal
from tests.data import ID, ids, shards, write
from tfrecord_stream import arrow, compat

needs_colons = pytest.mark.skipif(sys.platform == "win32", reason="no name there has a colon")
REFUSED = "looks like a URL|The URL .* comes with"
SPOILT = [
    Path("s3://bucket/data") / "train",
    Path("gs://bucket/train"),
    str(PureWindowsPath("s3://bucket/train")),
    "hdfs:/data/train",
    "dbfs:/data/train",
    "https:/host/train",
    "my-store://bucket/train",
    " s3://bucket/train",
    "out/s3://bucket/train",
]


@pytest.fixture
def here(tmp_path, monkeypatch):
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")


@pytest.mark.parametrize("path", SPOILT, ids=str)
def test_every_reader_writer_and_command_refuses_it(here, tmp_path, path):
    (data,) = shards(tmp_path, [2])
    uses = [
        *(tfs.ShardWriter, tfs.TFRecordWriter, compat.TFRecordWriter),
        *(tfs.TFRecordStream, tfs.IndexedDataset, arrow.read),
        lambda path: tfs.ShardWriter(os.path.abspath(path)),
        lambda path: tfs.tfds(path, "train"),
        lambda path: tfs.TFRecordStream(data, index=path),
        lambda path: list(compat.tfrecord_loader(path, None)),
    ]
    for use in uses:
        with pytest.raises(ValueError, match=REFUSED):
            use(path)
    with pytest.raises((tfs.ConfigError, TypeError), match="on a fast"):
        tfs.TFRecordStream(data, cache=path)
    for command in ("convert", data), ("index", data, "--out"), ("index",), ("verify",):
        assert re.search(REFUSED, refusal(*command, path))
    assert os.listdir() == []


def test_the_url_in_the_error_reaches_the_bucket(here, bucket):
    options = {"storage_options": bucket.options}
    with pytest.raises(tfs.ConfigError) as caught:
        tfs.ShardWriter(Path(bucket.root) / "d" / "train", **options)
    with tfs.ShardWriter(re.search("'(s3://.*?)'", caught.value.remedy)[1], **options) as writer:
        writer.write({"id": 7})
    assert ids(tfs.TFRecordStream(f"{bucket.root}/d", **options)) == [7] and os.listdir() == []


def test_a_file_url_with_one_slash_is_the_file(here, tmp_path):
    with tfs.ShardWriter(Path((tmp_path / "a b/t").as_uri())) as writer:
        writer.write({"id": 7})
    assert ids(tfs.TFRecordStream(tmp_path / "a b")) == [7] and os.listdir() == []


@needs_colons
def test_a_folder_that_ends_in_a_colon_works_once_it_exists(here):
    with pytest.raises(tfs.ConfigError, match="first create the folder 'backup:'"):
        tfs.ShardWriter("backup:/t")
    os.mkdir("backup:")
    with tfs.ShardWriter("backup:/t") as writer:
        writer.write({"id": 7})
    assert ids(tfs.TFRecordStream("backup:/t-*")) == [7]


@needs_colons
def test_a_folder_that_the_mistake_once_made_is_read_with_a_warning_and_never_written(here):
    write("s3:/bucket/old", [{"id": 7}])
    with pytest.warns(UserWarning, match="from the local folder 's3:'"):
        assert ids(tfs.TFRecordStream(Path("s3://bucket/old"), ID)) == [7]
    with pytest.raises(tfs.ConfigError, match="rename the folder"):
        tfs.ShardWriter(Path("s3://bucket/new"))
