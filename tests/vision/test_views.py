"""`views=` and `augment=` in streams."""

import pickle
from itertools import islice

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps
from torch.utils.data import DataLoader

import tfrecord_stream as tfs
from tests.data import write
from tfrecord_stream import vision
from tfrecord_stream.vision import ImageDecoder, View, _backend

from .conftest import VARIABLE
from .images import encode, jpeg, mean_error, picture, ruler, shown_part

TYPES = {"image": "byte", "label": "int"}
COLOURS = [vision.ColorJitter(0.4, 0.4, 0.2, 0.1), vision.GaussianBlur(), vision.RandomErasing()]
RECIPES = {
    "augment": {"size": 16, "augment": [vision.RandAugment(), *COLOURS]},
    "views": {"views": {"image": View(2, 16, augment=COLOURS), "local": View(3, (6, 8))}},
}


def decoded(images, **options):
    return ImageDecoder(**{"train": True, **options})({"image": images}, np.random.default_rng(0))


@pytest.fixture
def file(tmp_path):
    return write(tmp_path / "a", [{"image": jpeg(40, 30), "label": n} for n in range(48)])


def test_each_view_is_a_crop_of_its_own(decoder_backend):
    views = {"large": View(4, 128, scale=(0.5, 1)), "small": View(6, (64, 96), ratio=(2, 2))}
    batch = decoded([ruler(64, 64)] * 20, views=views, scale=(0.1, 0.2), flip=False)
    assert {name: each.shape[1:] for name, each in batch.items()} == {
        "large": (4, 3, 128, 128),
        "small": (6, 3, 64, 96),
    }
    large, small = (
        np.array([shown_part(each) for each in pixels.flatten(0, 1).permute(0, 2, 3, 1).numpy()])
        for pixels in batch.values()
    )
    for parts, (least, most) in (large, (0.48, 1)), (small, (0.09, 0.21)):
        shares = (parts[:, 2:] - parts[:, :2]).prod(axis=1) / 64**2
        assert least <= shares.min() < shares.max() <= most
        assert len(np.unique(parts, axis=0)) > 0.95 * len(parts)
    assert np.abs((small[:, 2] - small[:, 0]) / (small[:, 3] - small[:, 1]) - 2).max() < 0.15
    alone = decoded([ruler(64, 64)] * 20, views={"large": views["large"]}, flip=False)
    assert torch.equal(alone["large"], batch["large"])


def test_views_have_their_own_flips_and_operations(native):
    whole = {"scale": (1, 1), "ratio": (1, 1)}
    views = {"a": View(200, 8, augment=vision.Solarize(0)), "b": View(3, 8, flip=False)}
    image = picture(8, 8)
    batch = decoded([np.asarray(image)], views=views, augment=[vision.Grayscale(p=1)], **whole)
    grey = torch.from_numpy(np.array(image.convert("L"))).expand(3, 8, 8)
    assert torch.equal(batch["b"][0], grey.expand(3, 3, 8, 8))
    outcomes = [grey, grey.flip(2), 255 - grey, 255 - grey.flip(2)]
    counts = [sum(torch.equal(view, each) for view in batch["a"][0]) for each in outcomes]
    assert sum(counts) == 200 and min(counts) > 25


def turned_jpeg():
    (exif := Image.Exif())[0x0112] = 6
    return encode(picture(70, 50), exif=exif)


@pytest.mark.parametrize(
    ("data", "options"),
    [
        (jpeg(70, 50), {"interpolation": "bicubic"}),
        (encode(picture(70, 50), "WEBP"), {"fit": "pad"}),
        (turned_jpeg(), {"orientation": "exif"}),
        (encode(picture(70, 50).convert("LA"), "PNG"), {"background": "red", "channels": 1}),
        (encode(picture(70, 50), "PNG"), {"dtype": "uint16"}),
        (b"", {"missing": "zeros"}),
    ],
    ids=range(6),
)
def test_every_kind_of_image_has_views_and_is_augmented(decoder_backend, data, options):
    plain = decoded([data], train=False, size=32, **options)["image"][0].numpy()
    views = decoded([data], train=False, views={"v": View(2, 32)}, **options)["v"][0].numpy()
    # Pillow and the extension round their resizes differently.
    np.testing.assert_allclose(views, np.stack([plain] * 2), atol=1, rtol=0, strict=True)
    if decoder_backend == "native" and data and plain.dtype == np.uint8:
        inverted = decoded([data], train=False, size=32, augment=vision.Solarize(0, p=1), **options)
        np.testing.assert_array_equal(inverted["image"][0], 255 - plain)


