"""Where the writer differs from the original's on purpose."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch

import tfrecord_stream.compat as tfrecord
from tests import data


def ids_in(path):
    return data.ids(tfrecord.tfrecord_loader(path, None))


def test_the_file_is_replaced_only_when_the_writer_closes(tmp_path):
    path = data.write(tmp_path / "file", [{"id": 1}])
    with tfrecord.TFRecordWriter(path) as writer:
        writer.write({"id": (2, "int")})
        assert ids_in(path) == [1]
    writer.close()
    assert ids_in(path) == [2]


def test_an_error_in_a_with_block_leaves_no_file(tmp_path):
    with pytest.raises(ZeroDivisionError), tfrecord.TFRecordWriter(tmp_path / "file") as writer:
        writer.write({"id": (1 // 0, "int")})
    del writer
    assert os.listdir(tmp_path) == []


def test_a_dropped_writer_leaves_its_file(tmp_path):
    tfrecord.TFRecordWriter(tmp_path / "file").write({"id": (1, "int")})
    assert ids_in(tmp_path / "file") == [1]


@pytest.mark.parametrize(("ending", "files"), [("pass", ["file"]), ("1 / 0", [])])
def test_an_open_writer_is_closed_at_exit_unless_the_program_crashed(tmp_path, ending, files):
    program = f"""
import tfrecord_stream.compat as tfrecord
writer = tfrecord.TFRecordWriter({str(tmp_path / "file")!r})
writer.write({{"id": (1, "int")}})
{ending}
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert os.listdir(tmp_path) == files
    assert ("was not written" in result.stderr) == (not files)


def test_a_link_is_written_through(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "target")
    with tfrecord.TFRecordWriter(tmp_path / "link") as writer:
        writer.write({"id": (1, "int")})
    assert ids_in(tmp_path / "target") == [1]


@pytest.mark.parametrize(
    ("pair", "error"),
    [
        ((1e300, "float"), ValueError),
        ((np.array([1e300]), "float"), ValueError),
        ((np.array([1 << 63], np.uint64), "int"), ValueError),
        ((np.array([1j]), "float"), TypeError),
        (([0.5], "int"), TypeError),
        ((1, "long"), KeyError),
    ],
)
def test_a_refused_record_is_placed_and_the_writer_goes_on(tmp_path, pair, error):
    with tfrecord.TFRecordWriter(tmp_path / "file") as writer:
        writer.write({"id": (0, "int")})
        with pytest.raises(error, match=r"file, record 1: .*'id'"):
            writer.write({"id": pair})
        writer.write({"id": (1, "int")})
    assert ids_in(tmp_path / "file") == [0, 1]


@pytest.mark.parametrize("value", [torch.arange(2), range(2), [False, True]])
def test_tensors_ranges_and_bools_are_written(value):
    serialize = tfrecord.TFRecordWriter.serialize_tf_example
    assert serialize({"x": (value, "int")}) == serialize({"x": ([0, 1], "int")})
