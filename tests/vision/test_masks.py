"""Masks and points, against Pillow's nearest neighbour and against where the image went."""

import warnings

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps
from torch.utils.data import DataLoader

import tfrecord_stream as tfs
from tfrecord_stream.vision import ImageDecoder

from ..data import write
from .images import encode, jpeg, keys, picture, random_crops, ruler

pytestmark = pytest.mark.usefixtures("decoder_backend")
NEAREST = Image.Resampling.NEAREST
FRAMINGS = [
    {"fit": "crop"},
    {"fit": "stretch"},
    {"fit": "pad"},
    {"fit": "pad", "scale": (0.1, 0.5), "ratio": (0.3, 3)},
    {"size": None},
    {"size": None, "scale": (0.3, 0.6)},
    {"size": None, "padding": 9},
]


def ids(width, height, seed=0):
    return Image.fromarray(np.random.default_rng(seed).integers(0, 200, (height, width), np.uint8))


def as_png(values):
    return encode(Image.fromarray(values) if isinstance(values, np.ndarray) else values, "PNG")


def decoded(images, stored, **options):
    decoder = ImageDecoder(**{"train": False, "size": None, "masks": "mask", **options})
    return decoder.__map_rows__({"image": images, "mask": stored}, keys(len(images)))


SIZES = [(160, 120), (97, 301), (64, 64), (33, 7)]


@pytest.mark.parametrize("size", [24, 56, 224])
def test_a_random_crop_equals_pillow_s(size):
    sizes = SIZES * 10
    masks = [ids(*each) for each in sizes]
    stored = list(map(as_png, masks))
    found = decoded([jpeg(*each) for each in sizes], stored, train=True, size=size)["mask"]
    crops = random_crops(np.array(sizes)[:, ::-1], size, keys(len(sizes)))
    for mask, axes, flip, values in zip(masks, *crops, found, strict=True):
        (top, height), (left, width) = axes[:, :2]
        part = mask.crop((left, top, left + width, top + height)).resize((size, size), NEAREST)
        np.testing.assert_array_equal(values, ImageOps.mirror(part) if flip else part)


