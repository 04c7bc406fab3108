"""Two programs that are reported to hang the original: ImageNet shards, OpenCV and no index."""

import itertools
from collections import Counter

import cv2
import numpy as np
import pytest
from torch.utils.data import DataLoader

import tfrecord_stream.compat as tfrecord
from tests import data

pytestmark = pytest.mark.filterwarnings("ignore:The source that starts with")

PER_SHARD = 12
DESCRIPTION = {"image/encoded": "byte", "image/class/label": "int"}


def decode(features):
    image = cv2.imdecode(features["image/encoded"], cv2.IMREAD_COLOR)
    return {"image": cv2.resize(image, (16, 16)), "label": features["image/class/label"]}


def decode_bytes(features):
    return decode({**features, "image/encoded": np.frombuffer(features["image/encoded"], np.uint8)})


def record(label):
    """Its brightness tells its label."""
    noise = np.random.default_rng(label).integers(-8, 9, (24 + label, 40, 3))
    return {
        "image/encoded": cv2.imencode(".jpg", (noise + 10 + 4 * label).astype("u1"))[1].tobytes(),
        "image/class/label": label,
        "image/format": b"JPEG",
        "image/object/bbox/xmin": float,
    }


def make_loader(folder, empty_shard, workers, method, **options):
    for shard in range(4):
        labels = range(shard * PER_SHARD, (shard + 1) * PER_SHARD)
        data.write(folder / f"train-{shard:05}-of-01024", map(record, labels))
    if empty_shard:
        data.write(folder / "train-00004-of-01024", [], empty_shard)
    splits = {f"{shard:05}": 0.25 for shard in range(5 if empty_shard else 4)}
    dataset = tfrecord.torch.dataset.MultiTFRecordDataset(
        str(folder / "train-{}-of-01024"), None, splits, DESCRIPTION, **options
    )
    timeout = 100 if workers else 0
    return DataLoader(
        dataset, 10, num_workers=workers, multiprocessing_context=method, timeout=timeout
    )


def labels_of(batches):
    labels = []
    for batch in batches:
        found = batch["label"][:, 0]
        assert (batch["image"].float().mean((1, 2, 3)) - 10 - 4 * found).abs().max() < 2
        labels += found.tolist()
    return labels


TOPOLOGIES = [
    *itertools.product([None, "none", "gzip", "zlib"], [0], [None]),
    *itertools.product([None, "none"], [3], ["fork"]),
    (None, 1, "spawn"),
    ("none", 2, "spawn"),
]


@pytest.mark.parametrize(("empty_shard", "workers", "method"), TOPOLOGIES)
def test_the_endless_loop_keeps_flowing(tmp_path, empty_shard, workers, method):
    loader = make_loader(tmp_path, empty_shard, workers, method, transform=decode, bytes_as="array")
    labels = labels_of(itertools.islice(loader, 24))
    assert set(labels) == set(range(4 * PER_SHARD))
    assert Counter(label // PER_SHARD for label in labels) == dict.fromkeys(range(4), 60)


@pytest.mark.parametrize(("empty_shard", "workers", "method"), TOPOLOGIES)
def test_a_finite_pass_starts_and_ends(tmp_path, empty_shard, workers, method):
    loader = make_loader(
        tmp_path, empty_shard, workers, method, transform=decode_bytes, infinite=False
    )
    batches = iter(loader)
    first = next(batches)
    assert first["image"].shape == (10, 16, 16, 3)
    assert sorted(labels_of([first, *batches])) == list(range(4 * PER_SHARD))
