"""The program of docs/inference.md."""

import re

import pytest
import torch

from tests.processes import ROOT, python, torchrun


@pytest.mark.parametrize("ranks", [None, 3])
def test_the_predictions_are_in_the_order_of_the_records(tmp_path, monkeypatch, ranks):
    monkeypatch.chdir(tmp_path)
    page = (ROOT / "docs/inference.md").read_text("utf-8")
    data, program = re.findall(r"```python.*?\n(.*?)```", page, re.DOTALL)
    exec(data, {})
    (tmp_path / "predict.py").write_text(program)
    torchrun(ranks, "predict") if ranks else python(program)
    assert torch.load("predictions.pt").equal((torch.arange(100).double() / 100).float().square())
