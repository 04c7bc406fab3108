"""The decoder's output against Pillow's, on both backends."""

import numpy as np
import pytest
from PIL import Image

from tfrecord_stream.vision import ImageDecoder

from .images import encode, expected_centre, expected_random, jpeg, mean_error, picture, rgb, run

pytestmark = pytest.mark.usefixtures("decoder_backend")


def worst_error(data, size, resize, crops=3, image=None):
    image = image or rgb(data)
    centre = run(ImageDecoder(train=False, size=size, resize=resize), [data])[0]
    errors = [mean_error(centre, expected_centre(image, size, resize))]
    first = len(data)
    for row, found in enumerate(run(ImageDecoder(train=True, size=size), [data] * crops, first)):
        errors.append(mean_error(found, expected_random(image, first + row, size)))
    return max(errors)


def as_ycck(data):
    """A CMYK JPEG whose header says that its first three channels are luma and chroma."""
    at = data.index(b"Adobe") + 11
    return data[:at] + b"\x02" + data[at + 1 :]


def inks():
    return Image.merge("CMYK", [*picture().split(), picture(seed=1).split()[0]])


KINDS = {
    "4:2:0": lambda: jpeg(subsampling=2),
    "4:2:2": lambda: jpeg(subsampling=1),
    "4:4:4": lambda: jpeg(subsampling=0),
    "odd sides": lambda: jpeg(157, 113),
    "progressive": lambda: jpeg(progressive=True),
    "optimised": lambda: jpeg(optimize=True),
    "restarts": lambda: jpeg(restart_marker_blocks=3),
    "stored as RGB": lambda: jpeg(keep_rgb=True),
    "grey": lambda: encode(picture().convert("L")),
    "progressive grey": lambda: encode(picture().convert("L"), progressive=True),
    "CMYK": lambda: encode(inks()),
    "YCCK": lambda: as_ycck(encode(inks())),
    "PNG": lambda: encode(picture(), "PNG"),
    "PNG with alpha": lambda: encode(picture().convert("RGBA"), "PNG"),
    "one-bit PNG": lambda: encode(picture().convert("1"), "PNG"),
    "GIF": lambda: encode(picture(), "GIF"),
    "WebP": lambda: encode(picture(), "WEBP"),
    "BMP": lambda: encode(picture(), "BMP"),
    "TIFF": lambda: encode(picture(), "TIFF", compression="tiff_lzw"),
    "PPM": lambda: encode(picture(), "PPM"),
}


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_image_matches_pillow(kind):
    assert worst_error(KINDS[kind](), 61, 70) < 0.5


@pytest.mark.parametrize("shape", [(1, 1), (2, 3), (1, 40), (40, 1), (8, 8), (17, 9), (900, 5)])
def test_tiny_and_thin_images_match_pillow(shape):
    assert worst_error(jpeg(*shape), 32, 36) < 0.5


def test_a_huge_image_matches_pillow():
    data = encode(picture(650, 500).resize((5201, 4003), Image.Resampling.NEAREST))
    assert worst_error(data, 128, 146, crops=1) < 1


def test_a_very_thin_image_is_not_enlarged_whole():
    data = encode(Image.new("RGB", (65_000, 1), (40, 40, 40)))
    assert (run(ImageDecoder(train=False), [data]) == 40).all()


@pytest.mark.filterwarnings("error")
def test_a_palette_with_transparency_decodes_without_a_warning():
    palette = picture().convert("P")
    data = encode(palette, "PNG", transparency=bytes(range(256)))
    assert worst_error(data, 61, 70, image=palette.convert("RGB")) < 0.5


@pytest.mark.parametrize("level", [0, 129, 255])
def test_flat_colour_stays_exact(level):
    data = encode(Image.new("L", (333, 211), level), quality=100)
    assert (run(ImageDecoder(train=True, size=50), [data] * 8) == level).all()


def test_fine_stripes_do_not_alias():
    stripes = np.tile(np.array([0, 0, 255], dtype=np.uint8), (600, 200))
    data = encode(Image.fromarray(stripes), quality=100)
    assert np.abs(run(ImageDecoder(train=False, size=56), [data]) - 85.0).max() < 6


def test_every_photograph_is_within_2_in_255_of_pillow(photos):
    errors = {name: worst_error(data, 224, 256, crops=2) for name, data in photos.items()}
    assert errors and {name: error for name, error in errors.items() if error >= 2} == {}
