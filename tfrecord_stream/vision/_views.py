"""`views=`: several independent crops of one decoded image."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._core.arrays import Ints
from .._core.checks import one_of, whole_number
from ._augment import Operation, checked_operations, edits_of
from ._crops import Crops
from ._edits import Canvas
from ._framing import Framing, interval, sides
from ._keys import VIEW, Keys, bits, branch
from ._pixels import Target


@dataclasses.dataclass(frozen=True)
class View:
    """A kind of crop, for the `views` of an `ImageDecoder`.

    Args:
        count: How many of them each image gives. Each is drawn by itself.
        size: One number for a square, or (height, width).
        scale: The range of a crop's share of the image's area. None takes the decoder's.
        ratio: The range of a crop's width divided by its height. None takes the decoder's.
        flip: Whether to mirror a random half of them. None follows the decoder.
        augment: Operations that run after those of the decoder.
    """

    count: int
    size: int | Sequence[int]
    _: dataclasses.KW_ONLY
    scale: Sequence[float] | None = None
    ratio: Sequence[float] | None = None
    flip: bool | None = None
    augment: Operation | Sequence[Operation] = ()

    def __post_init__(self) -> None:
        self.__dict__.update(
            count=whole_number("count", self.count, 1),
            size=sides("size", self.size, (1, 1)),
            scale=None if self.scale is None else interval("scale", self.scale, 1),
            ratio=None if self.ratio is None else interval("ratio", self.ratio, math.inf),
            flip=one_of("flip", self.flip, True, False, None),
            augment=checked_operations(self.augment),
        )


# Pickles name it, so it has a place that never moves.
View.__module__ = "tfrecord_stream.vision"


class FramedView(NamedTuple):
    """A view, with all that it takes from its decoder."""

    copies: int
    framing: Framing
    augment: tuple[Operation, ...]

    def shown(self, shared: tuple[Operation, ...]) -> View:
        """`shared` are the decoder's operations."""
        own = {key: getattr(self.framing, key) for key in ("size", "scale", "ratio", "flip")}
        return View(self.copies, augment=self.augment[len(shared) :], **own)

    def target(self, number: int, keys: Keys, firsts: Ints, sizes: Ints, filter_: str) -> Target:
        """The rest is by frame: its row's key, the size of its row's first image, and its own."""
        framing, size = self.framing, self.framing.size
        assert size
        keys = bits(branch(keys, VIEW, number), np.arange(self.copies)).ravel()
        firsts, sizes = (each.repeat(self.copies, axis=0) for each in (firsts, sizes))
        regions = framing.regions(firsts, keys).rescaled(firsts, sizes)
        crops = Crops(framing.axes(regions, size), framing.flips(keys))
        edits = edits_of(self.augment, keys, Canvas(*size, filter_))
        return Target(crops, edits, size, self.copies)


def framed(
    views: Any, train: bool, augment: tuple[Operation, ...], **framing: Any
) -> dict[str, FramedView]:
    """`framing` holds the decoder's fit, flip, scale and ratio."""
    if views is None:
        return {}
    if not (isinstance(views, Mapping) and views) or not all(
        isinstance(name, str) and isinstance(view, View) for name, view in views.items()
    ):
        raise TypeError(f'views must be a dict such as {{"crops": View(2, 224)}}, not {views!r}.')
    found = {}
    for name, view in views.items():
        own = {key: getattr(view, key) for key in ("flip", "scale", "ratio")}
        own = framing | {key: value for key, value in own.items() if value is not None}
        framed_as = Framing.of(train, view.size, None, **own)
        found[name] = FramedView(view.count, framed_as, augment + view.augment)
    return found
