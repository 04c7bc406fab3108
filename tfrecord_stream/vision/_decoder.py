"""The step that turns encoded images into pixels."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from .._core.checks import Names, names_in, one_of, whole_number
from .._core.errors import WITHOUT_SKIPPING, RowFaults, reworded
from .._pipeline.plain import PICKLE_VERSION, require_version
from .._pipeline.steps.failures import with_culprits
from .._pipeline.steps.row_wise import Surroundings
from .._torch.tensors import to_tensors
from . import _backend, _pillow, _stream
from ._augment import Operation, checked_operations
from ._batch import Decoding, Recipe
from ._colours import Colours
from ._coordinates import BOX_FORMATS
from ._framing import Framing
from ._keys import branch
from ._masks import Mask, checked_masks
from ._stream import Rival
from ._views import FramedView, View, framed

MAX_PIXELS = 80_000_000


class ImageDecoder:
    """Decodes, crops and resizes images. Pass it to a stream's `map`.

    It replaces each image with a tensor of the shape (channels, height, width), by default uint8
    RGB, which is channels-last in memory. It runs ahead of your loop on the stream's threads, and a
    broken image follows the stream's `on_error`.

    ```python
    stream = stream.map(ImageDecoder("image", train=True, size=224))
    ```

    Args:
        feature: The name of the feature that holds the images, or a list of names. An image is
            encoded bytes, or a uint8 array of (height, width, channels). A row may hold several,
            such as the frames of a video, and their axes are kept. All the images of a row get the
            same crop and flip.
        train: Whether to crop and flip at random. The choices follow from the stream's seed, the
            epoch and the row's position, so they are the same after a resume.
        size: The size of the result: one number for a square, or (height, width). None keeps the
            stored size. Sizes must then agree by the time that the rows are batched, unless you
            name the feature in the `ragged` of the decoder's `map`.
        fit: How an image is made to fit that size. `"crop"` takes a random part in training, and
            otherwise the centre. `"stretch"` takes the whole image, and may distort it. `"pad"`
            takes the whole image, keeps its proportions, and centres it on black.
        flip: Whether to mirror a random half of the rows from left to right. None follows `train`.
        scale: The smallest and largest share of the image's area that a random crop keeps, by
            default (0.08, 1). If you pass this or `ratio`, training crops first with any `fit`
            and `size`.
        ratio: The range of a random crop's width divided by its height, by default (3/4, 4/3).
        interpolation: `"bilinear"`, `"bicubic"` or `"lanczos"`. All are antialiased, as in Pillow.
        padding: With `size=None` in training, the image is padded with so many black pixels on
            each side, and cropped back to its size at random.
        augment: Operations such as `RandAugment`, which run in order on the resized pixels, with
            any `train`. All the images of a row get the same draws.
        views: A dict from new feature names to a `View` each. The image is decoded once, and is
            replaced by these features, of the shape (count, channels, height, width).
        channels: 1 for grey, 3 for RGB or 4 for RGBA. None gives 3, or what a TFDS folder says.
        dtype: `"uint8"` scales an image of 16 bits down, and `"uint16"` keeps it. None gives what
            a TFDS folder says, or else uint8 and an error for grey with 16 bits.
        background: A colour to put behind transparent pixels: a name such as `"white"`, or one or
            three numbers from 0 to 255. None drops the alpha channel.
        orientation: `"exif"` turns each image upright by its EXIF tag. Masks, boxes and points
            must then describe the upright image. `"stored"` ignores the tag.
        masks: The features that follow the row's first image by nearest neighbour, and keep their
            stored values, such as class ids or depths. A name or a list gives uint8, or what a
            TFDS folder says, and a dict gives each its dtype. One channel gives (height, width).
        mask_fill: The value of a mask in padding, or a dict with one for each mask.
        boxes: The name of a feature that holds bounding boxes, from 0 to 1. They follow the row's
            first image through its crop, padding and flip, and are clipped to it.
        box_format: The order of a box, both in and out: `"xyxy"`, `"yxyx"` or `"xywh"`. None gives
            `"xyxy"`, or the stored order of a TFDS box with no `map` before the decoder.
        points: The name of a feature that holds points, each as (x, y) from 0 to 1. They follow
            the image as boxes do, and are not clipped.
        seed: Decoders with different seeds crop independently, and those with one seed alike.
            Without one, a stream's decoders crop a row alike, unless they read the same image.
        missing: What an empty byte string gives: `"raise"` for an error, or `"zeros"` for a black
            image, and for a mask of `mask_fill`.
        resize: For a centre crop, the side or (height, width) that the image is first scaled to
            cover. The default is 256 for a size of 224, and in proportion for other sizes.
        max_pixels: The most pixels that an image may have. A larger one is refused before it is
            decoded.
    """

    __module__ = "tfrecord_stream.vision"

    def __init__(
        self,
        feature: Names = "image",
        *,
        train: bool,
        size: int | Sequence[int] | None = 224,
        fit: Literal["crop", "stretch", "pad"] = "crop",
        flip: bool | None = None,
        scale: Sequence[float] | None = None,
        ratio: Sequence[float] | None = None,
        interpolation: Literal["bilinear", "bicubic", "lanczos"] = "bilinear",
        padding: int = 0,
        augment: Operation | Sequence[Operation] = (),
        views: Mapping[str, View] | None = None,
        channels: Literal[1, 3, 4] | None = None,
        dtype: Any = None,
        background: str | int | Sequence[int] | None = None,
        orientation: Literal["stored", "exif"] = "stored",
        masks: Names | Mapping[str, Any] | None = None,
        mask_fill: float | Mapping[str, float] = 0,
        boxes: str | None = None,
        box_format: Literal["xyxy", "yxyx", "xywh"] | None = None,
        points: str | None = None,
        seed: int | None = None,
        missing: Literal["raise", "zeros"] = "raise",
        resize: int | Sequence[int] | None = None,
        max_pixels: int = MAX_PIXELS,
    ) -> None:
        if not (features := names_in("feature", feature)):
            raise ValueError("feature is empty. Name the features that hold images.")
        for argument, name in ("boxes", boxes), ("points", points):
            if not isinstance(name, str | None):
                raise ValueError(f"{argument} must name one feature, not {name!r}.")
        if box_format is not None and boxes is None:
            raise ValueError("box_format needs boxes. Name their feature, or leave it out.")
        if views and (size != 224 or resize or padding):
            raise ValueError("Each view has its own size. Leave out size, resize and padding.")
        operations = checked_operations(augment)
        self._train, self._seed = train, None if seed is None else whole_number("seed", seed, 0)
        self._recipe = Recipe(
            features,
            Framing.of(train, size, resize, fit, flip, scale, ratio, padding),
            one_of("interpolation", interpolation, *_pillow.INTERPOLATIONS),
            one_of("missing", missing, "raise", "zeros"),
            whole_number("max_pixels", max_pixels, 1),
            Colours.of(channels, dtype, background),
            one_of("orientation", orientation, "stored", "exif"),
            checked_masks(masks, mask_fill),
            boxes,
            one_of("box_format", box_format, None, *BOX_FORMATS),
            points,
            operations,
            framed(views, train, operations, fit=fit, flip=flip, scale=scale, ratio=ratio),
        )
        self._recipe.require_harmony({})
        if self._recipe.operations:
            _backend.augmenter()
        names = self._recipe.names
        if repeated := [name for name in names if names.count(name) > 1]:
            raise ValueError(
                f"{repeated[0]!r} is named twice. Masks, boxes and points must be features besides "
                "the images."
            )
        # What its stream says of each feature. None until it is part of one.
        self._described: dict[str, dict[str, Any]] | None = None
        # None in a pickle from before there were any, which keeps its draws.
        self._rivals: list[Rival] | None = []
        self._has_company = False
        _backend.report_problems()

    def __repr__(self) -> str:
        recipe, masks = self._recipe, self._recipe.masks
        names = recipe.features[0] if len(recipe.features) == 1 else list(recipe.features)
        dtypes = {name: mask.dtype for name, mask in masks.items()}
        options = {
            "train": self._train,
            **recipe.framing._asdict(),
            "padding": recipe.framing.padding or None,
            "interpolation": recipe.interpolation,
            "augment": list(recipe.augment) or None,
            "views": {name: view.shown(recipe.augment) for name, view in recipe.views.items()}
            or None,
            **recipe.colours._asdict(),
            "orientation": None if recipe.orientation == "stored" else recipe.orientation,
            "masks": (dtypes if any(dtypes.values()) else list(masks)) or None,
            "mask_fill": {name: mask.fill for name, mask in masks.items() if mask.fill} or None,
            **{name: getattr(recipe, name) for name in ("boxes", "box_format", "points")},
            "seed": self._seed,
            "missing": recipe.missing,
            "max_pixels": recipe.max_pixels,
        }
        shown = (f"{k}={v!r}" for k, v in options.items() if v is not None or k == "size")
        return f"ImageDecoder({names!r}, {', '.join(shown)})"

    def __getstate__(self) -> dict[str, Any]:
        recipe = self._recipe._asdict()
        recipe |= {name: recipe[name]._asdict() for name in ("framing", "colours")}
        recipe["masks"] = {name: mask._asdict() for name, mask in recipe["masks"].items()}
        recipe["views"] = {k: (n, f._asdict(), ops) for k, (n, f, ops) in recipe["views"].items()}
        rivals = None if self._rivals is None else [tuple(rival) for rival in self._rivals]
        return {**self.__dict__, "_recipe": recipe, "_rivals": rivals, "version": PICKLE_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        require_version({"version": state.pop("version", PICKLE_VERSION)})
        state = state if "_recipe" in state else _from_release(state)
        recipe = dict(state["_recipe"])
        recipe["framing"] = Framing(**recipe["framing"])
        recipe["colours"] = Colours(**recipe["colours"])
        recipe["masks"] = {name: Mask(**mask) for name, mask in recipe["masks"].items()}
        views = recipe["views"].items()
        recipe["views"] = {k: FramedView(n, Framing(**f), ops) for k, (n, f, ops) in views}
        rivals = state["_rivals"] and [Rival(*each) for each in state["_rivals"]]
        self.__dict__.update(state, _recipe=Recipe(**recipe), _rivals=rivals)

    def __call__(
        self, batch: Mapping[str, Any], rng: np.random.Generator | None = None
    ) -> dict[str, Any]:
        """Decodes on the calling thread. `rng` decides the crops; without one they never repeat."""
        decoding = self._decoding(batch)
        keys = np.random.default_rng(rng).integers(2**64, size=decoding.rows, dtype=np.uint64)
        try:
            found = decoding.columns(self._seeded(keys))
            return {
                **found,
                **to_tensors({k: v for k, v in found.items() if v is not batch.get(k)}),
            }
        except RowFaults as failure:
            row, fault = min(failure.faults.items())
            error = fault.error(f"Row {row} of the batch: {fault.cause}", remedy=fault.remedy)
            error = reworded(error, WITHOUT_SKIPPING)
            raise with_culprits(error, failure.faults, decoding.first_bytes()) from None

    def __map_rows__(self, batch: dict[str, Any], keys: NDArray[np.uint64]) -> dict[str, Any]:
        decoding = self._decoding(batch)
        if self._rivals:
            keys = _stream.apart_from(self._rivals, decoding.features, batch, keys)
        return decoding.columns(self._seeded(keys))

    def __uneven__(self) -> tuple[str, ...]:
        recipe = self._recipe
        return () if recipe.framing.size else (*recipe.features, *recipe.masks)

    def __fitted__(self, around: Surroundings) -> ImageDecoder:
        fitted, recipe = copy.copy(self), self._recipe
        if self._described is None:
            dtypes = dict.fromkeys(recipe.features, recipe.colours.dtype)
            dtypes |= {name: mask.dtype for name, mask in recipe.masks.items()}
            fitted._described = {
                name: _stream.image_description(name, dtype, around)
                for name, dtype in dtypes.items()
            }
            if recipe.boxes is not None and recipe.box_format is None:
                fitted._described[recipe.boxes] = _stream.box_description(recipe.boxes, around)
            for name, mask in recipe.masks.items():
                mask.following(fitted._described[name]).require_fill(name)
            recipe.require_harmony(fitted._described)
        later = [each for each in around.later_functions if isinstance(each, ImageDecoder)]
        others = *around.earlier_functions, *later
        fitted._has_company = any(isinstance(each, ImageDecoder) for each in others)
        if self._rivals is not None and self._draws_from_stream:
            theirs = [each._recipe.features for each in later if each._draws_from_stream]
            fitted._rivals = [Rival(e, around.overlap(recipe.features, e)) for e in theirs]
        return fitted

    @property
    def _draws_from_stream(self) -> bool:
        return self._seed is None and self._recipe.is_random

    def _seeded(self, keys: NDArray[np.uint64]) -> NDArray[np.uint64]:
        return keys if self._seed is None else branch(keys, self._seed)

    def _decoding(self, batch: Mapping[str, Any]) -> Decoding:
        return Decoding(self._recipe, self._described or {}, self._has_company, batch)


def _from_release(state: dict[str, Any]) -> dict[str, Any]:
    """Those decoders learnt nothing from their streams, and the first had only one feature."""
    if "_framing" not in state:
        feature, size, resize = (state.pop(name) for name in ("_feature", "_size", "_resize"))
        framing = Framing.of(state["_train"], size, None if state["_train"] else resize)
        state |= {"_features": (feature,), "_framing": framing._asdict()}
        state |= {"_interpolation": "bilinear", "_boxes": None, "_missing": "raise"}
    kept = "features", "framing", "interpolation", "boxes", "missing", "max_pixels"
    recipe = {name: state.pop(f"_{name}") for name in kept}
    recipe |= {"colours": {}, "orientation": "stored", "masks": {}}
    recipe |= {"box_format": None, "points": None, "augment": (), "views": {}}
    state |= {"_seed": None, "_described": {}, "_rivals": None, "_has_company": False}
    return {**state, "_recipe": recipe}
