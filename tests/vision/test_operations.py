"""Each operation of `augment=` equals its reference, and draws as that does."""

import itertools
import math
import random
from collections import Counter

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps

from tfrecord_stream import vision
from tfrecord_stream.vision import ImageDecoder

from . import references
from .images import mean_error, picture, rgb

pytestmark = pytest.mark.usefixtures("native")


def augmented(image, operation, count=1, **options):
    """As (count, height, width, channels)."""
    options = {"train": False, "size": None, "channels": len(image.getbands()), **options}
    batch = {"image": np.repeat(np.atleast_3d(image)[None], count, axis=0)}
    found = ImageDecoder(augment=[operation], **options)(batch, np.random.default_rng(0))
    return found["image"].permute(0, 2, 3, 1).numpy()


@pytest.fixture(params=["drawn", "photographs"])
def images(request):
    if request.param == "drawn":
        return [picture(75, 50), picture(33, 64, 1)]
    found = [rgb(data) for name, data in request.getfixturevalue("photos").items() if "_" in name]
    return [each.resize((85, 64)) for each in found[:6]]


def classified(results, outcomes):
    """How often each outcome came, or the first of several equal ones. Each result must be one."""
    firsts = {each.tobytes(): number for number, (_, _, each) in [*enumerate(outcomes)][::-1]}
    numbers, counts = list(firsts.values()), Counter()
    pixels = np.stack([np.frombuffer(data, np.uint8) for data in firsts]).astype(np.int16)
    for data, count in Counter(each.tobytes() for each in results).items():
        if (number := firsts.get(data)) is None:
            errors = np.abs(pixels - np.frombuffer(data, np.uint8)).mean(axis=1)
            name = outcomes[number := numbers[errors.argmin()]][0]
            assert name not in references.TABLES and errors.min() <= 0.5, (name, errors.min())
        counts[number] += count
    return counts


def assert_frequency(count, total, probability):
    assert abs(count - total * probability) <= 4.5 * math.sqrt(total * probability)


def assert_alike(ours, theirs):
    """Kolmogorov and Smirnov's test, at one in a thousand."""
    ours, theirs, both = np.sort(ours), np.sort(theirs), np.concatenate([ours, theirs])
    shares = [each.searchsorted(both, "right") / len(each) for each in (ours, theirs)]
    assert np.abs(shares[0] - shares[1]).max() < 1.95 * math.sqrt(1 / len(ours) + 1 / len(theirs))


@pytest.mark.parametrize(
    ("magnitude", "interpolation", "mode"),
    [(9, "bicubic", "RGB"), (3.3, "bilinear", "RGB"), (10, "bicubic", "L")],
)
def test_rand_augment_equals_timms(images, magnitude, interpolation, mode):
    for image in (each.convert(mode) for each in images):
        outcomes = references.rand_augment(
            image, magnitude, Image.Resampling[interpolation.upper()]
        )
        operation = vision.RandAugment(1, magnitude, 0)
        counts = classified(augmented(image, operation, 600, interpolation=interpolation), outcomes)
        assert len(counts) >= len({each.tobytes() for _, _, each in outcomes}) >= 20


def test_rand_augment_draws_as_timms():
    image = picture(24, 20).point(lambda value: value - 25)
    outcomes = references.rand_augment(image, 9, Image.Resampling.BILINEAR)
    counts = classified(augmented(image, vision.RandAugment(1, std=0), 12_000), outcomes)
    for number, (_, probability, _) in enumerate(outcomes):
        assert_frequency(counts[number], 12_000, probability)
    twice = augmented(image, vision.RandAugment(), 12_000)
    assert_frequency((twice == np.asarray(image)).all(axis=(1, 2, 3)).sum(), 12_000, 1 / 4)


def test_rand_augments_magnitude_has_clipped_normal_noise():
    # A shift alone fills whole columns, and shows its magnitude by how many.
    results = augmented(Image.new("L", (2000, 1)), vision.RandAugment(1, 9, 1), 15_000)
    filled = (results == 117).sum(axis=(1, 2, 3))
    levels = np.random.default_rng(0).normal(9, 1, 5000).clip(0, 10) / 10
    assert_alike(filled[(filled > 300) & (filled <= 900)], np.rint(900 * levels))


def test_trivial_augment_equals_torchvisions(images):
    for image in images[:2]:
        outcomes = references.trivial_augment(image)
        assert len(classified(augmented(image, vision.TrivialAugment(), 1200), outcomes)) > 350


