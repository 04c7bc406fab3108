"""Repeats, mixes and shuffles iterators of any kind. No global RNG is read or changed."""

from __future__ import annotations

import itertools
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

from .._core.arrays import bounds_of
from .._core.checks import checked_weights, whole_number
from .._core.draws import derive
from .._core.warn import warn
from .._order.keyed import Use
from .._order.sampler import ENDLESS, Sampler
from .._order.spec import Sources
from ._job import seed_or_random

__all__ = ["cycle", "sample_iterators", "shuffle_iterator"]

_T = TypeVar("_T")
_DRAWS_AT_ONCE = 1024


def cycle(iterator_fn: Callable[[], Iterable[_T]]) -> Iterator[_T]:
    """Yields from `iterator_fn()` again and again. A round without items is a ValueError."""
    yield from _until_empty(iterator_fn)
    raise ValueError(
        f"{iterator_fn!r} gave no item, so it cannot be repeated. Check that its source is not "
        "empty, and that each call returns a new iterator."
    )


def sample_iterators(
    iterators: Sequence[Callable[[], Iterable[_T]]],
    ratios: Sequence[float],
    infinite: bool = True,
    *,
    seed: int | None = None,
) -> Iterator[_T]:
    """Mixes several sources in random order, in the proportions of `ratios`.

    Args:
        iterators: For each source, a function that starts it.
        ratios: A weight for each source. One of weight 0 is never started.
        infinite: Whether a source that ends is restarted, or dropped.
        seed: Fixes the order.
    """
    if len(iterators) != len(ratios):
        raise ValueError(
            f"There are {len(iterators)} iterators and {len(ratios)} ratios. Give each a ratio."
        )
    if not len(iterators):
        return
    weights = checked_weights(enumerate(ratios), "ratio")
    kept = [number for number, weight in enumerate(weights) if weight]
    live = {
        source: _until_empty(iterators[number]) if infinite else _once(iterators[number])
        for source, number in enumerate(kept)
    }
    periods = Sources([weights[number] for number in kept], bounds_of([1] * len(kept))).periods
    sampler = Sampler(periods, [ENDLESS] * len(kept), derive(seed_or_random(seed), Use.SAMPLER))
    while live:
        for source in sampler.draw(_DRAWS_AT_ONCE).tolist():
            if source not in live:
                continue
            try:
                item = next(live[source])
            except StopIteration:
                del live[source]
                sampler.sizes[source] = 0
                if infinite and live:
                    warn(
                        f"Source {kept[source]} gives no item, so it is left out and the others "
                        "share its weight.",
                    )
            else:
                yield item
    if infinite:
        raise ValueError(
            "No source gives an item, so an endless mix has nothing to repeat. Check that they are "
            "not all empty, and that each call returns a new iterator."
        )


def shuffle_iterator(
    iterator: Iterable[_T], queue_size: int, *, seed: int | None = None
) -> Iterator[_T]:
    """Yields each item once, drawn at random from the next `queue_size` that are left."""
    size, items = max(1, whole_number("queue_size", queue_size, 0)), iter(iterator)
    rng = random.Random(seed_or_random(seed))
    queue = list(itertools.islice(items, size))
    if len(queue) < queue_size:
        warn(
            f"The iterator has only {len(queue):,} items for a queue of {queue_size:,}, so all of "
            "them are shuffled at once.",
        )
    else:
        for item in items:
            place = rng.randrange(size)
            yield queue[place]
            queue[place] = item
    rng.shuffle(queue)
    while queue:
        yield queue.pop()


def _once(start: Callable[[], Iterable[_T]]) -> Iterator[_T]:
    yield from start()


def _until_empty(start: Callable[[], Iterable[_T]]) -> Iterator[_T]:
    is_fruitful = True
    while is_fruitful:
        is_fruitful = False
        for item in start():
            is_fruitful = True
            yield item
