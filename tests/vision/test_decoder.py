import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from tfrecord_stream._core.errors import CorruptRecordError, FeatureError
from tfrecord_stream.vision import ImageDecoder

from .images import encode, jpeg, picture, run

IMAGES = [jpeg(seed=0), encode(picture(seed=1), "PNG"), jpeg(90, 130, seed=2, optimize=True)]


def test_a_call_replaces_one_feature_with_a_channels_last_tensor(decoder_backend):
    batch = {"photo": IMAGES, "label": torch.arange(3)}
    decoded = ImageDecoder("photo", train=False, size=40)(batch)
    assert decoded["photo"].shape == (3, 3, 40, 40) and decoded["photo"].dtype == torch.uint8
    assert decoded["photo"].is_contiguous(memory_format=torch.channels_last)
    assert decoded["label"] is batch["label"] and batch["photo"] is IMAGES


def test_the_generator_decides_the_crops():
    def crops(rng):
        return ImageDecoder(train=True, size=24)({"image": IMAGES}, rng)["image"]

    assert torch.equal(crops(np.random.default_rng(1)), crops(np.random.default_rng(1)))
    assert not torch.equal(crops(np.random.default_rng(1)), crops(np.random.default_rng(2)))
    assert not torch.equal(crops(None), crops(None))


def test_a_row_depends_on_its_own_image_and_key_alone(decoder_backend):
    decoder = ImageDecoder(train=True, size=24)
    alone = [run(decoder, [data], first_key=row)[0] for row, data in enumerate(IMAGES)]
    np.testing.assert_array_equal(run(decoder, IMAGES), alone)


def test_threads_may_share_a_decoder(decoder_backend):
    def decode(key):
        return run(decoder, IMAGES * 4, key)

    decoder = ImageDecoder(train=True, size=24)
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal([*pool.map(decode, range(12))], [*map(decode, range(12))])


def test_a_used_decoder_pickles():
    decoder = ImageDecoder(train=False, size=24, resize=40)
    before = run(decoder, IMAGES)
    np.testing.assert_array_equal(run(pickle.loads(pickle.dumps(decoder)), IMAGES), before)


@pytest.mark.parametrize("train", [False, True])
def test_an_empty_batch_stays_empty(decoder_backend, train):
    assert ImageDecoder(train=train, size=8)({"image": []})["image"].shape == (0, 3, 8, 8)


@pytest.mark.parametrize(("size", "resize"), [(224, 256), (112, 128), (299, 341)])
def test_the_default_resize_follows_the_size(size, resize):
    np.testing.assert_array_equal(
        run(ImageDecoder(train=False, size=size), IMAGES),
        run(ImageDecoder(train=False, size=size, resize=resize), IMAGES),
    )


def test_a_direct_call_names_the_broken_row():
    with pytest.raises(CorruptRecordError, match=r"Row 1 of the batch: .* cut short"):
        ImageDecoder(train=False)({"image": [IMAGES[0], IMAGES[0][:-99]]})


@pytest.mark.parametrize(
    ("batch", "message"),
    [
        ({"photo": IMAGES}, r"holds \['photo'\]"),
        (IMAGES, "holds a list"),
        ({"image": IMAGES[0]}, "one bytes value per record"),
        ({"image": [["a.jpg"]]}, "one bytes value per record"),
        ({"image": torch.zeros(3)}, "one bytes value per record"),
    ],
)
def test_a_batch_without_encoded_images_is_refused(batch, message):
    with pytest.raises(FeatureError, match=message):
        ImageDecoder(train=False)(batch)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"size": 0}, "size must be at least 1"),
        ({"size": 224.0}, "whole number"),
        ({"resize": 200}, "resize must be at least 224"),
        ({"max_pixels": 0}, "max_pixels must be at least 1"),
        ({"train": True, "resize": 256}, "evaluation only"),
        ({"size": (224, 224, 3)}, "height, width"),
        ({"size": (224, 0)}, "size must be at least 1"),
        ({"size": (100, 300), "resize": 256}, "resize must be at least 300"),
        ({"fit": "pad", "resize": 256}, "resize needs"),
        ({"size": None, "resize": 256}, "resize needs"),
        ({"fit": "fill"}, "fit must be one of"),
        ({"flip": 0.5}, "flip must be one of"),
        ({"interpolation": "nearest"}, "interpolation must be one of"),
        ({"missing": "skip"}, "missing must be one of"),
        ({"scale": (0.5, 1.5)}, "highest <= 1"),
        ({"scale": (0, 1)}, "0 < lowest"),
        ({"ratio": (2, 1)}, "lowest <= highest"),
        ({"ratio": (1, float("inf"))}, "finite"),
        ({"feature": []}, "feature is empty"),
        ({"boxes": "image"}, "besides the images"),
        ({"masks": "a", "points": "a"}, "'a' is named twice"),
        ({"points": ["a"]}, "one feature"),
        ({"box_format": "yxyx"}, "needs boxes"),
        ({"boxes": "a", "box_format": "cxcywh"}, "box_format must be one of"),
        ({"masks": {"a": "float64"}}, "mask 'a' must be one of"),
        ({"masks": {"a": "uint8"}, "mask_fill": -100}, "cannot hold mask_fill=-100"),
        ({"masks": "a", "mask_fill": {"b": 1}}, "not among the masks"),
        ({"channels": 2}, "channels must be one of"),
        ({"dtype": "float32"}, "dtype must be one of"),
        ({"orientation": "auto"}, "orientation must be one of"),
        ({"background": "no such colour"}, "background must be"),
        ({"background": (1.0, 1.0, 1.0)}, "background must be"),
        ({"background": 256}, "background must be"),
        ({"background": 0, "channels": 4}, "Leave out background"),
        ({"padding": 4}, "size=None"),
        ({"padding": 4, "size": None, "scale": (0.5, 1)}, "leave out scale"),
        ({"seed": -1}, "seed must be at least 0"),
    ],
)
def test_bad_arguments_are_refused(options, message):
    with pytest.raises(TypeError if message == "whole number" else ValueError, match=message):
        ImageDecoder(**{"train": False, **options})


@pytest.mark.parametrize("options", [{"scale": 0.9}, {"ratio": ("3", "4")}, {"feature": [0]}])
def test_arguments_of_the_wrong_type_are_refused(options):
    with pytest.raises(TypeError, match=f"{next(iter(options))} must be"):
        ImageDecoder(train=True, **options)


@pytest.mark.parametrize(
    "arguments",
    [
        "size=(8, 9), fit='pad', flip=False, scale=(0.5, 0.6), ratio=(1.0, 2.0), "
        "interpolation='lanczos', boxes='c'",
        "size=None, fit='crop', flip=True, padding=2, interpolation='bilinear', channels=1, "
        "dtype='uint16', background=(1, 2, 3), orientation='exif', masks={'m': 'int64'}, "
        "mask_fill={'m': -100}, boxes='c', box_format='xywh', points='p', seed=0",
    ],
)
def test_every_argument_survives_a_pickle_and_shows_in_the_repr(arguments):
    text = f"ImageDecoder(['a', 'b'], train=True, {arguments}, missing='zeros', max_pixels=99)"
    stored = pickle.dumps(eval(text))
    assert repr(pickle.loads(stored)) == text and b"vision._" not in stored
