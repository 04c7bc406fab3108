"""A compressed file can be entered anywhere, whoever wrote it."""

import gzip
import pickle
import random
import shutil
import struct
import subprocess
import zlib
from pathlib import Path

import pytest
from isal import isal_zlib

import tfrecord_stream as tfs
from tests import data
from tests.cli.running import run

from .files import CONTENT, PAYLOADS, index_of, read_backwards, without_points


def cut(size):
    return [CONTENT[start : start + size] for start in range(0, len(CONTENT), size)]


def deflated(*options, flush=zlib.Z_NO_FLUSH):
    deflater = zlib.compressobj(*options)
    parts = (deflater.compress(part) + deflater.flush(flush) for part in cut(50_001))
    return b"".join(parts) + deflater.flush()


def with_every_header_field(part):
    header = (
        b"\x1f\x8b\x08\x1e" + bytes(6) + struct.pack("<H", 3000) + bytes(3000) + b"name\0note\0"
    )
    header += struct.pack("<H", zlib.crc32(header) & 0xFFFF)
    return header + gzip.compress(part, 1, mtime=0)[10:]


def program(*command):
    if not shutil.which(command[0]):
        pytest.skip(f"{command[0]} is not installed")
    return subprocess.run(command, input=CONTENT, capture_output=True, check=True).stdout


def by_us(compression, folder):
    with tfs.TFRecordWriter(folder / "ours", compression=compression) as writer:
        for payload in PAYLOADS:
            writer.write(payload)
    return (folder / "ours").read_bytes()


WRITERS = {
    "zlib": lambda _: zlib.compress(CONTENT),
    "zlib with a small window": lambda _: deflated(6, zlib.DEFLATED, 9),
    "stored blocks": lambda _: deflated(0, zlib.DEFLATED, 31),
    "fixed codes": lambda _: deflated(6, zlib.DEFLATED, 31, 8, zlib.Z_FIXED),
    "only literals": lambda _: deflated(6, zlib.DEFLATED, 15, 9, zlib.Z_HUFFMAN_ONLY),
    "tiny blocks": lambda _: deflated(6, zlib.DEFLATED, 31, 1),
    "partial flushes": lambda _: deflated(6, zlib.DEFLATED, 31, flush=zlib.Z_PARTIAL_FLUSH),
    "one block": lambda _: isal_zlib.compress(CONTENT, 0, 31),
    "gzip members": lambda _: b"".join(
        with_every_header_field(part) + gzip.compress(b"") for part in cut(300_007)
    ),
    "zlib streams": lambda _: b"".join(map(zlib.compress, cut(70_001))),
    "stored and deflated blocks": lambda _: mixed_blocks(),
    "gzip -1": lambda _: program("gzip", "-1"),
    "gzip -6": lambda _: program("gzip", "-6"),
    "gzip -9": lambda _: program("gzip", "-9"),
    "pigz": lambda _: program("pigz"),
    "pigz --zlib --independent": lambda _: program("pigz", "--zlib", "--independent"),
    "bgzip": lambda _: program("bgzip"),
    "our gzip": lambda folder: by_us("gzip", folder),
    "our zlib": lambda folder: by_us("zlib", folder),
}


def mixed_blocks():
    """A stored block starts at a whole byte of the file, so the data cannot simply be shifted."""
    parts, history = [b"\x78\x9c"], b""
    for number, part in enumerate(cut(90_001)):
        deflater = zlib.compressobj(6 if number % 3 else 0, wbits=-15, zdict=history)
        parts.append(deflater.compress(part) + deflater.flush(zlib.Z_SYNC_FLUSH))
        history = part[-32768:]
    return b"".join([*parts, b"\x03\x00", struct.pack(">I", zlib.adler32(CONTENT))])


@pytest.mark.parametrize("writer", WRITERS)
def test_any_writers_file_is_entered_close_to_each_record(tmp_path, tune, fetched, writer):
    (path := tmp_path / "a").write_bytes(WRITERS[writer](tmp_path))
    assert run("index", path).exit_code == run("verify", path).exit_code == 0
    size = path.stat().st_size
    assert index_of(path).stat().st_size <= 0.03 * size
    for fast_inflaters in 1024, 0:
        tune(fast_inflaters=fast_inflaters)
        fetched.clear()
        reads = read_backwards(path)
        # From the file's start it would be a half.
        assert sum(fetched) / reads < size / 5
    assert list(tfs.TFRecordStream(path, "raw")) == PAYLOADS
    assert sorted(tfs.TFRecordStream(path, "raw", shuffle=True)) == sorted(PAYLOADS)


