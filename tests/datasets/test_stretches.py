"""A reader that shares its lanes with many others, or has many, reads only its own records."""

from collections import Counter
from itertools import islice
from types import SimpleNamespace

import pytest

import tfrecord_stream as tfs
from tests.data import ID, batches, flip, ids, mixture, shards, write
from tfrecord_stream._order.counted import CountedLane
from tfrecord_stream._pipeline import read_paths
from tfrecord_stream._pipeline import stretches as module
from tfrecord_stream._storage.io.local import LocalSource
from tfrecord_stream._storage.records.random_read import RandomRead


def loader(files, state=None, workers=0, **options):
    options = {"batch_size": 4, "shuffle": True, "shuffle_buffer": 24, "rank": 0, **options}
    made = tfs.StreamLoader(tfs.TFRecordStream(files, ID, **options), num_workers=workers)
    if state:
        made.load_state_dict(state)
    return made


def saved_on(ranks, files, **options):
    made = loader(files, world_size=ranks, threads=0, **options)
    next(iter(made))
    return made.state_dict()


@pytest.fixture
def stretches(monkeypatch):
    """The records, the bytes of records and the bytes held, of each stretch that was read."""
    found, read = [], module.read_scattered

    def counted(*arguments):
        if refs := read(*arguments):
            held = sum(map(len, refs.buffers))
            found.append(SimpleNamespace(records=len(refs), bytes=refs.size(), held=held))
        return refs

    monkeypatch.setattr(module, "read_scattered", counted)
    return found


@pytest.mark.parametrize("threads", [0, 2])
@pytest.mark.parametrize("is_mixed", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"batch_size": 3, "last_batch": "pad"},
        {"batch_size": 5, "last_batch": "drop"},
        {"batch_size": None},
        {"stop": "never", "steps_per_epoch": 70},
    ],
)
@pytest.mark.filterwarnings("ignore:This epoch repeats")
def test_each_rank_gets_the_batches_that_whole_windows_give(
    tmp_path, tune, monkeypatch, stretches, threads, is_mixed, options
):
    files = mixture(tmp_path) if is_mixed else shards(tmp_path, [130, 0, 1, 200, 152])
    state = saved_on(8, files, stop=options.get("stop", "all"))

    def every_rank():
        resumed = {"world_size": 7, "threads": threads, **options}
        return [batches(loader(files, state, rank=rank, **resumed)) for rank in range(7)]

    with monkeypatch.context() as patch:
        patch.setattr(read_paths, "_MOST_READERS", 100)
        expected = every_rank()
    assert not stretches
    tune(stretch_records=20, task_records=12, offsets_bytes=16)
    assert every_rank() == expected and stretches


@pytest.mark.usefixtures("forked")
def test_workers_read_the_stretches_of_their_own_steps(tmp_path, tune, backend):
    files = shards(tmp_path, [300, 411])
    state = saved_on(8, files)
    expected = batches(loader(files, state, world_size=5))
    tune(stretch_records=16)
    assert batches(loader(files, state, 3, world_size=5)) == expected


@pytest.mark.parametrize("is_heavy", [False, True])
def test_no_window_is_built_and_a_file_is_visited_once_for_many_batches(
    tmp_path, monkeypatch, stretches, is_heavy
):
    files, visits, read = shards(tmp_path, [500] * 16), Counter(), LocalSource.read_into
    stream = tfs.TFRecordStream(files, ID, batch_size=4, shuffle=True, world_size=15, rank=0)
    made = tfs.StreamLoader(stream.map(dict, batched=True, parallel=True) if is_heavy else stream)
    made.load_state_dict(saved_on(16, files, shuffle_buffer=64))

    def counted(self, buffer, infos, *more):
        visits.update(info.path for info in infos)
        read(self, buffer, infos, *more)

    monkeypatch.setattr(LocalSource, "read_into", counted)
    monkeypatch.setattr(CountedLane, "window", None)
    delivered = batches(made)
    assert len(delivered) > 130 and len(stretches) <= 6
    assert sum(each.records for each in stretches) <= 4 * len(delivered) + 4
    assert max(visits.values()) <= 2 * len(stretches)


def test_a_stretch_starts_short_and_keeps_no_gaps(tmp_path, tune, stretches):
    files = shards(tmp_path, [500] * 4)
    state = saved_on(8, files, stop="never")
    tune(stretch_records=100, task_records=4)
    resumed = loader(files, state, world_size=7, stop="never", threads=0)
    assert len(list(islice(resumed, 71))) == 71
    assert [each.records for each in stretches] == [4, 16, 64, 100, 100]
    assert all(each.held == each.bytes for each in stretches)


def test_a_stretch_is_read_in_pieces_that_fit_with_their_gaps(tmp_path, tune, monkeypatch):
    tune(scattered_bytes=40_000)
    files, sizes, frames = shards(tmp_path, [4000] * 2, padding=100), [], RandomRead.frames

    def measured(self):
        sizes.append(len((refs := frames(self)).buffers[0]))
        return refs

    made = loader(files, saved_on(8, files), world_size=7, threads=0)
    monkeypatch.setattr(RandomRead, "frames", measured)
    assert len(ids(made)) > 1100
    assert 10_000 < max(sizes) <= 40_000


def test_records_that_are_larger_than_expected_shorten_a_stretch(tmp_path, tune, stretches):
    sizes = [0] * 3000 + [20_000] * 100 + [0] * 100
    path = write(tmp_path / "a", ({"id": n, "more": bytes(size)} for n, size in enumerate(sizes)))
    state = saved_on(8, path)
    expected = ids(loader(path, state, world_size=7, threads=0))
    assert max(each.bytes for each in stretches) > 90_000
    stretches.clear()
    tune(window_bytes=60_000)
    assert ids(loader(path, state, world_size=7, threads=0)) == expected
    assert max(each.bytes for each in stretches) <= 90_000


def test_many_inherited_lanes_hold_no_windows_but_chosen_ones_do(tmp_path, tune, stretches):
    files = shards(tmp_path, [200, 200])
    state = saved_on(8, files)
    tune(stretch_records=50)
    expected = batches(loader(files, state, world_size=1, lanes=8))
    assert not stretches
    assert batches(loader(files, state, world_size=1)) == expected and stretches


def test_a_damaged_record_is_named_by_the_rank_that_gets_it(tmp_path):
    (path,) = shards(tmp_path, [100])
    size = (tmp_path / "part-00000").stat().st_size // 100
    flip(path, 41 * size - 6)
    state, errors = saved_on(8, path, on_error="skip"), []
    for rank in range(7):
        try:
            ids(loader(path, {**state, "position": 0, "step": 0}, rank=rank, world_size=7))
        except tfs.TFRecordError as error:
            errors.append((error.record, error.offset))
    assert errors == [(40, 40 * size)]
