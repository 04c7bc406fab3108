"""ImageNet-like images, cut from the photographs that scikit-image ships.

They are in the public domain or under CC0: NASA's portrait of Eileen Collins, a SpaceX launch,
Rachel Michetti's coffee cup and Stefan van der Walt's cat.
"""

from __future__ import annotations

import io
from typing import Any

import numpy as np
import skimage.data
from PIL import Image

CLASSES = ("astronaut", "rocket", "coffee", "chelsea")


def photographs(
    count: int, size: tuple[int, int] = (500, 375), format: str = "JPEG", **saving: Any
) -> list[tuple[int, bytes]]:
    """Distinct views, each with its class. Half have subsampled chroma."""
    rng = np.random.default_rng(0)
    originals = [Image.fromarray(getattr(skimage.data, name)()) for name in CLASSES]
    made = []
    for index in range(count):
        label = index % len(CLASSES)
        original = originals[label]
        width = min(original.width, original.height * 4 // 3) * rng.uniform(0.85, 1)
        left, top = rng.uniform(0, [original.width - width, original.height - width * 0.75])
        box = (left, top, left + width, top + width * 0.75)
        encoded, subsampling = io.BytesIO(), ("4:2:0", "4:4:4")[index // len(CLASSES) % 2]
        view = original.resize(size, Image.Resampling.LANCZOS, box)
        view.save(encoded, format, subsampling=subsampling, **saving)
        made.append((label, encoded.getvalue()))
    return made


def mosaics(count: int, size: tuple[int, int], **saving: Any) -> list[tuple[int, bytes]]:
    """Large JPEGs, tiled with those views so that they have a camera's amount of detail."""
    rng, tile = np.random.default_rng(0), (500, 375)
    views = [Image.open(io.BytesIO(each)) for _, each in photographs(64, tile, "BMP")]
    made = []
    for index in range(count):
        mosaic = Image.new("RGB", size)
        for left in range(0, size[0], tile[0]):
            for top in range(0, size[1], tile[1]):
                mosaic.paste(views[rng.integers(len(views))], (left, top))
        mosaic.save(encoded := io.BytesIO(), "JPEG", **saving)
        made.append((index % len(CLASSES), encoded.getvalue()))
    return made
