"""A compressed file can be entered anywhere, whoever wrote it."""

import gzip
import itertools
import json
import pickle
import random
import shutil
import struct
import subprocess
import zlib
from pathlib import Path

import numpy as np
import pytest
from isal import isal_zlib

import tfrecord_stream as tfs
from tests import data
from tests.cli.running import run
from tfrecord_stream._storage.io.local import LocalSource

SPACING = 128 << 10


def documents(count, seed=0):
    """Texts of any length, from a few hundred words."""
    rng = random.Random(seed)
    words = [rng.randbytes(rng.randint(1, 5)).hex().encode() for _ in range(500)]
    texts = (b" ".join(rng.choices(words, k=rng.randint(0, 150))) for _ in range(count))
    return [data.example({"id": n, "text": text}) for n, text in enumerate(texts)]


PAYLOADS = documents(12_000)
CONTENT = b"".join(map(data.frame, PAYLOADS))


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


@pytest.fixture(autouse=True)
def close_points(tune):
    tune(point_bytes=SPACING)


@pytest.fixture
def fetched(monkeypatch):
    """The sizes of all reads of data files."""
    sizes, read = [], LocalSource.read

    def counting(self, info, offset, size):
        sizes.append(size)
        return read(self, info, offset, size)

    monkeypatch.setattr(LocalSource, "read", counting)
    return sizes


@pytest.fixture
def path(tmp_path):
    (path := tmp_path / "data" / "a.gz").parent.mkdir()
    path.write_bytes(gzip.compress(CONTENT, 1, mtime=0))
    return path


@pytest.fixture
def indexed(path):
    assert run("index", path).exit_code == 0
    return path


def index_of(path):
    return path.parent / ".tfrecord-index" / f"{path.name}.idx"


def read_backwards(path, step=97, **options):
    """Each record is reached from a point, since no cursor lies before it."""
    dataset = tfs.IndexedDataset(path, "raw", **options)
    assert len(dataset) == len(PAYLOADS)
    numbers = range(len(PAYLOADS) - 1, -1, -step)
    assert [dataset[n] for n in numbers] == [PAYLOADS[n] for n in numbers]
    return len(numbers)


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


def without_points(path):
    """As earlier releases indexed it."""
    entry = {"bytes": path.stat().st_size, "records": len(PAYLOADS), "compression": "gzip"}
    entry["stamp"] = path.stat().st_mtime_ns
    manifest = {"format": "tfrecord-stream manifest", "version": 1, "files": {path.name: entry}}
    index_of(path).parent.mkdir()
    index_of(path).with_name("manifest.json").write_text(json.dumps(manifest))
    return path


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


SPOILERS = {
    "cut short": lambda index: index.write_bytes(index.read_bytes()[:-1]),
    "empty": lambda index: index.write_bytes(b""),
    "in the header": lambda index: data.flip(index, 17),
    "in the table": lambda index: data.flip(index, 300),
    "in a history": lambda index: data.flip(index, -100),
    "of a later version": lambda index: data.flip(index, 8, 1),
}


@pytest.mark.parametrize("spoiler", SPOILERS)
def test_a_damaged_index_is_stale_and_its_remedy_works(indexed, spoiler):
    SPOILERS[spoiler](index_of(indexed))
    with pytest.raises(tfs.StaleIndexError, match=r"a\.gz\.idx does not describe .* index --force"):
        read_backwards(indexed)
    assert run("verify", indexed).exit_code == 1
    assert run("index", "--force", indexed).exit_code == 0
    read_backwards(indexed)


@pytest.mark.parametrize("on_error", ["raise", "skip"])
def test_another_file_of_the_same_size_is_never_read_by_the_old_points(tmp_path, on_error):
    """Stored records of one size would be found at the old places, and pass their checksums."""
    path, records = tmp_path / "a.gz", [data.frame(b"%0100d" % n) for n in range(20_000)]
    path.write_bytes(gzip.compress(b"".join(records), 0, mtime=0))
    assert run("index", path).exit_code == 0
    records[15_000:15_002] = [data.frame(bytes(216))]
    path.write_bytes(gzip.compress(b"".join(records), 0, mtime=0))
    with pytest.raises(tfs.StaleIndexError, match="not those that were indexed"):
        list(tfs.TFRecordStream(path, "raw", on_error=on_error, shuffle=True))
    assert run("verify", path).exit_code == 1


