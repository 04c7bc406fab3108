"""Decodes one batch: draws each row's crop, and takes its images and labels through it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._core.arrays import Ints
from .._core.errors import Fault, FeatureError, RowFaults
from .._core.warn import warn
from .._pipeline.steps.row_wise import UnevenRows
from ._augment import Operation, edits_of, moves_pixels
from ._colours import Colours
from ._coordinates import Boxes, Points
from ._crops import Crops
from ._edits import Canvas
from ._frames import Frames
from ._framing import Framing
from ._images import Images
from ._masks import Mask, decode_masks
from ._pixels import Pixels, Target
from ._refusals import unfit
from ._views import FramedView


class Recipe(NamedTuple):
    """A decoder's checked arguments."""

    features: tuple[str, ...]
    framing: Framing
    interpolation: str
    missing: str
    max_pixels: int
    colours: Colours
    orientation: str
    masks: dict[str, Mask]
    boxes: str | None
    box_format: str | None
    points: str | None
    augment: tuple[Operation, ...]
    views: dict[str, FramedView]

    @property
    def names(self) -> list[str]:
        """Of all the features that it changes."""
        coordinates = [name for name in (self.boxes, self.points) if name is not None]
        return [*self.features, *self.masks, *coordinates]

    @property
    def operations(self) -> list[Operation]:
        return [*self.augment, *(each for view in self.views.values() for each in view.augment)]

    @property
    def is_random(self) -> bool:
        return bool(self.framing.is_random or self.augment or self.views)

    def require_harmony(self, described: Mapping[str, dict[str, Any]]) -> None:
        """Refuses what operations and views cannot do. `described` is as for `Decoding`."""
        labels = self.names[len(self.features) :]
        for name in self.features:
            own = described.get(name, {})
            dtype = self.colours.following(own).dtype
            if own.get("is_mask") and self.colours.channels in (None, 1):
                labels.append(name)
            elif self.operations and dtype not in (None, "uint8"):
                raise ValueError(
                    f"augment works on uint8, and {name!r} is decoded as {dtype}. Pass "
                    'dtype="uint8", or give the feature a decoder without augment.'
                )
        if self.views and len(self.features) > 1:
            raise ValueError("views takes one feature. Give each feature a decoder of its own.")
        if self.views and labels:
            raise ValueError(
                f"{labels[0]!r} cannot follow several views. For each view, read the image and it "
                "under other names, with Feature(key=...), and give those a decoder of their own."
            )
        if labels and (moving := list(filter(moves_pixels, self.operations))):
            raise ValueError(
                f"{type(moving[0]).__name__} rotates, shears and shifts the image, and "
                f"{labels[0]!r} would not follow. Use the operations that leave pixels in place, "
                "such as ColorJitter, GaussianBlur and RandomErasing."
            )


