import bisect
import gzip
import random
import warnings
import zlib
from pathlib import Path

import pytest
from torch.utils.data import DataLoader

import tfrecord_stream as tfs
from tests.data import COMPRESSORS, ID, batches, example, frame, ids, shards, write
from tests.storage.helpers import (
    COMPRESSED_WAYS,
    KINDS,
    NAME,
    PAYLOADS,
    PLAIN_WAYS,
    bounds,
    outcome,
    publish,
    raw,
)

pytestmark = pytest.mark.filterwarnings("ignore:Skipped", "ignore:.*have damage")
BOUNDS = bounds(PAYLOADS)
NESTED = frame(b"inner one") + frame(b"inner two")


@pytest.fixture(autouse=True)
def small_tasks(tune):
    """An uncounted pass over a tiny file otherwise spends its time on empty steps."""
    tune(task_records=64)


def replace(path, data):
    """Overwriting a file makes ext4 wait for the disk, which would be most of the time here."""
    Path(path).unlink(missing_ok=True)
    Path(path).write_bytes(data)


def flip(path, offset, bit=0):
    data = bytearray(Path(path).read_bytes())
    data[offset] ^= 1 << bit
    replace(path, data)


def is_harmless(path):
    """Some bits mean nothing, as in gzip's time stamp or the choice between equal matches."""
    try:
        zlib.decompress(path.read_bytes(), 47)
    except zlib.error:
        return False
    return True


def without(payloads, record):
    return payloads[:record] + payloads[record + 1 :]


def assert_names_record(error, path, record, offset):
    assert isinstance(error, tfs.CorruptRecordError), error
    assert f"{path}, record {record} at byte {offset:,}:" in str(error)


@pytest.mark.parametrize("way", PLAIN_WAYS)
def test_a_flipped_bit_at_any_byte_costs_exactly_its_record(tmp_path, backend, way):
    path = write(tmp_path / NAME, PAYLOADS)
    options = publish(path, PAYLOADS, way)
    for offset in range(BOUNDS[-1]):
        record = bisect.bisect_right(BOUNDS, offset) - 1
        flip(path, offset, offset % 8)
        got, _, error = outcome(path, **options)
        assert got == PAYLOADS[:record], offset
        assert_names_record(error, path, record, BOUNDS[record])
        assert outcome(path, on_error="skip", **options) == (without(PAYLOADS, record), 1, None)
        flip(path, offset, offset % 8)


@pytest.mark.parametrize("way", ["scan", "uncounted", "tfds"])
def test_a_cut_at_any_byte_keeps_the_records_before_it(tmp_path, backend, way):
    path = Path(write(tmp_path / NAME, PAYLOADS))
    options, whole = publish(path, PAYLOADS, way), path.read_bytes()
    for size in range(len(whole)):
        record = bisect.bisect_right(BOUNDS, size) - 1
        replace(path, whole[:size])
        got, _, error = outcome(path, **options)
        if size in BOUNDS and way == "tfds":
            assert isinstance(error, tfs.StaleIndexError)
            assert f"counts 5 records, but the file holds {record}" in str(error)
        elif size in BOUNDS:  # Without a count, nothing tells this from a shorter file.
            assert (got, error) == (PAYLOADS[:record], None)
        else:
            assert got == PAYLOADS[:record]
            assert_names_record(error, path, record, BOUNDS[record])
            lost = len(PAYLOADS) - record if way == "tfds" else 1
            assert outcome(path, on_error="skip", **options) == (PAYLOADS[:record], lost, None)


@pytest.mark.parametrize(
    ("compression", "way"), [kind for kind in KINDS if kind[1] not in ("scan", "uncounted", "tfds")]
)
def test_a_cut_after_indexing_is_a_stale_index_even_when_skipping(tmp_path, compression, way):
    path = Path(write(tmp_path / NAME, PAYLOADS, compression))
    options, whole = publish(path, PAYLOADS, way, compression), path.read_bytes()
    for size in range(len(whole)):
        replace(path, whole[:size])
        got, _, error = outcome(path, on_error="skip", **options)
        assert not got
        assert isinstance(error, tfs.StaleIndexError), size
        assert "tfrecord-stream index --force" in str(error)


@pytest.mark.parametrize("way", COMPRESSED_WAYS)
@pytest.mark.parametrize("compression", ["gzip", "zlib"])
def test_a_flipped_bit_in_compressed_data_never_passes_unseen(tmp_path, backend, compression, way):
    path = Path(write(tmp_path / NAME, PAYLOADS, compression))
    options, whole = publish(path, PAYLOADS, way, compression), path.read_bytes()
    for offset in range(len(whole)):
        replace(path, whole)
        flip(path, offset, offset % 8)
        if not is_harmless(path):
            got, _, error = outcome(path, **options)
            assert got == PAYLOADS[: len(got)]
            assert isinstance(error, tfs.CorruptRecordError), (offset, error)
            assert f"{path}, record {len(got)} at byte" in str(error)
            kept, skipped, error = outcome(path, on_error="skip", **options)
            assert (error, kept) == (None, [each for each in PAYLOADS if each in kept])
            assert skipped == len(PAYLOADS) - len(kept) if way == "manifest" else skipped >= 1
        else:
            assert raw(path, **options) == PAYLOADS


