import json
import multiprocessing
import random
import shutil
import warnings
from itertools import chain, islice

import pytest
from torch.utils.data import DataLoader

import tfrecord_stream as tfs
from tests.data import ID, batches, flip, ids, mixture, shards
from tfrecord_stream._pipeline import fetching
from tfrecord_stream._storage.records.cursors import Cursors

SHUFFLED = {"batch_size": 4, "shuffle": True, "shuffle_buffer": 10}


def loader(files, workers=0, state=None, **options):
    stream = tfs.TFRecordStream(files, ID, **{**SHUFFLED, **options})
    made = tfs.StreamLoader(stream, num_workers=workers)
    if state:
        made.load_state_dict(json.loads(json.dumps(state)))
    return made


def state_after(made, steps):
    assert len(list(islice(made, steps))) == steps
    return made.state_dict()


@pytest.mark.parametrize(
    ("compression", "options"),
    [
        ("none", {}),
        ("none", {"batch_size": None}),
        ("none", {"shuffle": "global", "shuffle_buffer": None}),
        ("gzip", {"stop": "first"}),
        ("gzip", {"count": False}),
        ("none", {"count": False, "last_batch": "drop"}),
        ("gzip", {"stop": "never", "steps_per_epoch": 40}),
        ("gzip", {"stop": "never", "steps_per_epoch": 40, "count": False}),
    ],
)
def test_head_plus_tail_is_the_unbroken_run_at_every_position(tmp_path, compression, options):
    files, options = mixture(tmp_path, compression), {"lanes": 3, **options}
    running, whole, states = loader(files, **options), [], []
    states.append(running.state_dict())
    for item in running:
        whole += batches([item])
        states.append(running.state_dict())
    following = batches(running)
    for done, state in enumerate(states[:-1]):
        resumed = loader(files, state=state, **options)
        assert batches(resumed) == whole[done:]
        assert done % 10 or batches(resumed) == following != whole
    assert len(json.dumps(states[-1])) < 1024


@pytest.mark.parametrize(
    ("compression", "count"), [("none", "auto"), ("gzip", "auto"), ("gzip", False)]
)
@pytest.mark.parametrize(("before", "after"), [(3, 0), (0, 2), (2, 5), (4, 4)])
def test_the_same_batches_follow_with_another_number_of_workers(
    tmp_path, before, after, compression, count
):
    files = mixture(tmp_path, compression)
    whole = batches(loader(files, before, count=count))
    for done in (5, 18):
        state = state_after(loader(files, before, count=count), done)
        resumed = loader(files, after, state, count=count)
        assert batches(resumed) == whole[done:]
    fresh = loader(files, after, count=count)
    fresh.set_epoch(1)
    assert batches(resumed) == batches(fresh)


def global_order(files, ranks, steps=None, state=None, **options):
    """The ids of each step, and each rank's state afterwards."""
    loaders = [loader(files, 0, state, rank=n, world_size=ranks, **options) for n in range(ranks)]
    by_rank = [batches(islice(each, steps)) for each in loaders]
    order = [list(chain(*step)) for step in zip(*by_rank, strict=True)]
    return order, [each.state_dict() for each in loaders]


@pytest.mark.parametrize("seed", range(30))
@pytest.mark.filterwarnings("ignore:This epoch repeats")
def test_the_global_order_survives_any_change_of_ranks_and_batch_size(tmp_path, seed):
    rng = random.Random(seed)
    files = mixture(tmp_path, rng.choice(["none", "gzip"]))
    shapes = [(rng.randint(1, 4), rng.choice([None, 2, 3, 5])) for _ in range(3)]
    whole = list(chain(*global_order(files, shapes[0][0], batch_size=shapes[0][1])[0]))[:83]
    found, state = [], None
    for (ranks, size), steps in zip(shapes, [rng.randint(1, 2), 1, None], strict=True):
        part, states = global_order(files, ranks, steps, state, batch_size=size)
        assert all(each == states[0] for each in states)
        found, state = found + part, states[0]
    assert sorted(whole) == list(range(83))
    for step in found:  # Which rank gets which of a step's records may differ.
        expected, whole = whole[: len(step)], whole[len(step) :]
        assert sorted(step[: len(expected)]) == sorted(expected)
    assert not whole and sum(map(len, found)) - 83 < shapes[-1][0]