class Decoding:
    def __init__(
        self,
        recipe: Recipe,
        described: Mapping[str, dict[str, Any]],
        has_company: bool,
        batch: Mapping[str, Any],
    ) -> None:
        """`described` is what TFDS says of each feature. Company is another decoder."""
        self._recipe, self._has_company, self._batch = recipe, has_company, batch
        self._described = {name: described.get(name, {}) for name in recipe.names}
        for name in recipe.names:
            if not isinstance(batch, Mapping) or name not in batch:
                found = list(batch) if isinstance(batch, Mapping) else f"a {type(batch).__name__}"
                raise FeatureError(
                    f"ImageDecoder expected the feature {name!r}, but the batch holds {found}",
                    remedy="Add it to the stream's features, or give the decoder its name",
                )
        self.features = [Frames(name, batch[name]) for name in recipe.features]
        self._masks = [Frames(name, batch[name], are_masks=True) for name in recipe.masks]
        for frames in *self.features, *self._masks:
            if not frames.are_encoded:  # A map has made these.
                self._described[frames.name] = {}
        if len(set(counts := [len(batch[name]) for name in recipe.names])) > 1:
            raise FeatureError(
                f"ImageDecoder expected {recipe.names} to have equally many rows, and found "
                f"{counts}",
                remedy="Pass it a batch, whose features all start with the axis of rows",
            )
        self.rows = counts[0]

    def first_bytes(self) -> list[bytes | None]:
        """Of each row, by which it is known again."""
        found: list[bytes | None] = [None] * self.rows
        for frames in self.features[::-1]:
            for row, data in zip(frames.rows.tolist()[::-1], frames.data[::-1], strict=True):
                found[row] = data if isinstance(data, bytes) else found[row]
        return found

    def columns(self, keys: NDArray[np.uint64]) -> dict[str, Any]:
        """The batch's, after decoding. Raises RowFaults."""
        if not self._recipe.views:
            return {**self._batch, **self._decoded(keys)}
        others = {k: v for k, v in self._batch.items() if k not in self._recipe.features}
        if taken := sorted(others.keys() & self._recipe.views.keys()):
            raise FeatureError(
                f"The view {taken[0]!r} would replace another feature of that name",
                remedy="Give the view another name",
            )
        return others | self._views(keys)

    def _views(self, keys: NDArray[np.uint64]) -> dict[str, Any]:
        recipe, images = self._recipe, self._images(self.features[0])
        frames, rows = images.frames, images.frames.rows
        firsts = _first_images([images], [(1, 1)], len(keys))[0][rows]
        targets = [
            view.target(number, keys[rows], firsts, images.sizes, recipe.interpolation)
            for number, view in enumerate(recipe.views.values())
        ]
        views = self._pixels(images).decode_views(targets)
        if faults := images.row_faults():
            raise RowFaults(dict(sorted(faults.items())))
        columns = (frames.column(np.moveaxis(pixels, 4, 2)) for pixels in views)
        return dict(zip(recipe.views, columns, strict=True))

    def _decoded(self, keys: NDArray[np.uint64]) -> dict[str, Any]:
        recipe, framing = self._recipe, self._recipe.framing
        features = list(map(self._images, self.features))
        self._warn_of_palettes(features)
        outputs = self._outputs(features)
        sizes, first_outputs = _first_images(features, outputs, len(keys))
        regions, flips = framing.regions(sizes, keys), framing.flips(keys)

        columns: dict[str, Any] = {}
        for images, output in zip(features, outputs, strict=True):
            frames, rows = images.frames, images.frames.rows
            own = regions.take(rows).rescaled(sizes[rows], images.sizes)
            edits = edits_of(recipe.augment, keys[rows], Canvas(*output, recipe.interpolation))
            target = Target(Crops(framing.axes(own, output), flips[rows]), edits, output)
            pixels = self._feature(images, target)
            columns[frames.name] = frames.column(pixels.transpose(0, 3, 1, 2))

        masks, coordinates = list(map(self._images, self._masks)), self._coordinates()
        if masks or coordinates:
            crops = Crops(framing.axes(regions, first_outputs), flips)
        for images in masks:
            columns[images.frames.name] = self._mask(images, crops, sizes, first_outputs, outputs)
        for name, each in coordinates.items():
            columns[name] = each.following(sizes, crops, first_outputs)
        faults: dict[int, Fault] = {}
        for part in *features, *masks:
            faults = part.row_faults() | faults
        for each in coordinates.values():
            faults = each.row_faults() | faults
        if faults:
            raise RowFaults(dict(sorted(faults.items())))
        return columns

    def _images(self, frames: Frames) -> Images:
        recipe = self._recipe
        allows_missing, is_upright = recipe.missing == "zeros", recipe.orientation == "exif"
        return Images(frames, recipe.max_pixels, allows_missing, is_upright)

    def _outputs(self, features: list[Images]) -> list[tuple[int, int]]:
        """The size of each feature's images."""
        framing = self._recipe.framing
        if framing.size:
            return [framing.size] * len(features)
        earlier = [len(images.faults) for images in features]
        outputs = [images.stored_size() for images in features]
        for images, count in zip(features, earlier, strict=True):
            if len(images.faults) > count:
                raise UnevenRows(images.row_faults())
        for images in features if framing.padding else ():
            cause = f"has a side of no more than padding={framing.padding}, so it could vanish"
            is_small = images.sizes.min(axis=1) <= framing.padding
            images.refuse(images.is_good & is_small, unfit(cause, "Pass a smaller padding"))
        return outputs

    def _feature(self, images: Images, target: Target) -> NDArray[Any]:
        described, asked = self._described[images.frames.name], self._recipe.colours
        if not (described.get("is_mask") and asked.channels in (None, 1)):
            return self._pixels(images).decode(target)
        mask = Mask(asked.following(described).dtype, 0)
        return decode_masks(images, mask, described, target.crops, images.sizes, target.size)

    def _pixels(self, images: Images) -> Pixels:
        described, asked = self._described[images.frames.name], self._recipe.colours
        if described.get("dtype") == "float32" and asked.dtype:
            cause = f"holds floats, which dtype={asked.dtype!r} cannot hold"
            images.refuse(images.is_good, unfit(cause, "Leave out dtype, or give it a decoder"))
        return Pixels(images, asked.following(described), self._recipe.interpolation)

    def _mask(
        self,
        images: Images,
        crops: Crops,
        sizes: Ints,
        wanted: Ints,
        outputs: list[tuple[int, int]],
    ) -> Any:
        """It has the size of its row's first image."""
        name, rows = images.frames.name, images.frames.rows
        height, width = wanted[0].tolist() if len(wanted) else outputs[0]
        cause = "follows an image of another size than the first mask in its batch does"
        is_uneven = images.is_good & (wanted[rows] != (height, width)).any(axis=1)
        if is_uneven.any():
            images.refuse(is_uneven, unfit(cause, "Give the decoder a size in place of size=None"))
            raise UnevenRows(images.row_faults())
        described, own = self._described[name], Crops(crops.axes[rows], crops.flips[rows])
        mask = self._recipe.masks[name].following(described)
        values = decode_masks(images, mask, described, own, sizes[rows], (height, width))
        is_flat = values.shape[3] == 1
        return images.frames.column(values[..., 0] if is_flat else values.transpose(0, 3, 1, 2))

    def _coordinates(self) -> dict[str, Points]:
        recipe, found = self._recipe, dict[str, Points]()
        if (name := recipe.boxes) is not None:
            box_format = recipe.box_format or self._described[name].get("box_format", "xyxy")
            found[name] = Boxes(name, self._batch[name], box_format)
        if (name := recipe.points) is not None:
            found[name] = Points(name, self._batch[name])
        return found

    def _warn_of_palettes(self, features: list[Images]) -> None:
        if self._recipe.colours.channels or not (self._has_company or len(features) > 1):
            return
        # Among photographs, some may have a palette. Among masks, all have.
        found = [(images, images.headers.has_palette[images.is_good]) for images in features]
        has_photograph = self._has_company or not all(own.all() for _, own in found)
        for images, own in found if has_photograph else ():
            name = images.frames.name
            if len(own) and own.all() and not self._described[name].get("is_mask"):
                warn(
                    f"The images in {name!r} have a palette, so they are probably masks, but "
                    "ImageDecoder gives their colours and blends them. For their ids, pass "
                    f"masks={name!r} to the photograph's decoder. If you want the colours, pass "
                    "channels=3."
                )


def _first_images(
    features: list[Images], outputs: list[tuple[int, int]], rows: int
) -> tuple[Ints, Ints]:
    """The size of each row's first image, which its crop is drawn for, and of that one's output."""
    sizes = np.full((rows, 2), np.maximum(outputs[0], 1))
    wanted = sizes.copy()
    for images, output in zip(features[::-1], outputs[::-1], strict=True):
        having, frames = images.firsts()
        sizes[having], wanted[having] = images.sizes[frames], output
    return sizes, wanted