def test_a_flip_comes_before_the_operations_whoever_decodes(native):
    image, options = picture(24, 24), {"size": None, "augment": [vision.RandAugment()]}
    found = decoded([encode(image, "WEBP", lossless=True)] * 30, **options)["image"]
    assert torch.equal(found, decoded([np.asarray(image)] * 30, **options)["image"])


@pytest.mark.parametrize("recipe", RECIPES)
def test_a_resumed_job_gets_the_same_pixels_on_other_hardware(native, file, recipe):
    def stream(size, **options):
        rows = tfs.TFRecordStream(file, TYPES, shuffle=True, **options)
        return rows.map(ImageDecoder(train=True, **RECIPES[recipe])).batch(size)

    def by_label(batches):
        pairs = (zip(each["label"].tolist(), each["image"], strict=True) for each in batches)
        return {label: image.numpy().tobytes() for each in pairs for label, image in each}

    whole = by_label(first := tfs.StreamLoader(stream(4)))
    assert len(set(whole.values())) == 48
    assert not set(by_label(first).values()) & set(whole.values())
    found = by_label(islice(first := tfs.StreamLoader(stream(4)), 3))
    for rank in range(3):
        copy = pickle.loads(pickle.dumps(stream(3, rank=rank, world_size=3)))
        (resumed := tfs.StreamLoader(copy, num_workers=rank)).load_state_dict(first.state_dict())
        found |= by_label(resumed)
    assert found == whole


@pytest.mark.parametrize("recipe", RECIPES)
@pytest.mark.parametrize("shape", [(3,), (None,)])
@pytest.mark.parametrize("then", [None, dict])
def test_the_frames_of_a_clip_share_their_draws(native, tmp_path, recipe, shape, then):
    file = write(tmp_path / "a", [{"image": [jpeg(40, 30), jpeg(40, 30, 1), jpeg(40, 30)]}] * 9)
    rows = tfs.TFRecordStream(file, {"image": tfs.Feature("byte", shape)})
    rows = rows.map(ImageDecoder(train=True, **RECIPES[recipe]))
    (batch,) = (rows.map(then) if then else rows).batch(9)
    for column in batch.values():
        assert isinstance(column, tfs.Ragged) == (shape == (None,))
        clips = torch.stack(list(column))
        assert torch.equal(clips[:, 0], clips[:, 2]) and not torch.equal(clips[:, 0], clips[:, 1])
        assert len(clips.flatten(1).unique(dim=0)) == 9
    assert batch["image"][0].shape == ((3, 2, 3, 16, 16) if recipe == "views" else (3, 3, 16, 16))


def test_operations_leave_masks_boxes_and_points_alone(native):
    mask, corners = (
        encode(picture(40, 30).convert("L"), "PNG"),
        np.array([[0.1, 0.2, 0.7, 0.9]] * 8),
    )
    batch = {"image": [jpeg(40, 30)] * 8, "m": [mask] * 8, "b": corners, "p": corners[:, :2]}
    plain, found = (
        ImageDecoder(train=True, size=16, masks="m", boxes="b", points="p", augment=operations)(
            batch, np.random.default_rng(0)
        )
        for operations in ((), COLOURS)
    )
    assert [name for name in batch if not torch.equal(plain[name], found[name])] == ["image"]


