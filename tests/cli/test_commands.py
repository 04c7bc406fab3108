"""What holds for all commands."""

import json
import os
import shutil
import subprocess
import sys

import pytest

import tfrecord_stream as tfs
from tests import data
from tests.cli.running import refusal, run
from tests.cli.test_inspect import pasted
from tests.platforms.marks import not_on_windows

COMMANDS = ["index", "inspect", "head", "verify", "convert"]


def line(command, *files, out):
    return [command, *files, *[out] * (command == "convert")]


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_an_example(command):
    assert f"tfrecord-stream {command} " in run(command, "--help").stdout


@pytest.mark.parametrize("command", COMMANDS)
def test_a_missing_file_is_one_line_on_stderr(tmp_path, command):
    message = refusal(*line(command, tmp_path / "absent", out=tmp_path / "out"))
    assert message.startswith(f"Error: {tmp_path}/absent does not exist")
    assert message.count("\n") == 1


@pytest.mark.parametrize("command", COMMANDS)
def test_metadata_that_a_shell_glob_names_is_left_out(tmp_path, command):
    with tfs.ShardWriter(tmp_path / "a") as writer:
        writer.write({"id": 1})
    (tmp_path / "_SUCCESS").touch()
    result = run(*line(command, *sorted(tmp_path.glob("[!.]*")), out=tmp_path / "out"), "--json")
    assert result.exit_code == 0
    assert "a.schema.json" in result.stderr
    assert "-00000-of-00001" in str(result.json)


def test_no_command_imports_torch_or_h5py_unasked(tmp_path):
    (path,) = data.shards(tmp_path, [1])
    lines = [line(command, path, out=str(tmp_path / "out")) for command in COMMANDS]
    program = f"""
import contextlib, sys
from tfrecord_stream._cli import main
for line in {lines!r}:
    with contextlib.suppress(SystemExit):
        main(line)
print({{"torch", "h5py", "fsspec", "PIL"}} & sys.modules.keys())
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (result.stderr, result.stdout.splitlines()[-1]) == ("", "set()")


def test_a_closed_pipe_ends_the_output_quietly(tmp_path):
    (path,) = data.shards(tmp_path, [5000])
    command = [sys.executable, "-m", "tfrecord_stream", "head", "-n", "5000", path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert b"record 0" in process.stdout.readline()
        process.stdout.close()
        assert process.stderr.read() == b""


def test_every_public_file_passes_through_every_command(tmp_path, corpus):
    shutil.copytree(corpus, tmp_path / "in", copy_function=shutil.copyfile)
    for folder, _, _ in os.walk(tmp_path / "in"):
        os.chmod(folder, 0o755)
    files = run("index", tmp_path / "in", "--json").json["files"]
    assert len(files) > 20
    report = run("verify", tmp_path / "in", "--json").json
    assert len(report["files"]) == len(files) and not any(f["faults"] for f in report["files"])
    # The samples include single shards of larger sets, and a file beside its compressed copy.
    expected = ["are 2 generations", "lies beside", "only 1 of the 4", "only 1 of the 12"]
    assert all(part in fault for part, fault in zip(expected, report["faults"], strict=True))
    for number, file in enumerate(files):
        path, records = file["path"], file["records"]
        assert len(run("head", path, "--json").json["records"]) == min(3, records)
        assert run("head", path).exit_code == 0
        block = run("inspect", path, "--all", "--json").json["python"]
        assert sum(1 for _ in tfs.TFRecordStream(path, **pasted(block))) == records
        (made,) = run("convert", path, tmp_path / str(number), "--json").json["sets"]
        assert list(tfs.TFRecordStream(made["files"], "raw")) == list(
            tfs.TFRecordStream(path, "raw")
        )


@not_on_windows("Windows has no pseudo-terminals of this kind")
@pytest.mark.parametrize("command", ["index", "verify", "convert"])
def test_progress_goes_to_a_terminal_on_stderr(tmp_path, command):
    import termios

    # Bars wait half a second before they show.
    source = """if True:
        from tfrecord_stream._cli import main
        from tfrecord_stream._core.progress import _Bar
        _Bar.__init__ = lambda *a, start=_Bar.__init__, **k: start(*a, **{**k, "delay": 0})
        main()"""
    arguments = [
        *data.shards(tmp_path, [5]),
        *[tmp_path / "out"] * (command == "convert"),
        "--json",
    ]
    screen, terminal = os.openpty()
    termios.tcsetwinsize(terminal, (24, 80))
    with open(screen, "rb", 0) as shown, open(terminal, "wb") as stderr:
        whole = [sys.executable, "-c", source, command, *arguments]
        assert json.loads(subprocess.check_output(whole, stderr=stderr))
        os.write(terminal, b"end")
        assert b"0%|" in shown.read(4096)