def spoil(path, fraction, size):
    content = bytearray(path.read_bytes())
    start = int((len(content) - size) * fraction)
    content[start : start + size] = bytes(byte ^ 0x10 for byte in content[start : start + size])
    path.write_bytes(content)


@pytest.mark.filterwarnings("ignore:.*[Ss]kipp")
@pytest.mark.parametrize(("fraction", "size"), [(0.01, 1), (0.4, 1), (0.55, 300_000), (0.999, 9)])
def test_broken_data_costs_the_same_few_records_in_any_order(indexed, fraction, size):
    spoil(indexed, fraction, size)
    with pytest.raises(tfs.CorruptRecordError, match=r"a\.gz, record .*damaged between the bytes"):
        list(tfs.TFRecordStream(indexed, data.ID))
    found = []
    for shuffle in False, True, "global":
        options = {"on_error": "skip", "max_errors": 10_000, "batch_size": 500}
        stream = tfs.TFRecordStream(
            indexed, {"id": "int", "text": "byte"}, shuffle=shuffle, **options
        )
        found.append(sorted(data.ids(stream)))
        assert len(found[-1]) == len(set(found[-1])) == len(PAYLOADS) - stream.skipped
    assert found[0] == found[1] == found[2]
    lost = sorted(set(range(len(PAYLOADS))) - set(found[0]))
    damaged = len(PAYLOADS) * size / indexed.stat().st_size
    assert 0 < len(lost) <= lost[-1] + 1 - lost[0] < damaged + len(PAYLOADS) / 4
    assert lost[0] - 100 < (len(PAYLOADS) - damaged) * fraction < lost[-1] + 100


@pytest.mark.parametrize("count", [10_000, 150_000])
def test_damage_never_gives_other_records_even_if_those_are_whole(tmp_path, count):
    """Where records repeat, a wrong distance copies one that passes its checksums."""
    rng = random.Random(0)
    payloads = [b"label %d" % rng.randrange(8) for _ in range(count)]
    path = Path(data.write(tmp_path / "a.gz", payloads, "gzip"))
    assert run("index", path).exit_code == 0
    whole = path.read_bytes()
    for at in rng.sample(range(100, len(whole)), 12):
        path.write_bytes(whole)
        data.flip(path, at, rng.randrange(8))
        dataset, refused = tfs.IndexedDataset(path, "raw"), 0
        for start in range(0, len(payloads), 5_000):
            try:
                assert dataset.__getitems__(range(start, start + 5_000)) == payloads[start:][:5_000]
            except tfs.CorruptRecordError:
                refused += 1
        assert 0 < refused < 30


@pytest.mark.filterwarnings("ignore:.*[Ss]kipp", "ignore:.*damage that reading will meet")
@pytest.mark.parametrize("shuffle", [False, True, "global"])
@pytest.mark.parametrize("members", [1, 2])
def test_a_bad_trailer_of_a_scanned_file_is_met_from_any_point(path, shuffle, members):
    data.flip(path, -6)
    path.write_bytes(path.read_bytes() * members)
    options = {
        "shuffle": shuffle,
        "batch_size": 100,
        "shuffle_buffer": 1_000 if shuffle is True else None,
    }
    with pytest.raises(tfs.CorruptRecordError, match="gzip stream is damaged"):
        list(tfs.TFRecordStream(path, data.ID, **options))
    stream = tfs.TFRecordStream(path, data.ID, on_error="skip", **options)
    assert (sorted(data.ids(stream)), stream.skipped) == (list(range(len(PAYLOADS))), 1)


@pytest.mark.filterwarnings("ignore:.*[Ss]kipp")
def test_threads_that_meet_damage_check_the_file_once(indexed, fetched):
    spoil(indexed, 0.99, 1_500_000)
    options = {"on_error": "skip", "max_errors": 20_000, "threads": 8}
    assert data.ids(tfs.TFRecordStream(indexed, data.ID, shuffle=True, batch_size=500, **options))
    assert sum(fetched) < 2.5 * indexed.stat().st_size


def test_without_the_extension_a_shuffle_does_not_inflate_a_file_many_times(
    path, fetched, monkeypatch
):
    monkeypatch.setenv("TFRECORD_STREAM_BACKEND", "python")
    stream = tfs.TFRecordStream(path, data.ID, shuffle=True, shuffle_buffer=500, batch_size=500)
    fetched.clear()
    assert sorted(data.ids(stream)) == list(range(len(PAYLOADS)))
    assert sum(fetched) < 2.5 * path.stat().st_size


