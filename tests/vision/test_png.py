"""Every kind of PNG, against Pillow and against the values that were written."""

import io
import tracemalloc
import zlib

import numpy as np
import pytest
from PIL import Image

from tfrecord_stream import CorruptRecordError
from tfrecord_stream.vision import ImageDecoder, _pillow

from . import pngs
from .images import encode, faults, keys, picture, run
from .pngs import GREY, KINDS, PALETTE, RGB, chunk, header, png, samples

SHAPES = [(1, 1), (1, 9), (9, 1), (2, 3), (5, 4), (8, 8), (21, 35), (35, 150)]
MODES = {1: "L", 3: "RGB", 4: "RGBA"}
each_kind = pytest.mark.parametrize(("kind", "bits"), KINDS)
each_order = pytest.mark.parametrize("interlaced", [False, True])


def whole(**options):
    return ImageDecoder(train=False, size=None, **options)


def as_mask(data, shape, dtype="uint16"):
    batch = {"image": np.zeros((1, *shape, 3), np.uint8), "mask": [data]}
    (found,) = whole(masks={"mask": dtype}).__map_rows__(batch, keys(1))["mask"]
    return found[..., None] if found.ndim == 2 else found.transpose(1, 2, 0)


def by_pillow(data, channels):
    image = Image.open(io.BytesIO(data))
    if image.mode.startswith("I"):  # Its `convert` would clip them.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    return np.atleast_3d(image.convert("RGBA").convert(MODES[channels]))


@each_kind
@each_order
def test_every_kind_equals_pillow(decoder_backend, kind, bits, interlaced):
    for number, shape in enumerate(SHAPES):
        filters = np.roll(pngs.FILTERS, number)
        options = {"interlaced": interlaced, "pieces": 1 + number % 3, "filters": filters}
        data = png(samples(kind, bits, *shape), kind, bits, **options)
        for channels in MODES:
            (found,) = run(whole(channels=channels, dtype="uint8"), [data])
            np.testing.assert_array_equal(found, by_pillow(data, channels))


@each_kind
@each_order
def test_a_mask_has_the_stored_numbers(decoder_backend, request, kind, bits, interlaced):
    if bits == 16 and kind != GREY:
        request.getfixturevalue("native_png")
    for shape in SHAPES:
        values = samples(kind, bits, *shape)
        data = png(values, kind, bits, interlaced=interlaced)
        np.testing.assert_array_equal(as_mask(data, shape), values)


@each_kind
def test_a_crop_is_resized_as_in_pillow(native_png, monkeypatch, kind, bits):
    images = [png(samples(kind, bits, 30, 41), kind, bits, interlaced=n % 2) for n in range(8)]
    decoders = [ImageDecoder(train=True, size=19, channels=n, dtype="uint8") for n in MODES]
    found = [run(decoder, images) for decoder in decoders]
    monkeypatch.setattr(native_png, "LIBDEFLATE_VERSION", None)
    for decoder, pixels in zip(decoders, found, strict=True):
        assert np.abs(pixels.astype(int) - run(decoder, images)).max() <= 1


def test_the_paeth_filter_is_right_for_any_neighbours(native_png):
    # Ties between the three neighbours are common only where they are close.
    for levels in 4, 256:
        values = np.random.default_rng(0).integers(0, levels, (1000, 300, 3), np.uint8)
        np.testing.assert_array_equal(run(whole(), [png(values, RGB, 8, filters=[4])])[0], values)


@pytest.mark.parametrize("filters", [[0], [1], [2], [3], [4], [2, 0, 2], [2] * 16 + [4] * 16])
@pytest.mark.parametrize("width", [1, 47, 48, 49, 63, 64, 65])
def test_any_run_of_filters_is_undone(native_png, filters, width):
    values = samples(RGB, 8, 50, width)
    np.testing.assert_array_equal(run(whole(), [png(values, RGB, 8, filters=filters)])[0], values)


@pytest.mark.parametrize(("kind", "bits"), [each for each in KINDS if each[0] in (GREY, RGB)])
def test_one_colour_may_be_transparent(decoder_backend, kind, bits):
    values = samples(kind, bits, 3, 4)
    data = png(values, kind, bits, transparency=values[1, 2].astype(">u2").tobytes())
    (found,) = run(whole(channels=4, dtype="uint8"), [data])
    np.testing.assert_array_equal(found[..., 3], (values != values[1, 2]).any(axis=2) * 255)
    np.testing.assert_array_equal(found[..., :3], by_pillow(png(values, kind, bits), 3))


def test_a_palette_may_have_fewer_alphas_than_colours(decoder_backend):
    data = png(samples(PALETTE, 2, 6, 6), PALETTE, 2, transparency=b"\0\x80")
    (found,) = run(whole(channels=4), [data])
    np.testing.assert_array_equal(found, by_pillow(data, 4))
    assert set(found[..., 3].flat) == {0, 128, 255}


