"""The decoder's arguments about the values of pixels, and how whole images get those values."""

from __future__ import annotations

import numbers
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._core.checks import one_of
from . import _pillow
from ._refusals import unfit

# ITU-R 601 in 16 bits, as in Pillow.
_LUMA = np.array([19595, 38470, 7471], dtype=np.uint32)


class Colours(NamedTuple):
    """Plain values, which is how a pickle stores them. None leaves a choice to the dataset."""

    channels: int | None = None
    dtype: str | None = None
    background: tuple[int, ...] | None = None

    @classmethod
    def of(cls, channels: Any, dtype: Any, background: Any) -> Colours:
        channels = one_of("channels", channels, None, 1, 3, 4)
        if channels == 4 and background is not None:
            raise ValueError("channels=4 keeps the alpha channel. Leave out background.")
        dtype = None if dtype is None else one_of("dtype", dtype_name(dtype), "uint8", "uint16")
        return cls(channels, dtype, None if background is None else _colour(background))

    def following(self, described: dict[str, Any]) -> Colours:
        """With what TFDS says of a feature, wherever no argument was given."""
        channels = described.get("channels") or 3
        if self.background and channels % 2 == 0:
            channels -= 1
        dtype = self.dtype or described.get("dtype")
        return self._replace(channels=self.channels or channels, dtype=dtype)

    def convert(self, pixels: NDArray[Any]) -> NDArray[Any]:
        """From (height, width, channels) of uint8 or uint16. The extension does the same."""
        if self.dtype == "float32":
            return np.repeat(as_floats(pixels), self.channels or 1, axis=2)
        channels, dtype = self.channels or 3, np.dtype(self.dtype or "uint8")
        if pixels.dtype != dtype:  # As TensorFlow scales them.
            is_wider = dtype == np.uint16
            pixels = pixels.astype(dtype) * 257 if is_wider else (pixels >> 8).astype(dtype)
        if pixels.shape[2] == channels:
            return pixels
        has_alpha, white = pixels.shape[2] % 2 == 0, np.iinfo(dtype).max
        colour, alpha = (pixels[..., :-1], pixels[..., -1:]) if has_alpha else (pixels, white)
        if has_alpha and self.background:
            behind = np.array(self.background, np.uint32) * np.uint32(white // 255)
            share = np.asarray(alpha, np.uint32)
            colour = (colour * share + behind * (white - share) + white // 2) // white
        if channels < 3 and colour.shape[2] == 3:
            colour = (colour @ _LUMA + 0x8000)[..., None] >> 16
        converted = np.empty((*pixels.shape[:2], channels), dtype)
        converted[..., : 1 if channels < 3 else 3] = colour
        if channels % 2 == 0:
            converted[..., -1:] = alpha
        return converted


def as_floats(pixels: NDArray[Any]) -> NDArray[np.float32]:
    """TFDS stores a float32 as the four bytes of an RGBA pixel."""
    if pixels.dtype != np.uint8 or pixels.shape[2] != 4:
        raise unfit(
            "is no RGBA PNG, in which TFDS stores the floats that its folder describes",
            "Give it another name in the map that changes it",
        )
    return np.ascontiguousarray(pixels).view("<f4")


def dtype_name(dtype: Any) -> str:
    """Of a dtype of NumPy or torch."""
    try:
        return str(np.dtype(dtype).name)
    except TypeError:
        return str(dtype).removeprefix("torch.")


def _colour(given: Any) -> tuple[int, ...]:
    try:
        levels: Any = _pillow.colour_named(given) if isinstance(given, str) else given
        levels = tuple(levels) if np.ndim(levels) else (levels,) * 3
    except ValueError:
        levels = ()
    are_levels = all(isinstance(each, numbers.Integral) and 0 <= int(each) < 256 for each in levels)
    if len(levels) != 3 or not are_levels:
        raise ValueError(
            'background must be a name such as "white", or one or three whole numbers from 0 to '
            f"255, not {given!r}."
        )
    return tuple(map(int, levels))
