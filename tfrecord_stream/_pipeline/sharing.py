"""Work of which every reader needs all the results, and which they may be able to divide."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

# Pieces by name, each of which gives JSON. One may be given a function that says whether another
# reader has done it meanwhile, and may then break off with None.
Work: TypeAlias = Mapping[str, Callable[[Callable[[], bool] | None], Any]]


class Share:
    """This one does it all by itself."""

    # Those that divide the work.
    ranks = 1

    def results(self, topic: Any, work: Work) -> Mapping[str, Any]:
        """Of each piece. `topic` is plain data that tells this work from other work."""
        return {name: do(None) for name, do in work.items()}


ALONE = Share()
