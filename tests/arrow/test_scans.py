"""Scanning: by other libraries, twice, in part, and in bounded memory."""

import gc
import os
import threading

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import tfrecord_stream as tfs
from tests.data import ID, example, flip, frame, shards, write
from tests.processes import python
from tfrecord_stream import arrow

ROWS = [
    {"id": n, "name": b"n%d" % n if n % 3 else None, "tags": [n] * (n % 4) or None}
    for n in range(500)
]
CONSUMERS = {
    "pyarrow": lambda reader: pa.table(reader).to_pylist(),
    "iteration": lambda reader: [row for batch in reader for row in batch.to_pylist()],
    "pandas": lambda reader: pa.table(pd.DataFrame.from_arrow(reader)).to_pylist(),
    "polars": lambda reader: pl.DataFrame(reader).to_dicts(),
    "duckdb": lambda reader: pa.table(duckdb.sql("FROM reader ORDER BY id")).to_pylist(),
}


@pytest.fixture
def reader(tmp_path):
    return arrow.read(
        [write(tmp_path / f"{n}", ROWS[n : n + 100]) for n in range(0, 500, 100)], batch_size=64
    )


@pytest.mark.parametrize("consumer", CONSUMERS)
def test_each_scan_gives_every_row(reader, consumer):
    assert CONSUMERS[consumer](reader) == CONSUMERS[consumer](reader) == ROWS


def test_one_query_may_scan_it_twice_at_once(reader):
    query = "SELECT count(*), count(b.name) FROM reader a JOIN reader b ON a.id = b.id + 1"
    assert duckdb.sql(query).fetchall() == [(499, 332)]


@pytest.mark.parametrize("compression", ["none", "gzip"])
@pytest.mark.parametrize("threads", [0, 3])
def test_rows_come_in_file_order_in_full_batches(tmp_path, tune, compression, threads):
    tune(window_records=16)
    paths = shards(tmp_path, [50, 0, 1, 70], compression)
    found = list(arrow.read(paths, batch_size=50, threads=threads))
    assert list(map(len, found)) == [50, 50, 21]
    assert pa.Table.from_batches(found)["id"].to_pylist() == list(range(121))
    part = arrow.read(paths, subset="[45:60]", threads=threads).to_table()
    assert part["id"].to_pylist() == list(range(45, 60))


def test_files_without_records_give_an_empty_table(tmp_path):
    path = write(tmp_path / "data", [])
    assert arrow.read(path, ID).to_table() == pa.table({"id": pa.array([], pa.int64())})
    assert arrow.read(path).to_table().shape == (0, 0)


def test_damage_is_raised_with_its_place_or_skipped(tmp_path):
    (path,) = shards(tmp_path, [100])
    for record in (10, 70):
        flip(path, record * len(frame(example({"id": 0}))) + 14)
    with pytest.raises(tfs.CorruptRecordError, match="record 10 at"):
        arrow.read(path).to_table()
    with pytest.raises(duckdb.Error, match="record 10 at"):
        duckdb.from_arrow(arrow.read(path)).fetchall()
    with pytest.warns(UserWarning, match="Skipped") as warnings:
        table = arrow.read(path, on_error="skip", batch_size=32).to_table()
    assert len(warnings) == 2
    assert table["id"].to_pylist() == [n for n in range(100) if n not in (10, 70)]
    with pytest.warns(UserWarning), pytest.raises(tfs.CorruptRecordError, match="max_errors"):
        arrow.read(path, on_error="skip", max_errors=1).to_table()


def test_weights_are_refused(tmp_path):
    with pytest.raises(TypeError, match="no weights"):
        arrow.read(dict.fromkeys(shards(tmp_path, [1, 1]), 1))


def test_a_scan_that_is_dropped_leaves_no_thread(reader):
    before = set(threading.enumerate())
    stream = pa.RecordBatchReader.from_stream(reader)
    assert len(stream.read_next_batch()) == 64 and set(threading.enumerate()) - before
    del stream
    gc.collect()
    assert not [each for each in set(threading.enumerate()) - before if each.is_alive()]


def test_a_process_ends_in_the_middle_of_scans_and_never_imports_torch(tmp_path):
    source = """
        import sys, duckdb, pyarrow
        from tfrecord_stream import arrow
        rows = arrow.read(sys.argv[1], batch_size=10)
        print(duckdb.sql("SELECT id FROM rows LIMIT 1").fetchall(), "torch" in sys.modules)
        unfinished = pyarrow.RecordBatchReader.from_stream(rows)
        unfinished.read_next_batch()
        """
    assert python(source, shards(tmp_path, [20_000])[0]).stdout.split() == ["[(0,)]", "False"]


def test_without_pyarrow_the_import_says_what_to_install():
    source = """
        import sys
        sys.modules["pyarrow"] = None
        try:
            import tfrecord_stream.arrow
        except ImportError as error:
            print(error)
        """
    assert 'pip install "pyarrow' in python(source).stdout


def test_memory_stays_bounded_over_two_gigabytes(tmp_path):
    (path,) = shards(tmp_path, [20_000], padding=1000)
    for n in range(100):
        os.link(path, f"{path}-copy{n}")
    source = """
        import sys, psutil
        from tfrecord_stream import arrow
        reader, memory = arrow.read(sys.argv[1], threads=2), psutil.Process().memory_info
        before, sizes = memory().rss, [(len(batch), memory().rss) for batch in reader]
        print(sum(rows for rows, _ in sizes), (max(rss for _, rss in sizes) - before) >> 20)
        """
    rows, megabytes = map(int, python(source, tmp_path).stdout.split())
    assert rows == 2_020_000 and megabytes < 300
