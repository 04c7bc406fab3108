import itertools

import pytest

from tfrecord_stream.compat import cycle, sample_iterators, shuffle_iterator


def test_cycling_nothing_is_an_error():
    with pytest.raises(ValueError, match="gave no item"):
        next(cycle(list))


def test_cycling_an_iterator_that_cannot_restart_is_an_error():
    spent = iter("ab")
    items = cycle(lambda: spent)
    assert [next(items), next(items)] == ["a", "b"]
    with pytest.raises(ValueError, match="new iterator"):
        next(items)


def test_an_endless_mix_leaves_out_an_empty_source():
    with pytest.warns(UserWarning, match="Source 1 gives no item"):
        items = list(itertools.islice(sample_iterators([lambda: "ab", list], [1, 9]), 6))
    assert "".join(items) == "ababab"


@pytest.mark.filterwarnings("ignore:Source . gives no item")
def test_an_endless_mix_of_empty_sources_is_an_error():
    with pytest.raises(ValueError, match="No source gives an item"):
        next(sample_iterators([list, list], [1, 1]))


def test_a_finite_mix_ends_whatever_the_ratios():
    starts = [lambda: "ab", lambda: "c" * 3000, lambda: "never"]
    assert sorted(sample_iterators(starts, [1e12, 1e-12, 0], False)) == ["a", "b", *"c" * 3000]


@pytest.mark.parametrize("ratios", [[1], [1, float("nan")], [1, float("inf")], [1, "2"]])
def test_unfit_ratios_are_refused(ratios):
    with pytest.raises(ValueError, match="ratio"):
        next(sample_iterators([list, list], ratios))


def test_a_queue_of_zero_loses_nothing():
    assert list(shuffle_iterator(iter(range(5)), 0)) == list(range(5))


def test_a_shuffle_looks_no_further_ahead_than_its_queue():
    items = list(shuffle_iterator(iter(range(500)), 10))
    assert sorted(items) == list(range(500)) != items
    assert max(item - place for place, item in enumerate(items)) == 9


@pytest.mark.parametrize(
    "start",
    [
        lambda seed: shuffle_iterator(range(200), 50, seed=seed),
        lambda seed: sample_iterators(
            [lambda: "a" * 200, lambda: "b" * 200], [1, 1], False, seed=seed
        ),
    ],
)
def test_only_a_seed_repeats_an_order(start):
    assert list(start(1)) == list(start(1)) != list(start(2))
    assert list(start(None)) != list(start(None))
