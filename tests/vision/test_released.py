"""Calls and pickles of release 0.1.0 give that release's pixels. The digests were made with it."""

import hashlib
import pickle

import numpy as np
import pytest
from PIL import Image

import tfrecord_stream as tfs
from tfrecord_stream.vision import ImageDecoder, imagenet

from ..data import write
from .images import encode

CALLS = {
    "training": {"train": True},
    "evaluation": {"train": False},
    "small training": {"train": True, "size": 30},
    "whole height": {"train": False, "size": 57, "resize": 57},
}
# For each call, of the patterns and of the photographs.
DIGESTS = {
    "native": {
        "training": ["22476bdbdc2e16eb", "7dd54f65e6a535ef"],
        "evaluation": ["7808c5b1149b8f13", "72554e0988b1a7a3"],
        "small training": ["4b6517cceeef6603", "af55a717136debb5"],
        "whole height": ["1ff67bf33d9a1f1d", "63a5ed6d42a89721"],
        "streams": ["de0dcda96d7442c3", "de0dcda96d7442c3", "ded0eb804aa2d918"],
    },
    "pillow": {
        "training": ["f91e1326362ea603", "1a12dcb3b87dcc0d"],
        "evaluation": ["3f84a663bc3de024", "2c0a7ab9bafd33da"],
        "small training": ["1ca6bbbaf90b529c", "820c1fe812a7ea14"],
        "whole height": ["cb7898ba59dfd2f0", "2d6c792db0dc8627"],
        "streams": ["34a069eda80819b1", "34a069eda80819b1", "81b873d51c56f1f0"],
    },
}
PICKLES = {
    "small training": (
        b"\x80\x04\x95y\x00\x00\x00\x00\x00\x00\x00\x8c\x16tfrecord_stream.vision\x94\x8c\x0cIm"
        b"ageDecoder\x94\x93\x94)\x81\x94}\x94(\x8c\x08_feature\x94\x8c\x05image\x94\x8c\x06_tr"
        b'ain\x94\x88\x8c\x05_size\x94K\x1e\x8c\x07_resize\x94K"\x8c\x0b_max_pixels\x94J\x00'
        b"\xb4\xc4\x04ub."
    ),
    "whole height": (
        b"\x80\x04\x95y\x00\x00\x00\x00\x00\x00\x00\x8c\x16tfrecord_stream.vision\x94\x8c\x0cIm"
        b"ageDecoder\x94\x93\x94)\x81\x94}\x94(\x8c\x08_feature\x94\x8c\x05image\x94\x8c\x06_tr"
        b"ain\x94\x89\x8c\x05_size\x94K9\x8c\x07_resize\x94K9\x8c\x0b_max_pixels\x94J\x00\xb4"
        b"\xc4\x04ub."
    ),
}


def pattern(width, height, format):
    """Made by integer arithmetic, so that it is the same everywhere."""
    y, x, channel = np.ogrid[:height, :width, 1:4]
    pixels = (x * x // (7 * channel) + y * channel * 3 + (x ^ y) * (x // 16 % 2)) % 256
    return encode(Image.fromarray(pixels.astype(np.uint8)), format, quality=90)


SHAPES = [(256, 256), (500, 375), (333, 801), (900, 40), (17, 9), (1, 1)]
PATTERNS = [pattern(*shape, format) for shape in SHAPES for format in ("JPEG", "PNG")]


@pytest.fixture
def as_released(decoder_backend, request, monkeypatch):
    """That release gave every PNG to Pillow, as a build without libdeflate does."""
    if decoder_backend == "native":
        monkeypatch.setattr(request.getfixturevalue("native"), "LIBDEFLATE_VERSION", None)
    return DIGESTS[decoder_backend]


def digest(batches):
    pixels = b"".join(batch["image"].contiguous().numpy().tobytes() for batch in batches)
    return hashlib.sha256(pixels).hexdigest()[:16]


def called(decoder, images):
    return digest([decoder({"image": list(images)}, np.random.default_rng(0))])


def streams(folder):
    file = write(folder / "train", [{"image": data, "label": 0} for data in PATTERNS])
    options = {"batch_size": 5, "shuffle": True, "seed": 3}
    decoding = {"batch_transform": ImageDecoder(train=True, size=48), **options}
    return [
        imagenet(file, train=True, size=48, **options),
        tfs.TFRecordStream(file, {"image": "byte"}, **decoding),
        tfs.TFRecordStream(file, {"image": "byte"}, transform=dict, **decoding),
    ]


@pytest.mark.parametrize("call", CALLS)
def test_patterns_keep_their_pixels(as_released, call):
    assert called(ImageDecoder(**CALLS[call]), PATTERNS) == as_released[call][0]


@pytest.mark.parametrize("call", CALLS)
def test_photographs_keep_their_pixels(as_released, photos, call):
    assert called(ImageDecoder(**CALLS[call]), photos.values()) == as_released[call][1]


@pytest.mark.parametrize("call", CALLS)
def test_the_native_png_decoder_changes_only_their_rounding(native_png, monkeypatch, call):
    def pixels():
        return ImageDecoder(**CALLS[call])({"image": PATTERNS}, np.random.default_rng(0))["image"]

    found = pixels()
    monkeypatch.setattr(native_png, "LIBDEFLATE_VERSION", None)
    assert (found.int() - pixels()).abs().max() == 1


def test_streams_keep_their_pixels(as_released, tmp_path):
    assert list(map(digest, streams(tmp_path))) == as_released["streams"]


@pytest.mark.parametrize("call", PICKLES)
def test_a_released_pickle_decodes_as_it_did(as_released, call):
    decoder = pickle.loads(PICKLES[call])
    for each in (decoder, pickle.loads(pickle.dumps(decoder))):
        assert called(each, PATTERNS) == as_released[call][0]
