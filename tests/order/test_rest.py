"""Dealing what an order has left: each place of each old lane comes exactly once."""

import random
from collections import Counter

import numpy as np
import pytest

from tfrecord_stream._order.counted import CountedOrder
from tfrecord_stream._order.rest import Parts, dealt_anew
from tfrecord_stream._order.spec import OrderSpec, Rest, Sources


def places(parts, lane, count):
    found = []
    for _, spans in parts.rounds(lane, 0):
        for old, first, end in spans:
            found += [(old, n) for n in range(first, min(end, first + count - len(found)))]
        if len(found) == count:
            break
    return found


@pytest.mark.parametrize("stop", ["all", "never"])
@pytest.mark.parametrize("seed", range(40))
def test_no_place_is_lost_or_repeated_however_unevenly_the_lanes_went(seed, stop):
    rng = random.Random(seed)
    lanes, counts = rng.randint(1, 6), [rng.choice([1, 7, 200]) for _ in range(rng.randint(1, 3))]
    spec = OrderSpec(0, 0, True, stop, "offsets", lanes, 1, rng.choice([1, 5, 64]), 1)
    sources = Sources([rng.randint(1, 4) for _ in counts], np.arange(len(counts) + 1))
    base = CountedOrder(spec, sources, np.cumsum([0, *counts]))
    lengths = [base.lane(lane).length for lane in range(lanes)]
    rest, seen = Rest(spec), Counter()
    for _ in range(4):
        parts, left = Parts(rest, lanes), []
        for lane in range(lanes):
            used = min(rng.choice([0, 3, 40]), lengths[lane])
            seen.update(places(parts, lane, used))
            left.append((parts, lane, used))
        rest = dealt_anew(base, left, lanes := rng.randint(1, 7))
        lengths = [Parts(rest, lanes).length(lane) for lane in range(lanes)]
        assert max(lengths) - min(lengths) <= 1
    # Enough for every lane to get through the rounds that are listed, and two more.
    enough = (rest.start + 2 * rest.stride) * spec.lanes // lanes + 10
    for lane in range(lanes):
        seen.update(places(Parts(rest, lanes), lane, enough if rest.stride else lengths[lane]))
    assert set(seen.values()) == {1}
    for lane in range(spec.lanes):
        end = rest.start + rest.stride if rest.stride else base.lane(lane).length
        assert all((lane, place) in seen for place in range(end))
