"""The `subset` argument: a slice of each source."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

from ..._core.arrays import Ints, bounds_of
from ..._core.errors import ConfigError
from ..._core.slices import Slice, Span, spans
from ..._core.warn import warn
from ..io.names import shown
from .catalog import Catalog


def take_subset(
    catalog: Catalog, file_bounds: Ints, slices: Sequence[Slice]
) -> tuple[Catalog, Ints]:
    """The catalog without the other records, and where each source's files start in it."""
    sources, empty = [], []
    for start, stop in pairwise(file_bounds.tolist()):
        counts = catalog.counts(slice(start, stop))
        owner = f"the source that starts with {shown(catalog.info(start).path)}"
        chosen = [each._replace(file=start + each.file) for each in spans(slices, counts, owner)]
        if not chosen:
            text = "+".join(each.text for each in slices)
            empty.append(f"The subset {text} has none of the {counts.sum():,} records of {owner}")
        sources.append(chosen or [Span(start, 0, 0)])  # A source is known by its first file.
    if len(empty) == len(sources):
        raise ConfigError(empty[0], remedy="Choose a wider slice", path=shown(catalog.info(0).path))
    if empty:
        warn(f"{empty[0]}. It is empty for {len(empty):,} of the {len(sources):,} sources.")
    narrow = catalog.narrowed([span for source in sources for span in source])
    return narrow, bounds_of(list(map(len, sources)))