def test_no_png_goes_to_pillow(native_png, monkeypatch):
    monkeypatch.delattr(_pillow, "measure")
    monkeypatch.delattr(_pillow, "read")
    images = [png(samples(kind, bits, 5, 6), kind, bits) for kind, bits in KINDS]
    assert len(run(ImageDecoder(train=True, size=4, dtype="uint8"), images)) == len(KINDS)


def assembled(rows, height=4, width=5, before=b"", after=b""):
    return header(height, width) + before + chunk(b"IDAT", zlib.compress(rows)) + after


VALUES = samples(RGB, 8, 4, 5)
ROWS = pngs.filtered(VALUES, 8)


def test_harmless_oddities_change_nothing(decoder_backend):
    stream, end = zlib.compress(ROWS), chunk(b"IEND")
    odd = [
        assembled(ROWS),
        assembled(ROWS, after=end + b"trailing bytes"),
        assembled(ROWS + bytes(5000), after=end),
        assembled(ROWS, before=chunk(b"prVt", b"x") + chunk(b"PLTE", bytes(6)), after=end),
        header(4, 5) + chunk(b"IDAT") + chunk(b"IDAT", stream + b"\0\0") + end,
    ]
    np.testing.assert_array_equal(run(whole(), odd), [VALUES] * len(odd))


def test_an_animation_gives_its_first_frame(decoder_backend):
    data = encode(picture(20, 10), "PNG", save_all=True, append_images=[picture(20, 10, 1)])
    np.testing.assert_array_equal(run(whole(), [data])[0], picture(20, 10))


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (assembled(ROWS[:-1]), "fewer pixels than it declares"),
        (assembled(b"\5" + ROWS[1:]), "unknown filter"),
        (header(4, 5) + chunk(b"IDAT", zlib.compress(ROWS)[:-1] + b"?"), "damaged"),
        (header(4, 5) + chunk(b"IEND"), "no pixels"),
        (header(0, 5) + chunk(b"IDAT"), "header is not valid"),
        (header(4, 5, RGB, 4) + chunk(b"IDAT"), "header is not valid"),
        (header(4, 5, PALETTE) + chunk(b"IDAT"), "palette is missing"),
        (header(4, 5)[:-1] + b"?" + chunk(b"IDAT"), "IHDR fails its checksum"),
    ],
)
def test_damage_is_named(native_png, data, cause):
    (fault,) = faults(whole(), [data]).values()
    assert fault.error is CorruptRecordError and cause in fault.cause


def test_a_cut_anywhere_in_the_pixels_is_found_whatever_the_crop(native_png):
    data = png(samples(RGB, 8, 20, 6), RGB, 8, pieces=3)
    cuts = [data[:end] for end in range(len(data) - len(chunk(b"IEND")))]
    found = faults(ImageDecoder(train=True, size=2), cuts)
    assert [fault.error for fault in found.values()] == [CorruptRecordError] * len(cuts)


def test_more_pixels_than_the_data_can_hold_are_refused_before_memory_is_taken(decoder_backend):
    data = assembled(ROWS, height=8000, width=9000)
    tracemalloc.start()
    try:
        (fault,) = faults(whole(), [data]).values()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert f"declares 9,000 x 8,000 pixels, in {len(data)} bytes" in fault.cause and peak < 1e6


def test_other_chunks_do_not_make_up_for_missing_pixels(native_png):
    data = header(2**31 - 1, 2**31 - 1) + chunk(b"IDAT", zlib.compress(ROWS))
    with pytest.raises(native_png.BrokenImage, match="fewer pixels than it declares"):
        native_png.read_png(data, True)


def test_the_flattest_image_is_not_taken_for_such_a_one(decoder_backend):
    data = encode(Image.new("RGB", (3000, 3000)), "PNG", compress_level=9)
    assert not run(ImageDecoder(train=False, size=8), [data]).any()


def test_mutated_rows_and_headers_are_refused_or_decoded_as_pillow_does(native_png):
    rng, decoded = np.random.default_rng(0), 0
    for kind, bits in KINDS * 30:
        rows = bytearray(pngs.filtered(samples(kind, bits, 6, 7), bits, rng.random() < 0.5))
        rows[rng.integers(len(rows))] = rng.integers(6)
        start = header(*rng.integers(1, 8, 2), kind, bits, rng.random() < 0.5)
        start += chunk(b"PLTE", pngs.COLOURS[: rng.integers(1, 257)].tobytes()) * (kind == PALETTE)
        data = start + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND")
        try:
            found = whole(dtype="uint8")({"image": [data]})["image"]
        except CorruptRecordError:
            continue
        np.testing.assert_array_equal(found[0].permute(1, 2, 0), by_pillow(data, 3))
        decoded += 1
    assert 50 < decoded < 400
