"""The images of one feature of a batch: their headers, who reads each, and their faults."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._core.arrays import Ints
from .._core.errors import Fault, Refusal
from . import _backend, _pillow
from ._frames import Frames
from ._orientation import TURNS, Turn
from ._refusals import ARITHMETIC_JPEG, JPEG_START, PNG_START, broken, corrupt, unfit, unusual_kind

# At best, deflate stores 258 bytes in two bits.
_MOST_BITS_PER_BYTE = 1032 * 8


class Headers(NamedTuple):
    """For each frame, as it is stored. One that is missing, or whose header fails, has zeros."""

    heights: Ints
    widths: Ints
    # A palette's ids are one.
    channels: Ints
    # Of each channel. Floats and signed numbers count as 32.
    bits: Ints
    has_palette: Ints
    has_alpha: Ints


class Images:
    """It reads the headers at once. Several threads may work on different frames."""

    def __init__(
        self, frames: Frames, max_pixels: int, allows_missing: bool, is_upright: bool
    ) -> None:
        self.frames, self.native = frames, _backend.native()
        self._lengths = np.fromiter(map(len, frames.data), np.int64, len(frames.data))
        # Whether it is there, and has no fault so far.
        self.is_good = self._lengths > 0
        # By frame. Their causes go on from a description of it.
        self.faults: dict[int, Fault] = {}
        # Whether the extension reads it, and not Pillow.
        self.is_native = self._native_frames()
        self._table = np.zeros((len(frames.data), len(Headers._fields)), dtype=np.int64)
        self.headers = Headers(*self._table.T)
        if not allows_missing:
            remedy = 'If that marks a missing camera, give the decoder missing="zeros"'
            self.refuse(~self.is_good, corrupt("cannot be decoded: it is empty", remedy))
        self._measure()
        # Each height and width once it is turned. One that is not good has one pixel.
        self.sizes = self._table[:, :2].copy()
        self._limit(max_pixels)
        self.sizes[~self.is_good] = 1
        self.turns: dict[int, Turn] = {}
        if is_upright:
            self._find_turns()

    def good_frames(self) -> list[int]:
        return np.flatnonzero(self.is_good).tolist()

    def firsts(self) -> tuple[Ints, Ints]:
        """The rows that have a good image, and the first such frame of each."""
        good = np.flatnonzero(self.is_good)
        rows, places = np.unique(self.frames.rows[good], return_index=True)
        return rows, good[places]

    def stored_size(self) -> tuple[int, int]:
        """The height and width of the first image. One that differs is at fault."""
        name, good = self.frames.name, np.flatnonzero(self.is_good)
        # Which rows a skip lost would depend on what they are batched with.
        remedy = "Give the decoder a size in place of size=None"
        if not len(good):
            if len(self.sizes) and not self.faults:
                cause = "is missing, and no image in its batch shows the stored size"
                self.refuse(0, unfit(cause, remedy))
            return 0, 0
        first, rows = good[0], self.frames.rows
        for frame in good[(self.sizes[good] != self.sizes[first]).any(axis=1)].tolist():
            whole = "row" if rows[frame] == rows[first] else "batch"
            cause = f"has {self.shown_size(frame)} pixels, but the first in its {whole} has"
            others = f", crop each row in a map after it, or pass ragged={name!r} to its map()"
            self.refuse(
                frame,
                unfit(f"{cause} {self.shown_size(first)}", remedy + others * (whole == "batch")),
            )
        return int(self.sizes[first, 0]), int(self.sizes[first, 1])

    def read(self, frame: int, as_stored: bool = False, wants_grey: bool = False) -> NDArray[Any]:
        """All its pixels before any turn, as (height, width, channels). Raises a Refusal.

        `as_stored` gives a palette's ids, and levels of fewer than 8 bits as they are. Otherwise
        those become colours, and a colour that is transparent becomes an alpha channel.
        """
        data = self.frames.data[frame]
        if isinstance(data, np.ndarray):
            return data
        if not (self.native and self.is_native[frame] and data.startswith(PNG_START)):
            return _pillow.read(data, as_stored, wants_grey)
        try:
            pixels: NDArray[Any] = self.native.read_png(data, as_stored)
        except self.native.BrokenImage as error:
            raise broken(str(error)) from None
        return pixels.astype(pixels.dtype.newbyteorder("="), copy=False)

    def require_all_bits(self, frame: int, pixels: NDArray[Any]) -> None:
        if self.headers.bits[frame] > 8 * pixels.itemsize:
            raise unfit(
                "has several channels of 16 bits, of which Pillow keeps only 8",
                "Store it as a PNG, and install this package with its native PNG decoder",
            )

    def only(self, chosen: NDArray[np.bool_]) -> list[Any]:
        """The data of these frames, with None in every other place."""
        if chosen.all():
            return self.frames.data
        pairs = zip(self.frames.data, chosen.tolist(), strict=True)
        return [data if is_chosen else None for data, is_chosen in pairs]

    def refused_natively(self, causes: dict[int, str]) -> None:
        """Those that are of an unusual kind may be valid, so they are left to Pillow."""
        for frame, cause in causes.items():
            self.is_native[frame] = False
            kind = unusual_kind(self.frames.data[frame])
            # Most builds of libjpeg-turbo read these, and the others say that they do not.
            if not kind or (kind == ARITHMETIC_JPEG and "arithmetic" not in cause):
                self.refuse(frame, broken(cause))

    def refuse(self, frames: int | NDArray[np.bool_], refusal: Refusal) -> None:
        for frame in [frames] if isinstance(frames, int) else np.flatnonzero(frames).tolist():
            self.faults[frame], self.is_good[frame] = refusal.fault(), False

    @contextlib.contextmanager
    def catching(self, frame: int) -> Iterator[None]:
        try:
            yield
        except Refusal as refusal:
            self.refuse(frame, refusal)

    def row_faults(self) -> dict[int, Fault]:
        """The first fault of each row that has any."""
        return {
            int(self.frames.rows[frame]): fault._replace(
                cause=f"{self.frames.describe(frame)} {fault.cause}"
            )
            for frame, fault in sorted(self.faults.items(), reverse=True)
        }

    def shown_size(self, frame: int) -> str:
        height, width = self.sizes[frame]
        return f"{width:,} x {height:,}"

    def _native_frames(self) -> NDArray[np.bool_]:
        data = self.frames.data
        if not self.native:
            return np.zeros(len(data), dtype=np.bool_)
        starts = (JPEG_START, PNG_START) if self.native.LIBDEFLATE_VERSION else (JPEG_START,)
        if self.frames.are_encoded:
            return np.fromiter(map(bytes.startswith, data, repeat(starts)), np.bool_, len(data))
        return np.array([not isinstance(each, bytes) or each.startswith(starts) for each in data])

    def _measure(self) -> None:
        data, is_encoded = self.frames.data, self.is_good.copy()
        for frame in () if self.frames.are_encoded else self.good_frames():
            if isinstance(pixels := data[frame], np.ndarray):
                self._table[frame] = *pixels.shape, 8, False, pixels.shape[2] % 2 == 0
                is_encoded[frame] = False
        if self.native:
            chosen = self.only(is_encoded & self.is_native)
            self.refused_natively(self.native.measure(chosen, self._table))
        for frame in np.flatnonzero(is_encoded & self.is_good & ~self.is_native).tolist():
            with self.catching(frame):
                self._table[frame] = _pillow.measure(data[frame])

    def _limit(self, max_pixels: int) -> None:
        pixels = self.sizes.prod(axis=1, dtype=np.float64)
        for frame in np.flatnonzero(pixels > max_pixels).tolist():
            cause = f"declares {self.shown_size(frame)} pixels, and max_pixels is {max_pixels:,}"
            self.refuse(frame, corrupt(cause, "Raise max_pixels if the image is genuine"))
        bits = pixels * self.headers.channels * self.headers.bits
        for frame in np.flatnonzero(bits > _MOST_BITS_PER_BYTE * self._lengths).tolist():
            if isinstance(data := self.frames.data[frame], bytes) and data.startswith(PNG_START):
                size = self.shown_size(frame)
                self.refuse(frame, broken(f"it declares {size} pixels, in {len(data):,} bytes"))

    def _find_turns(self) -> None:
        for frame in self.good_frames():
            data = self.frames.data[frame]
            if isinstance(data, bytes) and (turn := TURNS.get(_pillow.orientation(data))):
                self.turns[frame] = turn
                self.sizes[frame] = self.sizes[frame, :: -1 if turn.transposes else 1]
