"""What the engine asks of a cluster. `spark/` provides one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Protocol, TypeVar

_T = TypeVar("_T")
_R = TypeVar("_R")


class Cluster(Protocol):
    def map(
        self,
        work: Callable[[_T], _R],
        items: Sequence[_T],
        sizes: Sequence[int],
        done: Callable[[int, _R], object],
    ) -> list[_R]:
        """Like `map_parallel`, on other machines. It raises the failure of the earliest item.

        Args:
            work: It must pickle, and may run more than once on an item, even at the same time.
            items: They must pickle, as must the results.
            sizes: About how many bytes each item stands for.
            done: Gets each item's number and result here, once, as they come.
        """
