"""Which rank gets which position, and which lane's row stands there."""

import itertools
import random
from collections import Counter

import numpy as np
import pytest

from tfrecord_stream._core.arrays import ints, ranges
from tfrecord_stream._order.deal import Deal
from tfrecord_stream._order.slots import Slots
from tfrecord_stream._order.spec import OrderSpec
from tfrecord_stream._order.state import State


def state_of(lanes=1, run=1, position=0, lengths=None):
    order = OrderSpec(0, 0, True, "all", "offsets", lanes, 1, 8, 1, lengths=lengths)
    return State.fresh(order, 0, run, position)


def positions_of(deal, steps, rank):
    return ranges(*deal.batches(ints(steps), rank)[:2]).tolist()


def dealt(deal):
    """For each step and rank, its positions."""
    ranks = range(deal.ranks)
    return [[positions_of(deal, [step], rank) for rank in ranks] for step in range(deal.steps)]


@pytest.mark.parametrize("last_batch", ["smaller", "drop", "pad"])
@pytest.mark.parametrize(("size", "lanes", "run"), [(1, 1, 1), (2, 1, 2), (5, 1, 5), (2, 4, 3)])
@pytest.mark.parametrize("ranks", [1, 2, 3, 7])
def test_ranks_take_equal_steps_and_any_step_is_a_place_to_resume(
    last_batch, size, lanes, run, ranks
):
    for total in range(3 * size * ranks + 2):
        deal = Deal(state_of(lanes, run), total, size, ranks, last_batch)
        steps = dealt(deal)
        batches = [batch for step in steps for batch in step]
        arranged = sorted if lanes > 1 and not deal.repeats else list
        positions = [n for step in steps for n in arranged(itertools.chain(*step))]
        kept = total - total % (size * ranks) if last_batch == "drop" else total
        assert positions[:kept] == list(range(kept))
        assert len(positions) - kept == deal.repeats < ranks
        assert not deal.repeats or (last_batch == "smaller" and (size == 1 or total < ranks))
        assert all((last_batch != "pad") <= len(batch) <= size for batch in batches)
        tail = Counter(len(batch) for batch in batches[-2 * ranks :] if len(batch) < size)
        assert max(tail, default=0) - min(tail, default=0) <= 1
        for step in range(len(steps) + 1):
            rest = Deal(state_of(lanes, run, deal.position(step)), total, size, ranks, last_batch)
            assert dealt(rest) == steps[step:]


def lanes_met(lanes, run, ranks, size, position=0):
    """By the rank that meets the most. Each step must hold its own positions."""
    deal, steps = Deal(state_of(lanes, run, position), None, size, ranks, "smaller"), 2 * lanes + 3
    each = ints([positions_of(deal, range(steps), rank) for rank in range(ranks)])
    by_step = np.sort(each.reshape(ranks, steps, size).transpose(1, 0, 2).reshape(steps, -1))
    assert by_step.ravel().tolist() == list(range(position, position + by_step.size))
    return max(len(set(own // run % lanes)) for own in each)


@pytest.mark.parametrize("lanes", [*range(1, 14), 24, 64])
def test_with_the_same_batch_size_a_rank_meets_one_lane_more_than_its_share(lanes):
    for ranks in [*range(1, 20), 48, 56, 63]:
        assert lanes_met(lanes, 2, ranks, 2, 6) <= -(-lanes // ranks) + 1


@pytest.mark.parametrize("seed", range(60))
def test_with_any_batch_size_a_rank_keeps_to_a_few_lanes(seed):
    rng = random.Random(seed)
    lanes, ranks, run = rng.randint(20, 70), rng.randint(20, 70), rng.randint(1, 8)
    met = lanes_met(lanes, run, ranks, rng.randint(run, 20), rng.randrange(50))
    assert met <= 3 * lanes / ranks + 3


def test_a_larger_batch_keeps_each_rank_on_its_lane():
    assert lanes_met(16, 2, 16, 4) == lanes_met(16, 2, 16, 32) == 1


def one_by_one(lengths, run):
    """The lane and place at each position, by the rule that `Slots` states."""
    owners, used, found = list(range(len(lengths))), [0] * len(lengths), []
    while len(found) < sum(lengths):
        lane = owners[len(found) // run % len(owners)]
        if used[lane] < lengths[lane]:
            found.append((lane, used[lane]))
            used[lane] += 1
            continue
        for slot in [slot for slot, owner in enumerate(owners) if owner == lane]:
            offers = [-(-(lengths[n] - used[n]) // (owners.count(n) + 1)) for n in range(len(used))]
            owners[slot] = offers.index(max(offers))
    return found


@pytest.mark.parametrize("seed", range(150))
def test_the_slots_of_a_lane_that_has_ended_join_those_with_the_most_left(seed):
    rng = random.Random(seed)
    base, spread, run = rng.choice([0, 30]), rng.choice([1, 4, 60]), rng.choice([1, 2, 7])
    lengths = [base + rng.randint(0, spread) for _ in range(rng.choice([1, 2, 5, 23]))]
    expected, state = one_by_one(lengths, run), state_of(len(lengths), run, lengths=lengths)
    slots = Slots(state)
    assert list(zip(*slots.locate(np.arange(len(expected))), strict=True)) == expected
    for position in rng.choices(range(len(expected) + 1), k=5):
        used = Counter(lane for lane, _ in expected[:position])
        assert slots.used_at(position) == [used[lane] for lane in range(len(lengths))]
    if expected:
        firsts = ints(sorted(rng.sample(range(0, len(expected), 4), k=-(-len(expected) // 9))))
        counts = np.minimum(rng.choice([2, 4]), len(expected) - firsts)
        positions = ranges(firsts, counts)
        located = Deal(state, len(expected), 1, 1, "smaller").locate(firsts, counts)
        found = {positions[n]: (lane, place) for lane, *own in located for n, place in zip(*own)}  # noqa: B905
        assert found == {position: expected[position] for position in positions}
