"""`repr`, `StreamLoader.stats()` and the debug log."""

import logging
import os
import shutil
import time

import pytest

import tfrecord_stream as tfs
from tests.data import ID, shards


def slow(batch):
    time.sleep(0.01)
    return batch


def test_repr_shows_files_changed_options_steps_and_place_without_touching_a_file(tmp_path):
    paths = shards(tmp_path / "data", [1000, 200])
    stream = tfs.TFRecordStream(paths, ID, shuffle=True).map(dict).batch(8).map(slow, batched=True)
    loader, indexed = tfs.StreamLoader(stream), tfs.IndexedDataset(paths, ID)
    uncounted = tfs.TFRecordStream(paths[0], "raw", count=False)
    loader.set_epoch(2)
    next(iter(loader))
    shutil.rmtree(tmp_path / "data")
    files = f"{paths[0]!r} and 1 more, 1,200 records"
    assert repr(stream) == (
        f"TFRecordStream({files}, features=['id'], shuffle=True).map(dict).batch(8).map(slow)"
    )
    assert repr(loader) == f"StreamLoader({stream!r}, num_workers=0) at epoch 2, step 1"
    assert repr(indexed) == f"IndexedDataset({files})"
    assert repr(uncounted) == (
        f"TFRecordStream({paths[0]!r}, not counted, features='raw', count=False)"
    )


@pytest.mark.parametrize(
    ("workers", "options"),
    [(0, {}), (2, {}), (0, {"shuffle": True}), (2, {"count": False})],
)
def test_stats_add_up_over_passes_and_workers(tmp_path, workers, options):
    paths = shards(tmp_path, [8, 6])
    stream = tfs.TFRecordStream(paths, ID, **options).batch(4).map(slow, batched=True)
    loader = tfs.StreamLoader(stream, num_workers=workers)
    assert not any(loader.stats().values())
    items = len([*loader, *loader])
    stats = loader.stats()
    assert (stats["items"], stats["rows"]) == (items, 28)
    assert stats["bytes"] == 2 * sum(map(os.path.getsize, paths))
    assert stats["step_seconds"].keys() == {"parse", "step 2, map(slow)", *["read"] * bool(options)}
    assert stats["step_seconds"]["step 2, map(slow)"] >= 0.01 * items
    assert stats["wait_seconds"] >= (0.01 if workers else 0.01 * items)


@pytest.mark.parametrize(
    ("compression", "options", "parts"),
    [
        ("none", {}, ["count mode offsets", "by offsets"]),
        ("gzip", {"shuffle": True, "shuffle_buffer": 5}, ["mode offsets", "of 5 ", "in windows"]),
        ("gzip", {"count": False, "lanes": 2}, ["count mode none", "lanes [0, 1] of 2"]),
    ],
)
def test_each_pass_logs_how_it_reads(tmp_path, caplog, compression, options, parts):
    stream = tfs.TFRecordStream(shards(tmp_path, [9, 9], compression), ID, threads=3, **options)
    with caplog.at_level(logging.DEBUG, "tfrecord_stream"):
        list(stream)
    (record,) = [each for each in caplog.records if "count mode" in each.message]
    assert record.levelno == logging.DEBUG
    assert [part for part in [*parts, "3 threads"] if part not in record.message] == []


@pytest.mark.parametrize(("multiple", "reading"), [(1, "by offsets"), (2, "in windows")])
def test_windows_of_tiny_records_take_more_than_their_bytes(
    tmp_path, caplog, tune, multiple, reading
):
    (path,) = shards(tmp_path, [8000])
    # A window for each of the lanes holds half of the file's records.
    tune(windows_bytes=multiple * os.path.getsize(path))
    stream = tfs.TFRecordStream(path, ID, shuffle=True, shuffle_buffer=500, lanes=8)
    with caplog.at_level(logging.DEBUG, "tfrecord_stream"):
        next(iter(stream))
    assert f"reading {reading}" in caplog.text
