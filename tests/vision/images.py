"""Generated images, and what torchvision's transforms make of them with Pillow."""

import io

import numpy as np
import pytest
from PIL import Image

from tfrecord_stream._core.errors import RowFaults
from tfrecord_stream.vision._crops import Crops
from tfrecord_stream.vision._framing import Framing


def picture(width=160, height=120, seed=0):
    """Blobs of colour with grain, so that a shift or a flip shows anywhere."""
    rng = np.random.default_rng(seed)
    coarse = rng.integers(30, 226, (height // 12 + 2, width // 12 + 2, 3), dtype=np.uint8)
    blobs = np.asarray(Image.fromarray(coarse).resize((width, height), Image.Resampling.BILINEAR))
    return Image.fromarray(blobs + rng.integers(0, 25, (height, width, 1), dtype=np.uint8))


def encode(image, format="JPEG", **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def jpeg(width=160, height=120, seed=0, **options):
    return encode(picture(width, height, seed), **{"quality": 90, **options})


def declaring(data, width, height):
    """A baseline JPEG with another size in its header."""
    at = data.index(b"\xff\xc0") + 5
    return data[:at] + height.to_bytes(2, "big") + width.to_bytes(2, "big") + data[at + 4 :]


def keys(count, first=0):
    return np.arange(first, first + count, dtype=np.uint64)


def crops_by(framing, sizes, keys):
    return Crops(framing.axes(framing.regions(sizes, keys), framing.size), framing.flips(keys))


def random_crops(sizes, size, keys):
    return crops_by(Framing.of(True, size, None), sizes, keys)


def centre_crops(sizes, size, resize):
    return crops_by(Framing.of(False, size, resize), sizes, keys(len(sizes)))


def run(decoder, images, first_key=0):
    """The decoder's output as (B, H, W, 3)."""
    batch = decoder.__map_rows__({"image": list(images)}, keys(len(images), first_key))
    return batch["image"].transpose(0, 2, 3, 1)


def faults(decoder, images):
    with pytest.raises(RowFaults) as caught:
        run(decoder, images)
    return caught.value.faults


def rgb(data):
    return Image.open(io.BytesIO(data)).convert("RGB")


def expected_centre(image, size=224, resize=256):
    width, height = (int(resize * side / min(image.size)) for side in image.size)
    left, top = round((width - size) / 2), round((height - size) / 2)
    resized = image.resize((width, height), Image.Resampling.BILINEAR)
    return np.asarray(resized.crop((left, top, left + size, top + size)))


def expected_random(image, key, size=224):
    axes, flips = random_crops(np.array([[image.height, image.width]]), size, keys(1, key))
    (top, height, _, _), (left, width, _, _) = axes[0].tolist()
    box = image.crop((left, top, left + width, top + height))
    pixels = np.asarray(box.resize((size, size), Image.Resampling.BILINEAR))
    return pixels[:, ::-1] if flips[0] else pixels


def mean_error(found, expected):
    assert found.shape == expected.shape
    return np.abs(found.astype(np.int16) - expected).mean()


def ruler(width, height, step=1):
    """A PNG whose red is `step` times its x, and whose green is that times its y."""
    y, x = np.mgrid[:height, :width] * step
    return encode(Image.fromarray(np.stack([x, y, 0 * x], axis=2).astype(np.uint8)), "PNG")


def shown_part(pixels):
    """The (left, top, right, bottom) of a ruler that these enlarged, unflipped pixels show."""
    return (*pixels[0, 0, :2].tolist(), *(pixels[-1, -1, :2].astype(int) + 1).tolist())


def without_adobe_marker(data):
    start = data.index(b"\xff\xee")
    return data[:start] + data[start + 2 + int.from_bytes(data[start + 2 : start + 4], "big") :]
