"""Streams order, share and resume a compressed file as they do any other."""

import itertools

import numpy as np
import pytest

import tfrecord_stream as tfs
from tests import data
from tests.cli.running import run

from .files import PAYLOADS, index_of, without_points


def test_without_the_extension_a_shuffle_does_not_inflate_a_file_many_times(
    path, fetched, monkeypatch
):
    monkeypatch.setenv("TFRECORD_STREAM_BACKEND", "python")
    stream = tfs.TFRecordStream(path, data.ID, shuffle=True, shuffle_buffer=500, batch_size=500)
    fetched.clear()
    assert sorted(data.ids(stream)) == list(range(len(PAYLOADS)))
    assert sum(fetched) < 2.5 * path.stat().st_size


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