def centre(mask, size):
    width, height = (int(size * 256 // 224 * side / min(mask.size)) for side in mask.size)
    left, top = round((width - size) / 2), round((height - size) / 2)
    return mask.resize((width, height), NEAREST).crop((left, top, left + size, top + size))


FITS = {
    "crop": centre,
    "stretch": lambda mask, size: mask.resize((size, size), NEAREST),
    "pad": lambda mask, size: ImageOps.pad(mask, (size, size), NEAREST, color=255),
}


@pytest.mark.parametrize("fit", FITS)
@pytest.mark.parametrize("size", [24, 57, 224])
def test_every_fit_equals_pillow_s(fit, size):
    masks = [ids(*each) for each in SIZES]
    images, stored = [jpeg(*each) for each in SIZES], list(map(as_png, masks))
    found = decoded(images, stored, size=size, fit=fit, mask_fill=255)["mask"]
    np.testing.assert_array_equal(found, [FITS[fit](mask, size) for mask in masks])


@pytest.mark.parametrize("train", [False, True])
@pytest.mark.parametrize("framing", FRAMINGS)
@pytest.mark.parametrize("step", [1, 2])
def test_a_mask_of_any_resolution_lies_on_its_image(train, framing, step):
    options = {"train": train, "flip": True, "size": (64, 81), **framing}
    masks = [ruler(100 // step, 60 // step, step)] * 20
    batch = decoded([ruler(100, 60)] * 20, masks, masks={"mask": "int16"}, mask_fill=-1, **options)
    is_padding = batch["mask"] < 0
    assert batch["mask"].shape == batch["image"].shape and not batch["image"][is_padding].any()
    assert abs(batch["mask"] - batch["image"])[~is_padding].max() <= step


@pytest.mark.parametrize("train", [False, True])
@pytest.mark.parametrize("framing", FRAMINGS)
def test_points_stay_on_their_pixels_and_are_not_clipped(train, framing):
    options = {"train": train, "flip": True, "size": (128, 162), **framing}
    places = np.random.default_rng(0).integers(0, [100, 60], (20, 30, 2))
    batch = {"image": [ruler(100, 60)] * 20, "points": (places + 0.5) / [100, 60]}
    found = ImageDecoder(points="points", **options).__map_rows__(batch, keys(20))
    is_inside = ((found["points"] >= 0) & (found["points"] <= 1)).all(axis=2)
    x, y = (found["points"][is_inside] * found["image"].shape[:1:-1]).astype(int).T
    shown = found["image"][np.nonzero(is_inside)[0], :2, y, x]
    errors = abs(shown - places[is_inside]).max(axis=1)
    if "ratio" in framing:  # A point that the crop has cut off may lie in the padding.
        errors = errors[shown.any(axis=1)]
    assert len(errors) > 100 and errors.max() <= 1
    if framing == {"fit": "crop"}:
        assert found["points"].min() < -0.01 and found["points"].max() > 1.01


def test_points_in_pixels_are_refused():
    batch = {"image": [jpeg()], "points": torch.tensor([[[40.0, 3.0]]])}
    with pytest.raises(tfs.FeatureError, match=r"the point \[40.0, 3.0\].*Divide"):
        ImageDecoder(train=False, points="points")(batch)


def palette(values):
    image = Image.fromarray(np.array(values, np.uint8))
    image.putpalette(np.random.default_rng(0).integers(0, 256, 768).tolist())
    return image


FLOATS = np.array([[2.5, -1e30, np.nan, np.inf]], np.float32)
DEEP = np.array([[0, 255, 4095, 65535]], np.uint16)
STORED = {
    "palette": (as_png(palette([[0, 1, 2, 255]])), "uint8", [[0, 1, 2, 255]]),
    "palette to int64": (as_png(palette([[0, 1, 2, 255]])), torch.int64, [[0, 1, 2, 255]]),
    "GIF": (encode(palette([[0, 1, 2, 9]]), "GIF", optimize=False), "uint8", [[0, 1, 2, 9]]),
    "one bit": (as_png(np.array([[1, 0, 0, 1]], bool)), "bool", [[1, 0, 0, 1]]),
    "16 bits": (as_png(DEEP), "uint16", DEEP),
    "16 bits that fit 8": (as_png(DEEP % 256), "uint8", DEEP % 256),
    "16 bits to floats": (as_png(DEEP), "float32", DEEP),
    "TIFF of 16 bits": (encode(Image.fromarray(DEEP), "TIFF"), "int32", DEEP),
    "PGM of 20 levels": (b"P5 4 1 20\n\0\3\7\x14", "uint8", [[0, 3, 7, 20]]),
    "PGM of 12 bits": (b"P2 4 1 4095\n0 7 8 4095", "uint16", [[0, 7, 8, 4095]]),
    "TIFF of floats": (encode(Image.fromarray(FLOATS), "TIFF"), "float32", FLOATS),
    "TFDS's floats": (as_png(FLOATS[..., None].view(np.uint8)), np.float32, FLOATS),
    "array": (np.array([[0, 1, 2, -100]]), "int16", [[0, 1, 2, -100]]),
}


@pytest.mark.parametrize("kind", STORED)
def test_a_mask_keeps_its_stored_values(kind):
    data, dtype, values = STORED[kind]
    stored = [data] if isinstance(data, bytes) else data[None]
    (found,) = decoded([jpeg(4, 1)], stored, masks={"mask": dtype}, size=(2, 8), fit="stretch")[
        "mask"
    ]
    assert found.dtype.name in str(dtype)
    np.testing.assert_array_equal(found, np.repeat(np.repeat(values, 2, axis=0), 2, axis=1))


def rows_of(folder, masks, **options):
    records = [{"image": jpeg(4, 1), "mask": each} for each in masks]
    return tfs.TFRecordStream(
        write(folder / "a", records), {"image": "byte", "mask": "byte"}, **options
    )


@pytest.mark.parametrize(
    ("kind", "dtype", "value", "wider"),
    [("16 bits", "uint8", 65535, "uint16"), ("TIFF of floats", "int64", "nan", "float32")],
)
def test_a_value_that_does_not_fit_raises_whatever_the_crop(tmp_path, kind, dtype, value, wider):
    rows = rows_of(tmp_path, [STORED[kind][0]], on_error="skip")
    with pytest.raises(tfs.FeatureError, match=f"record 0 .*value {value}.*'mask': \"{wider}\""):
        list(rows.map(ImageDecoder(train=False, size=1, masks={"mask": dtype})))
    assert len(list(rows.map(ImageDecoder(train=False, size=1, masks={"mask": wider})))) == 1


@pytest.mark.parametrize("kind", ["one bit", "16 bits", "TFDS's floats"])
def test_masks_of_any_dtype_come_through_workers_and_collation(tmp_path, kind):
    data, dtype, values = STORED[kind]
    decoder = ImageDecoder(train=False, size=None, masks={"mask": dtype})
    rows = rows_of(tmp_path, [data] * 4).map(decoder)
    for loader in (
        tfs.StreamLoader(rows.batch(2), num_workers=2),
        DataLoader(rows, 2, num_workers=2),
    ):
        found = np.concatenate([batch["mask"] for batch in loader])
        np.testing.assert_array_equal(found, np.array([values] * 4, dtype), strict=True)


def test_a_fill_that_does_not_fit_raises_when_the_step_is_added(tmp_path):
    with pytest.raises(ValueError, match="uint8, which cannot hold mask_fill=-1"):
        rows_of(tmp_path, [b""]).map(ImageDecoder(train=False, masks="mask", mask_fill=-1))


def test_each_mask_may_have_its_own_fill():
    batch = {"image": [jpeg(4, 1)], "label": [as_png(ids(4, 1))], "depth": [as_png(DEEP)]}
    masks, fills = {"label": "uint8", "depth": "uint16"}, {"label": 255}
    found = ImageDecoder(train=False, size=4, fit="pad", masks=masks, mask_fill=fills)(batch)
    assert found["label"][0, 0].tolist() == [255] * 4 and found["depth"][0, 0].tolist() == [0] * 4


def test_a_missing_mask_is_all_fill_and_a_broken_one_is_skipped(tmp_path):
    good = as_png(ids(4, 1))
    rows = rows_of(tmp_path, [b"", good[:-26], good], on_error="skip")
    decoder = ImageDecoder(train=False, size=None, masks="mask", mask_fill=255, missing="zeros")
    with pytest.warns(UserWarning, match="record 1 .*'mask' cannot be decoded"):
        (batch,) = rows.map(decoder).batch(3)
    assert batch["mask"].tolist() == [[[255] * 4], np.asarray(ids(4, 1)).tolist()]


def test_each_instance_or_frame_may_have_its_own_mask():
    masks = [as_png(ids(40, 30, seed)) for seed in range(3)]
    images, options = [jpeg(40, 30)] * 3, {"train": True, "size": 16}
    found = decoded(images, tfs.Ragged(masks, np.array([0, 1, 1, 3])), **options)["mask"]
    assert found.lengths.tolist() == [1, 0, 2]
    alone = [decoded(images, [mask] * 3, **options)["mask"][2] for mask in masks[1:]]
    np.testing.assert_array_equal(found[2], alone)


def test_masks_with_different_channels_are_refused():
    with pytest.raises(tfs.FeatureError, match=r"Row 1 .* has 3 channels"):
        batch = {"image": [jpeg(4, 1)] * 2, "mask": [as_png(ids(4, 1)), as_png(picture(4, 1))]}
        ImageDecoder(train=False, masks="mask")(batch)


def decoders(*features, **options):
    return [ImageDecoder(each, train=False, size=2, **options) for each in features]


@pytest.mark.parametrize(
    ("steps", "warns"),
    [
        (decoders(["image", "mask"]), True),
        (decoders(["mask", "image"]), True),
        (decoders("image", "mask"), True),
        (decoders("mask"), False),
        (decoders("image", masks="mask"), False),
        (decoders(["image", "mask"], channels=3), False),
    ],
)
def test_a_palette_beside_a_photograph_draws_a_warning(tmp_path, steps, warns):
    rows = rows_of(tmp_path, [STORED["palette"][0]] * 2)
    for step in steps:
        rows = rows.map(step)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        list(rows.batch(2))
    assert ["masks='mask'" in str(each.message) for each in caught] == [True] * warns
