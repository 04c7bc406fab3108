"""A block's file: a checksum for each page, and then the pages. A part can be checked by itself."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from ...._codec import codec
from ...._core.arrays import Ints

_PAGE, _CHECKSUM = 16 << 10, np.dtype("<u4")


def header_of(block: bytes) -> bytes:
    return codec().checksums(block, _PAGE).astype(_CHECKSUM).tobytes()


def header_sizes(block_sizes: Ints) -> Ints:
    return _CHECKSUM.itemsize * -(-block_sizes // _PAGE)


def read_checked(buffer: NDArray[np.uint8], paths: list[bytes], sizes: Ints, pieces: Ints) -> bool:
    """Reads rows of (block, start in it, size, start in `buffer`). Whether all were whole."""
    return codec().read_pages(buffer, pieces, paths, sizes, _PAGE)