@pytest.mark.parametrize("seed", range(12))
def test_records_of_any_size_and_entropy_come_back_from_any_point(tmp_path, tune, seed):
    rng = random.Random(seed)
    tune(point_bytes=rng.choice([1 << 12, 1 << 16]), cached_scan_bytes=rng.choice([0, 1 << 30]))
    makers = rng.randbytes, bytes, lambda size: rng.randbytes(300) * (size // 300)
    sizes = rng.choice([[0, 1, 40], [0, 900, 70_000], [5, 400_000]])
    payloads = [rng.choice(makers)(rng.choice(sizes)) for _ in range(3_000_000 // max(300, *sizes))]
    deflater = zlib.compressobj(
        rng.randint(1, 9), zlib.DEFLATED, rng.choice([15, 31]), rng.randint(1, 9)
    )
    content = deflater.compress(b"".join(map(data.frame, payloads))) + deflater.flush()
    (path := tmp_path / "a").write_bytes(content)
    dataset = tfs.IndexedDataset(path, "raw")
    numbers = [rng.randrange(len(payloads)) for _ in range(60)]
    assert [dataset[n] for n in numbers] == [payloads[n] for n in numbers]
    assert dataset.__getitems__(numbers) == [payloads[n] for n in numbers]


@pytest.mark.filterwarnings("ignore:Epoch 0 has ended without a row")
def test_public_files_of_other_writers_can_be_read_in_any_order(corpus, tune):
    tune(point_bytes=1 << 10)
    files = [each for each in sorted(corpus.rglob("*")) if each.is_file()]
    compressed = [each for each in files if each.read_bytes()[:2] in (b"\x1f\x8b", b"\x78\x9c")]
    assert compressed
    for file in compressed:
        payloads = list(tfs.TFRecordStream(file, "raw", count=False))
        dataset = tfs.IndexedDataset(file, "raw")
        numbers = range(len(payloads))[:: -max(1, len(payloads) // 50)]
        assert [dataset[n] for n in numbers] == [payloads[n] for n in numbers]


@pytest.mark.parametrize("compression", ["gzip", "zlib"])
def test_our_shards_need_no_scan_and_no_history(tmp_path, tune, fetched, compression):
    tune(point_bytes=512 << 10)
    with tfs.ShardWriter(tmp_path / "a", compression=compression) as writer:
        for payload in PAYLOADS:
            writer.write(payload)
    (path,) = map(Path, writer.paths)
    assert zlib.decompress(content := path.read_bytes(), 47) == CONTENT
    assert len(content) < 1.02 * len(zlib.compress(CONTENT))
    assert index_of(path).stat().st_size < 100 * len(CONTENT) // (512 << 10)
    assert tfs.IndexedDataset(path, "raw")[11_000] == PAYLOADS[11_000]
    assert sum(fetched) < len(content) / 4
    assert run("verify", path).exit_code == 0


def test_records_that_repeat_each_other_keep_a_small_file_and_can_be_entered(tmp_path, fetched):
    rng = random.Random(0)
    common = rng.randbytes(9_000)
    payloads = [common + rng.randbytes(1_000) for _ in range(3_000)]
    with tfs.ShardWriter(tmp_path / "a", compression="gzip") as writer:
        for payload in payloads:
            writer.write(payload)
    size = (path := Path(writer.paths[0])).stat().st_size
    assert size < 1.02 * len(zlib.compress(b"".join(map(data.frame, payloads))))
    assert index_of(path).stat().st_size <= 0.03 * size
    dataset, numbers = tfs.IndexedDataset(path, "raw"), range(2_999, 0, -37)
    assert [dataset[n] for n in numbers] == [payloads[n] for n in numbers]
    assert sum(fetched) / len(numbers) < size / 8


def test_a_scan_is_made_once_and_the_cache_may_go_at_any_time(path, tmp_path, monkeypatch, fetched):
    monkeypatch.setenv("TFRECORD_STREAM_CACHE", str(tmp_path / "cache"))
    stored = pickle.dumps(tfs.IndexedDataset(path, "raw"))
    fetched.clear()
    dataset = tfs.IndexedDataset(path, "raw")
    assert dataset[9_000] == pickle.loads(stored)[9_000] == PAYLOADS[9_000]
    assert sum(fetched) < path.stat().st_size / 2
    (entry,) = (each for each in (tmp_path / "cache").rglob("*") if each.is_file())
    data.flip(entry, 50)
    read_backwards(path)
    shutil.rmtree(tmp_path / "cache")
    assert [dataset[5_000], pickle.loads(stored)[7_000]] == [PAYLOADS[5_000], PAYLOADS[7_000]]


@pytest.mark.parametrize("place", ["out", "out/{}.idx"])
def test_an_index_may_lie_elsewhere_and_spares_the_scan(path, tmp_path, tune, fetched, place):
    assert run("index", path, "--out", tmp_path / "out").exit_code == 0
    tune(cheap_scan_bytes=0)
    fetched.clear()
    stream = tfs.TFRecordStream(
        path, "raw", index=tmp_path / place, subset="[-3:]", shuffle="global"
    )
    assert sorted(stream) == sorted(PAYLOADS[-3:])
    assert sum(fetched) < path.stat().st_size / 2


def test_a_manifest_without_points_opens_and_index_adds_them(path, tune):
    read_backwards(without_points(path))
    tune(cheap_scan_bytes=0)
    assert len(tfs.TFRecordStream(path, "raw")) == len(PAYLOADS)
    assert "Indexed 1 file:" in run("index", path).stdout
    assert index_of(path).exists()
    assert "1 up to date" in run("index", path).stdout


def test_without_the_extension_points_are_used_and_none_are_promised(indexed, monkeypatch):
    monkeypatch.setenv("TFRECORD_STREAM_BACKEND", "python")
    read_backwards(indexed, 1_501)
    assert "1 up to date" in run("index", indexed).stdout
    assert run("index", "--force", indexed).exit_code == 0
    assert not index_of(indexed).exists()
    read_backwards(indexed, 4_001)
