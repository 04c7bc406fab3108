"""The tuned Huffman decoder and vector kernels, against libjpeg's and the portable ones."""

import re

import numpy as np
import pytest
from PIL import Image

from tfrecord_stream.vision import ImageDecoder

from .images import (
    centre_crops,
    encode,
    expected_centre,
    jpeg,
    keys,
    mean_error,
    picture,
    random_crops,
    rgb,
    run,
)


def decode(native, jpegs, crops, size, tuned, interpolation="bilinear"):
    pixels = np.zeros((len(jpegs), size, size, 3), dtype=np.uint8)
    return pixels, native.decode(jpegs, *crops, pixels, tuned, interpolation)


def sizes_of(native, jpegs):
    headers = np.ones((len(jpegs), 6), dtype=np.int64)
    return headers[:, :2], native.measure(jpegs, headers)


def assert_paths_agree(native, jpegs, size, interpolation="bilinear"):
    sizes, _ = sizes_of(native, jpegs)
    crops = random_crops(sizes, size, keys(len(jpegs), 1000 * size))
    tuned, broken = decode(native, jpegs, crops, size, True, interpolation)
    plain, plainly_broken = decode(native, jpegs, crops, size, False, interpolation)
    assert broken == plainly_broken == {}
    np.testing.assert_array_equal(tuned, plain)


def varied_jpegs():
    # Black and white noise at the top quality fills blocks to the end, with the longest codes.
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 2, (70, 90, 3), np.uint8) * 255)
    return [
        encode(noise, quality=100, subsampling=0),
        encode(noise, quality=100, optimize=True),
        encode(noise, quality=3),
        jpeg(157, 113),
        jpeg(optimize=True, subsampling=1),
        jpeg(restart_marker_blocks=1),
        jpeg(restart_marker_blocks=7),
        jpeg(restart_marker_rows=2),
        jpeg(progressive=True),
        jpeg(157, 113, progressive=True, subsampling=1, restart_marker_blocks=5),
        encode(noise, quality=100, progressive=True),
        encode(noise.convert("L"), quality=3, progressive=True),
        encode(picture().convert("CMYK"), progressive=True),
        encode(picture().convert("L")),
        encode(picture().convert("L"), subsampling=2),
        encode(picture().convert("CMYK")),
        encode(Image.new("RGB", (100, 100), "teal"), optimize=True),
        jpeg(3, 2),
    ]


def mutate(data, rng):
    mutant = bytearray(data)
    # Half of the mutants are changed in their headers and tables.
    reach = data.index(b"\xff\xda") + 14 if rng.random() < 0.5 else len(data)
    for _ in range(rng.integers(1, 4)):
        at, kind = rng.integers(2, reach), rng.integers(4)
        if kind == 0:
            del mutant[at : at + rng.integers(1, 40)]
        elif kind == 1:
            mutant[at:at] = bytes([0xFF, rng.choice([0, 0xFF, 0xD0, 0xD1, 0xD9, 0xC4])])
        else:
            mutant[at : at + 1] = rng.bytes(1)
    return bytes(mutant)


def without_fill_bytes(data):
    """libjpeg reads FF FF 00 as FF 00, but keeps stray coefficients from a first attempt."""
    head, marker, scan = data.partition(b"\xff\xda")
    return head + marker + scan[:12] + re.sub(b"\xff+\0", b"\xff\0", scan[12:])


def check_mutants(native, originals, seed, size):
    """Returns how many mutants both paths decoded, and how many either refused."""
    rng = np.random.default_rng(seed)
    jpegs = [mutate(data, rng) for data in originals]
    sizes, refused = sizes_of(native, jpegs)
    refused = {*refused, *np.flatnonzero(sizes.prod(axis=1) > 4_000_000).tolist()}
    jpegs = [None if row in refused else data for row, data in enumerate(jpegs)]
    crops = random_crops(sizes, size, keys(len(jpegs), seed))
    tuned, broken = decode(native, jpegs, crops, size, True)
    references = [data and without_fill_bytes(data) for data in jpegs]
    plain, plainly_broken = decode(native, references, crops, size, False)
    good = sorted(set(range(len(jpegs))) - {*refused, *broken, *plainly_broken})
    np.testing.assert_array_equal(tuned[good], plain[good])
    return len(good), len(jpegs) - len(good)


@pytest.mark.parametrize("size", [1, 3, 7, 8, 9, 16, 31, 64, 100, 224])
def test_tuned_and_plain_paths_give_the_same_bytes(native, size):
    assert_paths_agree(native, varied_jpegs() * 6, size)


@pytest.mark.parametrize("interpolation", ["bicubic", "lanczos"])
@pytest.mark.parametrize("size", [3, 4, 5, 13, 40, 130])
def test_tuned_and_plain_paths_clip_overshoots_alike(native, size, interpolation):
    assert_paths_agree(native, varied_jpegs() * 2, size, interpolation)


@pytest.mark.parametrize("size", [20, 224])
def test_tuned_and_plain_paths_agree_on_photographs(native, photos, size):
    jpegs = [data for data in photos.values() if data[0] == 0xFF]
    assert_paths_agree(
        native, jpegs + [encode(rgb(each), progressive=True) for each in jpegs], size
    )


def test_mutated_jpegs_are_refused_or_decoded_as_libjpeg_does(native):
    decoded, refused = check_mutants(native, varied_jpegs() * 200, seed=0, size=24)
    assert decoded > 300 and refused > 300


def test_a_crop_at_its_own_size_has_exactly_the_pixels_of_the_whole_image(native):
    rng = np.random.default_rng(0)
    for data in varied_jpegs()[:15]:
        whole = np.asarray(rgb(data))
        corners = rng.integers(0, np.array(whole.shape[:2]) - 20, (30, 2))
        axes = np.stack(np.broadcast_arrays(corners, 21, 21, 0), axis=2)
        pixels, _ = decode(native, [data] * 30, (axes, np.zeros(30, bool)), 21, True)
        expected = [whole[top : top + 21, left : left + 21] for top, left in corners]
        np.testing.assert_array_equal(pixels, expected)


@pytest.mark.parametrize("size", [32, 56])
def test_shrinking_in_the_dct_keeps_photographs_within_2_in_255(native, photos, size):
    found = run(ImageDecoder(train=False, size=size, resize=size + 8), photos.values())
    expected = [expected_centre(rgb(data), size, size + 8) for data in photos.values()]
    assert max(map(mean_error, found, expected)) < 2


@pytest.mark.parametrize(
    "axis",
    [
        (-1, 10, 8, 0),
        (0, 121, 8, 0),
        (115, 6, 8, 0),
        (0, 0, 8, 0),
        (0, 9, 7, 1),
        (0, 9, 7, -2),
        (0, 9, 9, 2),
        (0, 9, 9, -1),
        (0, 9, 0, 0),
    ],
)
def test_a_crop_outside_the_image_is_refused(native, axis):
    crops = centre_crops(np.array([[120, 160]]), 8, 8)
    crops.axes[0, 0] = axis
    with pytest.raises(ValueError, match="does not fit"):
        decode(native, [jpeg()], crops, 8, True)


def test_an_output_of_the_wrong_shape_is_refused(native):
    crops = centre_crops(np.array([[120, 160]]), 8, 8)
    with pytest.raises(ValueError, match="wrong shape"):
        native.decode([jpeg()], *crops, np.zeros((1, 8, 8, 5), np.uint8))
