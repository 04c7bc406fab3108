"""Follows docs/tutorial.md: its files, its commands and its program, with a real kill."""

import os
import re
import shlex
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
import torch

from tests.processes import LOOPBACK, ROOT, python, run

PAGE = (ROOT / "docs" / "tutorial.md").read_text(encoding="utf-8")
ON_LOOPBACK = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
EPOCH_LINE = r"^epoch (\d+): validation loss ([\d.]+) on 4000 records$"


def blocks(info):
    return re.findall(rf"^```{info}\n(.*?)^```$", PAGE, re.DOTALL | re.MULTILINE)


def shown(program):
    """The arguments and the output of each of its commands on the page."""
    sessions = [each.split("\n", 1) for each in blocks("console")]
    return [(shlex.split(line)[2:], text) for line, text in sessions if line.split()[1] == program]


def write_program(epochs=20):
    (program,) = blocks('python title="train.py"')
    assert program.count("= 20, 64") == 1
    Path("train.py").write_text(program.replace("= 20, 64", f"= {epochs}, 64"))


def torchrun(arguments):
    return [sys.executable, "-m", "torch.distributed.run", *ON_LOOPBACK, *arguments]


def train(arguments, epochs):
    write_program(epochs)
    return run(torchrun(arguments), GLOO_SOCKET_IFNAME=LOOPBACK).stdout


def kill_after_first_checkpoint(arguments):
    write_program()
    variables = {"PYTHONPATH": str(ROOT), "GLOO_SOCKET_IFNAME": LOOPBACK}
    with open("log", "w") as log:
        job = psutil.Popen(
            torchrun(arguments), env=os.environ | variables, stdout=log, stderr=subprocess.STDOUT
        )
    try:
        while not Path("checkpoint.pt").exists():
            assert job.poll() is None, Path("log").read_text()
            time.sleep(0.01)
        next(rank for rank in job.children() if "train.py" in rank.cmdline()).kill()
        assert job.wait(60) != 0
    finally:
        if job.is_running():
            job.terminate()  # torchrun passes that on to its ranks.


def losses(output):
    return {int(epoch): float(loss) for epoch, loss in re.findall(EPOCH_LINE, output, re.MULTILINE)}


@pytest.fixture(autouse=True)
def _sample_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    python(blocks("python")[0])


def test_inspect_prints_what_the_page_shows():
    ((arguments, text),) = shown("tfrecord-stream")
    printed = run([sys.executable, "-m", "tfrecord_stream", *arguments]).stdout.splitlines()
    assert [line for line in text.splitlines() if line not in [*printed, "..."]] == []


@pytest.mark.timeout(300)
def test_a_killed_job_ends_its_epoch_on_one_rank_as_it_would_have_on_two():
    (on_two, text), (on_one, _) = shown("torchrun")
    kill_after_first_checkpoint(on_two)
    state = torch.load("checkpoint.pt")["loader"]
    epoch, step = state["epoch"], state["step"]
    resumed = train(on_one, epoch + 1)
    assert step and resumed.startswith(f"starting at epoch {epoch}, step {step}\n")

    Path("checkpoint.pt").unlink()
    unbroken = losses(train(on_two, epoch + 1))
    assert losses(resumed) == {epoch: pytest.approx(unbroken[epoch], abs=2e-5)}
    assert unbroken[0] == pytest.approx(losses(text)[0], abs=1e-3)
