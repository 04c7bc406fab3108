"""Which files of a folder or glob are data."""

import bz2
import gzip
import io
import os
import pickle
import warnings
import zlib
from pathlib import Path

import numpy as np
import pyarrow
import pytest

import tfrecord_stream as tfs
from tests.cli.running import run
from tests.data import example, flip, frame, write
from tests.storage.helpers import raw
from tests.storage.test_paths import make, read
from tfrecord_stream._storage.io.local import LocalSource

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def put(name, content):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content)


def left_out(*files):
    listed = run("inspect", *files, "--json").json["left_out"]
    return {os.path.relpath(each["path"]): each["reason"] for each in listed}


def saved(save):
    save(buffer := io.BytesIO(), np.zeros(2))
    return buffer.getvalue()


RECORD = frame(b"side")
# A DatasetFeatureStatisticsList of one dataset, with 5 examples and one feature.
STATISTICS = frame(b"\x0a\x07\x10\x05\x1a\x03\x0a\x01x")
SIDE_FILES = {
    "a.tfidx": b"0 31\n31 31\n",
    "a.index.npz": saved(np.savez),
    "mean.npy": saved(np.save),
    "stats.pkl": pickle.dumps({"mean": 0.5}),
    "old.pickle": pickle.dumps({"mean": 0.5}, protocol=2),
    "download.sh": b"#!/bin/sh\necho fetching\n",
    "job.slurm": b"#!/bin/sh\n#SBATCH -N 1\n",
    "prepare.R": "# Zählen\r\nlibrary(x)\r\n".encode(),
    "Makefile": b"all:\n\ttrue\n",
    "NOTES": b"Made on Tuesday\n",
    "index.html": b"<html></html>",
    "a.tfrecord:Zone.Identifier": b"[ZoneTransfer]\r\nZoneId=3\r\n",
    "labels.jsonl.gz": gzip.compress(b'{"a": 1}\n' * 9),
    "spiece.model": b"\x0a\x0e\x0a\x05<unk>\x15\0\0\0\0",
    "schema.pb": b"\x0a\x03\x0a\x01x",
    "sample-001.json": b"{}",
    ".DS_Store": b"\0\0\0\1Bud1",
    "._train-1.tfrecord": b"\0\5\x16\7",
    ".part-0.crc": b"crc\0",
    "_SUCCESS": b"",
    "_committed_17": b'{"added": []}',
    "_started_17": b"",
    "_common_metadata": b"PAR1\x15",
    "__init__.py": b"",
    "_build/page.html": b"<html></html>",
    # These hold records.
    "train-1.tfrecord.spec": RECORD,
    "events.out.tfevents.1700000000.host.1.0.v2": RECORD,
    "stats_tfrecord": STATISTICS,
    "train_stats.tfrecord": STATISTICS,
    "FeatureStats-00000-of-00001": STATISTICS,
    "_temporary/0/task_1/part-0.tfrecord": RECORD,
    ".spark-staging-1/part-0.tfrecord": RECORD,
    "__magic_job-1/part-0.tfrecord": RECORD,
    "beam-temp-train-0a1b/3f2c.train": RECORD,
    ".temp-beam-1/3f2c": RECORD,
    "1.0.0.incompleteAB12CD/d-train.tfrecord-00000": RECORD,
    "incomplete.AB12CD_1.0.0/d-train.tfrecord-00000": RECORD,
    "__MACOSX/train-1.tfrecord": RECORD,
}
SHARDS = ["train-{}.tfrecord", "train-0000{}", "part-{}.bin", "_{}.TFRecord", "__local-{}"]


@pytest.mark.parametrize("shard", SHARDS)
def test_side_files_are_left_out_quietly_and_listed(shard):
    names = make(*(f"d/{shard.format(n)}" for n in range(2)))
    for name, content in SIDE_FILES.items():
        put(f"d/{name}", content)
    for form in ("d", "d/*", "d/**", "d/**/*"):
        assert read(form) == names, form
    assert set(left_out("d")) == {f"d/{name.split('/')[0]}" for name in SIDE_FILES}
    expanded_by_the_shell = sorted(map(str, Path("d").glob("[!.]*")))
    for files in (["d"], expanded_by_the_shell):
        report = run("verify", *files, "--json").json
        assert report["ok"] and [os.path.relpath(f["path"]) for f in report["files"]] == names