def test_trivial_augment_draws_as_torchvisions():
    outcomes = references.trivial_augment(image := picture(40, 36))
    counts = classified(augmented(image, vision.TrivialAugment(), 14_000), outcomes)
    # By name and by half of the strengths. The weakest of most operations change nothing.
    groups = [
        "none" if each.tobytes() == image.tobytes() else (name, number < len(outcomes) // 2)
        for number, (name, _, each) in enumerate(outcomes)
    ]
    for group in set(groups) - {("posterize", True), ("posterize", False)}:
        own = [number for number, each in enumerate(groups) if each == group]
        assert_frequency(sum(counts[n] for n in own), 14_000, sum(outcomes[n][1] for n in own))


def test_the_colour_operations_equal_torchvisions(images):
    for image in images:
        exact = {
            vision.Grayscale(p=1): image.convert("L").convert("RGB"),
            vision.Solarize(100, p=1): ImageOps.solarize(image, 100),
            vision.ColorJitter(): image,
        }
        near = {vision.GaussianBlur(s): references.blurred(image, s) for s in (0.1, 0.5, 0.8, 2)}
        near[vision.GaussianBlur(40)] = references.blurred(image, 40, 150)
        for share in -0.5, -0.03, 0.1, 0.37:
            near[vision.ColorJitter(hue=(share, share))] = references.turned(image, share)
            for name, argument in zip(
                references.ENHANCERS, ["brightness", "contrast", "saturation"], strict=False
            ):
                jitter = vision.ColorJitter(**{argument: [1 + 2 * share] * 2})
                exact[jitter] = references.enhanced(image, name, 1 + 2 * share)
        for operation, expected in (exact | near).items():
            error = mean_error(augmented(image, operation)[0], np.asarray(expected))
            assert error <= (0 if operation in exact else 0.25), operation


def test_jitter_takes_every_order():
    image, outcomes = picture(30, 20), []
    for order in itertools.permutations(["Brightness", "Contrast", "Color", "hue"]):
        made = image
        for name in order:
            made = (
                references.turned(made, 0.3)
                if name == "hue"
                else references.enhanced(made, name, 1.9)
            )
        outcomes.append((order, 1 / 24, made))
    jitter = vision.ColorJitter(*[(1.9, 1.9)] * 3, (0.3, 0.3))
    counts = classified(augmented(image, jitter, 4800), outcomes)
    for number in range(24):
        assert_frequency(counts[number], 4800, 1 / 24)


def test_factors_and_sigmas_are_uniform():
    rng, grey = np.random.default_rng(0), Image.new("L", (1, 1), 100)
    for reach, lowest in (0.4, 60), (1.5, 0):
        found = augmented(grey, vision.ColorJitter(reach), 3000).ravel()
        assert_alike(found, rng.uniform(lowest, 100 + 100 * reach, 3000).astype(int))
    line = Image.fromarray(np.eye(1, 21, 10, np.uint8) * 255)
    sigmas = rng.uniform(0.1, 2, (3000, 1))
    peaks = 255 / np.exp(-0.5 * (np.arange(-10, 11) / sigmas) ** 2).sum(axis=1)
    assert_alike(augmented(line, vision.GaussianBlur(), 3000)[:, 0, 10, 0], np.rint(peaks))


@pytest.mark.parametrize(
    ("operation", "probability"),
    [
        (vision.Grayscale(), 0.1),
        (vision.Solarize(), 0.5),
        (vision.RandomErasing(p=0.25), 0.25),
        (vision.GaussianBlur(1, p=0.3), 0.3),
        (vision.ColorJitter(0.4, 0.4, 0.2, 0.1, p=0.8), 0.8),
        (vision.Solarize(p=0), 0),
    ],
    ids=repr,
)
def test_an_operation_has_its_probability(operation, probability):
    results = augmented(image := picture(20, 20), operation, 4000)
    assert_frequency((results != np.asarray(image)).any(axis=(1, 2, 3)).sum(), 4000, probability)


def erased_by_timm(rng, height, width):
    for _ in range(10):
        area, ratio = rng.uniform(0.02, 1 / 3) * height * width, 0.3 ** rng.uniform(-1, 1)
        tall, wide = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
        if tall < height and wide < width:
            return rng.randint(0, height - tall), rng.randint(0, width - wide), tall, wide
    raise AssertionError


def test_erasing_draws_timms_rectangles_and_normal_noise():
    results = augmented(Image.new("RGB", (60, 30)), vision.RandomErasing(p=1), 2000)
    is_erased, rng = results.any(axis=3), random.Random(0)
    lines = [is_erased.any(axis=axis) for axis in (2, 1)]
    boxes = [each.argmax(axis=1) for each in lines] + [each.sum(axis=1) for each in lines]
    theirs = np.array([erased_by_timm(rng, 30, 60) for _ in range(2000)])
    for ours, expected in zip(boxes, theirs.T, strict=True):
        assert_alike(ours, expected)
    assert is_erased.sum() > 0.999 * (boxes[2] * boxes[3]).sum()
    noise = vision.normalize(torch.from_numpy(results[is_erased])[:, :, None, None])[:, :, 0, 0]
    quantiles = noise.quantile(torch.tensor([0.0668, 0.5, 0.8413]), dim=0)
    np.testing.assert_allclose(quantiles.T, [[-1.5, 0, 1]] * 3, atol=0.02)
    neighbours = torch.cat([noise[1:], noise[:-1]], dim=1)
    np.testing.assert_allclose(neighbours.T.corrcoef(), np.eye(6), atol=0.01)


EVERYTHING = [vision.RandAugment(4), vision.TrivialAugment(), vision.ColorJitter(1, 1, 1, 0.5)]
EVERYTHING += [vision.GaussianBlur((0.1, 9), p=0.5), vision.RandomErasing(scale=(0.001, 1))]


@pytest.mark.parametrize("size", [(1, 1), (1, 40), (2, 3), (33, 1), (31, 65)])
@pytest.mark.parametrize("channels", [1, 3, 4])
def test_any_size_gives_the_same_pixels_with_any_vectors(native, size, channels):
    decoder = ImageDecoder(train=True, size=size, channels=channels, augment=EVERYTHING)
    batch, results = {"image": [np.asarray(picture(50, 40))] * 60}, []
    for allowed in False, True:
        native.allow_wide_vectors(allowed)
        results.append(decoder(batch, np.random.default_rng(0))["image"])
    assert results[0].shape == (60, channels, *size) and torch.equal(*results)


def test_alpha_only_follows_a_warp():
    (image := picture(40, 30)).putalpha(alpha := picture(40, 30, 1).convert("L"))
    found = augmented(image, vision.RandAugment(1), 300)
    expected = augmented(image.convert("RGB"), vision.RandAugment(1), 300)
    np.testing.assert_array_equal(found[..., :3], expected)
    assert_frequency((found[..., 3] != np.asarray(alpha)).any(axis=(1, 2)).sum(), 300, 1 / 6)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: vision.RandAugment(0), "count must be at least 1"),
        (lambda: vision.RandAugment(magnitude=15), "magnitude must be from 0 to 10"),
        (lambda: vision.RandAugment(std=float("nan")), "std must be from 0"),
        (lambda: vision.ColorJitter(-0.1), "brightness must be from 0"),
        (lambda: vision.ColorJitter(hue=0.6), "hue must be from 0 to 0.5"),
        (lambda: vision.ColorJitter(contrast=(1.2, 0.8)), "highest contrast must be from 1.2"),
        (lambda: vision.ColorJitter(saturation=[1, 2, 3]), "one number or"),
        (lambda: vision.Grayscale(p=20), "p must be from 0 to 1"),
        (lambda: vision.GaussianBlur(0), "0 < lowest"),
        (lambda: vision.Solarize(0.5), "Pass 128"),
        (lambda: vision.Solarize("half"), "must be a number"),
        (lambda: vision.RandomErasing(scale=(0.5, 2)), "scale must be"),
        (lambda: vision.View(0, 224), "count must be"),
        (lambda: vision.View(1, None), "size must be"),
        (lambda: vision.View(1, 8, augment=[vision.RandAugment]), r"such as \[RandAugment\(\)\]"),
        (lambda: ImageDecoder(train=True, augment=torch.nn.Identity()), "in a map after"),
        (lambda: ImageDecoder(train=True, augment=EVERYTHING, dtype="uint16"), "works on uint8"),
        (lambda: ImageDecoder(train=True, augment=EVERYTHING, boxes="b"), "'b' would not follow"),
        (lambda: ImageDecoder(train=True, augment=EVERYTHING[1:], masks="m"), "TrivialAugment"),
        (lambda: ImageDecoder(train=True, views=[vision.View(1, 8)]), "must be a dict"),
        (lambda: ImageDecoder(train=True, size=8, views={"a": vision.View(1, 8)}), "own size"),
        (
            lambda: ImageDecoder(train=True, points="p", views={"a": vision.View(1, 8)}),
            "'p' cannot",
        ),
        (
            lambda: ImageDecoder(["a", "b"], train=True, views={"a": vision.View(1, 8)}),
            "one feature",
        ),
    ],
)
def test_a_bad_argument_raises_at_once(make, words):
    with pytest.raises((TypeError, ValueError), match=words):
        make()
