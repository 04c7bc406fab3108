"""Image decoding, and the ImageNet pipeline built on it. Needs the extra `vision`."""

from ._augment import (
    ColorJitter,
    GaussianBlur,
    Grayscale,
    RandAugment,
    RandomErasing,
    Solarize,
    TrivialAugment,
)
from ._datasets import ShiftLabels as ShiftLabels  # Only for pickles.
from ._datasets import imagenet
from ._decoder import ImageDecoder
from ._normalize import normalize
from ._views import View

__all__ = [
    "ColorJitter",
    "GaussianBlur",
    "Grayscale",
    "ImageDecoder",
    "RandAugment",
    "RandomErasing",
    "Solarize",
    "TrivialAugment",
    "View",
    "imagenet",
    "normalize",
]
