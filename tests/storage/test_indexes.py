import json
import shlex
from pathlib import Path

import pytest

import tfrecord_stream as tfs
from tests.data import write
from tests.storage.helpers import NAME, PAYLOADS, add_to_manifest, index_text, outcome, raw
from tfrecord_stream._storage.index import offsets as loading

TEXT = index_text(PAYLOADS)


@pytest.fixture
def no_scans(monkeypatch):
    monkeypatch.setattr(loading, "scan", lambda *_: pytest.fail("the index was not used"))


@pytest.mark.parametrize(
    "content",
    [
        TEXT.replace("\n", "\r\n").encode(),
        TEXT.replace("\n", "\r").encode(),
        TEXT.replace(" ", "\t").encode(),
        TEXT.encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        ("\n" + TEXT.replace("\n", "  \n\n")).encode(),
        TEXT.rstrip().encode(),
    ],
)
def test_an_index_may_be_saved_in_any_usual_way(tmp_path, backend, no_scans, content):
    path = write(tmp_path / NAME, PAYLOADS)
    Path(f"{path}.idx").write_bytes(content)
    assert raw(path) == list(tfs.IndexedDataset(path, "raw")) == PAYLOADS


@pytest.mark.parametrize(
    "text",
    [
        "",
        "\n",
        *(TEXT[:size] for size in (1, 5, len(TEXT) // 2, len(TEXT) - 2)),
        index_text(PAYLOADS[:-1]),
        index_text([*PAYLOADS, b"more"]),
        index_text(PAYLOADS[::-1]),
        TEXT + TEXT,
        "0 " + "9" * 30,
        "-5 21\n",
        "v1.2 5\n",
        "\0\xff binary",
    ],
)
def test_an_index_that_does_not_fit_gives_the_command_that_rebuilds_it(tmp_path, backend, text):
    path = write(tmp_path / "my data", PAYLOADS)
    Path(f"{path}.idx").write_text(text, encoding="latin-1")
    got, _, error = outcome(path, on_error="skip")
    assert not got and isinstance(error, tfs.StaleIndexError)
    assert str(error).startswith(f"{path}.idx does not describe {path}:")
    assert str(error).endswith(f"tfrecord-stream index --force {shlex.quote(path)}")
    assert raw(path, count=False) == PAYLOADS


def test_an_index_that_is_wrong_between_the_checked_entries_fails_at_the_read(tmp_path, backend):
    payloads = [b"%d" % n * n for n in range(9)]
    path = write(tmp_path / NAME, payloads)
    Path(f"{path}.idx").write_text(index_text([b"", payloads[2], payloads[1], *payloads[3:]]))
    got, _, error = outcome(path, on_error="skip")
    assert got == [b""] and isinstance(error, tfs.StaleIndexError)


@pytest.mark.parametrize("name", ["a.tfrecord.idx", "a.idx", "a.index", "a.tfindex"])
def test_an_index_beside_the_data_is_found(tmp_path, no_scans, name):
    write(tmp_path / "a.tfrecord", PAYLOADS)
    (tmp_path / name).write_text(TEXT)
    assert raw(tmp_path) == PAYLOADS


@pytest.mark.parametrize(
    "index",
    [
        "kept[1]",
        "kept[1]/",
        Path("kept[1]"),
        "kept[1]/*.idx",
        "kept[1]/{}.idx",
        "paired/*",
        "paired/n-{}",
        ["paired/n-p2", Path("paired/n-p10")],
    ],
)
def test_indexes_may_be_kept_elsewhere(tmp_path, monkeypatch, no_scans, index):
    monkeypatch.chdir(tmp_path)
    Path("kept[1]").mkdir()
    Path("paired").mkdir()
    for name, payloads in [("p2", PAYLOADS), ("p10", PAYLOADS[:2])]:
        write(f"data/{name}.tfrecord", payloads)
        Path(f"kept[1]/{name}.idx").write_text(index_text(payloads))
        Path(f"paired/n-{name}").write_text(index_text(payloads))
    expected = PAYLOADS + PAYLOADS[:2]
    assert raw("data", index=index) == expected
    assert list(tfs.IndexedDataset("data", "raw", index=index)) == expected


@pytest.mark.parametrize("index", ["kept", "kept/manifest.json"])
def test_a_manifest_may_be_kept_elsewhere(tmp_path, no_scans, index):
    path = write(tmp_path / NAME, PAYLOADS, "gzip")
    add_to_manifest(path, 5, "gzip", tmp_path / "kept")
    stream = tfs.TFRecordStream(path, "raw", index=tmp_path / index)
    assert (len(stream), list(stream)) == (5, PAYLOADS)


@pytest.mark.parametrize(
    ("index", "message"),
    [
        ("kept", "has no index for .*b"),
        ("kept/{}.idx", "has no index for .*b"),
        ("kept/*", "names 1 index files, for 2 data files"),
        ("nowhere", "names 0 index files"),
        (["kept/a.idx"], "names 1 index files, for 2 data files"),
        (["kept/a.idx", "kept/b.idx"], "kept/b.idx does not exist"),
    ],
)
def test_an_index_argument_must_cover_every_file(tmp_path, monkeypatch, index, message):
    monkeypatch.chdir(tmp_path)
    files = [write("a", PAYLOADS), write("b", PAYLOADS)]
    Path("kept").mkdir()
    Path("kept/a.idx").write_text(TEXT)
    with pytest.raises(FileNotFoundError, match=message):
        raw(files, index=index)


def test_the_command_for_an_index_kept_elsewhere_writes_it_there(tmp_path):
    path = write(tmp_path / "data" / "a", PAYLOADS)
    (tmp_path / "a.idx").write_text("")
    assert str(outcome(path, index=tmp_path)[2]).endswith(f"--force {path} --out {tmp_path}")


def test_files_that_the_manifest_lacks_are_scanned(tmp_path):
    add_to_manifest(write(tmp_path / "a", PAYLOADS), 5)
    write(tmp_path / "b", [b"new"])
    stream = tfs.TFRecordStream(tmp_path, "raw")
    assert (len(stream), list(stream)) == (6, [*PAYLOADS, b"new"])


@pytest.mark.parametrize("records", [0, 4, 6])
@pytest.mark.parametrize("compression", ["none", "gzip"])
def test_a_wrong_count_is_never_believed_to_the_end(tmp_path, backend, compression, records):
    path = write(tmp_path / NAME, PAYLOADS, compression)
    add_to_manifest(path, records, compression)
    error = outcome(path, on_error="skip")[2]
    assert isinstance(error, tfs.StaleIndexError)
    assert f"it counts {records} records" in str(error)


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text[:-9],
        lambda text: "[]",
        lambda text: text.replace("tfrecord-stream manifest", "other"),
        lambda text: text.replace('"records": 5', '"records": -5'),
        lambda text: text.replace('"records": 5', '"records": "5"'),
        lambda text: text.replace('"records": 5', f'"records": {10**30}'),
        lambda text: text.replace('"none"', '"zstd"'),
    ],
)
def test_a_broken_manifest_says_how_to_rebuild_it(tmp_path, change):
    manifest = add_to_manifest(write(tmp_path / NAME, PAYLOADS), 5)
    manifest.write_text(change(manifest.read_text()))
    with pytest.raises(tfs.StaleIndexError, match=r"manifest\.json is not a valid.*index --force"):
        raw(tmp_path)


def test_a_newer_manifest_asks_for_an_upgrade(tmp_path):
    manifest = add_to_manifest(write(tmp_path / NAME, PAYLOADS), 5)
    manifest.write_text(json.dumps({**json.loads(manifest.read_text()), "version": 2}))
    with pytest.raises(tfs.TFRecordError, match=r"has version 2.*Upgrade"):
        raw(tmp_path)
