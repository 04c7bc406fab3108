import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests import data
from tfrecord_stream.compat.tools import tfrecord2idx

# The large one is passed by its header.
PAYLOADS = [b"", bytes(100_000), b"abc"]
INDEX = "0 16\n16 100016\n100032 19\n"


def test_it_runs_as_a_module_without_a_warning(tmp_path):
    data.write(tmp_path / "a.tfrecord", PAYLOADS)
    command = [sys.executable, "-m", tfrecord2idx.__name__, tmp_path]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    assert (tmp_path / "a.tfindex").read_text() == INDEX


@pytest.mark.parametrize("compression", ["gzip", "zlib"])
def test_a_compressed_file_gets_the_offsets_of_its_content(tmp_path, compression):
    tfrecord2idx.create_index(data.write(tmp_path / "a", PAYLOADS, compression), tmp_path / "index")
    assert (tmp_path / "index").read_text() == INDEX


def test_a_cut_file_gets_no_index(tmp_path):
    path = Path(data.write(tmp_path / "a", PAYLOADS))
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(RuntimeError, match="a, record 2 at byte 100,032"):
        tfrecord2idx.create_index(path, tmp_path / "index")
    assert os.listdir(tmp_path) == ["a"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "required"),
        (["a"], "give the path of its index"),
        ([".", "index"], "leave out the second"),
        (["."], "holds no *.tfrecord file"),
        (["missing", "index"], "missing does not exist"),
        (["a", "missing/index"], "'missing/index'"),
        (["a", "a"], "would overwrite the data"),
    ],
)
def test_a_mistake_exits_with_a_message(tmp_path, monkeypatch, capsys, arguments, message):
    monkeypatch.chdir(tmp_path)
    data.write("a", PAYLOADS)
    monkeypatch.setattr(sys, "argv", ["tfrecord2idx", *arguments])
    with pytest.raises(SystemExit) as ending:
        tfrecord2idx.main()
    assert ending.value.code
    assert message in f"{ending.value.code}{capsys.readouterr().err}"
    assert os.listdir() == ["a"]
