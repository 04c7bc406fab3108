"""Decodes, crops and resizes the images of one feature, straight into their batch."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._codec import codec
from .._core.arrays import Ints
from .._core.threads import in_parts
from . import _backend, _pillow
from ._colours import Colours
from ._crops import Crops
from ._images import Images
from ._refusals import unfit


def allocate(shape: tuple[int, ...], dtype: Any) -> NDArray[Any]:
    """Memory that was used before, which the system need not clear."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory: NDArray[Any] = codec().allocate(size).view(dtype)
    return memory.reshape(shape)


class Pixels:
    """The extension takes what it can in one call. The rest is done frame by frame."""

    def __init__(self, images: Images, colours: Colours, interpolation: str) -> None:
        self._images, self._colours, self._interpolation = images, colours, interpolation
        self._hook = _backend.uses_hook()
        self._refuse_losses()
        has_bytes = colours.dtype in (None, "uint8")
        is_covered = (images.headers.has_alpha > 0) & bool(colours.background)
        # Whether the extension can give the values that are wanted.
        self._is_plain = has_bytes & ~is_covered

    def decode(self, crops: Crops, size: tuple[int, int]) -> NDArray[Any]:
        """(frames, height, width, channels). Those of a frame with a fault are undefined."""
        images, colours = self._images, self._colours
        pixels = allocate((len(images.sizes), *size, colours.channels or 3), colours.dtype or "u1")
        pixels[~images.is_good] = 0
        repeats = self._repeats(crops)
        images.is_good[list(repeats)] = False
        is_direct = images.is_good & images.is_native & self._is_plain
        is_direct[list(images.turns)] = False
        direct = images.only(is_direct)

        def decode_part(part: slice) -> None:
            if is_direct[part].any():
                own = direct[part], crops.axes[part], crops.flips[part], pixels[part]
                self._decode_natively(part.start, *own)
            is_left = images.is_good[part] & ~(is_direct[part] & images.is_native[part])
            for frame in (np.flatnonzero(is_left) + part.start).tolist():
                with images.catching(frame):
                    out = pixels[frame, :, ::-1] if crops.flips[frame] else pixels[frame]
                    self._decode_upright(frame, crops.axes[frame], out)

        in_parts(decode_part, len(pixels))
        for frame, first in repeats.items():
            if first in images.faults:
                images.faults[frame] = images.faults[first]
            else:
                pixels[frame], images.is_good[frame] = pixels[first], True
        return pixels

    def _decode_upright(self, frame: int, axes: Ints, out: NDArray[Any]) -> None:
        images = self._images
        if not (turn := images.turns.get(frame)):
            return self._resize_whole(frame, axes, out)
        axes = turn.stored_axes(axes, images.sizes[frame], out.shape)
        stored = np.empty(out.swapaxes(0, int(turn.transposes)).shape, out.dtype)
        if images.is_native[frame] and self._is_plain[frame]:
            data, unflipped = [images.frames.data[frame]], np.zeros(1, np.bool_)
            self._decode_natively(frame, data, axes[None], unflipped, stored[None])
        if images.is_good[frame] and not (images.is_native[frame] and self._is_plain[frame]):
            self._resize_whole(frame, axes, stored)
        out[...] = turn.upright(stored)

    def _decode_natively(self, first: int, *arguments: Any) -> None:
        native: Any = self._images.native
        causes = native.decode(*arguments, interpolation=self._interpolation, hook=self._hook)
        self._images.refused_natively({first + frame: cause for frame, cause in causes.items()})

    def _resize_whole(self, frame: int, axes: Ints, out: NDArray[Any]) -> None:
        whole = self._images.read(frame, wants_grey=out.shape[2] < 3)
        if out.dtype == np.uint16:
            self._images.require_all_bits(frame, whole)
        (top, height), (left, width) = axes[:, :2].tolist()
        part = self._colours.convert(whole[top : top + height, left : left + width])
        _pillow.resize(part, axes, self._interpolation, out)

    def _refuse_losses(self) -> None:
        images, headers, name = self._images, self._images.headers, self._images.frames.name
        if headers.bits.max(initial=0) <= 8:
            return
        cause = "holds floats or signed numbers, of no known range"
        remedy = f'To keep them, read it beside an image, with masks={{{name!r}: "float32"}}'
        images.refuse(images.is_good & (headers.bits > 16), unfit(cause, remedy))
        if self._colours.dtype is None:
            cause = "is grey with 16 bits, which uint8 cannot hold"
            remedy = 'Give the decoder dtype="uint16" to keep them, or dtype="uint8" to scale them'
            is_deep_grey = (headers.bits == 16) & (headers.channels <= 2)
            images.refuse(images.is_good & is_deep_grey, unfit(cause, remedy))

    def _repeats(self, crops: Crops) -> dict[int, int]:
        """The frames that have the same bytes object and crop as an earlier one, and which."""
        data, repeats = self._images.frames.data, {}
        if len(set(map(id, data))) == len(data):
            return {}
        seen: dict[tuple[int, bytes, bool], int] = {}
        for frame in self._images.good_frames():
            key = id(data[frame]), crops.axes[frame].tobytes(), bool(crops.flips[frame])
            if (first := seen.setdefault(key, frame)) != frame:
                repeats[frame] = first
        return repeats
