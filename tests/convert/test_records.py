import os
import signal

import numpy as np
import pytest

import tfrecord_stream as tfs
from tests import data
from tests.cli.running import refusal, run
from tfrecord_stream._convert.job import Destination


def convert(*arguments):
    (made,) = run("convert", *arguments, "--json").json["sets"]
    return made


@pytest.mark.parametrize("source", ["none", "gzip"])
@pytest.mark.parametrize("target", ["none", "gzip", "zlib"])
def test_resharding_keeps_every_record_in_order(tmp_path, source, target):
    data.shards(tmp_path / "in", [7, 0, 900, 3], source)
    made = convert(
        tmp_path / "in", tmp_path / "out", "--shard-records", 400, "--compression", target
    )
    assert made["files"] == f"{tmp_path}/out/part@3"
    assert data.ids(tfs.TFRecordStream(made["files"], data.ID)) == list(range(910))
    files = run("inspect", made["files"], "--json").json["files"]
    assert [(f["records"], f["compression"]) for f in files] == [
        (n, target) for n in (400, 400, 110)
    ]
    assert run("verify", made["files"]).exit_code == 0


def test_shards_are_filled_up_to_their_size(tmp_path):
    path = data.write(tmp_path / "a", [bytes(84)] * 25 + [bytes(2000)] + [bytes(84)])
    made = convert(path, tmp_path / "out", "--shard-size", "1kB")
    assert list(map(os.path.getsize, made["paths"])) == [1000, 1000, 500, 2016, 100]


def test_a_set_is_resharded_in_place_with_its_schema(tmp_path):
    with tfs.ShardWriter(tmp_path / "a", max_records=1) as writer:
        for n in range(3):
            writer.write({"x": np.full(2, n / 7)})
    assert "--overwrite" in refusal("convert", tmp_path, tmp_path)
    convert(tmp_path, tmp_path, "--overwrite")
    assert sorted(os.listdir(tmp_path)) == [".tfrecord-index", "a-00000-of-00001", "a.schema.json"]
    (batch,) = tfs.TFRecordStream(tmp_path, batch_size=3)
    assert batch["x"].tolist() == [[n / 7] * 2 for n in range(3)]


def test_a_damaged_payload_is_named_and_nothing_is_published(tmp_path):
    data.flip(path := data.write(tmp_path / "a", [bytes(84)] * 5), 350)
    message = refusal("convert", path, tmp_path / "out", "--shard-records", 1)
    assert f"{path}, record 3 at byte 300" in message
    assert os.listdir(tmp_path / "out") == []


def test_a_terminated_conversion_removes_its_unfinished_shards(tmp_path, monkeypatch):
    monkeypatch.setattr(Destination, "publish", lambda *_: signal.raise_signal(signal.SIGTERM))
    assert "Aborted" in refusal("convert", *data.shards(tmp_path, [3]), tmp_path / "out")
    assert os.listdir(tmp_path / "out") == []


@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("--shard-size", "100"),
        ("--shard-size", "big"),
        ("--name", "a/b"),
        ("--name", "_a"),
        ("--layout", "rows"),
        ("--seed", 0),
    ],
)
def test_an_option_that_does_not_fit_is_refused(tmp_path, option, value):
    assert option in refusal(
        "convert", *data.shards(tmp_path, [1]), tmp_path / "out", option, value
    )
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("counts", [[1], [1, 1]])
def test_a_forgotten_out_folder_is_noticed(tmp_path, counts):
    assert "the folder to write into" in refusal("convert", *data.shards(tmp_path, counts))
