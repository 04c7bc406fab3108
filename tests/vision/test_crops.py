import math
import random

import numpy as np
import pytest

from .images import centre_crops, keys, random_crops


def boxes(height, width, count):
    """Rows of (top, left, height, width), and the flips."""
    axes, flips = random_crops(np.tile([height, width], (count, 1)), 224, keys(count))
    return np.concatenate([axes[:, :, 0], axes[:, :, 1]], axis=1), flips


def plain_box(height, width, rng):
    """The sampling that torchvision documents, one attempt at a time."""
    for _ in range(10):
        area = height * width * rng.uniform(0.08, 1)
        ratio = math.exp(rng.uniform(math.log(3 / 4), math.log(4 / 3)))
        h, w = round(math.sqrt(area / ratio)), round(math.sqrt(area * ratio))
        if 0 < h <= height and 0 < w <= width:
            return rng.randint(0, height - h), rng.randint(0, width - w), h, w
    h, w = min(height, round(width * 4 / 3)), min(width, round(height * 4 / 3))
    return (height - h) // 2, (width - w) // 2, h, w


@pytest.mark.parametrize("shape", [(375, 500), (500, 333), (100, 700), (3, 4)])
def test_boxes_are_distributed_as_in_torchvision(shape):
    count, rng = 10_000, random.Random(0)
    found, flips = boxes(*shape, count)
    expected = np.array([plain_box(*shape, rng) for _ in range(count)])
    for ours, theirs in zip(found.T, expected.T, strict=True):
        shares = [np.bincount(x, minlength=701).cumsum() / count for x in (ours, theirs)]
        # Kolmogorov and Smirnov's bound at a level of 0.001.
        assert np.abs(shares[0] - shares[1]).max() < 1.95 * math.sqrt(2 / count)
    assert flips.mean() == pytest.approx(0.5, abs=0.02)


def test_position_and_flip_are_independent():
    found, flips = boxes(400, 400, 10_000)
    places = found[:, :2] / (401 - found[:, 2:])
    correlations = np.corrcoef([*places.T, flips])
    assert np.abs(correlations - np.eye(3)).max() < 0.04


def test_boxes_lie_inside_images_of_any_shape():
    sizes = np.exp(np.random.default_rng(0).uniform(0, 11, (20_000, 2))).astype(np.int64)
    axes, _ = random_crops(sizes, 224, keys(len(sizes)))
    starts, lengths = axes[:, :, 0], axes[:, :, 1]
    assert (starts >= 0).all() and (lengths > 0).all() and (starts + lengths <= sizes).all()


@pytest.mark.parametrize(
    ("shape", "box"), [((30, 3000), [0, 1480, 30, 40]), ((3000, 30), [1480, 0, 40, 30])]
)
def test_a_thin_image_falls_back_to_its_centre(shape, box):
    assert boxes(*shape, 20)[0].tolist() == [box] * 20


def test_a_key_gives_the_same_box_in_every_release():
    found, flips = boxes(375, 500, 3)
    assert found.tolist() == [[84, 118, 277, 322], [2, 14, 345, 327], [0, 91, 358, 327]]
    assert flips.tolist() == [False, True, True]


def test_the_centre_is_rounded_as_in_torchvision():
    axes, flips = centre_crops(np.array([[375, 500], [259, 256]]), 224, 256)
    assert axes.tolist() == [
        [[0, 375, 256, 16], [0, 500, 341, 58]],
        [[0, 259, 259, 18], [0, 256, 256, 16]],
    ]
    assert not flips.any()
