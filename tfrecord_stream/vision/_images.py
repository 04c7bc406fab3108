"""Decodes the images of one feature of a batch, and notes what is wrong with any."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from .._codec import codec
from .._core.arrays import Ints
from .._core.errors import Fault, FeatureError, Refusal
from .._core.threads import in_parts
from . import _backend, _pillow
from ._crops import Crops
from ._frames import Frames

_JPEG_START = b"\xff\xd8"


class Images:
    """It reads the headers at once. The extension takes the JPEGs, and Pillow the rest."""

    def __init__(self, frames: Frames, max_pixels: int, allows_missing: bool) -> None:
        self.frames = frames
        # Each height and width. An image that is missing, or whose header fails, has one pixel.
        self.sizes = np.ones((len(frames.data), 2), dtype=np.int64)
        # Whether it is there, and has no fault so far.
        self._is_good = np.array(list(map(bool, frames.data)), dtype=np.bool_)
        # By frame. Their causes go on from a description of it.
        self._faults: dict[int, Fault] = {}
        self._native = _backend.native()
        self._hook = _backend.uses_hook()
        if not allows_missing:
            remedy = 'If that marks a missing camera, give the decoder missing="zeros"'
            for frame in np.flatnonzero(~self._is_good).tolist():
                self._refuse(frame, _pillow.corrupt("cannot be decoded: it is empty", remedy))
        self._measure(max_pixels)

    def firsts(self) -> tuple[Ints, Ints]:
        """The rows that have a good image, and the first such frame of each."""
        good = np.flatnonzero(self._is_good)
        rows, places = np.unique(self.frames.rows[good], return_index=True)
        return rows, good[places]

    def stored_size(self) -> tuple[int, int]:
        """The height and width of the first image. One that differs is at fault."""
        good = np.flatnonzero(self._is_good)
        if not len(good):
            if len(self.sizes) and not self._faults:
                self._misfit(0, "is missing, and no image in its batch shows the stored size")
            return 0, 0
        first = good[0]
        for frame in good[(self.sizes[good] != self.sizes[first]).any(axis=1)].tolist():
            sizes = self._shown_size(frame), self._shown_size(first)
            self._misfit(frame, "has {} pixels, but the first in its batch has {}".format(*sizes))
        return int(self.sizes[first, 0]), int(self.sizes[first, 1])

    def decode(self, crops: Crops, size: tuple[int, int], interpolation: str) -> NDArray[np.uint8]:
        """(frames, height, width, 3) pixels. Those of a frame with a fault are undefined."""
        shape = (len(self.sizes), *size, 3)
        # Memory that was used before, which the system need not clear.
        pixels = codec().allocate(math.prod(shape)).reshape(shape)
        pixels[~self._is_good] = 0
        repeats = self._repeats(crops)
        self._is_good[list(repeats)] = False
        jpegs, others = self._shared_out()

        def decode_part(part: slice) -> None:
            if self._native:
                own = jpegs[part], crops.axes[part], crops.flips[part], pixels[part]
                causes = self._native.decode(*own, interpolation=interpolation, hook=self._hook)
                self._broken({part.start + frame: cause for frame, cause in causes.items()})
            for frame in sorted(others.keys() & range(len(jpegs))[part]):
                with self._catching(frame):
                    axes, flip = crops.axes[frame], crops.flips[frame]
                    _pillow.decode(others[frame], axes, flip, interpolation, pixels[frame])

        in_parts(decode_part, len(jpegs))
        for frame, first in repeats.items():
            if first in self._faults:
                self._faults[frame] = self._faults[first]
            else:
                pixels[frame], self._is_good[frame] = pixels[first], True
        return pixels

    def row_faults(self) -> dict[int, Fault]:
        """The first fault of each row that has any."""
        return {
            int(self.frames.rows[frame]): fault._replace(
                cause=f"{self.frames.describe(frame)} {fault.cause}"
            )
            for frame, fault in sorted(self._faults.items(), reverse=True)
        }

    def _measure(self, max_pixels: int) -> None:
        jpegs, others = self._shared_out()
        if self._native:
            self._broken(self._native.measure(jpegs, self.sizes))
        for frame, data in others.items():
            with self._catching(frame):
                self.sizes[frame] = _pillow.measure(data)
        for frame in np.flatnonzero(self.sizes.prod(axis=1) > max_pixels).tolist():
            cause = f"declares {self._shown_size(frame)} pixels, and max_pixels is {max_pixels:,}"
            self._refuse(frame, _pillow.corrupt(cause, "Raise max_pixels if the image is genuine"))
            self.sizes[frame] = 1

    def _shared_out(self) -> tuple[list[bytes | None], dict[int, bytes]]:
        """The good images for the extension, with None in every other place, and for Pillow."""
        jpegs: list[bytes | None] = [None] * len(self.sizes)
        others = {}
        for frame in np.flatnonzero(self._is_good).tolist():
            data = self.frames.data[frame]
            if self._native and data.startswith(_JPEG_START):
                jpegs[frame] = data
            else:
                others[frame] = data
        return jpegs, others

    def _repeats(self, crops: Crops) -> dict[int, int]:
        """The frames that have the same bytes object and crop as an earlier one, and which."""
        data, repeats = self.frames.data, {}
        if len(set(map(id, data))) == len(data):
            return {}
        seen: dict[tuple[int, bytes, bool], int] = {}
        for frame in np.flatnonzero(self._is_good).tolist():
            key = id(data[frame]), crops.axes[frame].tobytes(), bool(crops.flips[frame])
            if (first := seen.setdefault(key, frame)) != frame:
                repeats[frame] = first
        return repeats

    def _shown_size(self, frame: int) -> str:
        height, width = self.sizes[frame]
        return f"{width:,} x {height:,}"

    @contextlib.contextmanager
    def _catching(self, frame: int) -> Iterator[None]:
        try:
            yield
        except Refusal as refusal:
            self._refuse(frame, refusal)

    def _broken(self, causes: dict[int, str]) -> None:
        for frame, cause in causes.items():
            self._refuse(frame, _pillow.broken(cause))

    def _refuse(self, frame: int, refusal: Refusal) -> None:
        self._faults[frame], self._is_good[frame] = refusal.fault(), False

    def _misfit(self, frame: int, cause: str) -> None:
        # Which rows a skip lost would depend on what they are batched with.
        remedy = "Give the decoder a size in place of size=None"
        self._refuse(frame, Refusal(cause, remedy, FeatureError, skippable=False))
