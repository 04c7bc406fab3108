"""Paths as Windows spells them, and names that are not ASCII."""

import json
import os
from pathlib import Path

import pyarrow as pa
import pytest
from PIL import Image

import tfrecord_stream as tfs
from tests.cli.running import run
from tests.data import ID, ids, shards
from tfrecord_stream import arrow
from tfrecord_stream._storage.discovery.globs import has_wildcard
from tfrecord_stream._storage.io.filesystem import FileSystem
from tfrecord_stream._storage.io.local import LocalSource
from tfrecord_stream._storage.io.names import join, split

from .marks import only_on_windows


def write_shards(prefix, **options):
    with tfs.ShardWriter(prefix, max_records=2, **options) as writer:
        for n in range(6):
            writer.write({"id": n})
    return writer


@pytest.mark.parametrize("shuffle", [False, "global"])
def test_names_in_any_script_are_written_indexed_and_read(tmp_path, backend, tune, shuffle):
    tune(offsets_bytes=16)  # The native code then opens the indexes by name.
    write_shards(tmp_path / "données 🙂" / "训练")
    manifest = (tmp_path / "données 🙂/.tfrecord-index/manifest.json").read_bytes()
    assert list(json.loads(manifest)["files"]) == [f"训练-0000{n}-of-00003" for n in range(3)]
    for files in "données 🙂", "donn*/训*", "données 🙂/训练@3":
        assert sorted(ids(tfs.TFRecordStream(tmp_path / files, shuffle=shuffle))) == list(range(6))


@only_on_windows
@pytest.mark.parametrize(
    "spelling",
    [
        r"{top}\data",
        "{top}\\data\\",
        r"{top}\data\a-*",
        r"{top}/data\a@3",
        r"{top}\data\a@*",
        r"{top}\d?ta\..\data\a-0000{{0..2}}-of-00003",
        r"{top}\**\a-*",
        r"{top}\*\a-*",
        r"{lower}\DATA\a-*",
        r"\\?\{top}\data\a-*",
        r"{driveless}\data\a-*",
        r"{drive}data\a-*",
        r"data\a-*",
        r".\data",
        r"~\data\a-*",
        "{url}/data/a-*",
        "file://{top}\\data",
    ],
)
def test_every_spelling_of_a_path_gives_the_same_records(tmp_path, monkeypatch, spelling):
    write_shards(tmp_path / "data/a")
    monkeypatch.chdir(top := os.fspath(tmp_path))
    monkeypatch.setenv("USERPROFILE", top)
    parts = {"lower": top.lower(), "drive": top[:2], "driveless": top[2:]}
    files = spelling.format(top=top, url=Path(top).as_uri(), **parts)
    assert ids(tfs.TFRecordStream(files, ID)) == list(range(6))


@only_on_windows
@pytest.mark.parametrize(
    ("given", "absolute"),
    [
        (r"\\host\share\a\..\b", "//host/share/b"),
        (r"\\?\UNC\host\share\b", "//host/share/b"),
        ("file://host/share/a%20b", "//host/share/a b"),
        ("file:////host/share/b", "//host/share/b"),
        ("file://localhost/D:/b", "D:/b"),
        ("D:\\", "D:/"),
    ],
)
def test_shares_and_urls_become_plain_paths(given, absolute):
    assert LocalSource.absolute(given) == absolute
    assert not has_wildcard(given)


@only_on_windows
def test_the_top_of_a_drive_is_not_taken_for_its_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    drive, top, *rest = str(tmp_path).split("/")
    shards(tmp_path, [2])
    assert split(f"{drive}/{top}") == (drive, top) and join(drive, top) == f"{drive}/{top}"
    assert top in FileSystem().names(drive)
    assert ids(tfs.TFRecordStream("\\".join([drive, f"{top[:-1]}?", *rest]), ID)) == [0, 1]


@only_on_windows
@pytest.mark.parametrize("index", [r"kept\in", r"kept\in\{}.idx", r"kept\in\*.idx"])
def test_indexes_are_found_through_backslashes(tmp_path, monkeypatch, index):
    monkeypatch.chdir(tmp_path)
    write_shards(r"data\a")
    os.renames(r"data\.tfrecord-index", r"kept\in")
    assert tfs.IndexedDataset("data", index=index)[5]["id"] == 5


@only_on_windows
def test_a_glob_without_a_match_says_so(tmp_path):
    for files in r"a-*", r"none\a-*", r"n*\a-*", r"n*\a@*":
        with pytest.raises(FileNotFoundError, match=r"No data file matches|matches no shard"):
            tfs.TFRecordStream(f"{os.fspath(tmp_path)}\\{files}", ID)


@only_on_windows
@pytest.mark.parametrize("writer", [tfs.TFRecordWriter, tfs.ShardWriter])
def test_a_name_that_windows_does_not_allow_is_refused_at_once(tmp_path, writer):
    with pytest.raises(ValueError, match=r"run-12:30 has a character.*such as run-12_30"):
        writer(f"{tmp_path}/run-12:30")
    with pytest.raises((ValueError, IsADirectoryError), match="folder"):
        writer(f"{tmp_path}\\new\\")
    assert os.listdir(tmp_path) == []


def test_a_url_is_written_with_slashes_and_any_name(tmp_path):
    folder = f"memory://{tmp_path.name}/deep"
    write_shards(f"{folder}/run-12:30")
    with tfs.ShardWriter(f"{folder}/run-12:30", overwrite=True) as writer:
        writer.write({"id": 7})
    assert ids(tfs.TFRecordStream(folder)) == [7]


@only_on_windows
def test_a_remedy_is_quoted_for_the_command_prompt(tmp_path):
    (path,) = shards(tmp_path / "my data", [2])
    Path(f"{path}.idx").write_bytes(b"0 1\r\n")
    with pytest.raises(tfs.StaleIndexError, match=r'index --force "[^"]+/my data/part-00000"'):
        tfs.IndexedDataset(path, ID)[0]


def test_a_table_is_compressed_into_shards_and_read_back(tmp_path):
    table = pa.table({"id": range(3000), "text": [f"é{n}" * 100 for n in range(3000)]})
    with tfs.ShardWriter(tmp_path / "表", max_records=2000, compression="gzip") as writer:
        writer.write_batch(table)
    read = pa.table(arrow.read(tmp_path, {"id": "int", "text": "byte"})).to_pydict()
    assert read["id"] == list(range(3000))
    assert [each.decode() for each in read["text"]] == table["text"].to_pylist()


def test_a_converted_image_is_named_with_slashes(tmp_path):
    (tmp_path / "in/chat/été").mkdir(parents=True)
    Image.new("RGB", (8, 8)).save(tmp_path / "in/chat/été/a.jpg")
    assert run("convert", os.fspath(tmp_path / "in"), tmp_path / "out").exit_code == 0
    (record,) = tfs.TFRecordStream(tmp_path / "out")
    assert record["image/filename"] == "été/a.jpg".encode()