@pytest.mark.parametrize("count", ["auto", False])
def test_no_epoch_is_lost_or_repeated_at_its_borders(tmp_path, count):
    files = mixture(tmp_path)
    running = loader(files, count=count, lanes=3)
    at_start, passing = running.state_dict(), iter(running)
    assert running.state_dict() == at_start
    first = batches(islice(passing, 21))
    on_last = running.state_dict()
    assert next(passing, None) is None
    after_end, second = running.state_dict(), batches(running)
    assert batches(loader(files, 2, at_start, count=count)) == first
    for state in (on_last, after_end):
        resumed = loader(files, 2, state, count=count, lanes=3)
        # Without counts, the last batch is not known to be the last, so an empty pass follows it.
        assert (batches(resumed) or batches(resumed)) == second
        resumed.load_state_dict(state)
        for epoch, expected in enumerate([[], second]):
            resumed.set_epoch(epoch)
            assert batches(resumed) == expected


def test_a_pass_that_delivered_anything_moves_on_unless_a_setter_came_between(tmp_path):
    made = loader(mixture(tmp_path))
    epochs = [batches(made) for _ in range(4)]
    made.set_epoch(1)
    iter(made)
    assert batches(islice(made, 2)) == epochs[1][:2]
    state = made.state_dict()
    assert batches(islice(made, 2)) == epochs[2][:2]
    made.set_epoch(2)
    assert batches(made) == epochs[2]
    made.load_state_dict(state)
    made.set_epoch(1)
    assert batches(made) == epochs[1][2:]
    made.dataset.set_epoch(3)
    assert batches(made) == epochs[3]


@pytest.mark.parametrize("steps", [None, 4])
def test_an_endless_stream_continues_after_what_was_delivered(tmp_path, steps):
    files, options = mixture(tmp_path), {"stop": "never", "lanes": 2}
    whole = batches(islice(loader(files, **options), 12))
    stream = tfs.TFRecordStream(files, ID, steps_per_epoch=steps, **SHUFFLED, **options)
    made = tfs.StreamLoader(stream, num_workers=2, persistent_workers=True)
    assert (
        batches(islice(made, 3)) + batches(islice(made, 4)) + batches(islice(made, 2)) == whole[:9]
    )
    resumed = loader(files, 3, made.state_dict(), steps_per_epoch=steps, **options)
    assert batches(islice(resumed, 3)) == whole[9 : 11 if steps else 12]


def test_set_epoch_does_not_rewind_an_endless_stream_whose_batch_size_changed(tmp_path):
    files, options = mixture(tmp_path), {"stop": "never", "steps_per_epoch": 4}
    whole = ids(islice(loader(files, stop="never"), 20))
    made = loader(files, 0, state_after(loader(files, **options), 3), batch_size=2, **options)
    found = []
    for epoch in range(3):
        made.set_epoch(epoch)
        found += ids(made)
    assert found == whole[12 : 12 + 2 + 8 + 8]


def test_persistent_workers_follow_the_loader(tmp_path):
    files = mixture(tmp_path)
    fresh = loader(files, 2)
    stream = tfs.TFRecordStream(files, ID, **SHUFFLED)
    persistent = tfs.StreamLoader(
        stream, num_workers=2, persistent_workers=True, multiprocessing_context="spawn"
    )
    first, state = batches(fresh), state_after(persistent, 7)
    assert batches(persistent) == batches(fresh)
    persistent.load_state_dict(state)
    assert batches(persistent) == first[7:]


def test_a_stock_loader_gives_the_same_order(tmp_path):
    made = loader(mixture(tmp_path), 3)
    assert batches(made) == batches(DataLoader(made.dataset, batch_size=None, num_workers=3))


