"""Image decoding, and the ImageNet pipeline built on it. Needs the extra `vision`."""

from ._datasets import ShiftLabels as ShiftLabels  # Only for pickles.
from ._datasets import imagenet
from ._decoder import ImageDecoder
from ._normalize import normalize

__all__ = ["ImageDecoder", "imagenet", "normalize"]
