"""Checks the entropy hook against the libjpeg-turbo that this process has loaded.

The hook relies on a private structure, and the library may not be the one that it was built with.
"""

from __future__ import annotations

import functools
from types import ModuleType

import numpy as np

from . import _pillow

_SIDE = 64
# Its blocks are skipped above and on both sides: (start, length, resized, offset) for each axis.
_CROP = [(20, 12, 12, 0), (26, 12, 12, 0)]


@functools.cache
def hook_agrees(extension: ModuleType) -> bool:
    """Whether crops of several kinds of JPEG have the same pixels with the hook and without it."""
    noise = np.random.default_rng(0).integers(0, 256, (_SIDE, _SIDE, 3), np.uint8)
    jpegs = [
        _pillow.encode_jpeg(noise, subsampling="4:2:0"),
        _pillow.encode_jpeg(noise, subsampling="4:4:4", optimize=True),
        _pillow.encode_jpeg(noise[..., 0], restart_marker_blocks=3),
        _pillow.encode_jpeg(noise, progressive=True),
    ]
    axes, flips = np.array([_CROP] * len(jpegs), np.int64), np.zeros(len(jpegs), np.bool_)
    hooked, plain = np.zeros((2, len(jpegs), 12, 12, 3), np.uint8)
    broken = extension.decode(jpegs, axes, flips, hooked, hook=True)
    plainly_broken = extension.decode(jpegs, axes, flips, plain, hook=False)
    return not broken and not plainly_broken and np.array_equal(hooked, plain)
