"""The step that turns encoded images into pixels."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from .._core.arrays import Ints
from .._core.checks import whole_number
from .._core.errors import CorruptRecordError, Fault, FeatureError, Remedy, RowFaults
from .._pipeline.plain import PICKLE_VERSION, require_version
from . import _backend, _pillow
from ._crops import Crops, centre_crops, random_crops

MAX_PIXELS = 80_000_000
_JPEG_START = b"\xff\xd8"


class ImageDecoder:
    """A function for `map` that replaces encoded images with a uint8 tensor (B, 3, size, size).

    The tensor is RGB and channels-last in memory. In `map`, or as a stream's `batch_transform`,
    the decoder runs ahead on the stream's threads, and broken images follow its `on_error`.

    Args:
        feature: The name in the batch that holds one encoded image per record.
        train: True takes a random resized crop and flips half of the images, keyed on the stream's
            seed, epoch and position. False resizes and takes the centre.
        size: The height and width of the output.
        resize: For evaluation, the length of the shorter side before the centre is cut out. The
            default is 256 for a size of 224, and in proportion for others.
        max_pixels: An image whose header declares more is refused before it is decoded.
    """

    __module__ = "tfrecord_stream.vision"

    def __init__(
        self,
        feature: str = "image",
        *,
        train: bool,
        size: int = 224,
        resize: int | None = None,
        max_pixels: int = MAX_PIXELS,
    ) -> None:
        if train and resize is not None:
            raise ValueError("resize applies to evaluation only. Leave it out with train=True.")
        self._feature = feature
        self._train = train
        self._size = whole_number("size", size, 1)
        self._resize = whole_number("resize", size * 256 // 224 if resize is None else resize, size)
        self._max_pixels = whole_number("max_pixels", max_pixels, 1)
        _backend.report_if_missing()

    def __repr__(self) -> str:
        resize = "" if self._train else f", resize={self._resize}"
        return f"ImageDecoder({self._feature!r}, train={self._train}, size={self._size}{resize})"

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "version": PICKLE_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        require_version({"version": self.__dict__.pop("version", PICKLE_VERSION)})

    def __call__(
        self, batch: Mapping[str, Any], rng: np.random.Generator | None = None
    ) -> dict[str, Any]:
        """Decodes on the calling thread. `rng` decides the crops; without one they never repeat."""
        rows = len(self._images_of(batch))
        keys = np.random.default_rng(rng).integers(2**64, size=rows, dtype=np.uint64)
        try:
            decoded = self.__map_rows__(dict(batch), keys)
        except RowFaults as failure:
            row, fault = min(failure.faults.items())
            raise fault.error(
                f"Row {row} of the batch: {fault.cause}",
                remedy="To learn its file and record, or to skip it, pass the decoder itself to "
                "the stream's map(), or as its batch_transform",
            ) from None
        decoded[self._feature] = torch.from_numpy(decoded[self._feature])
        return decoded

    def __map_rows__(self, batch: dict[str, Any], keys: NDArray[np.uint64]) -> dict[str, Any]:
        images = _Images(self._images_of(batch), self._feature)
        sizes = images.measure(self._max_pixels)
        if self._train:
            crops = random_crops(sizes, self._size, keys)
        else:
            crops = centre_crops(sizes, self._size, self._resize)
        pixels = images.decode(crops, self._size)
        if images.faults:
            raise RowFaults(dict(sorted(images.faults.items())))
        return {**batch, self._feature: pixels.transpose(0, 3, 1, 2)}

    def _images_of(self, batch: Mapping[str, Any]) -> list[bytes]:
        name = self._feature
        if not isinstance(batch, Mapping) or name not in batch:
            found = list(batch) if isinstance(batch, Mapping) else f"a {type(batch).__name__}"
            raise FeatureError(
                f"ImageDecoder expected the feature {name!r}, but the batch holds {found}. Read it "
                f'with features={{{name!r}: "byte"}}, or give the decoder its name.'
            )
        images = batch[name]
        if not isinstance(images, list | tuple) or not all(isinstance(i, bytes) for i in images):
            raise FeatureError(
                f"ImageDecoder expected {name!r} to be a list with one bytes value per record. "
                f'Read it with features={{{name!r}: "byte"}} and a batch_size.'
            )
        return list(images)


class _Images:
    """The images of one batch, shared out between the extension and Pillow, and their faults."""

    def __init__(self, images: list[bytes], feature: str) -> None:
        self.faults: dict[int, Fault] = {}
        self._feature = feature
        self._native = _backend.native()
        self._jpegs = [
            data if self._native and data.startswith(_JPEG_START) else None for data in images
        ]
        self._others = {row: data for row, data in enumerate(images) if self._jpegs[row] is None}

    def measure(self, max_pixels: int) -> Ints:
        """Each height and width. A row that fails counts as one pixel."""
        sizes = np.ones((len(self._jpegs), 2), dtype=np.int64)
        if self._native:
            for row, cause in self._native.measure(self._jpegs, sizes).items():
                self._broken(row, cause)
        for row, data in list(self._others.items()):
            with self._catching(row):
                sizes[row] = _pillow.measure(data)
        for row in np.flatnonzero(sizes.prod(axis=1) > max_pixels).tolist():
            height, width = sizes[row]
            cause = f"declares {width:,} x {height:,} pixels, and max_pixels is {max_pixels:,}"
            self._fail(row, cause, "Raise max_pixels if the image is genuine")
            sizes[row] = 1
        return sizes

    def decode(self, crops: Crops, size: int) -> NDArray[np.uint8]:
        pixels = np.empty((len(self._jpegs), size, size, 3), dtype=np.uint8)
        if self._native:
            for row, cause in self._native.decode(self._jpegs, *crops, pixels).items():
                self._broken(row, cause)
        for row, data in list(self._others.items()):
            with self._catching(row):
                pixels[row] = _pillow.decode(data, crops.axes[row], crops.flips[row], size)
        return pixels

    @contextlib.contextmanager
    def _catching(self, row: int) -> Iterator[None]:
        try:
            yield
        except _pillow.BrokenImage as error:
            self._broken(row, str(error))
        except _pillow.OverPillowLimit as error:
            remedy = "Raise max_pixels and PIL.Image.MAX_IMAGE_PIXELS if the image is genuine"
            self._fail(row, f"declares too many pixels ({error})", remedy)

    def _broken(self, row: int, cause: str) -> None:
        # The record's checksums held, so copying the file again would not help.
        self._fail(row, f"cannot be decoded: {cause}", "Write the file again without it")

    def _fail(self, row: int, cause: str, remedy: str) -> None:
        self.faults[row] = Fault(
            CorruptRecordError,
            f"the image in {self._feature!r} {cause}",
            (remedy, Remedy.SKIP),
        )
        self._jpegs[row] = None
        self._others.pop(row, None)
