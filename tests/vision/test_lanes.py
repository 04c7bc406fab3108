"""Scans that are long enough for the AVX-512 lanes, against the decoders that read in one piece."""

import numpy as np
import pytest
from PIL import Image

from .images import centre_crops, encode, jpeg, keys, picture, random_crops
from .test_native import decode, mutate, sizes_of

SIZE = 96
END_OF_BLOCK, SIXTEEN_ZEROS = 0x00, 0xF0


def long_jpegs():
    photo = picture(400, 300)
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 2, (200, 200, 3), np.uint8) * 255)
    half_flat = photo.copy()
    half_flat.paste("teal", (0, 0, 400, 150))
    return [
        *(encode(photo, quality=97, subsampling=subsampling) for subsampling in range(3)),
        encode(photo, quality=95, optimize=True),
        encode(photo.convert("L"), quality=95),
        encode(photo.convert("CMYK")),
        encode(photo, quality=97, restart_marker_rows=7),
        encode(half_flat, quality=97),
        # Blocks that are full to the end, and have the longest codes.
        encode(noise, quality=100, subsampling=0),
        encode(noise, quality=100, optimize=True),
        # Steps so short that a lane is full before the end of its share.
        jpeg(2400, 1600, quality=5),
    ]


def segment(marker, body):
    return bytes([0xFF, marker, *(len(body) + 2).to_bytes(2, "big"), *body])


def huffman_table(name, meanings, rng):
    """It has a code for any bits but sixteen ones."""
    lengths = list(range(1, 17))
    while len(lengths) < len(meanings):
        if lengths[split := rng.integers(len(lengths))] < 16:
            lengths += [lengths.pop(split) + 1] * 2
    return segment(0xC4, [name, *np.bincount(lengths, minlength=17)[1:].tolist(), *meanings])


def random_codes(seed, value_bits):
    """Random bits under random tables, which have runs past the end of a block and long codes."""
    rng = np.random.default_rng(seed)
    tables = b""
    for table in range(2):
        runs, sizes = rng.geometric(0.3, 60).clip(1, 16) - 1, rng.integers(1, value_bits + 1, 60)
        meanings = (runs * 16 + sizes).tolist()
        meanings[rng.integers(4)], meanings[rng.integers(4, 60)] = END_OF_BLOCK, SIXTEEN_ZEROS
        tables += huffman_table(table, rng.integers(0, value_bits + 1, 16).tolist(), rng)
        tables += huffman_table(0x10 + table, meanings, rng)
    frame = [8, 1, 64, 1, 64, 3, 1, 0x21, 0, 2, 0x11, 0, 3, 0x11, 0]
    header = segment(0xDB, [0, *[1] * 64]) + segment(0xC0, frame) + tables
    header += segment(0xDA, [3, 1, 0x00, 2, 0x11, 3, 0x11, 0, 63, 0])
    return b"\xff\xd8" + header + rng.integers(0, 255, 100_000, np.uint8).tobytes() + b"\xff\xd9"


def with_and_without_lanes(native, jpegs, crops, size=SIZE):
    """Requires the same of both, and returns the pixels and the causes."""
    pixels, causes = decode(native, jpegs, crops, size, True)
    native.allow_wide_vectors(False)
    try:
        expected, expected_causes = decode(native, jpegs, crops, size, True)
    finally:
        native.allow_wide_vectors(True)
    assert causes == expected_causes
    np.testing.assert_array_equal(pixels, expected)
    return pixels, causes


def assert_decoded_as_libjpeg_does(native, jpegs, crops, size=SIZE):
    pixels, causes = with_and_without_lanes(native, jpegs, crops, size)
    expected, expected_causes = decode(native, jpegs, crops, size, False)
    assert causes == expected_causes == {}
    np.testing.assert_array_equal(pixels, expected)


def test_crops_of_long_scans_have_libjpegs_pixels(native):
    jpegs = long_jpegs() * 8
    sizes, _ = sizes_of(native, jpegs)
    assert_decoded_as_libjpeg_does(native, jpegs, random_crops(sizes, SIZE, keys(len(jpegs))))


def test_long_scans_are_read_to_their_last_row(native):
    jpegs = long_jpegs()
    sizes, _ = sizes_of(native, jpegs)
    assert_decoded_as_libjpeg_does(native, jpegs, centre_crops(sizes, 300, 300), 300)


@pytest.mark.parametrize("value_bits", [3, 6, 15])
def test_tables_that_no_encoder_writes_give_libjpegs_pixels(native, value_bits):
    jpegs = [random_codes(seed, value_bits) for seed in range(20)]
    sizes, _ = sizes_of(native, jpegs)
    assert_decoded_as_libjpeg_does(native, jpegs, centre_crops(sizes, 320, 320), 320)


def test_a_code_that_does_not_exist_is_refused_in_every_lane(native):
    whole = jpeg(400, 400, quality=97)
    places = np.linspace(1000, len(whole) - 1000, 64, dtype=int)
    jpegs = [whole[:at] + b"\0" + b"\xff\0" * 6 + whole[at:] for at in places]
    sizes, _ = sizes_of(native, jpegs)
    _, causes = with_and_without_lanes(native, jpegs, centre_crops(sizes, SIZE, SIZE))
    assert len(causes) == len(jpegs)


def test_a_scan_that_ends_early_is_refused(native):
    whole = jpeg(400, 400, quality=97)
    jpegs = [whole[: -2 - lost] + whole[-2:] for lost in (*range(20, 60), 3000, 30_000)]
    sizes, _ = sizes_of(native, jpegs)
    _, causes = with_and_without_lanes(native, jpegs, centre_crops(sizes, SIZE, SIZE))
    assert len(causes) == len(jpegs)


def test_mutants_have_the_same_pixels_and_causes_with_and_without_lanes(native):
    rng = np.random.default_rng(0)
    jpegs = [mutate(data, rng) for data in long_jpegs()[:-1] * 60]
    sizes, refused = sizes_of(native, jpegs)
    refused = {*refused, *np.flatnonzero(sizes.prod(axis=1) > 4_000_000).tolist()}
    jpegs = [None if row in refused else data for row, data in enumerate(jpegs)]
    _, causes = with_and_without_lanes(native, jpegs, random_crops(sizes, SIZE, keys(len(jpegs))))
    assert len(causes) > 100 and len(jpegs) - len(refused) - len(causes) > 100
