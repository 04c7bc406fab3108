"""Runs real processes for tests."""

import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import psutil

ROOT = Path(__file__).parent.parent
LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"


def run(command, *, check=True, timeout=110, **variables):
    """Runs in a session of its own, so that a timeout ends every process that it started."""
    environment = {**os.environ, "PYTHONPATH": str(ROOT), "OMP_NUM_THREADS": "1", **variables}
    with subprocess.Popen(
        list(map(str, command)),
        env=environment,
        text=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        start_new_session=True,
    ) as process:
        try:
            out, err = process.communicate(timeout=timeout)
        except BaseException:
            _end_with_children(process)
            raise
    assert not check or process.returncode == 0, out + err
    return subprocess.CompletedProcess(command, process.returncode, out, err)


def _end_with_children(process):
    if sys.platform != "win32":
        return os.killpg(process.pid, signal.SIGTERM)
    for child in psutil.Process(process.pid).children(recursive=True):
        child.kill()
    process.kill()


def python(source, *arguments, **options):
    return run([sys.executable, "-c", textwrap.dedent(source), *arguments], **options)


def torchrun(ranks, module, *arguments, restarts=0, **options):
    launcher = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}"]
    meeting = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    launcher.append(f"--max-restarts={restarts}")
    return run(
        [*launcher, *meeting, "-m", module, *arguments], GLOO_SOCKET_IFNAME=LOOPBACK, **options
    )
