"""Seeded properties of whole orders, without any file."""

import dataclasses
import random

import numpy as np
import pytest
from msgspec.structs import replace

from tfrecord_stream._core.arrays import bounds_of, ints
from tfrecord_stream._order.counted import CountedOrder
from tfrecord_stream._order.slots import Slots
from tfrecord_stream._order.spec import OrderSpec, Sources
from tfrecord_stream._order.state import State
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
        if rng.random() < 0.5:  # As with steps, whose lanes need not be as long as their runs.
            layout = replace(layout, balance=rng.choice(["records", "bytes"]))
        return cls(replace(layout, **fixed), sources, counts)

    def source_of(self, ids):
        return bounds_of(self.counts)[self.sources.file_bounds].searchsorted(ids, "right") - 1

    def counted(self):
        sizes = ints(self.counts) * (1 + 37 * np.arange(len(self.counts)) % 100)
        return CountedOrder(self.layout, self.sources, bounds_of(self.counts), file_sizes=sizes)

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
        layout = self.layout
        if layout.balance and not layout.is_endless:
            layout = replace(
                layout, lengths=[len(self.lane(n, count)) for n in range(layout.lanes)]
            )
        lanes, places = Slots(State.fresh(layout, 0, layout.run)).locate(np.arange(count))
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


@pytest.mark.parametrize("seed", range(40))
def test_a_few_places_of_a_window_hold_what_the_whole_does(seed):
    case = Case.random(seed, window=100, stop="never")
    window = case.counted().lane(0).window(1)
    places = np.arange(len(window.order))[seed % 7 :: 30]
    assert window.ids(places).tolist() == window.ids()[places].tolist()


@pytest.mark.parametrize("seed", range(60))
def test_a_window_does_not_depend_on_those_that_its_lane_made_before(seed):
    stop, rng = ["all", "first", "never"][seed % 3], random.Random(seed)
    case = Case.random(seed, stop=stop, window=5, tracks=1 + seed % 4)
    order, number = case.counted(), rng.randrange(case.layout.lanes)
    used = order.lane(number)
    for window in [*range(12), *rng.choices(range(30), k=12)]:
        found, fresh = used.window(window), order.lane(number).window(window)
        assert [part.tolist() for part in found] == [part.tolist() for part in fresh]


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


@pytest.mark.parametrize("seed", range(60))
def test_balanced_lanes_hold_each_record_once_in_every_cycle(seed):
    case = Case.random(seed, stop="never", balance="bytes", shuffle=bool(seed % 3), window=7)
    case.sources, case.counts = Sources([1], ints([0, len(case.counts) + 1])), [*case.counts, 3]
    order, total, cycles = case.counted(), sum(case.counts), [[], [], []]
    for number in range(case.layout.lanes):
        lane, ids, starts = order.lane(number), [], []
        while len(starts) < 4:
            window = lane.window(len(ids) // 7).ids().tolist()
            starts += [len(ids) + place for place in lane.new_cycles]
            ids += window
        for cycle, own in enumerate(cycles):
            own += ids[starts[cycle] : starts[cycle + 1]]
    # A lane whose share is empty goes on to its next cycle.
    if total >= 2 * case.layout.lanes and case.layout.mode == "offsets":
        assert list(map(sorted, cycles)) == [list(range(total))] * 3
    assert set(cycles[0]) == set(range(total))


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


def test_one_worker_of_8192_plans_ten_billion_records_without_a_table():
    layout = OrderSpec(0, 0, True, "all", "offsets", 8192, 256, 1 << 15, 64)
    order = CountedOrder(layout, Sources([1], ints([0, 100_000])), bounds_of([100_000] * 100_000))
    lanes = [order.lane(lane) for lane in (4000, 4001)]
    last = lanes[0].length // layout.window
    ids = np.concatenate([lane.window(window).ids() for lane in lanes for window in (0, last)])
    assert lanes[0].length == pytest.approx(10**10 / 8192, abs=256)
    assert len(np.unique(ids)) == len(ids) > 2 * layout.window
    assert 0 <= ids.min() < ids.max() < 10**10