@pytest.mark.filterwarnings("ignore:Skipped")
def test_skipped_records_keep_their_positions_across_a_resume(tmp_path):
    files = shards(tmp_path, [20, 20])
    flip(files[0], 20)
    options = {"batch_size": None, "on_error": "skip"}
    whole = ids(loader(files, 2, **options))
    for done in (3, 20, 38):
        state = state_after(loader(files, 2, **options), done)
        assert ids(loader(files, 0, state, **options)) == whole[done:]
    assert sorted(whole) == list(range(1, 40))


def test_an_error_leaves_the_state_at_the_failed_batch(tmp_path):
    files = shards(tmp_path, [20])
    flip(files[0], -1)
    made = loader(files, shuffle=False, shuffle_buffer=None)
    passing = iter(made)
    with pytest.raises(tfs.CorruptRecordError, match="record 19"):
        list(passing)
    with pytest.warns(UserWarning, match="An error ended this epoch early"):
        assert next(passing, None) is None
    assert (made.state_dict()["epoch"], made.state_dict()["position"]) == (0, 16)


def test_a_dataset_that_was_only_moved_resumes(tmp_path):
    shards(tmp_path / "old", [20, 30])
    whole, state = ids(loader(tmp_path / "old")), state_after(loader(tmp_path / "old"), 3)
    shutil.copytree(tmp_path / "old", tmp_path / "new", copy_function=shutil.copyfile)
    assert ids(loader(tmp_path / "new", 0, state)) == whole[12:]


@pytest.mark.parametrize(
    ("files", "options", "message"),
    [
        ({}, {"seed": 1}, r"seed \(saved 0, now 1\)"),
        ({}, {"shuffle": False, "shuffle_buffer": None}, r"shuffle \(saved True, now False\)"),
        ({}, {"stop": "never"}, "stop"),
        ({}, {"count": False}, "saved with record counts.*count=True"),
        ({"counts": [20, 30, 1]}, {}, r"number of files \(saved 2, now 3\)"),
        ({"counts": [20, 31]}, {}, "size of the files"),
        ({"name": "other"}, {}, "names"),
        ({"first": 1}, {}, "differ: the content of the files"),
    ],
)
def test_a_state_that_does_not_fit_names_the_difference(tmp_path, files, options, message):
    state = state_after(loader(shards(tmp_path / "old", [20, 30])), 3)
    with pytest.raises(ValueError, match=message):
        loader(shards(tmp_path / "new", **{"counts": [20, 30], **files}), 0, state, **options)


def test_other_weights_and_damaged_states_are_refused(tmp_path):
    files = mixture(tmp_path)
    state = state_after(loader(files), 3)
    with pytest.raises(ValueError, match="weights"):
        loader(dict.fromkeys(files, 1), 0, state)
    for change, message in [
        ({"version": 4}, "Upgrade"),
        ({"position": -1}, "damaged"),
        ({"position": 84}, "beyond"),
    ]:
        with pytest.raises(tfs.TFRecordError, match=message):
            loader(files, 0, {**state, **change})


def test_a_state_without_counts_finishes_its_epoch_as_it_began(tmp_path):
    files = mixture(tmp_path, "gzip")
    whole, state = ids(loader(files, count=False)), state_after(loader(files, count=False), 3)
    assert ids(loader(files, 0, state, count=True)) == whole[12:]
    with pytest.raises(ValueError, match="batch_size=4"):
        loader(files, 0, state, batch_size=5)
    with pytest.raises(ValueError, match="one rank, not 2"):
        loader(files, 0, state, rank=0, world_size=2)


def test_too_many_inherited_lanes_keep_offsets_or_say_what_they_need(tmp_path, monkeypatch, tune):
    plain, packed = (mixture(tmp_path / kind, kind) for kind in ("none", "gzip"))
    whole = ids(loader(plain, lanes=8))
    tune(windows_bytes=100)
    monkeypatch.setattr(fetching, "physical_memory", lambda: 100)
    assert ids(loader(plain, lanes=8)) == whole
    with pytest.raises(tfs.TFRecordError, match=r"8 of the 8 lanes. That needs .* GiB"):
        ids(loader(packed, lanes=8))


