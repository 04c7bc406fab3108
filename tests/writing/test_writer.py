import errno
import gc
import gzip
import os
import pickle
import subprocess
import sys
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tfrecord_stream as tfs
from tests import data
from tests.cli.running import run
from tests.platforms.marks import needs_fork, needs_limits

WRITERS = pytest.mark.parametrize("kind", [tfs.TFRecordWriter, tfs.ShardWriter])


@pytest.mark.parametrize(
    ("name", "compression", "inflate"),
    [
        ("a", "auto", bytes),
        ("a.gz", "auto", gzip.decompress),
        ("a.gz", None, bytes),
        ("a", "GZIP", gzip.decompress),
        ("a", "zlib", zlib.decompress),
    ],
)
def test_the_file_holds_exactly_the_frames(tmp_path, backend, name, compression, inflate):
    large = np.random.default_rng(0).bytes(600_000)
    with tfs.TFRecordWriter(tmp_path / "new" / name, compression=compression) as writer:
        for record in ({"id": 1}, b"", large, {"id": 2}):
            writer.write(record)
    payloads = [data.example({"id": 1}), b"", large, data.example({"id": 2})]
    assert inflate((tmp_path / "new" / name).read_bytes()) == b"".join(map(data.frame, payloads))
    assert os.listdir(tmp_path / "new") == [name]


@WRITERS
def test_a_refused_record_is_named_and_the_writer_goes_on(tmp_path, kind):
    with kind(tmp_path / "a") as writer:
        writer.write({"id": 0})
        with pytest.raises(ValueError, match=r"/a, record 1: 'id' holds an integer outside"):
            writer.write({"id": 2**70})
        with pytest.raises(TypeError, match="no record"):
            writer.write("text")
        writer.write({"id": 1})
    assert data.ids(tfs.TFRecordStream(tmp_path, data.ID)) == [0, 1]


@WRITERS
def test_an_exception_leaves_nothing(tmp_path, kind):
    with pytest.raises(KeyError), kind(tmp_path / "a") as writer:
        writer.write(bytes(1 << 20))
        raise KeyError
    assert os.listdir(tmp_path) == []


@WRITERS
def test_a_killed_process_leaves_no_visible_file(tmp_path, kind):
    program = (
        f"import os, sys, tfrecord_stream as tfs\nwriter = tfs.{kind.__name__}(sys.argv[1])\n"
        "writer.write(bytes(1 << 20))\nos._exit(7 + ('torch' in sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", program, tmp_path / "a"]).returncode == 7
    assert [name[0] for name in os.listdir(tmp_path)] == ["."]


@needs_limits
@WRITERS
def test_a_failed_write_discards_the_file_even_if_the_error_is_caught(tmp_path, kind):
    import resource

    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    writer = kind(tmp_path / "a")
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 24, limits[1]))
    try:
        with pytest.raises(OSError, match="/a cannot be written") as caught:
            writer.write(bytes(1 << 25))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert caught.value.errno == errno.EFBIG
    with pytest.raises(ValueError, match="discarded"):
        writer.close()
    assert os.listdir(tmp_path) == []


@WRITERS
def test_a_writer_that_is_never_closed_warns_and_cleans_up(tmp_path, kind):
    with pytest.warns(RuntimeWarning, match="never closed"):
        kind(tmp_path / "a").write({"id": 1})
        gc.collect()
    assert os.listdir(tmp_path) == []


@WRITERS
def test_a_closed_writer_closes_again_but_takes_no_record(tmp_path, kind):
    with kind(tmp_path / "a") as writer:
        writer.close()
    with pytest.raises(ValueError, match="is closed"):
        writer.write({"id": 1})
    with pytest.raises(TypeError, match="each process"):
        pickle.dumps(writer)
    assert list(tfs.TFRecordStream(tmp_path)) == []


@WRITERS
def test_nothing_is_overwritten_unasked_even_in_a_race(tmp_path, kind):
    slower = kind(tmp_path / "a")
    with kind(tmp_path / "a") as writer:
        writer.write({"id": 1})
    with pytest.raises(FileExistsError, match="overwrite=True"):
        kind(tmp_path / "a")
    with pytest.raises(FileExistsError, match="by another writer"):
        slower.close()
    assert data.ids(tfs.TFRecordStream(tmp_path, data.ID)) == [1]


@WRITERS
def test_threads_can_share_a_writer(tmp_path, kind):
    with kind(tmp_path / "a") as writer, ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: writer.write({"id": n, "pad": bytes(9000)}), range(400)))
    assert sorted(data.ids(tfs.TFRecordStream(tmp_path, data.ID))) == list(range(400))


@WRITERS
def test_bad_arguments_are_refused_before_anything_is_made(tmp_path, kind):
    with pytest.raises(ValueError, match="is a URL"):
        kind("http://127.0.0.1:9/bucket/a")
    with pytest.raises(ValueError, match="'zstd' is unknown"):
        kind(tmp_path / "new" / "a", compression="zstd")
    with pytest.raises((ValueError, IsADirectoryError), match="is a folder"):
        kind(f"{tmp_path}/new/")
    assert os.listdir(tmp_path) == []


def test_overwriting_removes_an_index_that_the_size_would_not_expose(tmp_path):
    path = data.write(tmp_path / "a", [bytes(16)] * 2)
    run("index", path)
    with tfs.TFRecordWriter(path, overwrite=True) as writer:
        writer.write(bytes(48))
    assert list(tfs.TFRecordStream(path, "raw")) == [bytes(48)]


@needs_fork
@WRITERS
def test_a_forked_child_can_neither_write_nor_spoil_its_parents_file(tmp_path, kind):
    with kind(tmp_path / "a") as writer:
        writer.write({"id": 0})
        if not (child := os.fork()):
            try:
                writer.write({"id": 9})
            finally:
                os._exit(7 if "another process" in str(sys.exc_info()[1]) else 1)
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7
        writer.write({"id": 1})
    assert data.ids(tfs.TFRecordStream(tmp_path, data.ID)) == [0, 1]
