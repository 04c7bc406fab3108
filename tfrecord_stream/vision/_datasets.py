"""The ImageNet pipeline: a stream, a decoder, and the two layouts that the files come in."""

from __future__ import annotations

import inspect
import operator
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._codec.inference import describe_keys
from .._core.checks import whole_number
from .._core.errors import Fault, FeatureError, RowFaults
from .._core.features import Feature
from .._pipeline.build import build, shorthand_steps
from .._pipeline.source import Source
from .._pipeline.steps.map import Map
from .._storage.discovery.listing import Files
from .._storage.index.catalog import Catalog
from .._storage.io.names import shown
from .._storage.records.sample import sample_records
from .._torch.dataset import stream_of
from .._torch.record_stream import TFRecordStream
from .._torch.tensors import TORCH
from ._decoder import MAX_PIXELS, ImageDecoder


class _Layout(NamedTuple):
    image: str
    label: str
    label_offset: int


_CLASSIC = _Layout("image/encoded", "image/class/label", -1)
_TFDS = _Layout("image", "label", 0)


def imagenet(
    files: Files,
    *,
    train: bool,
    batch_size: int,
    size: int = 224,
    resize: int | None = None,
    label_offset: int | None = None,
    num_classes: int | None = 1000,
    max_pixels: int = MAX_PIXELS,
    features: Mapping[str, Any] | None = None,
    **options: Any,
) -> TFRecordStream:
    """Returns a stream of decoded ImageNet batches, with the usual crops and flips.

    In each batch, `"image"` is a uint8 tensor of the shape (batch_size, 3, size, size), and
    `"label"` is an int64 tensor that counts from 0. Pass the images to `normalize`.

    Args:
        files: The files, as for `TFRecordStream`. Their records hold `"image/encoded"` and
            `"image/class/label"`, or TFDS's `"image"` and `"label"`.
        train: True gives random crops and flips, and shuffles by default. False gives centre
            crops, in the files' order.
        batch_size: The number of images in a batch, on each rank.
        size: The side of the square images.
        resize: Before a centre crop, the shorter side is scaled to this. The default is 256 for a
            size of 224, and in proportion for other sizes.
        label_offset: A number to add to each stored label. The default is -1 for
            `"image/class/label"`, which counts from 1, and 0 for `"label"`.
        num_classes: A label outside `range(num_classes)` is an error. None accepts any label.
        max_pixels: The most pixels that a stored image may have.
        features: More features to read, as a dict from names to types or `Feature`.
        **options: Any other arguments of `ImageDecoder`, such as `augment` and `views`, or of
            `TFRecordStream`. `seed` is the stream's. Its `transform` and `batch_transform` run
            after the decoder.
    """
    of_decoder = inspect.signature(ImageDecoder).parameters.keys() - {"seed"}
    decoding = {name: options.pop(name) for name in of_decoder & options.keys()}
    given: dict[str, Any] = {
        "channels": 3,
        "size": size,
        "resize": resize,
        "max_pixels": max_pixels,
    }
    decoder = ImageDecoder("image", train=train, **given | decoding)
    if num_classes is not None:
        num_classes = whole_number("num_classes", num_classes, 1)
    if features is not None and (
        not isinstance(features, Mapping) or {"image", "label"} & features.keys()
    ):
        raise ValueError(
            f'features is {features!r}. Pass a dict of the features to read besides "image" and '
            '"label", each with its type.'
        )
    options.setdefault("shuffle", train)
    transforms = [options.pop(name, None) for name in ("transform", "batch_transform")]
    rest = shorthand_steps(whole_number("batch_size", batch_size, 1), *transforms)
    source = Source.open(files, **options)
    layout = _recognise(source.catalog)
    own = {"image": Feature("byte", key=layout.image), "label": Feature("int", key=layout.label)}
    offset = layout.label_offset if label_offset is None else operator.index(label_offset)
    steps = [Map.of(ShiftLabels(offset, num_classes)), Map.of(decoder), *rest]
    return stream_of(
        TFRecordStream, build(source.reading({**own, **(features or {})}), steps, TORCH)
    )


def _recognise(catalog: Catalog) -> _Layout:
    samples = [features.keys() for features, _ in sample_records(catalog, records_per_file=4)]
    for layout in (_CLASSIC, _TFDS):
        if any({layout.image, layout.label} <= keys for keys in samples):
            return layout
    if not samples:  # The files are empty or damaged, and the stream knows what to say of that.
        return _CLASSIC
    raise FeatureError(
        f"{shown(catalog.info(0).path)}: imagenet expected {_CLASSIC.image!r} with "
        f"{_CLASSIC.label!r}, or {_TFDS.image!r} with {_TFDS.label!r}, but the first record has "
        f"{describe_keys(list(samples[0]))}",
        remedy="For other names, give a TFRecordStream its features and "
        "batch_transform=ImageDecoder(name, train=...)",
        path=shown(catalog.info(0).path),
    )


class ShiftLabels:
    # Pickles name it, so it has a place that never moves.
    __module__ = "tfrecord_stream.vision"

    def __init__(self, offset: int, classes: int | None) -> None:
        self._offset, self._classes = offset, classes

    def __map_rows__(self, batch: dict[str, Any], keys: NDArray[np.uint64]) -> dict[str, Any]:
        stored = batch["label"]
        labels = stored + self._offset
        if self._classes and len(rows := np.flatnonzero((labels < 0) | (labels >= self._classes))):
            raise RowFaults({row: self._fault(int(stored[row])) for row in rows.tolist()})
        return {**batch, "label": labels}

    def _fault(self, stored: int) -> Fault:
        return Fault(
            FeatureError,
            f"the stored label {stored} becomes {stored + self._offset} with "
            f"label_offset={self._offset}, which is out of range for num_classes={self._classes}",
            "Pass label_offset=0 if the files count classes from 0, label_offset=-1 if from 1, or "
            "another num_classes",
            # Skipping would drop one class and train on all the others under wrong labels.
            skippable=False,
        )
