"""Seeded properties of whole orders, without any file."""

import dataclasses
import functools
import random
import tracemalloc
from collections import Counter

import numpy as np
import pytest

from tfrecord_stream._codec import _native
from tfrecord_stream._core.arrays import bounds_of, ints, ranges
from tfrecord_stream._order.counted import CountedOrder
from tfrecord_stream._order.schedule import BatchSchedule
from tfrecord_stream._order.spec import OrderSpec, Sources
from tfrecord_stream._order.uncounted import UncountedOrder


@dataclasses.dataclass
class Case:
    layout: OrderSpec
    sources: Sources
    counts: list

    @classmethod
    def random(cls, seed, **fixed):
        rng = random.Random(seed)
        files = [rng.randint(1, 6) for _ in range(rng.choice([1, 1, 2, 5]))]
        counts = [rng.choice([0, 1, 2, 9, 40, 130]) for _ in range(sum(files))]
        sources = Sources([rng.choice([1, 1, 5, 0.01]) for _ in files], bounds_of(files))
        mode = fixed.get("mode") or rng.choice(["offsets", "counts"])
        shuffle = rng.choice([False, True, True, *["global"] * (mode == "offsets")])
        lanes, run = rng.choice([1, 2, 3, 8, 12]), rng.choice([1, 2, 7, 32])
        window, tracks = rng.choice([3, 16, 1000]), rng.choice([1, 4, 64]) if shuffle else 1
        layout = OrderSpec(seed, rng.randrange(3), shuffle, "all", mode, lanes, run, window, tracks)
        return cls(dataclasses.replace(layout, **fixed), sources, counts)

    def source_of(self, ids):
        return bounds_of(self.counts)[self.sources.file_bounds].searchsorted(ids, "right") - 1

    def counted(self):
        return CountedOrder(self.layout, self.sources, bounds_of(self.counts))

    def lane(self, number, most):
        """The first ids of a lane."""
        bounds, found = bounds_of(self.counts), []
        if self.layout.mode != "none":
            lane = self.counted().lane(number)
            while len(found) < min(most, lane.length):
                found += lane.window(len(found) // self.layout.window).ids().tolist()
            return found[:most]
        order = UncountedOrder(self.layout, self.sources, ints(self.counts) * 50)
        lane = order.lane(number)
        while len(found) < most:
            read = []

            def reader(requests, read=read):
                lengths = []
                for piece, first, size in requests:
                    records = [piece.record(index) for index in range(first, first + size)]
                    there = [bounds[piece.file] + n for n in records if n < self.counts[piece.file]]
                    read.extend(there)
                    lengths.append(len(there))
                return lengths

            window = lane.advance(reader, lambda source: None)
            found += ints(read)[window].tolist()
            if len(window) < self.layout.window:
                break
        return found[:most]

    def ids(self, count):
        """The id at each of the first positions."""
        lanes, places = self.layout.locate(np.arange(count))
        streams = [self.lane(n, int((lanes == n).sum())) for n in range(self.layout.lanes)]
        return [streams[lane][place] for lane, place in zip(lanes, places, strict=True)]


@pytest.mark.parametrize("seed", range(150))
def test_a_counted_pass_holds_each_record_once(seed):
    case = Case.random(seed)
    total = sum(case.counts)
    assert sorted(case.ids(total)) == list(range(total))
    assert sum(case.counted().lane(lane).length for lane in range(case.layout.lanes)) == total


@pytest.mark.parametrize("seed", range(100))
def test_an_uncounted_pass_holds_each_record_once(seed):
    case = Case.random(seed, mode="none")
    lanes = [case.lane(lane, 10**6) for lane in range(case.layout.lanes)]
    assert sorted(each for lane in lanes for each in lane) == list(range(sum(case.counts)))


@pytest.mark.parametrize("seed", range(40))
def test_any_window_can_be_found_directly(seed):
    case = Case.random(seed, window=5, stop=["all", "never"][seed % 2])
    in_sequence = case.lane(0, 200)
    for window in random.Random(seed).sample(range(40), 8):
        ids = case.counted().lane(0).window(window).ids().tolist()
        assert ids == in_sequence[5 * window : 5 * window + 5]


def through_windows(order, positions):
    window = functools.cache(lambda lane, number: order.lane(lane).window(number).ids())
    size, (lanes, places) = order.spec.window, order.spec.locate(positions)
    pairs = zip(lanes.tolist(), places.tolist(), strict=True)
    return [window(lane, place // size)[place % size] for lane, place in pairs]


@pytest.mark.parametrize("seed", range(150))
def test_single_positions_hold_what_their_windows_do(seed, backend):
    case, rng = Case.random(seed, stop=["all", "first", "never"][seed % 3]), random.Random(seed)
    order = case.counted()
    end = order.records and (600 if case.layout.stop == "never" else order.records)
    expected = ints(case.ids(end))
    for positions in np.arange(end), ints(rng.choices(range(end), k=min(end, 20))):
        assert case.counted().ids_at(positions).tolist() == expected[positions].tolist()


@pytest.fixture
def wide_vectors():
    yield _native.allow_wide_vectors
    _native.allow_wide_vectors(True)


@pytest.mark.parametrize("seed", range(60))
def test_single_positions_agree_with_their_windows_in_huge_orders(seed, wide_vectors):
    wide_vectors(seed % 2 == 0)
    rng = random.Random(seed)
    files = [rng.choice([1, 1, 3, 50]) for _ in range(rng.choice([1, 2, 7, 60]))]
    weights = [rng.choice([1, 1, 0.3, 1e-3, 1e-12]) for _ in files]
    sizes = rng.choice([[1, 900, 100_003], [10**9, 10**12 + 7], [5000, 10**13]])
    counts = [7777, *(rng.choice(sizes) for _ in range(sum(files) - 1))]
    stop, window = ["all", "first", "never"][seed % 3], rng.choice([64, 1000, 1 << 15])
    lanes = rng.choice([1, 7, 256])
    layout = OrderSpec(seed, 1, seed % 5 > 0, stop, "offsets", lanes, 100, window, 64)
    order = CountedOrder(layout, Sources(weights, bounds_of(files)), bounds_of(counts))
    end = rng.choice([10**7, 1 << 55]) if stop == "never" else order.records
    firsts = ints([0, *sorted(rng.randrange(end) for _ in range(3)), max(0, end - 150)])
    positions = ranges(firsts, np.minimum(150, end - firsts))
    assert order.ids_at(positions).tolist() == through_windows(order, positions)


@pytest.mark.parametrize("seed", range(30))
def test_long_runs_agree_with_their_windows_while_many_sources_end(seed, wide_vectors):
    wide_vectors(seed % 4 < 2)
    rng = random.Random(seed)
    sources = rng.choice([1, 3, 200, 3000])
    weights = [rng.choice([1, 1, 0.3, 1e-3, 1e-12]) for _ in range(sources)]
    counts = [2000, *(rng.choice([0, 1, 4, 20_000 // sources]) for _ in weights[1:])]
    stop, lanes = ["all", "all", "never"][seed % 3], rng.choice([1, 3])
    layout = OrderSpec(seed, 0, seed % 2 == 0, stop, "offsets", lanes, 100, 1 << 12, 4)
    order = CountedOrder(layout, Sources(weights, np.arange(sources + 1)), bounds_of(counts))
    expected = ints(through_windows(order, everywhere := np.arange(order.records)))
    for positions in everywhere, everywhere[::37], everywhere[::-701]:
        assert order.ids_at(positions).tolist() == expected[positions].tolist()


@pytest.mark.parametrize("seed", range(60))
def test_a_window_does_not_depend_on_those_that_its_lane_made_before(seed):
    stop, rng = ["all", "first", "never"][seed % 3], random.Random(seed)
    case = Case.random(seed, stop=stop, window=5, tracks=1 + seed % 4)
    order, number = case.counted(), rng.randrange(case.layout.lanes)
    used = order.lane(number)
    for window in [*range(12), *rng.choices(range(30), k=12)]:
        found, fresh = used.window(window), order.lane(number).window(window)
        assert [part.tolist() for part in found] == [part.tolist() for part in fresh]


@pytest.mark.parametrize("file_bounds", [[0, 10_000], [0, 1, 300, 10_000]])
def test_one_batch_of_a_window_is_found_without_that_window(file_bounds):
    layout = OrderSpec(0, 0, True, "all", "offsets", 128, 256, 1 << 15, 64)
    sources = Sources([1] * (len(file_bounds) - 1), ints(file_bounds))
    order = CountedOrder(layout, sources, bounds_of([100_000] * 10_000))
    positions = np.arange(256) + 256 * 150_000
    expected = through_windows(order, positions)
    tracemalloc.start()
    try:
        found, peak = order.ids_at(positions), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert found.tolist() == expected
    assert peak < 8 * layout.window  # What the ids of the window would take.


@pytest.mark.parametrize("seed", range(30))
@pytest.mark.parametrize("mode", ["offsets", "counts", "none"])
def test_an_endless_order_keeps_its_weights_and_favours_no_record(seed, mode):
    case = Case.random(seed, stop="never", mode=mode, window=100, run=2)
    sizes = np.diff(bounds_of(case.counts)[case.sources.file_bounds])
    if not sizes.any():
        return
    ids = case.ids(2400)
    weights = (sizes > 0) / np.array(case.sources.periods)
    drawn = np.bincount(case.source_of(ids), minlength=len(sizes))
    assert drawn == pytest.approx(2400 * weights / weights.sum(), abs=2 * case.layout.lanes)
    if case.layout.lanes == 1:
        times = np.bincount(ids, minlength=sum(case.counts))
        for source in np.flatnonzero(sizes):
            assert np.ptp(times[case.source_of(np.arange(len(times))) == source]) <= 1


@pytest.mark.parametrize("shuffle", [False, True, "global"])
@pytest.mark.parametrize("lanes", [1, 4])
def test_each_cycle_of_an_endless_source_is_complete(shuffle, lanes):
    layout = OrderSpec(0, 0, shuffle, "never", "offsets", lanes, 5, 64, 4 if shuffle is True else 1)
    cycles = np.reshape(Case(layout, Sources([1], ints([0, 3])), [30, 50, 20]).ids(400), (4, 100))
    assert (np.sort(cycles) == np.arange(100)).all()
    assert len(set(map(tuple, cycles))) == 4 or not shuffle


@pytest.mark.parametrize("seed", range(40))
def test_first_ends_with_the_source_that_runs_out_first(seed):
    case = Case.random(seed, stop="first")
    sizes = np.diff(bounds_of(case.counts)[case.sources.file_bounds])
    ids = case.ids(sum(case.counted().sizes))
    drawn = np.bincount(case.source_of(ids), minlength=len(sizes))
    periods = np.array(case.sources.periods)
    assert len(set(ids)) == len(ids)
    assert (drawn == sizes).any()
    assert drawn == pytest.approx((sizes * periods).min() / periods, abs=0.51)


def dealt(deal, ranks):
    """For each step and rank, its positions."""
    steps = np.arange(deal.steps)
    spans = [zip(*deal.batches(steps, rank), strict=True) for rank in range(ranks)]
    return [[list(range(a, a + n)) for a, n in step] for step in zip(*spans, strict=True)]


@pytest.mark.parametrize("last_batch", ["smaller", "drop", "pad"])
@pytest.mark.parametrize("size", [1, 2, 5])
@pytest.mark.parametrize("ranks", [1, 2, 3, 7])
def test_ranks_take_equal_steps_and_any_step_is_a_place_to_resume(last_batch, size, ranks):
    for total in range(3 * size * ranks + 2):
        deal = BatchSchedule(0, total, size, ranks, last_batch)
        steps = dealt(deal, ranks)
        batches = [batch for step in steps for batch in step]
        positions = [position for batch in batches for position in batch]
        kept = total - total % (size * ranks) if last_batch == "drop" else total
        assert positions[:kept] == list(range(kept))
        assert len(positions) - kept == deal.repeats < ranks
        assert not deal.repeats or (last_batch == "smaller" and (size == 1 or total < ranks))
        assert all((last_batch != "pad") <= len(batch) <= size for batch in batches)
        tail = Counter(len(batch) for batch in batches[-2 * ranks :] if len(batch) < size)
        assert max(tail, default=0) - min(tail, default=0) <= 1
        for step in range(len(steps) + 1):
            rest = BatchSchedule(deal.position(step), total, size, ranks, last_batch)
            assert dealt(rest, ranks) == steps[step:]


def test_one_worker_of_8192_plans_ten_billion_records_without_a_table():
    layout = OrderSpec(0, 0, True, "all", "offsets", 8192, 256, 1 << 15, 64)
    order = CountedOrder(layout, Sources([1], ints([0, 100_000])), bounds_of([100_000] * 100_000))
    lanes = [order.lane(lane) for lane in (4000, 4001)]
    last = lanes[0].length // layout.window
    ids = np.concatenate([lane.window(window).ids() for lane in lanes for window in (0, last)])
    assert lanes[0].length == pytest.approx(10**10 / 8192, abs=256)
    assert len(np.unique(ids)) == len(ids) > 2 * layout.window
    assert 0 <= ids.min() < ids.max() < 10**10


@pytest.mark.parametrize("lanes", [1, 2, 5])
def test_batches_are_a_span_exactly_if_their_places_follow_each_other_in_a_lane(lanes):
    rng, spans = random.Random(lanes), 0
    spec = dataclasses.replace(Case.random(0).layout, lanes=lanes, run=4)
    for _ in range(2000):
        count, stride = rng.randint(1, 3), rng.choice([1, 4, 8, 4 * lanes])
        firsts = rng.choice([0, 1, 4, 6]) + stride * np.arange(count)
        sizes = ints([rng.choice([4, 4, 4, 1, 2, 9]) for _ in range(count)])
        owners, places = spec.locate(ranges(firsts, sizes))
        is_span = len(set(owners)) == 1 and (np.diff(places) == 1).all()
        expected = (owners[0], range(places[0], places[-1] + 1)) if is_span else None
        assert spec.span_of(firsts, sizes) == expected
        spans += is_span
    assert 200 < spans < 1800