def test_steps_after_views_see_the_new_features(native, file):
    views = ImageDecoder(train=True, views={"crops": View(2, 8)})
    rows = tfs.TFRecordStream(file, TYPES).map(views).filter(lambda row: row["crops"].any())
    batches = list(DataLoader(rows.batch(6), num_workers=2))
    assert len(batches) == 8 and batches[0].keys() == {"label", "crops"}
    with pytest.raises(tfs.FeatureError, match="'label' would replace"):
        list(
            tfs.TFRecordStream(file, TYPES).map(
                ImageDecoder(train=True, views={"label": View(1, 8)})
            )
        )


def test_a_broken_image_loses_only_its_own_views(decoder_backend, tmp_path):
    images = [jpeg(40, 30), jpeg(40, 30)[:700], b"none", jpeg(40, 30)]
    file = write(tmp_path / "a", [{"image": each, "label": n} for n, each in enumerate(images)])
    decoder = ImageDecoder(train=True, views={"crops": View(2, 8)})
    with pytest.raises(tfs.CorruptRecordError, match="record 1"):
        list(tfs.TFRecordStream(file, TYPES).map(decoder).batch(4))
    with pytest.warns(UserWarning, match="record"):
        (batch,) = tfs.TFRecordStream(file, TYPES, on_error="skip").map(decoder).batch(4)
    assert batch["label"].tolist() == [0, 3] and batch["crops"].shape == (2, 2, 3, 8, 8)


def test_two_decoders_that_only_augment_one_image_differ(native, file):
    rows = tfs.TFRecordStream(file, {name: tfs.Feature("byte", key="image") for name in "ab"})
    for name in "ab":
        rows = rows.map(ImageDecoder(name, train=False, size=8, augment=COLOURS))
    (batch,) = rows.batch(48)
    assert (batch["a"] != batch["b"]).flatten(1).any(1).all()


def test_the_views_of_two_cameras_are_alike(decoder_backend, tmp_path):
    file = write(tmp_path / "a", [dict.fromkeys("ab", jpeg(40, 30))] * 6)
    rows = tfs.TFRecordStream(file, dict.fromkeys("ab", "byte"))
    for name in "ab":
        rows = rows.map(ImageDecoder(name, train=True, views={name: View(2, 8)}))
    (batch,) = rows.batch(6)
    assert torch.equal(batch["a"], batch["b"]) and not torch.equal(*batch["a"][0])


def test_imagenet_takes_the_decoders_arguments(native, file):
    options = {"batch_size": 48, "interpolation": "bicubic", "fit": "stretch"}
    (batch,) = vision.imagenet(
        file, train=False, size=8, augment=vision.Solarize(0, p=1), **options
    )
    expected = ImageOps.invert(picture(40, 30).resize((8, 8), Image.Resampling.BICUBIC))
    assert mean_error(batch["image"][0].permute(1, 2, 0).numpy(), np.asarray(expected)) < 3
    (batch,) = vision.imagenet(file, train=True, seed=3, **RECIPES["views"], **options)
    assert batch["local"].shape == (48, 3, 3, 6, 8)
    assert "'local': View(count=3" in repr(ImageDecoder(train=True, **RECIPES["views"]))


def test_a_job_may_go_on_at_a_larger_size(native, file):
    def loader(size):
        options = {"size": size, "augment": vision.RandAugment(magnitude=size / 2)}
        return tfs.StreamLoader(vision.imagenet(file, train=True, batch_size=8, **options))

    batches = list(islice(small := loader(8), 2))
    (large := loader(16)).load_state_dict(small.state_dict())
    batches += large
    assert [each["image"].shape[3] for each in batches] == [8, 8, 16, 16, 16, 16]
    assert sorted(torch.cat([each["label"] for each in batches]).tolist()) == list(range(48))


def test_without_the_extension_it_says_what_to_install(monkeypatch):
    monkeypatch.delenv(VARIABLE, raising=False)
    monkeypatch.setattr(_backend, "_load", lambda: "it was not built")
    with pytest.raises(ImportError, match=r"augment= needs it\. Install a C\+\+17 compiler"):
        ImageDecoder(train=True, views={"a": View(1, 8, augment=COLOURS)})