@pytest.mark.parametrize("count", [True, False])
@pytest.mark.parametrize("compression", ["gzip", "zlib"])
def test_a_compressed_file_cut_at_any_byte_gives_what_inflates(
    tmp_path, backend, compression, count
):
    path = Path(write(tmp_path / NAME, PAYLOADS, compression))
    whole = path.read_bytes()
    for size in range(1, len(whole)):
        replace(path, whole[:size])
        inflated = zlib.decompressobj(31 if compression == "gzip" else 15).decompress(whole[:size])
        record = bisect.bisect_right(BOUNDS, len(inflated)) - 1
        got, _, error = outcome(path, count=count)
        assert got == PAYLOADS[:record]
        assert_names_record(error, path, record, BOUNDS[record])
        assert outcome(path, count=count, on_error="skip") == (PAYLOADS[:record], 1, None)


@pytest.mark.parametrize("compression", ["gzip", "zlib"])
def test_a_scan_and_a_pass_agree_on_where_large_compressed_data_breaks(tmp_path, compression):
    chance = random.Random(0)
    payloads = [b"%d " % n * chance.randrange(60) for n in range(1500)]
    path = Path(write(tmp_path / NAME, payloads, compression))
    whole = path.read_bytes()
    for offset in chance.sample(range(20, len(whole)), 3):
        replace(path, whole)
        flip(path, offset, offset % 8)
        skipping = {"on_error": "skip", "max_errors": 10_000}
        kept, skipped, error = outcome(path, **skipping)
        assert error is None and set(kept) <= set(payloads)
        assert (skipped, kept) == (0, payloads) if is_harmless(path) else skipped
        for count in (True, False):
            shuffled = outcome(path, count=count, shuffle=True, shuffle_buffer=300, **skipping)
            assert (sorted(shuffled[0]), *shuffled[1:]) == (sorted(kept), skipped, None)


@pytest.mark.parametrize("padding", [1, 12, 16, 5000])
@pytest.mark.parametrize(("compression", "way"), [kind for kind in KINDS if "index" not in kind[1]])
def test_zero_padding_is_damage(tmp_path, backend, compression, way, padding):
    path = Path(write(tmp_path / NAME, PAYLOADS, compression))
    replace(path, path.read_bytes() + bytes(padding))
    options = publish(path, PAYLOADS, way, compression)
    # A published count leaves no position for the padding, so the last record stands for it.
    kept = PAYLOADS if way in ("scan", "uncounted") else PAYLOADS[:-1]
    got, _, error = outcome(path, **options)
    assert got == kept
    assert_names_record(error, path, len(kept), BOUNDS[len(kept)])
    assert outcome(path, on_error="skip", **options) == (kept, 1, None)


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("way", PLAIN_WAYS)
def test_reading_resumes_after_a_wiped_stretch(tmp_path, backend, way, shuffle):
    path = Path(write(tmp_path / NAME, PAYLOADS))
    options, data = publish(path, PAYLOADS, way), bytearray(path.read_bytes())
    data[BOUNDS[1] : BOUNDS[3] + 14] = bytes(BOUNDS[3] + 14 - BOUNDS[1])
    replace(path, data)
    got, skipped, error = outcome(path, on_error="skip", shuffle=shuffle, **options)
    assert (sorted(got), error) == (sorted([PAYLOADS[0], PAYLOADS[4]]), None)
    assert skipped == (1 if way in ("scan", "uncounted") else 3)


@pytest.mark.parametrize("way", PLAIN_WAYS)
@pytest.mark.parametrize("outer", [NESTED, example({"a": NESTED, "b": NESTED, "c": 1})])
@pytest.mark.parametrize("place", [0, 1, 2])
def test_frames_inside_a_payload_are_not_taken_for_records(tmp_path, backend, way, outer, place):
    payloads = [b"one", b"two"]
    payloads.insert(place, outer)
    path = Path(write(tmp_path / NAME, payloads))
    options, whole = publish(path, payloads, way), path.read_bytes()
    assert raw(path, **options) == payloads
    start = bounds(payloads)[place]
    header = whole[start : start + 12]
    flipped = [bytes([*header[:n], header[n] ^ 4, *header[n + 1 :]]) for n in (0, 5, 9)]
    for broken in [*flipped, bytes(12), b"\xa5" * 12, header[:8] + bytes(4)]:
        replace(path, whole[:start] + broken + whole[start + 12 :])
        assert outcome(path, on_error="skip", **options) == ([b"one", b"two"], 1, None), broken


@pytest.mark.parametrize("count", [True, False])
def test_a_cut_payload_of_frames_gives_none_of_them(tmp_path, backend, count):
    path = tmp_path / NAME
    replace(path, (frame(b"one") + frame(NESTED))[:-4])
    assert outcome(path, count=count, on_error="skip") == ([b"one"], 1, None)


