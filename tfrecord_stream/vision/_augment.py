"""The operations of `augment=`. Each draws its edits from a row's key, and from nothing else."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._core.checks import real_number, whole_number
from ._edits import FIELDS, Canvas, Edits, Kind, Warps, chosen, enhancements, only
from ._framing import interval
from ._keys import OPERATION, Keys, branch, uniform

_IMAGENET_MEAN = 0x7C7468
_ERASING_ATTEMPTS = 10
_MOST_FACTOR, _MOST_SIGMA, _MOST_COUNT = 1000, 100, 100


class Operation:
    def __init_subclass__(cls) -> None:
        if cls.__module__ == __name__:  # Pickles name them, so they have a place that never moves.
            cls.__module__ = "tfrecord_stream.vision"

    def _edits(self, keys: Keys, canvas: Canvas) -> Edits:
        """(keys, edits of each, FIELDS)."""
        raise NotImplementedError

    def _keep(self, **checked: Any) -> None:
        self.__dict__.update(checked)


@dataclasses.dataclass(frozen=True)
class RandAugment(Operation):
    """Applies a few of 15 operations at random, as timm's `rand-m9-mstd0.5-inc1` does.

    Rotations, shears and shifts use the decoder's interpolation, and fill with ImageNet's mean.

    Args:
        count: How many operations are drawn. Each is then applied with a probability of one half.
        magnitude: Their strength, from 0 to 10.
        std: The standard deviation of the noise that is added to each magnitude.
    """

    count: int = 2
    magnitude: float = 9
    std: float = 0.5

    def __post_init__(self) -> None:
        real_number("count", count := whole_number("count", self.count, 1), 1, _MOST_COUNT)
        magnitude = real_number("magnitude", self.magnitude, 0, 10)
        self._keep(count=count, magnitude=magnitude, std=real_number("std", self.std, 0, 100))

    def _edits(self, keys: Keys, canvas: Canvas) -> Edits:
        choice, applies, sign, radius, angle = np.split(_numbers(keys, 5 * self.count), 5, axis=1)
        noise = np.sqrt(-2 * np.log1p(-radius)) * np.cos(2 * np.pi * angle)
        level = np.clip(self.magnitude + self.std * noise, 0, 10) / 10
        signed = np.where(sign < 0.5, -level, level)
        warps = Warps(canvas, 2 if canvas.interpolation == "bilinear" else 4, _IMAGENET_MEAN)
        options = [
            (Kind.AUTO_CONTRAST,),
            (Kind.EQUALIZE,),
            (Kind.SOLARIZE, 0),
            (Kind.SOLARIZE, 256 - np.floor(256 * level)),
            (Kind.SOLARIZE_ADD, np.floor(110 * level)),
            (Kind.POSTERIZE, 4 - np.floor(4 * level)),
            *enhancements(np.maximum(1 + 0.9 * signed, 0.1)),
            warps.rotation(30 * signed),
            *warps.shears(0.3 * signed),
            *warps.shifts(0.45 * signed * canvas.width, 0.45 * signed * canvas.height),
        ]
        return chosen((choice * len(options)).astype(np.int64), options, applies < 0.5)


@dataclasses.dataclass(frozen=True)
class TrivialAugment(Operation):
    """Applies one of 14 operations at a random strength, as torchvision's `TrivialAugmentWide`.

    Rotations, shears and shifts take the nearest pixel, and fill with black.
    """

    def _edits(self, keys: Keys, canvas: Canvas) -> Edits:
        choice, strength, sign = np.split(_numbers(keys, 3), 3, axis=1)
        level = np.floor(31 * strength) / 30
        signed, warps = np.where(sign < 0.5, -level, level), Warps(canvas, 1, 0)
        options = [
            (Kind.NONE,),
            (Kind.AUTO_CONTRAST,),
            (Kind.EQUALIZE,),
            (Kind.SOLARIZE, np.round(255 * (1 - level), 1)),
            (Kind.POSTERIZE, 8 - np.rint(6 * level)),
            *enhancements(1 + 0.99 * signed),
            warps.rotation(135 * signed),
            *warps.shears(0.99 * signed),
            *warps.shifts(np.trunc(32 * signed), np.trunc(32 * signed)),
        ]
        return chosen((choice * len(options)).astype(np.int64), options)


@dataclasses.dataclass(frozen=True)
class ColorJitter(Operation):
    """Changes the brightness, contrast, saturation and hue in a random order, as torchvision's.

    Args:
        brightness: The factor is drawn from 1 - brightness to 1 + brightness, and is never below 0.
            A pair gives the lowest and the highest factor.
        contrast: The same for the contrast.
        saturation: The same for the saturation.
        hue: The hue turns by up to this share of the circle, at most 0.5, in either direction. A
            pair gives the lowest and the highest share.
        p: The probability that an image is changed at all.
    """

    brightness: float | Sequence[float] = 0
    contrast: float | Sequence[float] = 0
    saturation: float | Sequence[float] = 0
    hue: float | Sequence[float] = 0
    p: float = dataclasses.field(default=1, kw_only=True)

    def __post_init__(self) -> None:
        for name in "brightness", "contrast", "saturation":
            self._keep(**{name: _around(name, getattr(self, name), 1, 0, _MOST_FACTOR)})
        self._keep(hue=_around("hue", self.hue, 0, -0.5, 0.5), p=real_number("p", self.p, 0, 1))

    def _edits(self, keys: Keys, canvas: Canvas) -> Edits:
        applies, order, shares = np.split(_numbers(keys, 9), [1, 5], axis=1)
        ranges = self.brightness, self.contrast, self.saturation, self.hue
        kinds = Kind.BRIGHTNESS, Kind.CONTRAST, Kind.SATURATION, Kind.HUE
        options = [
            (Kind.NONE,) if ends == (unchanged, unchanged) else (kind, _within(ends, share))
            for kind, ends, unchanged, share in zip(
                kinds, ranges, (1, 1, 1, 0), shares.T[..., None], strict=True
            )
        ]
        return chosen(order.argsort(axis=1, kind="stable"), options, applies < self.p)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Grayscale(Operation):
    """Gives all three channels the image's luma, as torchvision's `RandomGrayscale`.

    Args:
        p: The probability that an image is changed.
    """

    p: float = 0.1

    def __post_init__(self) -> None:
        self._keep(p=real_number("p", self.p, 0, 1))

    def _edits(self, keys: Keys, canvas: Canvas) -> Edits:
        return only((Kind.SATURATION, 0), _numbers(keys, 1) < self.p)


@dataclasses.dataclass(frozen=True)
class GaussianBlur(Operation):
    """Blurs as torchvision's does, with a kernel that reaches three sigmas to each side.

    Args:
        sigma: The standard deviation in pixels, or the lowest and the highest to draw it from.
        p: The probability that an image is changed.
    """

    sigma: float | Sequence[float] = (0.1, 2.0)
    p: float = dataclasses.field(default=1, kw_only=True)

    def __post_init__(self) -> None:
        ends = self.sigma if np.ndim(self.sigma) else (self.sigma, self.sigma)
        self._keep(sigma=interval("sigma", ends, _MOST_SIGMA), p=real_number("p", self.p, 0, 1))

    def _edits(self, keys: Keys, canvas: Canvas) -> Edits:
        applies, share = np.split(_numbers(keys, 2), 2, axis=1)
        return only((Kind.BLUR, _within(self.sigma, share)), applies < self.p)


@dataclasses.dataclass(frozen=True)
class Solarize(Operation):
    """Inverts the bright values, as torchvision's `RandomSolarize`.

    Args:
        threshold: The lowest value that is inverted, on a scale from 0 to 255.
        p: The probability that an image is changed.
    """

    threshold: float = 128
    p: float = dataclasses.field(default=0.5, kw_only=True)

    def __post_init__(self) -> None:
        if 0 < (threshold := real_number("threshold", self.threshold, 0, 256)) < 1:
            raise ValueError(
                f"threshold is on a scale from 0 to 255, so {threshold} would invert nearly all "
                f"values. Pass {round(255 * threshold)}."
            )
        self._keep(threshold=threshold, p=real_number("p", self.p, 0, 1))

    def _edits(self, keys: Keys, canvas: Canvas) -> Edits:
        return only((Kind.SOLARIZE, self.threshold), _numbers(keys, 1) < self.p)


@dataclasses.dataclass(frozen=True, kw_only=True)
class RandomErasing(Operation):
    """Fills a rectangle with noise, as timm's does with `mode="pixel"`.

    After `normalize` with its defaults, the noise is standard normal, cut to what uint8 can hold.

    Args:
        p: The probability that an image is changed.
        scale: The smallest and the largest share of the image's area that is erased.
        ratio: The range of the rectangle's height divided by its width.
    """

    p: float = 0.5
    scale: Sequence[float] = (0.02, 1 / 3)
    ratio: Sequence[float] = (0.3, 1 / 0.3)

    def __post_init__(self) -> None:
        self._keep(p=real_number("p", self.p, 0, 1), scale=interval("scale", self.scale, 1))
        self._keep(ratio=interval("ratio", self.ratio, math.inf))

    def _edits(self, keys: Keys, canvas: Canvas) -> Edits:
        numbers, sides = _numbers(keys, 4 + 2 * _ERASING_ATTEMPTS), np.array(canvas[:2])
        applies, seed, corner, areas, ratios = np.split(
            numbers, [1, 2, 4, 4 + _ERASING_ATTEMPTS], axis=1
        )
        areas = _within(self.scale, areas) * sides.prod()
        ratios = np.exp(_within(np.log(self.ratio), ratios))
        attempts = np.rint(np.sqrt(np.stack([areas * ratios, areas / ratios], axis=2)))
        fits = (attempts < sides).all(axis=2)
        lengths = attempts[np.arange(len(keys)), fits.argmax(axis=1)]
        box = np.hstack([np.floor(corner * (sides - lengths + 1)), lengths])
        applies = (applies < self.p) & fits.any(axis=1, keepdims=True)
        return only((Kind.ERASE, *box.T[..., None], np.floor(seed * 2**31)), applies)


def checked_operations(given: Any) -> tuple[Operation, ...]:
    found = tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)
    for each in found:
        if not isinstance(each, Operation):
            raise TypeError(
                f"augment takes operations of tfrecord_stream.vision, such as [RandAugment()], and "
                f"not {each!r}. Call another library's transform in a map after the decoder."
            )
    return found


def moves_pixels(operation: Operation) -> bool:
    return isinstance(operation, RandAugment | TrivialAugment)


def edits_of(operations: Sequence[Operation], keys: Keys, canvas: Canvas) -> Edits:
    """(keys, edits of each, FIELDS)."""
    drawn = (
        each._edits(branch(keys, OPERATION, number), canvas)  # noqa: SLF001
        for number, each in enumerate(operations)
    )
    return np.concatenate([np.zeros((len(keys), 0, FIELDS)), *drawn], axis=1)


def _numbers(keys: Keys, count: int) -> NDArray[np.float64]:
    return uniform(keys, np.arange(count))


def _within(ends: Any, shares: Any) -> Any:
    return ends[0] + (ends[1] - ends[0]) * shares


def _around(name: str, value: Any, centre: float, least: float, most: float) -> tuple[float, float]:
    if not np.ndim(value):
        reach = real_number(name, value, 0, most - centre)
        return max(centre - reach, least), centre + reach
    if len(value) != 2:
        raise TypeError(f"{name} must be one number or (lowest, highest), not {value!r}.")
    lowest = real_number(f"The lowest {name}", value[0], least, most)
    return lowest, real_number(f"The highest {name}", value[1], lowest, most)
