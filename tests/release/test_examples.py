"""Runs each example as a user would, in an empty folder."""

import re
import sys

import pytest

from tests.processes import ROOT, run

EXAMPLES = sorted((ROOT / "examples").glob("*.py"))


def detection_learns(output):
    found, error = re.search(r"(\d+)% of the objects found, with sides ([\d.]+)", output).groups()
    return int(found) >= 60 and float(error) < 2


# What an example must print, besides ending well.
CHECKS = {"detection": detection_learns}


@pytest.mark.timeout(300)
@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
def test_the_example_runs(example, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    output = run([sys.executable, example], timeout=290).stdout
    assert CHECKS.get(example.stem, bool)(output), output
