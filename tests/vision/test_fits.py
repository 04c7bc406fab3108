"""Every fit, size and interpolation against Pillow's own operations, on both backends."""

import numpy as np
import pytest
from PIL import Image, ImageOps

from tfrecord_stream._core.errors import FeatureError
from tfrecord_stream.vision import ImageDecoder

from .images import encode, faults, jpeg, mean_error, picture, rgb, ruler, run, shown_part

pytestmark = pytest.mark.usefixtures("decoder_backend")
FILTERS = {
    "bilinear": Image.Resampling.BILINEAR,
    "bicubic": Image.Resampling.BICUBIC,
    "lanczos": Image.Resampling.LANCZOS,
}
FITS = ["crop", "stretch", "pad"]


def expected(image, size, fit, interpolation):
    (height, width), method = size, FILTERS[interpolation]
    if fit == "stretch":
        return np.asarray(image.resize((width, height), method))
    if fit == "pad":
        return np.asarray(ImageOps.pad(image, (width, height), method))
    factor = max(width * 8 // 7 / image.width, height * 8 // 7 / image.height)
    resized = image.resize([int(side * factor + 1e-9) for side in image.size], method)
    left, top = round((resized.width - width) / 2), round((resized.height - height) / 2)
    return np.asarray(resized)[top : top + height, left : left + width]


def differences(images, size, fit, interpolation):
    decoder = ImageDecoder(train=False, size=size, fit=fit, interpolation=interpolation)
    wanted = [expected(rgb(data), size, fit, interpolation) for data in images]
    return np.abs(run(decoder, images).astype(np.int16) - wanted).reshape(len(images), -1)


@pytest.mark.parametrize("fit", FITS)
@pytest.mark.parametrize("interpolation", FILTERS)
def test_photographs_are_within_2_in_255_of_pillow(decoder_backend, photos, fit, interpolation):
    images = list(photos.values())[:: 1 if decoder_backend == "native" else 6]
    errors = differences(images, (192, 250), fit, interpolation)
    assert errors.mean(axis=1).max() < 0.3
    # For some shapes Pillow 13 swaps its two passes, and so clips overshoot at other pixels.
    assert (errors > 2).mean(axis=1).max() < 0.001


@pytest.mark.parametrize("fit", FITS)
@pytest.mark.parametrize("interpolation", FILTERS)
@pytest.mark.parametrize("size", [(40, 67), (67, 40), (120, 100), (50, 160), (201, 333)])
def test_shrinking_and_enlarging_match_pillow(fit, interpolation, size):
    images = [jpeg(), jpeg(91, 130), jpeg(5, 3), jpeg(1, 1), encode(picture(), "PNG")]
    assert differences(images, size, fit, interpolation).max() <= 2


@pytest.mark.parametrize("interpolation", ["bicubic", "lanczos"])
@pytest.mark.parametrize("size", [(9, 7), (70, 53), (150, 190)])
def test_overshoot_at_hard_edges_is_clipped_as_in_pillow(interpolation, size):
    squares = np.random.default_rng(0).integers(0, 2, (30, 30), np.uint8).repeat(3, 0).repeat(3, 1)
    data = encode(Image.fromarray(squares * 255), quality=100)
    assert differences([data], size, "stretch", interpolation).max() <= 2


@pytest.mark.parametrize("interpolation", FILTERS)
def test_a_random_crop_is_resized_as_in_pillow(interpolation):
    options = {"train": True, "size": (150, 170), "flip": False}
    parts = run(ImageDecoder(**options), [ruler(160, 120)] * 6)
    found = run(ImageDecoder(**options, interpolation=interpolation), [jpeg()] * 6)
    for part, pixels in zip(parts, found, strict=True):
        wanted = rgb(jpeg()).crop(shown_part(part)).resize((170, 150), FILTERS[interpolation])
        assert np.abs(pixels.astype(np.int16) - wanted).max() <= 2


@pytest.mark.parametrize("fit", FITS)
@pytest.mark.parametrize("interpolation", FILTERS)
def test_the_stored_size_gives_exactly_the_stored_pixels(fit, interpolation):
    images = [jpeg(75, 50), jpeg(75, 50, progressive=True), encode(picture(75, 50), "PNG")]
    decoder = ImageDecoder(train=False, size=None, fit=fit, interpolation=interpolation)
    np.testing.assert_array_equal(run(decoder, images), [np.asarray(rgb(each)) for each in images])


def test_another_stored_size_in_a_batch_is_refused_and_cannot_be_skipped():
    found = faults(ImageDecoder(train=False, size=None), [jpeg(), jpeg(), jpeg(120, 160)])
    assert list(found) == [2] and found[2].error is FeatureError and not found[2].skippable
    assert "120 x 160 pixels, but the first in its batch has 160 x 120" in found[2].cause


@pytest.mark.parametrize("options", [{"fit": "stretch"}, {"fit": "pad"}, {"size": None}])
@pytest.mark.parametrize(("train", "flip"), [(True, None), (True, True), (False, True)])
def test_without_a_crop_about_half_of_the_rows_are_mirrored_whole(options, train, flip):
    # The padding is odd, so it must be mirrored too.
    options, data = {"size": (30, 47), **options}, jpeg(64, 48)
    (plain,) = run(ImageDecoder(train=False, **options), [data])
    found = run(ImageDecoder(train=train, flip=flip, **options), [data] * 60)
    same, mirrored = ((found == each).all(axis=(1, 2, 3)) for each in (plain, plain[:, ::-1]))
    assert (same ^ mirrored).all() and 18 < mirrored.sum() < 42


def test_flip_false_keeps_the_crops_and_mirrors_none():
    images = [ruler(60, 40)] * 30
    both = run(ImageDecoder(train=True, size=64), images)
    upright = run(ImageDecoder(train=True, size=64, flip=False), images)
    mirrored = both[:, 0, 0, 0] > both[:, 0, -1, 0]
    assert mirrored.any()
    np.testing.assert_array_equal(upright[mirrored], both[mirrored, :, ::-1])
    np.testing.assert_array_equal(upright[~mirrored], both[~mirrored])


@pytest.mark.parametrize(
    "options", [{"size": 200}, {"size": 200, "fit": "stretch"}, {"size": None}]
)
def test_scale_and_ratio_bound_the_crops(options):
    decoder = ImageDecoder(train=True, scale=(0.2, 0.4), ratio=(1.5, 2), flip=False, **options)
    parts = np.array([shown_part(each) for each in run(decoder, [ruler(200, 200)] * 150)])
    width, height = (parts[:, 2:] - parts[:, :2]).T
    for found, ends in [(width * height / 200**2, (0.2, 0.4)), (width / height, (1.5, 2))]:
        assert (found.min(), found.max()) == pytest.approx(ends, rel=0.04)


def test_a_padded_random_crop_keeps_its_proportions():
    white = encode(Image.new("RGB", (100, 100), "white"))
    decoder = ImageDecoder(train=True, size=40, fit="pad", scale=(0.32, 0.32), ratio=(2, 2))
    wanted = np.pad(np.full((20, 40, 3), 255), [(10, 10), (0, 0), (0, 0)])
    np.testing.assert_array_equal(run(decoder, [white] * 3), [wanted] * 3)


def test_a_crop_that_cannot_fit_takes_the_largest_centre_of_an_allowed_ratio():
    decoder = ImageDecoder(train=True, size=200, scale=(0.9, 1), ratio=(0.25, 0.5), flip=False)
    assert shown_part(run(decoder, [ruler(200, 100)])[0]) == (75, 0, 125, 100)


def test_evaluation_does_not_crop_at_random():
    plain, given = (ImageDecoder(train=False, size=32, **o) for o in ({}, {"scale": (0.5, 0.6)}))
    np.testing.assert_array_equal(run(given, [jpeg()]), run(plain, [jpeg()]))


def test_resize_may_be_a_height_and_width():
    found = run(ImageDecoder(train=False, size=(30, 60), resize=(30, 80)), [jpeg()])[0]
    whole = rgb(jpeg()).resize((80, 60), FILTERS["bilinear"])
    assert mean_error(found, np.asarray(whole)[15:45, 10:70]) < 0.5


def test_a_very_thin_image_keeps_one_line_when_padded():
    data = encode(Image.new("RGB", (3000, 2), "white"))
    (found,) = run(ImageDecoder(train=False, size=9, fit="pad"), [data])
    assert found.mean(axis=(1, 2)).tolist() == [0, 0, 0, 0, 255, 0, 0, 0, 0]