def test_inspect_says_why_each_was_left_out():
    make("d/a", "d/a.spec", "d/_temporary/b")
    put("d/run.sh", SIDE_FILES["download.sh"])
    lines = [" ".join(line.split()) for line in run("inspect", "d").stdout.splitlines()]
    assert [line.removeprefix(f"{os.getcwd()}/d/") for line in lines[8:12]] == [
        "left out why",
        "_temporary another program's working folder",
        "a.spec the spec of a data file",
        "run.sh a text file",
    ]


def test_a_bucket_follows_the_same_rule(bucket):
    for name, content in {**SIDE_FILES, "_0.tfrecord": frame(b"0"), "_1": frame(b"1")}.items():
        bucket.put(f"d/{name}", content)
    assert raw(f"{bucket.root}/d", storage_options=bucket.options) == [b"0", b"1"]


@pytest.mark.parametrize("compression", ["none", "gzip", "zlib"])
def test_records_are_read_under_nearly_any_name(compression):
    names = ["-0.tfrecord", "_A.tfrecord", "__.tfrecord", "_b", "_c.dat", "checkpoint", "clip.spec"]
    names += ["e.pb", "f.npy", "p-0.json", "p-1.json", "player_stats.tfrecord", "q.json/r", "stats"]
    for name in names:
        write(f"d/{name}", [{"name": name.encode()}], compression)
    assert raw("d") == raw("d/*") == [example({"name": name.encode()}) for name in names]


DOUBTFUL = {
    "train-2.tfrecord.part": RECORD,
    "train-2.tfrecord._COPYING_": RECORD,
    "train-2.tfrecord_.gstmp": RECORD,
    "train-0.bin.bak": RECORD,
    "train-0.bin~": RECORD,
    ".train-2.tfrecord": RECORD,
    "_old/train-2": RECORD,
    "_old/_older/train-2": RECORD,
    "extra.bin": b"Entry not found",
    "more.dat": b"version https://git-lfs.github.com/spec/v1\n",
    "wiped.dat": bytes(100),
    "rest.tar.gz": gzip.compress(bytes(257) + b"ustar"),
}


@pytest.mark.parametrize("name", DOUBTFUL)
def test_what_may_be_data_is_left_out_with_a_warning_and_fails_verify(name):
    names = make("d/train-0.bin", "d/train-1.bin")
    put(f"d/{name}", DOUBTFUL[name])
    with pytest.warns(UserWarning, match=f"may be data: .*d/{name.split('/')[0]} "):
        assert read("d") == names
    result = run("verify", "d")
    assert result.exit_code == 1 and f"d/{name.split('/')[0]} is left out" in result.stderr
    assert read("d/train-?.bin") == names


def test_a_folder_that_another_entry_reads_is_no_loss():
    names = make("d/a", "d/_old/b")
    assert read(["d", "d/_old"]) == read({"d": 1, "d/_old/*": 1e-9}) == names


@pytest.mark.parametrize("name", ["labels.txt", "b.index"])
def test_the_commands_find_records_under_the_name_of_a_side_file(name):
    warnings.simplefilter("always")
    make("d/a", f"d/{name}")
    assert left_out("d") == {f"d/{name}": "named like a side file, but holds records"}
    assert run("verify", "d").exit_code == 1


@pytest.mark.parametrize("shard", SHARDS)
@pytest.mark.parametrize("damaged", [0, 1, 4])
def test_a_damaged_shard_does_not_pass_for_a_side_file(shard, damaged):
    names = make("d/other.tfrecord", *(f"d/{shard.format(n)}" for n in range(5)))
    put(names[1 + damaged], b"<html>Sign in</html>")
    with pytest.raises(tfs.TFRecordError, match=f"{names[1 + damaged]} is an HTML page"):
        read("d")


def test_a_flipped_bit_does_not_hide_a_file():
    make("d/a.tfrecord", "d/b.dat")
    flip("d/b.dat", 9)
    with pytest.warns(UserWarning, match="damage"), pytest.raises(tfs.CorruptRecordError):
        read("d")