@pytest.mark.filterwarnings("ignore:.*[Ss]kipp")
def test_a_payload_that_was_bad_before_it_was_compressed_costs_one_record(tmp_path):
    content = bytearray(CONTENT)
    content[sum(len(payload) + 16 for payload in PAYLOADS[:7_000]) + 14] ^= 1
    (path := tmp_path / "a.gz").write_bytes(gzip.compress(content, 1))
    stream = tfs.TFRecordStream(path, data.ID, on_error="skip", shuffle=True, batch_size=100)
    assert sorted(data.ids(stream)) == [n for n in range(len(PAYLOADS)) if n != 7_000]


@pytest.mark.filterwarnings("ignore:.*[Ss]kipp")
def test_a_file_that_is_cut_short_is_read_in_any_order_up_to_the_cut(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    options = {"on_error": "skip", "batch_size": 100}
    whole = data.ids(tfs.TFRecordStream(path, data.ID, count=False, **options))
    with pytest.warns(UserWarning, match="damage that reading will meet"):
        stream = tfs.TFRecordStream(path, data.ID, shuffle=True, **options)
    assert sorted(data.ids(stream)) == whole == list(range(len(whole)))


@pytest.mark.parametrize("workers", [2, 3])
def test_file_order_holds_with_workers(tmp_path, indexed, workers):
    small = data.shards(tmp_path / "small", [5, 0, 9], "zlib", first=len(PAYLOADS))
    plain = data.shards(tmp_path / "plain", [7], first=len(PAYLOADS) + 14)
    stream = tfs.TFRecordStream([indexed, *small, *plain], data.ID, batch_size=50)
    assert data.ids(tfs.StreamLoader(stream, num_workers=workers)) == list(
        range(len(PAYLOADS) + 21)
    )


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("has_filter", [False, True])
def test_ranks_share_one_file_evenly(indexed, fetched, shuffle, has_filter):
    found, costs = [], []
    for rank in range(4):
        options = {"shuffle": shuffle, "rank": rank, "world_size": 4}
        stream = tfs.TFRecordStream(indexed, data.ID, **options)
        stream = stream.filter(lambda rows: rows["id"] >= 0, batched=True) if has_filter else stream
        fetched.clear()
        found.append(data.ids(stream.batch(100)))
        costs.append(sum(fetched))
    assert sorted(itertools.chain(*found)) == list(range(len(PAYLOADS)))
    assert max(costs) < 1.7 * min(costs)
    if not shuffle:
        assert np.reshape(found, (4, -1, 100)).swapaxes(0, 1).ravel().tolist() == list(
            range(len(PAYLOADS))
        )
    elif not has_filter:
        assert max(costs) < indexed.stat().st_size * 0.7


def test_the_first_batch_of_a_shuffle_draws_from_all_parts_of_one_file(indexed):
    stream = tfs.TFRecordStream(indexed, data.ID, shuffle=True, shuffle_buffer=200, batch_size=200)
    assert {n * 6 // len(PAYLOADS) for n in data.ids([next(iter(stream))])} == set(range(6))


@pytest.mark.parametrize("has_points", [True, False])
@pytest.mark.parametrize("is_mix", [False, True])
def test_no_part_stays_unread_in_every_epoch_that_ends_early(
    path, tmp_path, tune, has_points, is_mix
):
    if not has_points:
        without_points(path)
        tune(cheap_scan_bytes=1 << 12)
    (short,) = data.shards(tmp_path / "short", [1_500], first=100_000)
    options = {"features": data.ID, "shuffle": True, "shuffle_buffer": 100}
    if is_mix:
        streams = {
            "long": tfs.TFRecordStream(path, **options),
            "short": tfs.TFRecordStream(short, **options),
        }
        stream = tfs.mix(streams, {"long": 1, "short": 1}, stop="first").batch(500)
    else:
        stream = tfs.TFRecordStream({path: 1, short: 1}, stop="first", batch_size=500, **options)
    seen = {
        n * 8 // len(PAYLOADS) for _ in range(20) for n in data.ids(stream) if n < len(PAYLOADS)
    }
    assert seen == set(range(8))


def test_a_mix_that_cannot_reach_the_ends_of_uncounted_files_says_so(path, tmp_path):
    (short,) = data.shards(tmp_path / "short", [10])
    options = {"features": data.ID, "shuffle": True}
    streams = {
        "long": tfs.TFRecordStream(path, count=False, **options),
        "short": tfs.TFRecordStream(short, **options),
    }
    with pytest.warns(UserWarning, match=r"a\.gz .* no epoch may reach its end.*index"):
        list(tfs.mix(streams, {"long": 1, "short": 1}, stop="first"))


@pytest.mark.parametrize("is_counted", [True, False])
def test_files_too_large_to_scan_lose_their_order_only_with_a_warning(path, tune, is_counted):
    if is_counted:
        without_points(path)
    tune(cheap_scan_bytes=0)

    def read(**options):
        stream = tfs.TFRecordStream(path, data.ID, batch_size=500, **options)
        return data.ids(tfs.StreamLoader(stream, num_workers=2))

    with pytest.warns(UserWarning, match="not come in file order.*index.*lanes=1"):
        assert sorted(read()) == list(range(len(PAYLOADS)))
    assert read(lanes=1) == list(range(len(PAYLOADS)))
    assert run("index", path).exit_code == 0
    assert read() == list(range(len(PAYLOADS)))


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_resume_reads_only_near_its_place(indexed, fetched, tune, shuffle):
    tune(tracks_without_offsets=1)

    def loader():
        options = {"shuffle": shuffle, "shuffle_buffer": 200 if shuffle else None, "threads": 0}
        return tfs.StreamLoader(tfs.TFRecordStream(indexed, data.ID, batch_size=100, **options))

    batches = iter(first := loader())
    list(itertools.islice(batches, 114))
    (second := loader()).load_state_dict(first.state_dict())
    rest = data.ids(batches)
    fetched.clear()
    assert data.ids(second) == rest
    assert sum(fetched) < indexed.stat().st_size / 4


def test_an_error_in_a_function_names_the_records_offset_in_the_content(indexed):
    def fail(row):
        if row["id"] == 9_000:
            raise tfs.FeatureError("no good")
        return row

    offset = sum(len(payload) + 16 for payload in PAYLOADS[:9_000])
    with pytest.raises(tfs.FeatureError, match=f"record 9,?000 at byte {offset:,}"):
        list(tfs.TFRecordStream(indexed, data.ID, subset="[8990:]").map(fail))


@pytest.fixture
def url(web, indexed):
    for file in index_of(indexed), index_of(indexed).with_name("manifest.json"):
        web.put(f".tfrecord-index/{file.name}", file.read_bytes())
    return web.put("a.gz", indexed.read_bytes())


def test_a_remote_record_or_slice_costs_only_its_stretches(web, url, indexed):
    dataset = tfs.IndexedDataset(url, "raw")
    stream = tfs.TFRecordStream(url, "raw", subset="[6000:6500]")
    web.forget()
    assert dataset[11_000] == PAYLOADS[11_000]
    assert list(stream) == PAYLOADS[6_000:6_500]
    assert web.sent < indexed.stat().st_size / 3  # Three stretches of a dozen.


@pytest.mark.parametrize("shuffle_buffer", [100, None])
def test_ranks_download_a_remote_file_hardly_more_than_once(
    web, url, indexed, tune, shuffle_buffer
):
    tune(tracks_without_offsets=2)
    options = {
        "shuffle": True,
        "shuffle_buffer": shuffle_buffer,
        "batch_size": 100,
        "world_size": 2,
    }
    streams = [tfs.TFRecordStream(url, data.ID, rank=rank, **options) for rank in range(2)]
    web.forget()
    found = [data.ids(stream) for stream in streams]
    assert sorted(found[0] + found[1]) == list(range(len(PAYLOADS)))
    assert web.sent < 1.4 * indexed.stat().st_size
    assert found[1] == data.ids(tfs.TFRecordStream(indexed, data.ID, rank=1, **options))


def test_sparks_tasks_share_one_file_evenly(indexed):
    driving = pytest.importorskip("tests.spark.test_reader")
    tasks = driving.ids_by_task(indexed, partition_bytes=indexed.stat().st_size // 4 + 1)
    assert tasks == [list(range(n, n + 3_000)) for n in range(0, len(PAYLOADS), 3_000)]


def test_a_global_shuffle_scans_large_files_only_if_it_is_asked_to(path, tune):
    without_points(path)
    tune(cheap_scan_bytes=0)
    with pytest.raises(tfs.ConfigError, match="count=True"):
        tfs.TFRecordStream(path, "raw", shuffle="global")
    stream = tfs.TFRecordStream(path, data.ID, shuffle="global", count=True, batch_size=4_000)
    assert sorted(data.ids(stream)) == list(range(len(PAYLOADS)))
