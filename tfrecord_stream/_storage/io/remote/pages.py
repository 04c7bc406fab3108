"""A block's file: a checksum for each page, and then the pages. A part can be checked by itself."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from ...._codec import codec
from ...._core.arrays import Ints, bounds_of, ranges

_PAGE, _CHECKSUM = 16 << 10, np.dtype("<u4")


def header_of(block: bytes) -> bytes:
    starts = np.arange(0, len(block), _PAGE)
    pages = np.column_stack([0 * starts, starts, np.minimum(_PAGE, len(block) - starts)])
    return codec().checksums([block], pages).astype(_CHECKSUM).tobytes()


def header_sizes(block_sizes: Ints) -> Ints:
    return _CHECKSUM.itemsize * -(-block_sizes // _PAGE)


def read_checked(buffer: NDArray[np.uint8], paths: list[bytes], sizes: Ints, pieces: Ints) -> bool:
    """Reads rows of (block, start in it, size, start in `buffer`). Whether all were whole.

    Whole pages go straight to their place. Only those at the ends of a piece are copied.
    """
    block, start, size, place = pieces.T
    end, whole = start + size, sizes[block]
    first, last, header = start // _PAGE, -(-end // _PAGE), header_sizes(whole)
    # The pages of a piece are its head, its middle from `low` to `high`, and its tail.
    low = np.minimum(-(-start // _PAGE) * _PAGE, whole)
    high = np.maximum(end // _PAGE * _PAGE, low)
    heads, tails = low - first * _PAGE, np.minimum(last * _PAGE, whole) - high
    places = bounds_of(np.concatenate([_CHECKSUM.itemsize * (last - first), heads, tails]))
    sums_at, heads_at, tails_at = places[:-1].reshape(3, -1)
    spare, shift = codec().allocate(int(places[-1])), place - start
    ends = [
        *(block, _CHECKSUM.itemsize * first, _CHECKSUM.itemsize * (last - first), sums_at),
        *(block, header + first * _PAGE, heads, heads_at),
        *(block, header + high, tails, tails_at),
    ]
    middles = np.column_stack([block, header + low, high - low, low + shift])[high > low]
    if codec().read_into(spare, np.column_stack(ends).reshape(-1, 4), paths) >= 0:
        return False
    if codec().read_into(buffer, middles, paths) >= 0:
        return False

    at, own = ranges(first, last - first) * _PAGE, np.repeat(np.arange(len(pieces)), last - first)
    is_head, is_tail = at < low[own], at >= high[own]
    where = np.where(is_head, heads_at[own], np.where(is_tail, tails_at[own], at + shift[own]))
    pages = np.column_stack([is_head | is_tail, where, np.minimum(_PAGE, whole[own] - at)])
    if (codec().checksums([buffer, spare], pages) != spare[: heads_at[0]].view(_CHECKSUM)).any():
        return False
    copies = [
        *(heads_at + start - first * _PAGE, np.minimum(low, end) - start, place),
        *(tails_at, end - high, high + shift),
    ]
    for source, count, target in np.column_stack(copies).reshape(-1, 3).tolist():
        if count > 0:
            buffer.data[target : target + count] = spare.data[source : source + count]
    return True