@pytest.mark.parametrize("length", [35_615, 559_903, 40_056, 376])
def test_a_damaged_length_that_looks_compressed_costs_one_record(tmp_path, length):
    path = write(tmp_path / NAME, [bytes(length), b"next"])
    for offset in (6, 9):
        flip(path, offset)
        assert outcome(path, on_error="skip") == ([b"next"], 1, None)
        flip(path, offset)


@pytest.mark.parametrize("way", COMPRESSED_WAYS)
def test_a_bad_payload_inside_whole_gzip_data_costs_one_record(tmp_path, backend, way):
    path = Path(write(tmp_path / NAME, PAYLOADS))
    flip(path, BOUNDS[2] + 13)
    replace(path, gzip.compress(path.read_bytes()))
    options = publish(path, PAYLOADS, way, "gzip")
    assert outcome(path, on_error="skip", **options) == (without(PAYLOADS, 2), 1, None)


def test_a_scan_warns_of_damage_and_counts_it_as_one_record(tmp_path):
    path = write(tmp_path / NAME, PAYLOADS)
    flip(path, BOUNDS[2])
    with pytest.warns(UserWarning, match=r"1 of the 1 files have damage.*record 2 at byte 37"):
        stream = tfs.TFRecordStream(path, "raw")
    assert len(stream) == 5


def test_random_access_fails_only_at_the_damaged_record(tmp_path, backend):
    path = write(tmp_path / NAME, PAYLOADS)
    flip(path, BOUNDS[2])
    dataset = tfs.IndexedDataset(path, "raw")
    assert dataset.__getitems__([4, 0, 3, 1]) == [PAYLOADS[n] for n in (4, 0, 3, 1)]
    with pytest.raises(tfs.CorruptRecordError, match="record 2 at byte 37"):
        dataset.__getitems__([1, 2, 3])


def damaged_shards(folder, compression):
    """Four files of 10 records, which lose the ids 3, 10 and 38."""
    paths = [Path(path) for path in shards(folder, [10] * 4)]
    size = len(frame(example({"id": 1})))
    for file, record in [(0, 3), (1, 0), (3, 8)]:
        flip(paths[file], record * size + 14)
    for path in paths:
        replace(path, COMPRESSORS[compression](path.read_bytes()))
    return sorted(set(range(40)) - {3, 10, 38})


@pytest.mark.parametrize("batch_size", [1, 3])
@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("compression", ["none", "gzip"])
def test_ranks_stay_in_step_when_skipping(tmp_path, backend, compression, shuffle, batch_size):
    survivors = damaged_shards(tmp_path, compression)
    last = tmp_path / "part-00003"
    last.write_bytes(last.read_bytes() + b"\0" * 7)
    options = {"batch_size": batch_size, "shuffle": shuffle, "on_error": "skip", "world_size": 3}
    streams = [tfs.TFRecordStream(tmp_path, ID, rank=rank, **options) for rank in range(3)]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "This epoch repeats")
        steps = [batches(stream) for stream in streams]
    assert [len(each) for each in steps] == [len(streams[0])] * 3
    assert all(batch for each in steps for batch in each)
    assert sorted({n for each in steps for batch in each for n in batch}) == survivors
    assert sum(stream.skipped for stream in streams) == 4


@pytest.mark.parametrize("count", [True, False])
@pytest.mark.parametrize("compression", ["none", "gzip"])
def test_losses_in_workers_are_counted_in_the_training_process(tmp_path, compression, count):
    survivors = damaged_shards(tmp_path, compression)
    stream = tfs.TFRecordStream(tmp_path, ID, batch_size=4, on_error="skip", count=count)
    assert sorted(ids(tfs.StreamLoader(stream, num_workers=2))) == survivors
    assert stream.skipped == 3


def test_the_error_keeps_its_type_and_place_through_a_worker(tmp_path, backend):
    damaged_shards(tmp_path, "none")
    stream = tfs.TFRecordStream(tmp_path / "part-00000", ID, batch_size=2)
    loader = iter(DataLoader(stream, batch_size=None, num_workers=1))
    assert ids([next(loader)]) == [0, 1]
    with pytest.raises(tfs.CorruptRecordError, match=r"part-00000, record 3 at byte \d+: the pay"):
        next(loader)
    assert not list(loader)


@pytest.mark.parametrize("count", [True, False])
def test_max_errors_ends_the_pass_at_the_next_loss(tmp_path, backend, count):
    damaged_shards(tmp_path, "none")
    assert outcome(tmp_path, count=count, on_error="skip", max_errors=3)[1:] == (3, None)
    got, skipped, error = outcome(tmp_path, count=count, on_error="skip", max_errors=2)
    assert (len(got), skipped) == (36, 2)
    assert isinstance(error, tfs.CorruptRecordError)
    assert "part-00003, record 8" in str(error) and "raise max_errors" in str(error)
