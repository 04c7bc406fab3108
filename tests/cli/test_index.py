import errno
import os
import shlex
import shutil
from pathlib import Path

import fsspec
import pytest

import tfrecord_stream as tfs
from tests import data
from tests.cli.running import refusal, run
from tfrecord_stream._storage.index import indexing


def statuses(*arguments):
    return [file["status"] for file in run("index", *arguments, "--json").json["files"]]


def test_an_index_has_dalis_format_and_a_compressed_file_seek_points(tmp_path):
    data.write(tmp_path / "a", [b"", b"abc"])
    data.write(tmp_path / "b", [b"x"] * 3, "gzip")
    data.write(tmp_path / "inner/c", [])
    result = run("index", tmp_path)
    assert (result.exit_code, result.stderr) == (0, "")
    assert result.stdout.startswith("Indexed 3 files: 5 records.")
    assert sorted(os.listdir(tmp_path / ".tfrecord-index")) == ["a.idx", "b.idx", "manifest.json"]
    assert (tmp_path / ".tfrecord-index/b.idx").read_bytes().startswith(b"\x89TFSEEK\n\1\0\0\0")
    assert (tmp_path / ".tfrecord-index/a.idx").read_text() == "0 16\n16 19\n"
    assert (tmp_path / "inner/.tfrecord-index/c.idx").read_text() == ""
    assert len(tfs.TFRecordStream(tmp_path, "raw")) == 5


def test_globs_and_shard_counts_name_files_and_each_is_indexed_once(tmp_path):
    for n in range(2):
        data.write(tmp_path / f"t-0000{n}-of-00002", [b""])
    assert statuses(tmp_path / "t@2", tmp_path / "t-*") == ["indexed"] * 2


def test_only_what_changed_is_indexed_again_unless_forced(tmp_path):
    paths = data.shards(tmp_path, [2, 2, 2])
    run("index", tmp_path)
    data.write(paths[0], [bytes(os.path.getsize(paths[0]) - 16)])
    os.utime(paths[0], ns=(1, 1))
    os.unlink(tmp_path / ".tfrecord-index/part-00001.idx")
    assert statuses(tmp_path) == ["indexed", "indexed", "current"]
    assert len(tfs.TFRecordStream(tmp_path, "raw")) == 5
    assert statuses(tmp_path, "--force") == ["indexed"] * 3


@pytest.mark.parametrize("compression", ["none", "gzip"])
def test_a_damaged_file_fails_loses_its_old_index_and_stops_no_other(tmp_path, compression):
    paths = data.shards(tmp_path, [3, 3])
    run("index", paths[0])
    data.write(paths[0], [b"abc"] * 3, compression)
    os.truncate(paths[0], os.path.getsize(paths[0]) - 2)
    result = run("index", tmp_path)
    assert result.exit_code == 1
    assert f"{paths[0]}, record" in result.stderr
    folder = tmp_path / ".tfrecord-index"
    assert sorted(os.listdir(folder)) == ["manifest.json", "part-00001.idx"]
    assert "part-00000" not in (folder / "manifest.json").read_text()


def test_a_foreign_file_is_named_and_leaves_no_folder(tmp_path):
    (tmp_path / "page").write_text("<html>Not found</html>")
    assert "page is an HTML page" in refusal("index", tmp_path)
    assert os.listdir(tmp_path) == ["page"]


def test_a_file_that_became_compressed_loses_its_offsets(tmp_path):
    run("index", data.write(tmp_path / "a", [b"x"]))
    run("index", data.write(tmp_path / "a", [b"x"], "zlib"))
    assert (tmp_path / ".tfrecord-index/a.idx").read_bytes().startswith(b"\x89TFSEEK")
    assert run("verify", tmp_path).exit_code == 0


def test_out_leaves_the_data_folder_alone_and_the_quoted_command_repairs_it(tmp_path):
    (path,) = data.shards(tmp_path / "my data", [2])
    run("index", path, "--out", tmp_path / "out")
    assert os.listdir(tmp_path / "my data") == ["part-00000"]
    data.shards(tmp_path / "my data", [3])
    with pytest.raises(tfs.StaleIndexError) as caught:
        tfs.TFRecordStream(path, index=tmp_path / "out")
    assert (
        run(*shlex.split(str(caught.value).partition("with: tfrecord-stream ")[2])).exit_code == 0
    )
    assert len(tfs.TFRecordStream(path, index=tmp_path / "out")) == 3


def test_two_files_of_one_name_cannot_share_out(tmp_path):
    paths = [data.write(tmp_path / folder / "x", [b""]) for folder in "ab"]
    message = refusal("index", *paths, "--out", tmp_path / "out")
    assert f"{paths[0]} and {paths[1]} have the same name" in message
    assert not (tmp_path / "out").exists()


def test_a_broken_manifest_is_rebuilt_but_another_programs_is_kept(tmp_path):
    path = data.write(tmp_path / "data/a", [b""])
    for folder in ("data/.tfrecord-index", "out"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "manifest.json").write_text('{"name": "other"}')
    assert statuses(path) == ["indexed"]
    assert "--force" in refusal("index", path, "--out", tmp_path / "out")
    assert (tmp_path / "out/manifest.json").read_text() == '{"name": "other"}'


def test_a_read_only_folder_gets_the_remedy(tmp_path, monkeypatch):
    def refuse(path, **_):  # Permissions do not stop root.
        raise OSError(errno.EROFS, "Read-only file system", path)

    path = data.write(tmp_path / "a", [b""])
    monkeypatch.setattr(os, "makedirs", refuse)
    assert "(Read-only file system). Pass --out FOLDER" in refusal("index", path)


def test_an_interrupted_run_keeps_what_it_finished(tmp_path, monkeypatch, tune):
    tune(parallel_files=1)
    paths, scan = data.shards(tmp_path, [1, 1, 1]), indexing.scan

    def interrupt(open_files, info, *rest, **named):
        if info.path == paths[2]:
            raise KeyboardInterrupt
        return scan(open_files, info, *rest, **named)

    with monkeypatch.context() as patch:
        patch.setattr(indexing, "scan", interrupt)
        assert "Aborted" in refusal("index", tmp_path)
    assert statuses(tmp_path) == ["current", "current", "indexed"]


def test_urls_are_indexed_into_a_local_folder_that_can_be_uploaded(tmp_path):
    store, url = fsspec.filesystem("memory"), f"memory://{tmp_path.name}"
    for path in data.shards(tmp_path / "data", [2, 3]):
        store.pipe(f"{url}/{Path(path).name}", Path(path).read_bytes())
    shutil.rmtree(tmp_path / "data")
    assert "is a URL" in refusal("index", f"{url}/part-*", "--out", "http://127.0.0.1:9/out")
    assert "upload" in run("index", f"{url}/part-*", "--out", tmp_path / "out").stdout
    for path in (tmp_path / "out").iterdir():
        store.pipe(f"{url}/.tfrecord-index/{path.name}", path.read_bytes())
    assert (
        "2 with an index or count): 5 intact records, no" in run("verify", f"{url}/part-*").stdout
    )
