"""With many threads, several windows go through the steps at once, and nothing else changes."""

import sys
import threading
from itertools import islice

import psutil
import pytest

import tfrecord_stream as tfs
from tests.data import ID, flip, ids, shards
from tests.steps.documents import FEATURES, all_rows, random_documents, through_json

MANY, WINDOW = 20, 25


@pytest.fixture(autouse=True)
def enough_memory(tune):
    tune(memory_per_growth=1)


def is_even(batch):
    return batch["id"] % 2 == 0


def halves(row):
    return [{"tokens": row["tokens"][:3]}, {"tokens": row["tokens"][3:]}]


def by_chance(row, rng):
    return rng.random() < 0.5


STEPS = {
    "filter": lambda rows: rows.filter(by_chance).batch(3),
    "pack": lambda rows: rows.filter(is_even, batched=True).pack("tokens", 16).batch(3),
    "flat_map": lambda rows: rows.flat_map(halves, ragged="tokens").batch(3),
    "by length": lambda rows: rows.batch_by_length("tokens", max_tokens=60),
}


def documents(paths, threads, **options):
    options = {"shuffle": True, "shuffle_buffer": WINDOW, "threads": threads, **options}
    return tfs.TFRecordStream(paths, FEATURES, **options)


@pytest.mark.parametrize("steps", STEPS)
@pytest.mark.parametrize("stop", ["all", "never"])
@pytest.mark.parametrize("window_bytes", [1500, 1 << 20], ids=["in chunks", "whole"])
def test_rows_and_states_are_those_of_no_threads(tmp_path, tune, steps, stop, window_bytes):
    tune(window_bytes=window_bytes)
    paths, _ = random_documents(tmp_path, [130, 7, 1, 200])

    def run(threads, state=None):
        loader = tfs.StreamLoader(STEPS[steps](documents(paths, threads, stop=stop)))
        if state:
            loader.load_state_dict(through_json(state))
        return [(all_rows([batch]), loader.state_dict()) for batch in islice(loader, 300)]

    expected = run(0)
    assert run(MANY) == expected
    resumed = run(MANY, expected[20][1])
    assert [rows for rows, _ in resumed[:279]] == [rows for rows, _ in expected[21:]]


def test_several_windows_are_under_way_at_once(tmp_path):
    """Each waits for the two others, which could not start if they came one by one."""
    arrived = {window: threading.Event() for window in (3, 4, 5)}
    met = []

    def meet(batch):
        if own := arrived.get(int(batch["id"][0]) // WINDOW):
            own.set()
            met.append(all(each.wait(20) for each in arrived.values()))
        return batch

    rows = tfs.TFRecordStream(
        shards(tmp_path, [300]), ID, shuffle=True, shuffle_buffer=WINDOW, threads=MANY
    )
    windows = ids(rows.batch(1))
    number = {value: place for place, value in enumerate(windows)}
    placed = rows.map(lambda row: {"id": number[int(row["id"])]}, parallel=True)
    found = ids(placed.map(meet, batched=True, parallel=True).filter(bool).batch(1))
    assert sorted(found) == list(range(300))
    assert len(met) >= 3 and all(met)


def test_a_function_that_is_not_parallel_stays_on_one_thread(tmp_path):
    callers = []

    def note(batch):
        callers.append(threading.get_ident())
        return is_even(batch)

    paths, _ = random_documents(tmp_path, [500])
    found = ids(documents(paths, MANY).filter(note, batched=True).batch(4))
    assert sorted(found) == list(range(0, 500, 2))
    assert len(callers) >= 20 and len(set(callers)) == 1


def test_an_order_that_began_without_counts_keeps_its_bookmarks(tmp_path):
    paths, _ = random_documents(tmp_path, [300, 200])

    def states(count, threads, state=None):
        rows = documents(paths, threads, count=count)
        loader = tfs.StreamLoader(rows.filter(is_even, batched=True).batch(4))
        if state:
            loader.load_state_dict(state)
        return [(ids([batch]), loader.state_dict()) for batch in loader]

    saved = states(False, 0)[10][1]
    assert states(True, MANY, saved) == states(True, 0, saved)


@pytest.mark.parametrize("cause", ["function", "record"])
def test_an_error_in_a_later_window_comes_at_its_turn_and_leaves_no_thread(tmp_path, cause):
    paths, _ = random_documents(tmp_path, [300])
    late = ids(documents(paths, 0).batch(1))[200]

    def keep(row):
        if cause == "function" and row["id"] == late:
            raise KeyError(late)
        return True

    if cause == "record":
        flip(paths[0], -2)

    def before_the_error(threads):
        found = []
        with pytest.raises(KeyError if cause == "function" else tfs.CorruptRecordError):
            for row in documents(paths, threads).filter(keep):
                found.append(int(row["id"]))
        return found

    threads = set(threading.enumerate())
    assert before_the_error(MANY) == before_the_error(0) != []
    assert set(threading.enumerate()) <= threads


def test_an_endless_stream_raises_only_if_no_window_has_a_row(tmp_path):
    paths, _ = random_documents(tmp_path, [300])
    rows = documents(paths, MANY, stop="never")
    assert ids(islice(rows.filter(lambda row: row["id"] == 7).batch(1), 20)) == [7] * 20
    with pytest.raises(tfs.ConfigError, match="all of the data"):
        next(iter(rows.filter(lambda row: False)))


@pytest.mark.skipif(sys.platform != "linux", reason="It counts Linux's system calls.")
def test_windows_that_are_read_at_once_all_stay_in_memory(tmp_path, tune):
    tune(window_bytes=1 << 20)
    paths = shards(tmp_path, [5000] * 4, padding=1000)
    stream = tfs.TFRecordStream(paths, ID, shuffle=True, batch_size=100, threads=MANY)
    before = psutil.Process().io_counters().read_count
    assert sorted(ids(stream)) == list(range(20_000))
    assert psutil.Process().io_counters().read_count - before < 4000
