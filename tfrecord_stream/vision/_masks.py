"""Masks: images whose stored values follow a crop by nearest neighbour, and are never blended."""

from __future__ import annotations

import numbers
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._core.arrays import Ints
from .._core.casts import holds
from .._core.checks import names_in, one_of
from .._core.threads import in_parts
from ._colours import as_floats, dtype_name
from ._crops import Crops
from ._images import Images
from ._pixels import allocate
from ._refusals import unfit

_DTYPES = ("bool", "uint8", "uint16", "int16", "int32", "int64", "float32")
# Beyond this, the steps up to a crop's first pixel are not added one by one.
_MOST_STEPS = 1 << 16


class Mask(NamedTuple):
    """Plain values, which is how a pickle stores them."""

    # None leaves it to the dataset.
    dtype: str | None
    fill: float

    def following(self, described: Mapping[str, Any]) -> Mask:
        return self._replace(dtype=self.dtype or described.get("dtype") or "uint8")

    def require_fill(self, name: str) -> None:
        if not holds(self.dtype, self.fill):
            raise ValueError(
                f"The mask {name!r} is {self.dtype}, which cannot hold mask_fill={self.fill}. Pass "
                f'another fill, or another dtype, as in masks={{{name!r}: "int64"}}.'
            )


def checked_masks(masks: Any, fill: Any) -> dict[str, Mask]:
    names = names_in("masks", () if masks is None else masks)
    fills = dict(fill) if isinstance(fill, Mapping) else dict.fromkeys(names, fill)
    if others := fills.keys() - names:
        raise ValueError(f"mask_fill names {others.pop()!r}, which is not among the masks.")
    checked = {}
    for name in names:
        if not isinstance(own := fills.get(name, 0), numbers.Real):
            raise TypeError(f"mask_fill must be a number, or a dict of numbers, not {fill!r}.")
        checked[name] = Mask(None, int(own) if isinstance(own, numbers.Integral) else float(own))
        if isinstance(masks, Mapping):
            dtype = one_of(f"The dtype of the mask {name!r}", dtype_name(masks[name]), *_DTYPES)
            checked[name] = checked[name]._replace(dtype=dtype)
            checked[name].require_fill(name)
    return checked


def decode_masks(
    images: Images,
    mask: Mask,
    described: Mapping[str, Any],
    crops: Crops,
    sizes: Ints,
    output: tuple[int, int],
) -> NDArray[Any]:
    """(frames, height, width, channels), after the crops that were made for images of `sizes`."""
    mask.require_fill(images.frames.name)
    # Without a description, asking an RGBA PNG for floats can only mean TFDS's.
    has_floats = described.get("dtype", mask.dtype) == "float32"
    is_packed = (images.headers.channels == 4) & has_floats & images.frames.are_encoded
    channels = _common_channels(images, np.where(is_packed, 1, images.headers.channels))
    _refuse_turned(images, sizes)
    values = allocate((len(images.sizes), *output, channels), mask.dtype)

    def decode_part(part: slice) -> None:
        for frame in range(len(values))[part]:
            out = values[frame]
            if not images.is_good[frame]:
                out[...] = mask.fill
                continue
            with images.catching(frame):
                stored = images.read(frame, as_stored=True)
                images.require_all_bits(frame, stored)
                stored = as_floats(stored) if is_packed[frame] else stored
                _require_room(images.frames.name, stored, out.dtype)
                stored = turn.upright(stored) if (turn := images.turns.get(frame)) else stored
                _sample(stored, crops.axes[frame], crops.flips[frame], sizes[frame], mask.fill, out)

    in_parts(decode_part, len(values))
    return values


def _common_channels(images: Images, channels: Ints) -> int:
    first = int(channels[images.is_good][0]) if images.is_good.any() else 1
    for frame in np.flatnonzero(images.is_good & (channels != first)).tolist():
        cause = f"has {channels[frame]} channels, but the first mask in its batch has {first}"
        images.refuse(frame, unfit(cause, "Store all of them with the same channels"))
    return first


def _refuse_turned(images: Images, sizes: Ints) -> None:
    """A mask may have another resolution than its image, but this is none."""
    is_turned = (images.sizes == sizes[:, ::-1]).all(axis=1) & (sizes[:, 0] != sizes[:, 1])
    for frame in np.flatnonzero(images.is_good & is_turned).tolist():
        height, width = sizes[frame]
        cause = f"has {images.shown_size(frame)} pixels, and its image {width:,} x {height:,}"
        remedy = (
            'Pass orientation="exif" if the masks were drawn on the upright images, and "stored" '
            "if on the stored pixels"
        )
        images.refuse(frame, unfit(cause, remedy))


def _require_room(name: str, stored: NDArray[Any], dtype: np.dtype[Any]) -> None:
    """It looks at the whole mask, so that an error does not depend on the crop."""
    if np.can_cast(stored.dtype, dtype):
        return
    values = stored if stored.dtype.kind == "f" else np.array([stored.min(), stored.max()])
    if not holds(dtype, values):
        value = next(each for each in np.unique(values)[::-1] if not holds(dtype, each))
        wide = next((each for each in _DTYPES if np.can_cast(stored.dtype, each)), "float32")
        raise unfit(
            f"holds the value {value}, which does not fit {dtype}",
            f'Give it a wider dtype, as in masks={{{name!r}: "{wide}"}}',
        )


def _sample(
    stored: NDArray[Any], axes: Ints, flip: bool, size: Ints, fill: float, out: NDArray[Any]
) -> None:
    (rows, top), (columns, left) = (
        _nearest(axes[axis], stored.shape[axis] / size[axis], stored.shape[axis], out.shape[axis])
        for axis in (0, 1)
    )
    if (len(rows), len(columns)) != out.shape[:2]:
        out[...] = fill
    if flip:
        columns, left = columns[::-1], out.shape[1] - left - len(columns)
    chosen = stored.take(rows, axis=0).take(columns, axis=1)
    out[top : top + len(rows), left : left + len(columns)] = chosen


def _nearest(axis: Ints, scale: float, side: int, output: int) -> tuple[Ints, int]:
    """The stored pixels along an axis of `Crops`, and where they begin in the output."""
    start, length, resized, offset = axis.tolist()
    first, count, step = max(offset, 0), min(resized, output), length * scale / resized
    # Pillow adds its steps up, and their rounding decides where a centre lies on a border.
    skipped = first if first > _MOST_STEPS else 0
    steps = np.full(first - skipped + count, step)
    whole, part = divmod(start * scale, 1)
    steps[0] = part + (skipped + 0.5) * step
    chosen = steps.cumsum()[-count:].astype(np.int64) + int(whole)
    return np.minimum(chosen, side - 1), max(-offset, 0)
