"""The hook through which built-in batch transforms run on the prefetch threads."""

from __future__ import annotations

import abc
from typing import Any

import numpy as np
from numpy.typing import NDArray


class RowStage(abc.ABC):
    """A batch transform that treats rows independently, so it may run ahead and out of order."""

    @abc.abstractmethod
    def _run_rows(self, batch: dict[str, Any], keys: NDArray[np.uint64]) -> dict[str, Any]:
        """Transforms one batch of NumPy arrays and lists of bytes, into the same kinds of values.

        `keys` holds 64 random bits per row, keyed on seed, epoch and position. Several threads
        call this at once. It raises `RowFaults` with every row that fails, and is then called
        again without those rows if the stream skips damage.
        """
