"""The layers below the datasets. scripts/check-installs runs this where torch is not installed."""

import json
import subprocess
import sys

import numpy as np
import pytest

import tfrecord_stream as tfs
from tfrecord_stream._pipeline import epochs, states
from tfrecord_stream._pipeline.build import build
from tfrecord_stream._pipeline.passes import Pass
from tfrecord_stream._pipeline.source import Source
from tfrecord_stream._pipeline.steps.batch import Batch

from .stored import STATES, STORED, arguments


def read(files, state=None, *, batch_size, **options):
    """Batches of NumPy values, from the pipeline alone."""
    pipeline = build(Source.open(files, **options).reading(None), [Batch(batch_size)])
    start = states.opened(pipeline, state) if state else epochs.start(pipeline, 0, 1, 0)
    return list(Pass(pipeline, start))


@pytest.mark.parametrize("name", STATES)
def test_the_order_is_the_same_on_this_python_and_numpy(name, backend):
    saved = json.loads((STORED / "states.json").read_text())[name]
    files, options = arguments(name)
    found = [n for batch in read(files, saved["state"], **options) for n in batch["id"].tolist()]
    assert found == saved["following"]


@pytest.mark.parametrize("compression", ["none", "gzip", "zlib"])
def test_what_is_written_passes_the_cli_and_comes_back(tmp_path, backend, compression):
    with tfs.ShardWriter(tmp_path / "train", max_records=4, compression=compression) as writer:
        for n in range(10):
            writer.write({"id": n, "row": np.arange(n, dtype=np.float64)})
    for command in (["index", "--force"], ["verify"], ["head"], ["inspect", "--json"]):
        whole = [sys.executable, "-m", "tfrecord_stream", *command, tmp_path]
        output = subprocess.run(whole, check=True, capture_output=True).stdout
    assert json.loads(output)["records"] == 10
    (batch,) = read(tmp_path, batch_size=10, shuffle=False)
    assert batch["row"].to_padded().sum(axis=1).tolist() == [sum(range(n)) for n in range(10)]


def test_importing_the_package_does_not_import_torch():
    source = (
        "import sys, tfrecord_stream as t; t.ShardWriter, t.Feature; print('torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", source], text=True) == "False\n"
