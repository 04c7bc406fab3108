"""Holds each row of docs/from-tf-data.md to real TensorFlow. The checks are in tf_data_job.py."""

import json
import sys

import pytest

from tests.processes import ROOT, run

PAGE = ROOT / "docs/from-tf-data.md"


def rows():
    """The code in the first two cells of every table's rows."""
    lines = [line.strip() for line in PAGE.read_text(encoding="utf-8").splitlines()]
    cells = [line.split("|")[1:3] for line in lines if line.startswith("|")]
    pairs = [tuple(cell.strip().strip("`") for cell in pair) for pair in cells]
    return [pair for pair in pairs if pair not in [("tf.data", "Here"), ("---", "---")]]


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tf-data")
    return json.loads(run([sys.executable, "-m", "tests.frameworks.tf_data_job", folder]).stdout)


@pytest.mark.parametrize("call", [theirs for theirs, _ in rows()])
def test_the_row_is_true(results, call):
    assert results[call] == "passed", results[call]


def test_each_check_has_one_row(results):
    assert sorted(results) == sorted(theirs for theirs, _ in rows())
