"""Channels, depth, orientation, transparency, padding, plain arrays and unusual formats."""

import io

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps, features

import tfrecord_stream as tfs
from tfrecord_stream._core.errors import worded
from tfrecord_stream.vision import ImageDecoder

from ..data import write
from .images import encode, faults, jpeg, keys, mean_error, picture, run, without_adobe_marker
from .pngs import GREY_ALPHA, RGB, SIGNATURE, chunk, png, samples

pytestmark = pytest.mark.usefixtures("decoder_backend")
MODES = {1: "L", 3: "RGB", 4: "RGBA"}


def whole(**options):
    return ImageDecoder(train=False, size=None, **options)


def translucent(width=40, height=30):
    alpha = np.random.default_rng(0).integers(0, 256, (height, width), np.uint8)
    return Image.merge("RGBA", [*picture(width, height).split(), Image.fromarray(alpha)])


KINDS = {
    "JPEG": lambda: jpeg(),
    "progressive": lambda: jpeg(progressive=True),
    "grey JPEG": lambda: encode(picture().convert("L")),
    "CMYK": lambda: encode(picture().convert("CMYK")),
    "PNG": lambda: encode(translucent(160, 120), "PNG"),
    "WebP": lambda: encode(translucent(160, 120), "WEBP", lossless=True, exact=True),
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("channels", MODES)
def test_each_channel_is_resized_by_itself_as_in_pillow(kind, channels):
    data = KINDS[kind]()
    image = Image.open(io.BytesIO(data)).convert("RGBA").convert(MODES[channels])
    expected = np.dstack(
        [band.resize((61, 50), Image.Resampling.BILINEAR) for band in image.split()]
    )
    decoder = ImageDecoder(train=False, size=(50, 61), fit="stretch", channels=channels)
    assert mean_error(run(decoder, [data])[0], expected) < 0.5


def test_a_grey_crop_of_a_photograph_is_the_luma_of_its_colours(photos):
    grey, colour = (
        run(ImageDecoder(train=True, size=64, channels=n), photos.values()) for n in (1, 3)
    )
    for found, pixels in zip(grey, colour, strict=True):
        assert mean_error(found[..., 0], np.asarray(Image.fromarray(pixels).convert("L"))) < 1


LEVELS = np.array([[0, 255, 1000, 4095, 65535]], np.uint16)
DEEP = {name: encode(Image.fromarray(LEVELS), name) for name in ("PNG", "TIFF", "PPM")}
DEEP["PNG with alpha"] = png(LEVELS[..., None].repeat(2, axis=2), GREY_ALPHA, 16)


@pytest.mark.parametrize("kind", DEEP)
def test_16_bit_grey_raises_until_a_dtype_is_chosen(tmp_path, request, kind):
    file = write(tmp_path / "a", [{"image": DEEP[kind]}])
    rows = tfs.TFRecordStream(file, {"image": "byte"}, on_error="skip")
    with pytest.raises(tfs.FeatureError, match=r'record 0 .*16 bits.*"uint16".*dtype="uint8"'):
        list(rows.map(whole()))
    (scaled,) = rows.map(whole(dtype="uint8")).batch(1)
    assert scaled["image"][0].tolist() == [(LEVELS >> 8).tolist()] * 3
    if "alpha" in kind:
        request.getfixturevalue("native_png")
    (kept,) = rows.map(whole(dtype=torch.uint16, channels=1)).batch(1)
    assert kept["image"].dtype == torch.uint16 and kept["image"][0].tolist() == [LEVELS.tolist()]


def test_colour_keeps_its_16_bits_or_is_refused(decoder_backend, request):
    values = samples(RGB, 16, 3, 4)
    images, decoder = [png(values, RGB, 16)], whole(dtype="uint16")
    if decoder_backend == "pillow":
        assert "Pillow keeps only 8" in faults(decoder, images)[0].cause
    else:
        request.getfixturevalue("native_png")
        np.testing.assert_array_equal(run(decoder, images)[0], values)


def test_16_bits_are_resized_without_losing_the_lower_8():
    values = np.random.default_rng(0).integers(1000, 1200, (30, 40), np.uint16)
    decoder = ImageDecoder(train=False, size=(11, 17), fit="stretch", channels=1, dtype="uint16")
    (found,) = run(decoder, [encode(Image.fromarray(values), "PNG")])
    floats = Image.fromarray(values.astype(np.float32))
    assert abs(found[..., 0] - floats.resize((17, 11), Image.Resampling.BILINEAR)).max() <= 0.5


def test_8_bits_fill_the_range_of_uint16():
    found = run(whole(dtype="uint16"), [jpeg()])
    np.testing.assert_array_equal(found, run(whole(), [jpeg()]).astype(int) * 257)


@pytest.mark.parametrize("background", ["teal", (0, 128, 128), 0])
@pytest.mark.parametrize("channels", [1, 3])
def test_a_background_shows_through_as_in_pillow(background, channels):
    cut_out = picture(40, 30).convert("P")
    images = [translucent(), translucent().convert("LA"), picture(40, 30)]
    images = [encode(each, "PNG") for each in images] + [encode(cut_out, "GIF", transparency=0)]
    images += [encode(cut_out, "PNG", transparency=bytes(range(256)))]
    found = run(whole(background=background, channels=channels), images)
    for data, pixels in zip(images, found, strict=True):
        front, behind = (
            Image.open(io.BytesIO(data)).convert("RGBA"),
            Image.new("RGB", (40, 30), background),
        )
        behind.paste(front, mask=front)
        np.testing.assert_array_equal(pixels, np.atleast_3d(behind.convert(MODES[channels])))


def tagged(image, orientation, format):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return encode(image, format, exif=exif, quality=95)


@pytest.mark.parametrize("orientation", range(10))
@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP"])
def test_exif_gives_what_the_upright_image_would(orientation, format):
    data = tagged(picture(61, 40), orientation, format)
    upright = encode(ImageOps.exif_transpose(Image.open(io.BytesIO(data))), "BMP")
    np.testing.assert_array_equal(run(whole(orientation="exif"), [data]), run(whole(), [upright]))
    assert run(whole(), [data]).shape == (1, 40, 61, 3)
    framings = [{"fit": fit, "size": (23, 30)} for fit in ("crop", "pad")]
    for options in [*framings, {"size": None, "padding": 5}]:
        for train in False, True:
            decoder = ImageDecoder(train=train, orientation="exif", **options)
            assert (
                abs(run(decoder, [data] * 6).astype(int) - run(decoder, [upright] * 6)).max() <= 2
            )


def test_a_tiff_is_always_upright():
    found = run(whole(), [tagged(image := picture(6, 4), 6, "TIFF")])
    np.testing.assert_array_equal(found[0], np.rot90(np.asarray(image), -1))


def test_a_mask_describes_the_upright_image_unless_it_has_a_tag_too():
    values = np.random.default_rng(0).integers(0, 9, (40, 61), np.uint8)
    upright = np.rot90(values, -1)
    masks = [encode(Image.fromarray(upright), "PNG"), tagged(Image.fromarray(values), 6, "PNG")]
    batch = {"image": [tagged(picture(61, 40), 6, "JPEG")] * 2, "mask": masks}
    np.testing.assert_array_equal(
        whole(orientation="exif", masks="mask")(batch)["mask"], [upright] * 2
    )
    with pytest.raises(tfs.FeatureError, match=r'40 x 61 pixels, and its image 61 x 40.*"exif"'):
        whole(masks="mask")(batch)


def test_a_tag_that_cannot_be_read_leaves_the_image_as_it_is():
    data = jpeg(exif=b"Exif\0\0nonsense")
    np.testing.assert_array_equal(run(whole(orientation="exif"), [data]), run(whole(), [data]))


@pytest.mark.parametrize("format", ["JPEG", "PNG", "BMP"])
def test_padding_gives_every_shift_equally_often(format):
    data = encode(picture(12, 9), format)
    padded = np.pad(run(whole(), [data])[0], [(2, 2), (2, 2), (0, 0)])
    shifts = [padded[top : top + 9, left : left + 12] for top in range(5) for left in range(5)]
    known = {each.tobytes(): 0 for shift in shifts for each in (shift, shift[:, ::-1])}
    for pixels in run(ImageDecoder(train=True, size=None, padding=2), [data] * 3000):
        known[pixels.tobytes()] += 1
    assert min(known.values()) > 30 and max(known.values()) < 90
    np.testing.assert_array_equal(run(whole(padding=2), [data])[0], shifts[12])


def test_padding_that_could_leave_nothing_is_refused():
    assert (
        "padding=9"
        in faults(ImageDecoder(train=True, size=None, padding=9), [jpeg(12, 9)])[0].cause
    )


@pytest.mark.parametrize("mode", ["L", "LA", "RGB", "RGBA"])
@pytest.mark.parametrize("channels", MODES)
def test_an_array_gives_what_its_png_does(mode, channels):
    image = translucent().convert(mode)
    decoder = ImageDecoder(train=True, size=17, channels=channels)
    expected, pixels = run(decoder, [encode(image, "PNG")] * 3), np.atleast_3d(image)
    stacked = np.stack([pixels] * 3)
    for column in [pixels] * 3, stacked, torch.from_numpy(stacked), np.asfortranarray(stacked):
        found = decoder.__map_rows__({"image": column}, keys(3))["image"]
        assert abs(found.transpose(0, 2, 3, 1).astype(int) - expected).max() <= 1


def as_array(row):
    return {"image": np.array(Image.open(io.BytesIO(row["image"])))}


SOURCES = {
    "a map": lambda rows: rows.map(as_array),
    "a video": lambda rows: rows.map(lambda row: {"image": as_array(row)["image"][None]}),
    "a ragged map": lambda rows: rows.map(as_array, ragged="image"),
}


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("widths", [(40, 40, 40), (40, 21, 33)])
def test_arrays_of_any_sizes_are_cropped_like_encoded_images(tmp_path, source, widths):
    records = [{"image": encode(picture(w, 20 + n, n), "PNG")} for n, w in enumerate(widths)]
    rows = tfs.TFRecordStream(write(tmp_path / "a", records), {"image": "byte"})
    decoder = ImageDecoder(train=True, size=16)
    ((expected,), (found,)) = (each.map(decoder).batch(3) for each in (rows, SOURCES[source](rows)))
    assert (found["image"].reshape(3, 3, 16, 16).int() - expected["image"]).abs().max() <= 1


def test_stored_arrays_are_decoded_with_their_frames(tmp_path):
    frames = np.stack([picture(8, 6, seed) for seed in range(3)])
    with tfs.ShardWriter(tmp_path / "a") as writer:
        for count in 3, 2:
            writer.write({"image": frames[0], "video": frames[:count]})
    (batch,) = tfs.TFRecordStream(tmp_path).map(whole(feature=["image", "video"])).batch(2)
    np.testing.assert_array_equal(batch["image"][1].permute(1, 2, 0), frames[0])
    np.testing.assert_array_equal(batch["video"][1].permute(0, 2, 3, 1), frames[:2])


def test_raw_bytes_are_refused_with_the_feature_that_reads_them(tmp_path):
    file = write(tmp_path / "a", [{"image": picture(8, 6).tobytes()}])
    with pytest.raises(tfs.CorruptRecordError, match='raw pixels, give its Feature dtype="uint8"'):
        list(tfs.TFRecordStream(file, {"image": "byte"}).map(whole()))
    features = {"image": tfs.Feature("byte", (6, 8, 3), dtype="uint8")}
    (row,) = tfs.TFRecordStream(file, features).map(whole())
    np.testing.assert_array_equal(row["image"].transpose(1, 2, 0), picture(8, 6))


def test_an_array_may_vary_in_both_its_sides():
    pixels = [np.asarray(picture(*size)) for size in [(8, 6), (5, 7)]]
    lines = tfs.Ragged.from_rows([line.copy() for each in pixels for line in each])
    decoder = ImageDecoder(train=False, size=4)
    found = decoder({"image": tfs.Ragged(lines, torch.tensor([0, 6, 13]))})
    assert torch.equal(found["image"], decoder({"image": pixels})["image"])


@pytest.mark.parametrize(
    ("column", "words"),
    [
        (np.zeros((2, 3, 8, 8), np.uint8), r"uint8 values of the shape \(3, 8, 8\)"),
        (np.zeros((2, 8, 8), np.uint8), r"uint8 values of the shape \(8, 8\)"),
        (np.zeros((2, 8, 8, 3), np.int64), 'int64 values .* dtype="uint8"'),
        (jpeg(), "a single row.*batched=True"),
    ],
    ids=["channels first", "no channels", "int64", "one row"],
)
def test_other_values_are_refused_with_a_remedy_that_fits(column, words):
    with pytest.raises(tfs.FeatureError, match=words):
        whole()({"image": column})


def test_inks_without_adobe_s_marker_are_not_inverted():
    # Pillow inverts as it saves, so this stores the plain inks of red.
    data = without_adobe_marker(encode(Image.new("CMYK", (16, 16), (255, 0, 0, 255)), quality=100))
    assert run(whole(), [data])[0, 0, 0].tolist() == [255, 0, 0]


def with_frame(marker=0xC0, bits=8, sampling=None):
    data = bytearray(jpeg(32, 32))
    at = data.index(b"\xff\xc0")
    data[at + 1], data[at + 4] = marker, bits
    data[at + 11 : at + 18 : 3] = sampling or data[at + 11 : at + 18 : 3]
    return bytes(data)


@pytest.mark.parametrize(
    ("data", "kind"),
    [
        (with_frame(0xC1, bits=12), "a JPEG with 12 bits"),
        (with_frame(0xC5), "a hierarchical JPEG"),
        (with_frame(sampling=b"\x31\x21\x11"), "a JPEG with fractional subsampling"),
        (b"\0\0\0\x18ftypheic" + bytes(40), "a HEIF image"),
        (b"\xff\x0a" + bytes(40), "a JPEG XL"),
        (SIGNATURE + chunk(b"CgBI", bytes(4)), "a PNG in Apple's own format"),
        (encode(picture(8, 8), "QOI"), "a QOI image"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_image_that_nothing_here_reads_is_refused_by_its_kind(data, kind):
    (fault,) = faults(whole(), [data]).values()
    assert fault.error is tfs.FeatureError and f"is {kind}," in fault.cause and fault.skippable


def lossless_jpeg(levels):
    """One row of grey, in which each pixel is stored as its difference from the one before."""
    bits = ""
    for difference in np.diff(levels, prepend=128).tolist():
        size = abs(difference).bit_length()
        value = difference if difference > 0 else difference + 2**size - 1
        bits += f"{size:04b}" + (f"{value:0{size}b}" if size else "")
    scan = np.packbits(list(map(int, bits + "1" * (-len(bits) % 8)))).tobytes()
    frame = bytes([0xFF, 0xC3, 0, 11, 8, 0, 1, 0, len(levels), 1, 1, 0x11, 0])
    table = bytes([0xFF, 0xC4, 0, 28, 0, 0, 0, 0, 9, *[0] * 12, *range(9)])
    start = bytes([0xFF, 0xDA, 0, 8, 1, 1, 0, 1, 0, 0])
    return b"\xff\xd8" + frame + table + start + scan.replace(b"\xff", b"\xff\0") + b"\xff\xd9"


def test_a_lossless_jpeg_goes_to_pillow():
    if int((features.version("libjpeg_turbo") or "0").split(".")[0]) < 3:
        pytest.skip("Pillow's libjpeg reads no lossless JPEG")
    levels = [0, 7, 200, 200, 255, 3]
    assert run(whole(channels=1), [lossless_jpeg(levels)]).ravel().tolist() == levels


@pytest.mark.parametrize(("format", "feature"), [("AVIF", "avif"), ("JPEG2000", "jpg_2000")])
def test_newer_formats_go_to_pillow(format, feature):
    if feature not in features.get_supported():
        pytest.skip(f"Pillow lacks {format}")
    data = encode(picture(), format)
    np.testing.assert_array_equal(run(whole(), [data])[0], Image.open(io.BytesIO(data)))


def test_floats_are_refused_with_a_way_to_keep_them():
    data = encode(Image.fromarray(np.ones((2, 2), np.float32)), "TIFF")
    (fault,) = faults(whole(), [data]).values()
    assert fault.error is tfs.FeatureError and "masks={'image': \"float32\"}" in worded(
        fault.remedy
    )
