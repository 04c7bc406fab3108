"""Arrays and tensors that keep more memory alive than they show."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from .._core.ragged import Ragged


def owners(value: Any) -> Iterator[tuple[int, int]]:
    """For each array in a row or a batch, the identity and the size of its memory."""
    if type(value) is dict:
        for each in value.values():
            yield from owners(each)
    elif isinstance(value, Ragged):
        yield from owners(value.values)
    elif isinstance(value, np.ndarray):
        owner = value
        while isinstance(owner.base, np.ndarray):
            owner = owner.base
        size = len(owner.base) if isinstance(owner.base, bytes) else owner.nbytes
        yield next(owners(owner.base), (id(owner), size))  # It may be a view of a tensor.
    elif hasattr(value, "untyped_storage") and not value.is_sparse:
        yield (storage := value.untyped_storage()).data_ptr(), storage.nbytes()


def kept_alive(sample: list[Any], count: int, others: Any) -> int:
    """About the bytes behind `count` rows like these, apart from those of the batch `others`."""
    found = Counter(owner for row in sample for owner in set(owners(row)))
    for owner in owners(others):
        del found[owner]
    # Memory that only one of the sample has stands for that of the rows in between.
    return sum(size * (count // len(sample) if n == 1 else 1) for (_, size), n in found.items())


def without_views(value: Any) -> Any:
    """With copies of those that show less than half of their memory."""
    if type(value) is dict:
        return {name: without_views(each) for name, each in value.items()}
    # Small tensors that stay would split the large ones' freed memory, which glibc cannot reuse.
    if isinstance(value, np.ndarray) and hasattr(value.base, "untyped_storage"):
        return value.copy()
    if isinstance(value, Ragged) or all(size <= 2 * value.nbytes for _, size in owners(value)):
        return value
    return value.copy() if isinstance(value, np.ndarray) else value.clone()