def test_without_any_data_the_error_says_what_is_there():
    put("d/a.h5", b"\x89HDF\r\n\x1a\n" + bytes(50))
    put("d/b.zip", b"PK\x03\x04" + bytes(50))
    with pytest.raises(tfs.TFRecordError, match="is an HDF5 file"):
        read("d")
    make("e/README", "e/_temporary/a")
    with pytest.raises(FileNotFoundError, match=r"README \(metadata.*_temporary \(another"):
        read("e")


def test_a_folder_of_events_is_data():
    assert read(make("d/events.out.tfevents.1.a", "d/events.out.tfevents.2.b")) == read("d")


def test_a_large_folder_costs_few_reads(monkeypatch):
    names = make(*(f"d/{n * 7919:x}z.dat" for n in range(300)), *(f"d/p-{n}" for n in range(300)))
    reads, original = [], LocalSource.read
    monkeypatch.setattr(LocalSource, "read", lambda *given: reads.append(1) or original(*given))
    stream = tfs.TFRecordStream("d", "raw", count=False)
    assert len(reads) < 100
    assert sorted(map(os.fsdecode, stream)) == sorted(names)


def test_a_state_survives_new_side_files_and_counts_empty_files():
    names = make("d/a", "d/b.bin", "d/c.tfrecord")
    empty = {
        "d/DONE": b"",
        "d/e.bin": b"",
        "d/f.x": gzip.compress(b""),
        "d/g.y": zlib.compress(b""),
    }
    for name, content in empty.items():
        put(name, content)
    loader = tfs.StreamLoader(tfs.TFRecordStream(sorted([*names, *empty]), "raw"), num_workers=0)
    next(iter(loader))
    for name, content in SIDE_FILES.items():
        put(f"d/{name}", content)
    resumed = tfs.StreamLoader(tfs.TFRecordStream("d", "raw"), num_workers=0)
    resumed.load_state_dict(loader.state_dict())
    assert list(map(os.fsdecode, resumed)) == names[1:]


def hadoop_blocks(codec):
    def pack(data):
        block = pyarrow.compress(data, codec, asbytes=True)
        return len(data).to_bytes(4, "big") + len(block).to_bytes(4, "big") + block

    return pack


def framed(codec):
    return lambda data: pyarrow.compress(data, codec, asbytes=True)


@pytest.mark.parametrize("records", [1, 9000])
@pytest.mark.parametrize(
    ("pack", "suffix", "codec"),
    [
        (hadoop_blocks("snappy"), ".snappy", "Snappy"),
        (hadoop_blocks("snappy"), "", "Snappy"),
        (hadoop_blocks("lz4_raw"), ".lz4", "LZ4"),
        (hadoop_blocks("lz4_raw"), "", "LZ4"),
        (framed("snappy"), ".snappy", "Snappy"),
        (framed("lz4"), "", "LZ4"),
        (framed("zstd"), ".zst", "Zstandard"),
        (framed("brotli"), ".br", "Brotli"),
        (bz2.compress, ".bz2", "bzip2"),
    ],
)
def test_another_codec_is_named(pack, suffix, codec, records):
    make("d/part-00000.tfrecord")
    put(f"d/part-00001.tfrecord{suffix}", pack(b"".join(frame(b"%d" % n) for n in range(records))))
    for count in (True, False):
        with pytest.raises(tfs.TFRecordError, match=f"is compressed with {codec}") as raised:
            raw("d", count=count, on_error="skip")
        assert not isinstance(raised.value, tfs.CorruptRecordError)
    assert f"is compressed with {codec}" in run("verify", "d").stdout


@pytest.mark.parametrize("deep", ["[" * 100_000, '{"a":' * 100_000 + "1" + "}" * 100_000], ids=len)
@pytest.mark.parametrize(
    "name", [".tfrecord-index/manifest.json", "t.schema.json", "dataset_info.json"]
)
def test_json_that_is_too_deep_is_named(name, deep):
    write("d/t", [{"id": 1}])
    put(f"d/{name}", deep.encode())
    with pytest.raises(tfs.TFRecordError, match=f"d/{name} is not") as raised:
        list(tfs.TFRecordStream("d"))
    assert raised.value.path == os.path.abspath(f"d/{name}")
    for command in ("inspect", "head", "verify", "index"):
        run(command, "d")  # A traceback would be raised here.
