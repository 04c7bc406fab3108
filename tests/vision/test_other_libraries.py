"""The guide's recipes for torchvision and albumentations resume with the same pixels."""

import pytest
import torch

import tfrecord_stream as tfs
from tests.data import write
from tests.processes import ROOT
from tests.release.test_docs import blocks
from tfrecord_stream.vision import ImageDecoder

from .images import jpeg

GUIDE = ROOT / "docs" / "images.md"
# It draws from torch's generator too, and runs where torchvision is not installed.
PLAIN_TORCH = """
def transform(image):
    top, left = torch.randint(10, (2,))
    return image[:, top : top + 20, left : left + 20]

batches = whole.map(with_torch_seed(transform)).batch(32)
"""


@pytest.mark.parametrize("library", ["torch", "torchvision", "albumentations"])
def test_a_resumed_job_gets_the_same_pixels(tmp_path, monkeypatch, library):
    monkeypatch.setenv("NO_ALBUMENTATIONS_UPDATE", "1")  # Or else its import asks the network.
    pytest.importorskip(library)
    file = write(tmp_path / "a", [{"image": jpeg(40, 30)}, {"image": jpeg(32, 50)}] * 48)
    (seeding,) = (block for block in blocks(GUIDE, "python") if "def with_torch_seed" in block)
    (recipe,) = blocks(GUIDE, f'python title="{library}"') or [PLAIN_TORCH]

    def loader():
        rows = tfs.TFRecordStream(file, {"image": "byte"}, shuffle=True)
        names = {"rows": rows, "torch": torch, "ImageDecoder": ImageDecoder}
        exec(seeding + recipe, names)
        return tfs.StreamLoader(names["batches"])

    first, resumed = loader(), loader()
    running, before = iter(first), torch.get_rng_state()
    seen = next(running)["image"]
    resumed.load_state_dict(first.state_dict())
    assert len(seen.flatten(1).unique(dim=0)) > 20
    expected = torch.cat([batch["image"] for batch in running])
    assert torch.equal(torch.get_rng_state(), before)
    torch.rand(1)
    assert len(expected) == 64
    assert torch.equal(torch.cat([batch["image"] for batch in resumed]), expected)
