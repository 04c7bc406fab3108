"""Datasets whose offsets are too many to hold."""

import shutil
from pathlib import Path

import pytest

import tfrecord_stream as tfs
from tests.cli.running import run
from tests.data import ID, ids, write
from tfrecord_stream._storage.index import catalog
from tfrecord_stream._storage.index import offsets as loading

COUNTS = [70, 0, 1, 16, 33]
SHUFFLES = [False, True, "global"]


@pytest.fixture
def folder(tmp_path):
    numbers = iter(range(1000))
    for name, count in enumerate(COUNTS):
        records = [{"id": next(numbers), "more": bytes(n % 13 * 20)} for n in range(count)]
        write(tmp_path / f"data/part-{name}", records)
    return tmp_path / "data"


@pytest.fixture
def loads(monkeypatch):
    """The files whose offsets have been loaded whole."""
    files, load = [], catalog.Catalog._load_offsets

    def counted(self, file, open_files):
        files.append(file)
        return load(self, file, open_files)

    monkeypatch.setattr(catalog.Catalog, "_load_offsets", counted)
    return files


def orders(files, **options):
    streams = [
        tfs.TFRecordStream(files, ID, shuffle=each, threads=0, **options) for each in SHUFFLES
    ]
    indexed = tfs.IndexedDataset(files, ID, **options)
    return [*(ids(each.batch(7)) for each in streams), ids(indexed.__getitems__([3, -1, 40, 3]))]


@pytest.mark.parametrize("budget", [1, 16, 500])
@pytest.mark.parametrize("subset", [None, "[5:90]"])
@pytest.mark.parametrize("line_end", [b"\n", b"\r\n"])
def test_paging_gives_the_same_records_and_loads_no_index_whole(
    folder, backend, tune, loads, budget, subset, line_end
):
    run("index", folder)
    for index in folder.glob("*/*.idx"):
        index.write_bytes(index.read_bytes().replace(b"\n", line_end))
    expected = orders(folder, subset=subset)
    loads.clear()
    tune(offsets_bytes=budget)
    assert orders(folder, subset=subset) == expected and not loads


@pytest.mark.parametrize(
    "change",
    [
        lambda t: t.rstrip(),
        lambda t: b"\xef\xbb\xbf" + t,
        lambda t: t.replace(b" ", b"\t"),
        lambda t: t + b"\n",
    ],
)
def test_an_index_in_another_form_gives_the_same_records(folder, backend, tune, change):
    run("index", folder)
    expected = orders(folder)
    for index in folder.glob("*/*.idx"):
        index.write_bytes(change(index.read_bytes()))
    tune(offsets_bytes=16)
    assert orders(folder) == expected


@pytest.mark.parametrize("line", [0, 20, 69])
@pytest.mark.parametrize("wrong", [b"12 99", b"x y", b"0 0", b"1 " + b"9" * 30])
@pytest.mark.parametrize("shuffle", SHUFFLES)
def test_a_wrong_entry_is_named(folder, backend, tune, line, wrong, shuffle):
    run("index", folder)
    index = folder / ".tfrecord-index/part-0.idx"
    lines = index.read_bytes().split(b"\n")
    index.write_bytes(b"\n".join([*lines[:line], wrong, *lines[line + 1 :]]))
    tune(offsets_bytes=16)
    with pytest.raises(tfs.StaleIndexError, match=rf"part-0.idx .*(entry|line) {line + 1}\b"):
        list(tfs.TFRecordStream(folder, ID, shuffle=shuffle, batch_size=50))


def test_scanned_offsets_are_paged_from_the_cache_even_if_that_is_cleared(
    folder, backend, tune, loads, tmp_path, monkeypatch
):
    monkeypatch.setenv("TFRECORD_STREAM_CACHE", str(tmp_path / "cache"))
    tune(offsets_bytes=16, offsets_files=1, cached_scan_bytes=0)
    stream = tfs.TFRecordStream(folder, ID, shuffle="global", batch_size=2, threads=0)
    first = ids(stream)
    assert sorted(first) == list(range(120)) and len(loads) == len(set(loads))
    shutil.rmtree(tmp_path / "cache")
    stream.set_epoch(0)
    assert ids(stream) == first


def test_a_remote_index_is_fetched_once(folder, web, tune):
    run("index", folder)
    tune(offsets_bytes=16, offsets_files=1)
    urls = [f"{web.root}/data/{Path(path).name}" for path in sorted(folder.glob("part-*"))]
    assert orders(urls) == orders(folder)
    fetched = [r.path for r in web.requests if r.method == "GET" and r.path.endswith(".idx")]
    assert len(fetched) == len(set(fetched)) == 4


@pytest.mark.usefixtures("forked")
def test_forked_workers_share_what_they_learn_of_the_indexes(folder, tune, monkeypatch):
    run("index", folder)
    tune(offsets_bytes=16)
    stream = tfs.TFRecordStream(folder, ID, shuffle="global", batch_size=5)
    assert sorted(ids(tfs.StreamLoader(stream, num_workers=2))) == list(range(120))
    monkeypatch.setattr(loading.PagedOffsets, "add_index", None)
    assert sorted(ids(stream)) == list(range(120))
