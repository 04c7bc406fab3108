"""The step that turns encoded images into pixels."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from .._core.arrays import Ints
from .._core.checks import Names, names_in, one_of, whole_number
from .._core.errors import Fault, FeatureError, RowFaults
from .._pipeline.plain import PICKLE_VERSION, require_version
from .._torch.tensors import to_tensors
from . import _backend, _pillow
from ._boxes import Boxes
from ._crops import Crops
from ._frames import Frames
from ._framing import Framing
from ._images import Images

MAX_PIXELS = 80_000_000


class ImageDecoder:
    """Decodes, crops and resizes images. Pass it to a stream's `map`.

    It replaces each encoded image with a uint8 RGB tensor of the shape (3, height, width), which is
    channels-last in memory. It runs ahead of your loop on the stream's threads, and a broken image
    follows the stream's `on_error`.

    ```python
    stream = stream.map(ImageDecoder("image", train=True, size=224))
    ```

    Args:
        feature: The name of the feature that holds the images, or a list of names. A row may hold
            several images, such as the frames of a video, and their axes are kept. All the images
            of a row get the same crop and flip.
        train: Whether to crop and flip at random. The choices follow from the stream's seed, the
            epoch and the row's position, so they are the same after a resume.
        size: The size of the result: one number for a square, or (height, width). None keeps the
            stored size, which must then be the same for all of a feature's images in a batch.
        fit: How an image is made to fit that size. `"crop"` takes a random part in training, and
            otherwise the centre. `"stretch"` takes the whole image, and may distort it. `"pad"`
            takes the whole image, keeps its proportions, and centres it on black.
        flip: Whether to mirror a random half of the rows from left to right. None follows `train`.
        scale: The smallest and largest share of the image's area that a random crop keeps, by
            default (0.08, 1). If you pass this or `ratio`, training crops first with any `fit`
            and `size`.
        ratio: The range of a random crop's width divided by its height, by default (3/4, 4/3).
        interpolation: `"bilinear"`, `"bicubic"` or `"lanczos"`. All are antialiased, as in Pillow.
        boxes: The name of a feature that holds bounding boxes, each as (xmin, ymin, xmax, ymax)
            from 0 to 1. They follow the row's first image through its crop, padding and flip, and
            are clipped to it.
        missing: What an empty byte string gives: `"raise"` for an error, or `"zeros"` for a black
            image.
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
        boxes: str | None = None,
        missing: Literal["raise", "zeros"] = "raise",
        resize: int | Sequence[int] | None = None,
        max_pixels: int = MAX_PIXELS,
    ) -> None:
        self._features = names_in("feature", feature)
        if not self._features:
            raise ValueError("feature is empty. Name the features that hold images.")
        if boxes is not None and (not isinstance(boxes, str) or boxes in self._features):
            raise ValueError(f"boxes must name one feature besides the images, not {boxes!r}.")
        self._train = train
        self._framing = Framing.of(train, size, resize, fit, flip, scale, ratio)
        self._interpolation = one_of("interpolation", interpolation, *_pillow.INTERPOLATIONS)
        self._boxes = boxes
        self._missing = one_of("missing", missing, "raise", "zeros")
        self._max_pixels = whole_number("max_pixels", max_pixels, 1)
        _backend.report_problems()

    def __repr__(self) -> str:
        names = self._features[0] if len(self._features) == 1 else list(self._features)
        options = {"train": self._train, **self._framing._asdict()}
        options |= {"interpolation": self._interpolation, "boxes": self._boxes}
        options |= {"missing": self._missing, "max_pixels": self._max_pixels}
        shown = (f"{k}={v!r}" for k, v in options.items() if v is not None or k == "size")
        return f"ImageDecoder({names!r}, {', '.join(shown)})"

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_framing": self._framing._asdict(), "version": PICKLE_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        require_version({"version": state.pop("version", PICKLE_VERSION)})
        if "_framing" in state:
            state["_framing"] = Framing(**state["_framing"])
        else:
            state = _from_first_release(state)
        self.__dict__.update(state)

    def __call__(
        self, batch: Mapping[str, Any], rng: np.random.Generator | None = None
    ) -> dict[str, Any]:
        """Decodes on the calling thread. `rng` decides the crops; without one they never repeat."""
        rows = self._frames(batch)[0].row_count
        keys = np.random.default_rng(rng).integers(2**64, size=rows, dtype=np.uint64)
        try:
            return {**batch, **to_tensors(self._decoded(batch, keys))}
        except RowFaults as failure:
            row, fault = min(failure.faults.items())
            raise fault.error(
                f"Row {row} of the batch: {fault.cause}",
                remedy="To learn its file and record, or to skip it, pass the decoder itself to "
                "the stream's map(), or as its batch_transform"
                if fault.skippable
                else fault.remedy,
            ) from None

    def __map_rows__(self, batch: dict[str, Any], keys: NDArray[np.uint64]) -> dict[str, Any]:
        decoded = self._decoded(batch, keys)
        return {**batch, **decoded}

    def _decoded(self, batch: Mapping[str, Any], keys: NDArray[np.uint64]) -> dict[str, Any]:
        """The columns that change."""
        framing, allows_missing = self._framing, self._missing == "zeros"
        features = [Images(each, self._max_pixels, allows_missing) for each in self._frames(batch)]
        outputs = [framing.size or images.stored_size() for images in features]
        first_sizes, first_outputs = _first_images(features, outputs, len(keys))
        regions, flips = framing.regions(first_sizes, keys), framing.flips(keys)

        columns: dict[str, Any] = {}
        faults: dict[int, Fault] = {}
        for images, output in zip(features, outputs, strict=True):
            frames, rows = images.frames, images.frames.rows
            own = regions.take(rows).rescaled(first_sizes[rows], images.sizes)
            crops = Crops(framing.axes(own, output), flips[rows])
            pixels = images.decode(crops, output, self._interpolation)
            columns[frames.name] = frames.column(pixels.transpose(0, 3, 1, 2))
            faults = images.row_faults() | faults
        if self._boxes is not None:
            boxes = Boxes(self._boxes, batch[self._boxes])
            crops = Crops(framing.axes(regions, first_outputs), flips)
            columns[self._boxes] = boxes.following(first_sizes, crops, first_outputs)
            faults = boxes.row_faults() | faults
        if faults:
            raise RowFaults(dict(sorted(faults.items())))
        return columns

    def _frames(self, batch: Mapping[str, Any]) -> list[Frames]:
        names = [*self._features, *([] if self._boxes is None else [self._boxes])]
        for name in names:
            if not isinstance(batch, Mapping) or name not in batch:
                found = list(batch) if isinstance(batch, Mapping) else f"a {type(batch).__name__}"
                raise FeatureError(
                    f"ImageDecoder expected the feature {name!r}, but the batch holds {found}",
                    remedy="Add it to the stream's features, or give the decoder its name",
                )
        frames = [Frames(name, batch[name]) for name in self._features]
        if len(set(counts := [len(batch[name]) for name in names])) > 1:
            raise FeatureError(
                f"ImageDecoder expected {names} to have equally many rows, and found {counts}",
                remedy="Pass it a batch, whose features all start with the axis of rows",
            )
        return frames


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


def _from_first_release(state: dict[str, Any]) -> dict[str, Any]:
    """Its decoders had one feature, and one side for the size."""
    feature, size, resize = (state.pop(name) for name in ("_feature", "_size", "_resize"))
    framing = Framing.of(state["_train"], size, None if state["_train"] else resize)
    defaults = {"_interpolation": "bilinear", "_boxes": None, "_missing": "raise"}
    return {**state, **defaults, "_features": (feature,), "_framing": framing}