@pytest.mark.parametrize(
    "option",
    [
        {"batch_size": 2},
        {"shuffle": True},
        {"drop_last": True},
        {"sampler": [0]},
        {"in_order": False},
    ],
)
def test_options_that_would_break_the_count_are_refused(tmp_path, option):
    with pytest.raises(ValueError, match=next(iter(option))):
        tfs.StreamLoader(tfs.TFRecordStream(shards(tmp_path, [1])), **option)


@pytest.mark.parametrize("workers", [0, 2])
def test_a_setter_between_iter_and_the_first_batch_takes_effect(tmp_path, workers):
    made = loader(mixture(tmp_path), workers)
    first, second = batches(made), batches(made)
    passing = iter(made)
    made.set_epoch(1)
    assert batches(passing) == second != first


def test_the_streams_epoch_may_be_set_after_iter_as_lightnings_hooks_do(tmp_path):
    files = mixture(tmp_path)
    made, expected = loader(files), loader(files)
    passing = iter(made)
    made.dataset.set_epoch(2)
    expected.set_epoch(2)
    assert batches(islice(passing, 5)) == batches(islice(expected, 5))
    made.dataset.set_epoch(7)
    assert made.state_dict() == expected.state_dict()
    assert (made.state_dict()["epoch"], made.state_dict()["position"]) == (2, 20)


def test_a_look_at_a_batch_in_mid_pass_spoils_neither_the_pass_nor_the_state(tmp_path):
    files = mixture(tmp_path)
    made, plain, found = loader(files), loader(files), []
    for step, batch in enumerate(made):
        found += ids([batch])
        assert step != 6 or made.state_dict() == state_after(loader(files), 7)
        if step == 3:
            next(iter(made))
    assert (found, ids(made)) == (ids(plain), ids(plain))
    persistent = tfs.StreamLoader(made.dataset, num_workers=1, persistent_workers=True)
    with pytest.raises(RuntimeError, match="second StreamLoader"):
        for _ in persistent:
            next(iter(persistent))


def test_persistent_workers_learn_of_ranks_that_came_later(tmp_path, monkeypatch):
    stream = tfs.TFRecordStream(shards(tmp_path, [8]), ID, batch_size=2)
    made = tfs.StreamLoader(stream, num_workers=2, persistent_workers=True)
    next(iter(made))
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert batches(made) == [[2, 3], [6, 7]]


def test_later_passes_of_an_uncounted_endless_stream_do_not_read_its_past_again(
    tmp_path, monkeypatch
):
    options = {"stop": "never", "steps_per_epoch": 100, "count": False, "threads": 0}
    made, opened = loader(shards(tmp_path, [21] * 100, "gzip"), **options), []
    for _ in range(4):
        list(made)
    blocks = Cursors.uncounted
    monkeypatch.setattr(
        Cursors, "uncounted", lambda *a, **k: opened.append(a[1]) or blocks(*a, **k)
    )
    next(iter(made))
    assert 0 < len(set(opened)) < 30


@pytest.mark.usefixtures("forked")
def test_a_late_worker_is_not_drawn_into_a_later_pass(tmp_path):
    may_start = multiprocessing.Event()
    made = tfs.StreamLoader(
        loader(mixture(tmp_path)).dataset,
        num_workers=2,
        worker_init_fn=lambda worker: worker and may_start.wait(),
    )
    passing = iter(made)
    head = ids([next(passing)])
    later = iter(made)
    may_start.set()
    assert sorted(head + ids(passing)) == sorted(ids(later)) == list(range(83))


def test_a_state_that_misses_another_loaders_progress_warns(tmp_path):
    made = loader(mixture(tmp_path))
    other = DataLoader(made.dataset, batch_size=None, num_workers=1)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Something else")
        next(iter(other))
        made.state_dict()
    list(islice(other, 2))
    with pytest.warns(UserWarning, match="accelerator.prepare"):
        made.state_dict()
