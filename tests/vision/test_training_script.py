"""scripts/train_imagenet.py under torchrun, with a tiny model on two ranks."""

import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from tfrecord_stream.vision import imagenet, normalize

from ..data import write
from .images import encode, picture

SCRIPT = Path(__file__).parents[2] / "scripts" / "train_imagenet.py"
TINTS = [(200, 40, 40), (40, 200, 40), (40, 40, 200), (200, 200, 40)]
# Neither the ranks nor the batch size divide it.
VALIDATION_IMAGES = 37
# At a width of 4, torch 2.13 crashes in a strided, channels-last 1x1 convolution on the CPU.
SETTINGS = "--epochs 3 --batch-size 8 --size 32 --classes 4 --width 8 --lr 0.8 --save-every 5"


def record(seed):
    label = seed % len(TINTS)
    image = Image.blend(picture(48, 40, seed), Image.new("RGB", (48, 40), TINTS[label]), 0.4)
    return {"image/encoded": encode(image), "image/class/label": label + 1}


def torchrun(folder, checkpoint, *more, on_gpu=False):
    launcher = f"--nproc-per-node {1 if on_gpu else 2}"
    launcher += " --rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0"
    command = [sys.executable, "-m", "torch.distributed.run", *launcher.split()]
    command += ["--local-addr", "127.0.0.1", SCRIPT, folder / "train-*", folder / "validation"]
    command += [*SETTINGS.split(), "--checkpoint", folder / checkpoint, *more]
    environment = {"TFRECORD_STREAM_CACHE": str(folder / "cache")}
    environment |= {"NCCL_SOCKET_IFNAME": "lo"} if on_gpu else {"CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run(
        command, env={**os.environ, **environment}, capture_output=True, text=True, timeout=100
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def figures(line):
    found = re.search(r"loss ([\d.]+), top-1 ([\d.]+)% of (\d+) images", line)
    return tuple(map(float, found.groups()))


def weights(path):
    return torch.load(path, weights_only=True)["model"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("imagenet")
    for shard, seeds in enumerate(np.array_split(np.arange(200), 3)):
        write(folder / f"train-{shard}", map(record, seeds.tolist()))
    write(folder / "validation", map(record, range(1000, 1000 + VALIDATION_IMAGES)))
    return folder


@pytest.fixture(scope="module")
def unbroken(folder):
    return torchrun(folder, "unbroken.pt")


def test_the_model_learns(unbroken):
    assert len(unbroken) == 3
    first_loss = figures(unbroken[0])[0]
    loss, accuracy, _ = figures(unbroken[-1])
    assert loss < first_loss and accuracy > 90


def test_validation_on_two_ranks_equals_that_of_one_process(folder, unbroken):
    model = runpy.run_path(str(SCRIPT))["resnet18"](8, 4).eval()
    model.load_state_dict(weights(folder / "unbroken.pt"))
    (batch,) = imagenet(folder / "validation", train=False, batch_size=100, size=32)
    logits = model(normalize(batch["image"])).detach()
    loss, accuracy, images = figures(unbroken[-1])
    assert images == VALIDATION_IMAGES
    expected_loss = torch.nn.functional.cross_entropy(logits, batch["label"]).item()
    assert loss == pytest.approx(expected_loss, abs=1e-4)
    correct = (logits.argmax(1) == batch["label"]).sum().item()
    assert accuracy == pytest.approx(100 * correct / images, abs=0.01)


def test_a_run_stopped_within_an_epoch_resumes_to_the_same_weights(folder, unbroken):
    head = torchrun(folder, "resumed.pt", "--stop-at", "17")
    tail = torchrun(folder, "resumed.pt")
    assert head + tail == [unbroken[0], "resumed after step 17", *unbroken[1:]]
    torch.testing.assert_close(weights(folder / "resumed.pt"), weights(folder / "unbroken.pt"))


def test_the_modern_recipe_learns_and_resumes(folder, native):
    whole = torchrun(folder, "modern.pt", "--modern")
    assert figures(whole[-1])[1] > 50  # Twice chance. Inverting a tint misleads so short a run.
    head = torchrun(folder, "modern-resumed.pt", "--modern", "--stop-at", "30")
    assert torchrun(folder, "modern-resumed.pt", "--modern")[1:] == whole[len(head) :]


def test_mixed_targets_have_the_shares_of_their_pixels():
    mixed, shares = runpy.run_path(str(SCRIPT))["mixed"], set()
    for seed in range(20):
        images = torch.arange(2.0).view(2, 1, 1, 1).repeat(1, 3, 16, 16)
        images, targets = mixed(images, torch.arange(2), 3, np.random.default_rng(seed))
        torch.testing.assert_close(targets[:, 1], images.mean(dim=(1, 2, 3)))
        shares.add(targets[0, 1].item())
    assert len(shares) > 15


@pytest.mark.skipif(not torch.cuda.is_available(), reason="It needs a GPU")
@pytest.mark.parametrize("workers", ["0", "2"])
def test_on_a_gpu_it_learns_and_resumes(folder, workers):
    checkpoint, options = f"gpu-{workers}.pt", ["--workers", workers]
    head = torchrun(folder, checkpoint, *options, "--stop-at", "30", on_gpu=True)
    tail = torchrun(folder, checkpoint, *options, on_gpu=True)
    steps = ["epoch 1, step 25", "resumed after step 30", "epoch 2, step 50", "epoch 3, step 75"]
    assert [line.split(":")[0] for line in head + tail] == steps
    _, accuracy, images = figures(tail[-1])
    assert accuracy > 90 and images == VALIDATION_IMAGES
    assert all(each.is_cuda for each in weights(folder / checkpoint).values())
