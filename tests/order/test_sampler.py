import random
from fractions import Fraction

import numpy as np
import pytest

from tfrecord_stream._core.arrays import bounds_of, ints
from tfrecord_stream._core.draws import derive, draws
from tfrecord_stream._order.keyed import permutation, permute
from tfrecord_stream._order.sampler import ENDLESS, Sampler
from tfrecord_stream._order.spec import Sources


def periods(weights):
    return Sources(weights, bounds_of([1] * len(weights))).periods


def by_definition(periods, sizes, key):
    """Sorts every record's key, in unbounded integers."""
    source_keys = draws(key, np.arange(len(sizes)))
    keys = [
        (record * period + int(bits) % period, source)
        for source, (period, size) in enumerate(zip(periods, sizes, strict=True))
        for record, bits in enumerate(draws(source_keys[source], np.arange(size)))
    ]
    return [source for _, source in sorted(keys)]


@pytest.mark.parametrize("seed", range(40))
def test_drawing_and_seeking_give_the_order_of_the_keys(seed):
    rng = random.Random(seed)
    weights = [rng.choice([1, 1, 3, 0.01, 1e-12, 1e6]) for _ in range(rng.randint(1, 6))]
    sizes = [rng.choice([0, 1, 2, 50, 5000]) for _ in weights]
    expected = by_definition(periods(weights), sizes, seed)
    sampler, drawn = Sampler(periods(weights), sizes, seed), []
    while len(part := sampler.draw(rng.choice([1, 7, 1000]))):
        drawn += part.tolist()
    assert drawn == expected
    for position in [rng.randint(0, len(expected)) for _ in range(5)]:
        sampler.seek(position)
        assert sampler.draw(20).tolist() == expected[position : position + 20]


@pytest.mark.parametrize("period", [3, 500, 1 << 20])
def test_equal_keys_go_to_the_earlier_source(period):
    own, sizes = [period] * 300, [200] * 300
    assert Sampler(own, sizes, 1).draw(60_000).tolist() == by_definition(own, sizes, 1)


def test_weights_hold_a_trillion_records_in():
    sampler = Sampler(periods([0.7, 0.2, 0.1]), [ENDLESS] * 3, 0)
    sampler.seek(10**12)
    assert sampler.taken / 10**12 == pytest.approx([0.7, 0.2, 0.1], rel=1e-6)
    assert np.bincount(sampler.draw(1000)) == pytest.approx([700, 200, 100], abs=2)


def test_weights_are_quantised_to_a_millionth():
    weights = [0.123456, 1, 7e-5]
    for weight, period in zip(weights, periods(weights), strict=True):
        assert Fraction(periods(weights)[1], period) == pytest.approx(weight, rel=1e-6)


@pytest.mark.parametrize("size", [1, 2, 3, 15, 16, 17, 1000, 4097])
def test_both_permutations_are_complete(size):
    keys = np.full(size, 5, dtype=np.uint64)
    assert sorted(permute(keys, np.arange(size), size)) == list(range(size))
    assert sorted(permutation(5, size)) == list(range(size))


@pytest.mark.parametrize("size", [3, 10])
def test_the_tableless_permutation_sends_an_index_anywhere_equally_often(size):
    keys = draws(0, np.arange(30_000))
    for index in (0, size - 1):
        counts = np.bincount(permute(keys, np.full(len(keys), index), size))
        assert counts == pytest.approx(len(keys) / size, rel=0.07)


def test_the_random_bits_are_those_of_splitmix64():
    published = [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4, 0x06C45D188009454F]
    assert draws(0, ints([1, 2, 3])).tolist() == published
    assert derive(0) == published[0]
