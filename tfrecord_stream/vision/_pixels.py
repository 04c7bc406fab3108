"""Decodes, crops and resizes the images of one feature, straight into their batch."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._codec import codec
from .._core.arrays import Ints
from .._core.threads import in_parts
from . import _backend, _pillow
from ._colours import Colours
from ._crops import Crops
from ._edits import FIELDS, Edits
from ._images import Images
from ._refusals import unfit


def allocate(shape: tuple[int, ...], dtype: Any) -> NDArray[Any]:
    """Memory that was used before, which the system need not clear."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory: NDArray[Any] = codec().allocate(size).view(dtype)
    return memory.reshape(shape)


class Target(NamedTuple):
    """What is to be made of a feature's frames. Each has so many crops and edits in a row."""

    crops: Crops
    edits: Edits
    size: tuple[int, int]
    copies: int = 1

    def take(self, part: slice) -> Target:
        own = slice(part.start * self.copies, part.stop * self.copies)
        crops = Crops(self.crops.axes[own], self.crops.flips[own])
        return self._replace(crops=crops, edits=self.edits[own])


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

    def decode(self, target: Target) -> NDArray[Any]:
        """(frames, height, width, channels). Those of a frame with a fault are undefined."""
        images, pixels = self._images, self._allocate(target)[:, 0]
        repeats = self._repeats(target)
        images.is_good[list(repeats)] = False
        is_direct = images.is_good & images.is_native & self._is_plain
        is_direct[list(images.turns)] = False
        direct = images.only(is_direct)

        def decode_part(part: slice) -> None:
            if is_direct[part].any():
                self._decode_natively(part.start, direct[part], target.take(part), pixels[part])
            is_left = images.is_good[part] & ~(is_direct[part] & images.is_native[part])
            for frame in (np.flatnonzero(is_left) + part.start).tolist():
                with images.catching(frame):
                    out = pixels[frame, :, ::-1] if target.crops.flips[frame] else pixels[frame]
                    self._decode_upright(frame, target.crops.axes[frame], out)
                    if target.edits.size:
                        _backend.augmenter().augment(pixels[frame], target.edits[frame])

        in_parts(decode_part, len(pixels))
        for frame, first in repeats.items():
            if first in images.faults:
                images.faults[frame] = images.faults[first]
            else:
                pixels[frame], images.is_good[frame] = pixels[first], True
        return pixels

    def decode_views(self, targets: Sequence[Target]) -> list[NDArray[Any]]:
        """Each has the shape (frames, copies, height, width, channels)."""
        images, views = self._images, list(map(self._allocate, targets))
        by_frame = [each.crops.axes.reshape(-1, each.copies, 2, 4) for each in targets]
        # Only the box around all of a frame's crops is decoded.
        starts, lengths = np.moveaxis(np.concatenate(by_frame, axis=1)[..., :2], 3, 0)
        corners = starts.min(axis=1)
        sizes = (starts + lengths).max(axis=1) - corners
        boxes = np.stack([corners, sizes, sizes, np.zeros_like(sizes)], axis=2)
        inner = []
        for target, axes in zip(targets, by_frame, strict=True):
            moved = (axes - corners[:, None, :, None] * [1, 0, 0, 0]).reshape(-1, 2, 4)
            inner.append(target._replace(crops=target.crops._replace(axes=moved)))

        def decode_part(part: slice) -> None:
            for frame in (np.flatnonzero(images.is_good[part]) + part.start).tolist():
                box = allocate((*sizes[frame].tolist(), views[0].shape[-1]), views[0].dtype)
                with images.catching(frame):
                    self._decode_upright(frame, boxes[frame], box)
                for target, pixels in zip(inner, views, strict=True):
                    if images.is_good[frame]:
                        self._crop(frame, box, target.take(slice(frame, frame + 1)), pixels[frame])

        in_parts(decode_part, len(sizes))
        return views

    def _allocate(self, target: Target) -> NDArray[Any]:
        images, colours = self._images, self._colours
        shape = len(images.sizes), target.copies, *target.size, colours.channels or 3
        pixels = allocate(shape, colours.dtype or "u1")
        pixels[~images.is_good] = 0
        return pixels

    def _crop(self, frame: int, box: NDArray[Any], target: Target, pixels: NDArray[Any]) -> None:
        if self._images.native and box.dtype == np.uint8:
            return self._decode_natively(frame, [box] * target.copies, target, pixels)
        for axes, flip, out in zip(*target.crops, pixels, strict=True):
            _pillow.resize(
                _kept(box, axes), axes, self._interpolation, out[:, :: -1 if flip else 1]
            )

    def _decode_upright(self, frame: int, axes: Ints, out: NDArray[Any]) -> None:
        images, stored = self._images, out
        if turn := images.turns.get(frame):
            axes = turn.stored_axes(axes, images.sizes[frame], out.shape)
            stored = np.empty(out.swapaxes(0, int(turn.transposes)).shape, out.dtype)
        if images.is_native[frame] and self._is_plain[frame]:
            crops = Crops(axes[None], np.zeros(1, np.bool_))
            target = Target(crops, np.zeros((1, 0, FIELDS)), stored.shape[:2])
            self._decode_natively(frame, [images.frames.data[frame]], target, stored[None])
        if images.is_good[frame] and not (images.is_native[frame] and self._is_plain[frame]):
            self._resize_whole(frame, axes, stored)
        if turn:
            out[...] = turn.upright(stored)

    def _decode_natively(self, first: int, data: Any, target: Target, pixels: NDArray[Any]) -> None:
        native: Any = self._images.native
        options = {"interpolation": self._interpolation, "hook": self._hook, "edits": target.edits}
        causes = native.decode(data, *target.crops, pixels, **options)
        self._images.refused_natively({first + frame: cause for frame, cause in causes.items()})

    def _resize_whole(self, frame: int, axes: Ints, out: NDArray[Any]) -> None:
        whole = self._images.read(frame, wants_grey=out.shape[2] < 3)
        if out.dtype == np.uint16:
            self._images.require_all_bits(frame, whole)
        _pillow.resize(self._colours.convert(_kept(whole, axes)), axes, self._interpolation, out)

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

    def _repeats(self, target: Target) -> dict[int, int]:
        """The frames that have the same bytes object and draws as an earlier one, and which."""
        data, repeats = self._images.frames.data, {}
        if len(set(map(id, data))) == len(data):
            return {}
        seen: dict[tuple[Any, ...], int] = {}
        for frame in self._images.good_frames():
            key = (
                id(data[frame]),
                *(each[frame].tobytes() for each in (*target.crops, target.edits)),
            )
            if (first := seen.setdefault(key, frame)) != frame:
                repeats[frame] = first
        return repeats


def _kept(pixels: NDArray[Any], axes: Ints) -> NDArray[Any]:
    (top, height), (left, width) = axes[:, :2].tolist()
    return pixels[top : top + height, left : left + width]
