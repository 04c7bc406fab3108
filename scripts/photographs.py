"""ImageNet-like JPEGs, cut from the photographs that scikit-image ships.

They are in the public domain or under CC0: NASA's portrait of Eileen Collins, a SpaceX launch,
Rachel Michetti's coffee cup and Stefan van der Walt's cat.
"""

from __future__ import annotations

import io

import numpy as np
import skimage.data
from PIL import Image

CLASSES = ("astronaut", "rocket", "coffee", "chelsea")


def photographs(
    count: int, quality: int, size: tuple[int, int] = (500, 375)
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
        view.save(encoded, "JPEG", quality=quality, subsampling=subsampling)
        made.append((label, encoded.getvalue()))
    return made
