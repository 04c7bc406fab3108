"""Builds an earlier commit of this package, to measure it as a peer."""

from __future__ import annotations

import subprocess
import sys

from .workloads import ROOT

_CHECKOUT = ROOT.parents[1]


def built(revision: str) -> str:
    """The folder to import it from."""
    command = ["git", "-C", str(_CHECKOUT), "rev-parse", "--verify", f"{revision}^{{commit}}"]
    commit = subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()
    if not (folder := ROOT / "revisions" / commit).exists():
        install = [
            sys.executable,
            "-m",
            "pip",
            "install",
            "-q",
            "--no-deps",
            "--no-build-isolation",
        ]
        subprocess.run(
            [*install, "--target", folder, f"git+{_CHECKOUT.as_uri()}@{commit}"], check=True
        )
    return str(folder)
