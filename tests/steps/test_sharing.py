"""How ranks and workers divide the rows of steps, and the work on them."""

import multiprocessing
import os
import pickle
import tempfile
from itertools import chain, islice

import numpy as np
import pytest
from torch.utils.data import DataLoader

import tfrecord_stream as tfs
from tests.data import ID, flip, ids, shards
from tests.steps.documents import FEATURES, Job, all_rows, random_documents

STEPS = {
    "filter": lambda rows: rows.filter(lambda row: row["id"] % 3).batch(2),
    "flat_map": lambda rows: rows.flat_map(lambda row: [row] * (row["id"] % 3)).batch(2),
    "pack": lambda rows: rows.pack("tokens", 7).batch(2),
    "unroll": lambda rows: rows.unroll("tokens", {"tokens": [0]}).batch(16),
}


@pytest.mark.usefixtures("forked")
@pytest.mark.parametrize("options", [{}, {"lanes": 4}, {"stop": "never"}])
@pytest.mark.parametrize("name", STEPS)
def test_file_order_holds_through_every_step_on_any_ranks_and_workers(
    tmp_path, tune, name, options
):
    tune(unshuffled_window_bytes=3000)
    paths = random_documents(tmp_path, [30, 0, 45, 25])[0]

    def make(**ranks):
        return STEPS[name](tfs.TFRecordStream(paths, FEATURES, **options, **ranks))

    expected = Job(make, 1).rows(30)
    assert expected == sorted(expected) and len(expected) >= 60
    for ranks, workers in (3, 0), (1, 3), (2, 2):
        assert Job(make, ranks, workers).rows(30 // ranks) == expected
    assert all_rows(islice(DataLoader(make(), None, num_workers=3), 30)) == expected
    (job := Job(make, 2)).run(3)
    assert Job(make, 3, state=job.states()).rows(8) == expected[len(expected) // 5 :]


def test_many_readers_are_told_what_file_order_costs_and_the_remedy_works(tmp_path):
    files, seen = shards(tmp_path, [1600]), []

    def calls(**options):
        rows = tfs.TFRecordStream(
            files, ID, stop="never", threads=0, rank=1, world_size=16, **options
        )
        seen.clear()
        assert len(list(islice(rows.filter(lambda row: not seen.append(row)), 100))) == 100
        return len(seen)

    with pytest.warns(UserWarning, match=r"each of the 16 readers runs filter.*shuffle=True"):
        assert calls() >= 1600
    assert calls(shuffle=True) <= 256


@pytest.mark.parametrize("lanes", [None, 64])
@pytest.mark.parametrize(("ranks", "size"), [(48, 2), (56, 2), (63, 2), (64, 16), (128, 2)])
def test_a_rank_stays_on_its_lanes_after_a_resume(tmp_path, ranks, size, lanes):
    files, made = shards(tmp_path, [20_000]), []

    def loader(rank, ranks, size):
        options = {"shuffle": True, "shuffle_buffer": 16, "stop": "never", "threads": 0}
        rows = tfs.TFRecordStream(files, ID, rank=rank, world_size=ranks, lanes=lanes, **options)
        return tfs.StreamLoader(rows.filter(lambda row: not made.append(1)).batch(size))

    next(iter(saved := loader(0, 64, 2)))
    for rank in 0, 5, ranks - 1:
        (resumed := loader(rank, ranks, size)).load_state_dict(saved.state_dict())
        made.clear()
        assert len(ids(islice(resumed, 640 // size))) == 640
        assert len(made) <= 2.5 * 640


def test_fixed_lanes_give_one_order_on_any_ranks_and_each_rank_resumes_its_own(tmp_path):
    paths = random_documents(tmp_path, [90, 70])[0]

    def make(**ranks):
        return STEPS["filter"](tfs.TFRecordStream(paths, FEATURES, shuffle=True, lanes=4, **ranks))

    (job := Job(make, 3)).run(5)
    whole = Job(make, 1).rows()
    assert Job(make, 3).rows() == whole and Job(make, 3, state=job.states()).rows() == whole[30:]


class Counted:
    """A filter that counts its calls in all processes."""

    def __init__(self, context):
        self.calls = multiprocessing.get_context(context).Value("i", 0)

    def __call__(self, row):
        with self.calls.get_lock():
            self.calls.value += 1
        return row["id"] % 3 > 0


@pytest.mark.parametrize(("context", "persistent"), [("fork", 0), ("fork", 1), ("spawn", 1)])
def test_a_stock_loaders_workers_share_a_filter_and_its_dry_run(
    tmp_path, monkeypatch, context, persistent
):
    if context not in multiprocessing.get_all_start_methods():
        pytest.skip(f"This system cannot {context}")
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    rows = tfs.TFRecordStream(shards(tmp_path, [300] * 4), ID, shuffle=True, shuffle_buffer=10)
    stream = rows.filter(keep := Counted(context)).batch(4)
    options = {"multiprocessing_context": context, "persistent_workers": bool(persistent)}
    loader, length = DataLoader(stream, None, num_workers=3, **options), len(stream)
    for _ in range(2):
        keep.calls.value = 0
        batches = [*chain(loader)]  # list() would ask for the length, in another dry run.
        assert sorted(ids(batches)) == [n for n in range(1200) if n % 3] and len(batches) == length
        # Beyond that, only the windows in which a worker joins another's lane.
        assert 2400 <= keep.calls.value <= 2400 + 150
        assert not list(scratch.glob("tfrecord-stream-*/*"))
    del loader, stream
    assert not list(scratch.glob("tfrecord-stream-*"))


def test_a_rare_filter_resumes_from_another_ranks_state(tmp_path, tune):
    tune(window_records=256)
    files = shards(tmp_path, [2048])

    def loader(rank):
        options = {"shuffle": True, "stop": "never", "lanes": 2, "rank": rank, "world_size": 2}
        rows = tfs.TFRecordStream(files, ID, **options)
        return tfs.StreamLoader(rows.filter(lambda batch: batch["id"] == 7, batched=True))

    first = loader(0)
    for _ in range(4):
        list(islice(first, 30))
        (resumed := loader(1)).load_state_dict(first.state_dict())
        assert next(iter(resumed))["id"] == 7


def damaged(folder, name, bad):
    (path,) = shards(folder, [20], name=name)
    for record in bad:
        flip(path, (record + 1) * os.path.getsize(path) // 20 - 6)
    return tfs.TFRecordStream(path, ID, shuffle=True, on_error="skip")


@pytest.mark.filterwarnings("ignore:Skipped")
@pytest.mark.parametrize(
    "options", [{}, {"num_workers": 2}, {"num_workers": 1, "multiprocessing_context": "spawn"}]
)
@pytest.mark.parametrize("loader", [tfs.StreamLoader, lambda *a, **k: DataLoader(*a, None, **k)])
def test_a_stream_counts_what_later_streams_skip_of_its_records(tmp_path, loader, options):
    a, b = damaged(tmp_path, "a", [3]), damaged(tmp_path, "b", [4, 9])
    mixed = tfs.mix({"a": a.filter(len), "b": b.map(dict)}, {"a": 1, "b": 1})
    assert len(ids(loader(mixed.batch(4), **options))) == 37
    assert (a.skipped, b.skipped, mixed.skipped) == (1, 2, 3)
    assert len(list(a.map(dict))) == 19
    assert (a.skipped, b.skipped, mixed.skipped) == (2, 2, 3)


@pytest.mark.usefixtures("forked")
@pytest.mark.parametrize("options", [{}, {"num_workers": 2, "persistent_workers": True}])
@pytest.mark.parametrize("loader", [tfs.StreamLoader, lambda *a, **k: DataLoader(*a, None, **k)])
@pytest.mark.parametrize(
    "steps", [lambda s: s.map(dict).batch(4), lambda s: tfs.mix({"a": s}, {"a": 1}).filter(len)]
)
def test_set_epoch_reaches_the_streams_that_were_made_of_one(tmp_path, loader, options, steps):
    source = tfs.TFRecordStream(shards(tmp_path, [40]), ID, shuffle=True)
    made, twin = loader(steps(source), **options), steps(pickle.loads(pickle.dumps(source)))

    def order(items):
        return list(chain.from_iterable(np.ravel(item["id"]).tolist() for item in items))

    orders = []
    for epoch in 5, 2, 5:
        source.set_epoch(epoch)
        twin.set_epoch(epoch)
        orders.append(order(made))
        assert orders[-1] == order(loader(twin, **options))
    assert orders[0] == orders[2] != orders[1]


@pytest.mark.usefixtures("forked")
@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("loader", [tfs.StreamLoader, lambda *a, **k: DataLoader(*a, None, **k)])
def test_an_epoch_that_is_set_for_a_validation_takes_no_training_back(tmp_path, loader, workers):
    files = shards(tmp_path, [40])
    source, twin = (tfs.TFRecordStream(files, ID, shuffle=True) for _ in range(2))
    training, expected = (loader(s.batch(4), num_workers=workers) for s in (source, twin))
    for _ in range(3):
        assert ids(training) == ids(expected)
        source.set_epoch(0)
        assert len(list(loader(source, num_workers=workers))) == 40


def test_an_epoch_that_is_set_for_a_validation_keeps_a_loaded_position(tmp_path):
    source = tfs.TFRecordStream(shards(tmp_path, [40]), ID, shuffle=True)
    training = tfs.StreamLoader(source.batch(4))
    training.set_epoch(2)
    list(islice(running := iter(training), 3))
    state, rest = training.state_dict(), ids(running)
    training.load_state_dict(state)
    source.set_epoch(0)
    list(source)
    assert ids(training) == rest


def test_a_dry_run_gives_the_steps_of_a_mix_all_features(tmp_path):
    paths = random_documents(tmp_path, [30, 25])[0]
    streams = {
        name: tfs.TFRecordStream(path, FEATURES, shuffle=True).unroll("tokens")
        for name, path in zip("ab", paths, strict=True)
    }
    mixed = tfs.mix(streams, {"a": 1, "b": 1}, stop="first", rank=0, world_size=2)
    batches = mixed.filter(lambda row: row["id"] % 2).batch(4)
    assert len(batches) == len(list(iter(batches))) > 0


@pytest.mark.usefixtures("forked")
def test_the_length_of_a_mix_holds_with_workers_where_only_the_mix_may_count(tmp_path):
    paths = random_documents(tmp_path, [60, 50])[0]
    streams = {
        name: tfs.TFRecordStream(path, FEATURES, shuffle=True, count=False).pack("tokens", 16)
        for name, path in zip("ab", paths, strict=True)
    }
    mixed = tfs.mix(streams, {"a": 1, "b": 1}, count=True).batch(1)
    loader = DataLoader(mixed, None, num_workers=3)
    assert len(loader) == sum(1 for _ in loader)


def test_mixes_nest_deeply(tmp_path):
    first, *others = (tfs.TFRecordStream(path, ID) for path in shards(tmp_path, [3] * 40))
    for other in others:
        first = tfs.mix({"a": first, "b": other}, {"a": 3, "b": 1})
    assert sorted(ids(first.batch(8))) == list(range(120))
