"""Damage to a compressed file, or to its seek points."""

import gzip
import random
from pathlib import Path

import pytest

import tfrecord_stream as tfs
from tests import data
from tests.cli.running import run

from .files import CONTENT, PAYLOADS, index_of, read_backwards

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
