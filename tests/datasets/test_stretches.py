"""A reader that shares its lanes with many others, or has many, reads only its own records."""

import os
import tracemalloc
from collections import Counter
from itertools import islice

import pytest

import tfrecord_stream as tfs
from tests.data import ID, batches, flip, frame, ids, shards, write
from tests.storage.servers import WebServer

# Records with this much padding dwarf whatever else a process reads.
PADDING = 2500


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


def record_bytes(files, records):
    return sum(map(os.path.getsize, files)) / records


def reads_by_batch(made, bytes_read, steps=None):
    """Without threads, what was read for each batch."""
    bytes_read()
    return [bytes_read() for _ in islice(made, steps)]


@pytest.fixture
def no_gaps(tune, monkeypatch):
    """A read then takes only the bytes that are wanted. The native core would join near ones."""
    monkeypatch.setenv("TFRECORD_STREAM_BACKEND", "python")
    tune(local_gap_bytes=0)


@pytest.fixture
def web(tmp_path):
    server = WebServer(tmp_path)
    yield server
    server.stop()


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
    tmp_path, tune, web, bytes_read, threads, is_mixed, options
):
    sizes = {"a": [23, 0, 1, 30], "b": [9, 20]} if is_mixed else {"a": [130, 0, 1, 200, 152]}
    paths = [
        shards(tmp_path, counts, name=name, first=1000 * number, padding=PADDING)
        for number, (name, counts) in enumerate(sizes.items())
    ]
    files = dict(zip(map(tuple, paths), [3, 1], strict=False))
    urls = {tuple(p.replace(str(tmp_path), web.root) for p in own): w for own, w in files.items()}
    state = saved_on(8, files, stop=options.get("stop", "all"))
    resumed = {"world_size": 7, "threads": threads, **options}
    # From a server, single records would cost too many requests.
    remote = {**resumed, "threads": 0, "cache": tmp_path / "cache"}
    expected = [batches(loader(urls, state, rank=rank, **remote)) for rank in range(7)]
    tune(stretch_records=20, task_records=12, offsets_bytes=16)
    loaders = [loader(files, state, rank=rank, **resumed) for rank in range(7)]
    bytes_read()
    assert list(map(batches, loaders)) == expected
    # Whole windows would come to 7 times its own records.
    assert bytes_read() < 2.5 * PADDING * sum(len(batch) for own in expected for batch in own)


@pytest.mark.usefixtures("forked")
def test_workers_read_the_stretches_of_their_own_steps(tmp_path, tune, backend):
    files = shards(tmp_path, [300, 411])
    state = saved_on(8, files)
    expected = batches(loader(files, state, world_size=5))
    tune(stretch_records=16)
    assert batches(loader(files, state, 3, world_size=5)) == expected


@pytest.mark.usefixtures("no_gaps")
@pytest.mark.parametrize("is_heavy", [False, True])
def test_only_its_own_records_are_read_and_a_file_is_visited_once_for_many_batches(
    tmp_path, tune, bytes_read, on_open, is_heavy
):
    tune(open_files=1, files_per_read=1)  # Each visit then opens its file.
    files, visits = shards(tmp_path, [500] * 16, padding=PADDING), []
    options = {"batch_size": 4, "shuffle": True, "threads": 2}
    stream = tfs.TFRecordStream(files, ID, world_size=15, rank=0, **options)
    made = tfs.StreamLoader(stream.map(dict, batched=True, parallel=True) if is_heavy else stream)
    made.load_state_dict(saved_on(16, files, shuffle_buffer=64))
    on_open.append(visits.append)
    bytes_read()
    delivered = batches(made)
    assert len(delivered) > 130
    assert bytes_read() / record_bytes(files, 8000) < 4 * len(delivered) + 5
    assert 0 < max(Counter(visits).values()) <= 12


def test_no_window_is_built_for_a_few_of_its_records(tmp_path):
    (tmp_path / "a").write_bytes(frame(b"") * 1_000_000)

    def on(ranks):
        options = {"batch_size": 4, "shuffle": True, "shuffle_buffer": 125_000, "threads": 0}
        stream = tfs.TFRecordStream(tmp_path / "a", "raw", rank=0, world_size=ranks, **options)
        return tfs.StreamLoader(stream)

    saving, resumed = on(8), on(7)
    next(iter(saving))
    resumed.load_state_dict(saving.state_dict())
    tracemalloc.start()
    try:
        taken, peak = len(list(islice(resumed, 100))), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert taken == 100 and peak < 8 * 125_000  # What the ids of one window would take.


@pytest.mark.usefixtures("no_gaps")
def test_the_first_reads_are_short_and_later_ones_grow_up_to_a_limit(tmp_path, tune, bytes_read):
    files = shards(tmp_path, [500] * 4, padding=PADDING)
    state = saved_on(8, files, stop="never")
    tune(stretch_records=100, task_records=4)
    resumed = loader(files, state, world_size=7, stop="never", threads=0)
    size = record_bytes(files, 2000)
    records = [round(each / size) for each in reads_by_batch(resumed, bytes_read, 71)]
    assert len(records) == 71
    # Where two cycles meet, a record may be wanted twice, and is read once.
    assert list(filter(None, records)) == pytest.approx([4, 16, 64, 100, 100], abs=1)


def test_the_gaps_between_its_records_are_read_in_pieces_and_not_kept(tmp_path, tune, traced):
    tune(scattered_bytes=200_000)
    files = shards(tmp_path, [2000] * 2, padding=250)
    state, own = saved_on(8, files), record_bytes(files, 4000) * 4000 / 7
    next(iter(loader(files, state, world_size=7, threads=0)))  # It imports what reading needs.
    made, memory = loader(files, state, world_size=7, threads=0), traced()
    held = [memory()[0] for _ in made]
    assert len(held) > 140 and max(held) < 1.5 * own
    assert 50_000 < memory()[1] - max(held) <= 200_000


@pytest.mark.usefixtures("no_gaps")
def test_records_that_are_larger_than_expected_shorten_a_read(tmp_path, tune, bytes_read):
    sizes = [0] * 3000 + [10_000] * 200 + [0] * 100
    path = write(tmp_path / "a", ({"id": n, "more": bytes(size)} for n, size in enumerate(sizes)))
    state = saved_on(8, path)
    tune(task_records=4)

    def resumed():
        return loader(path, state, world_size=7, threads=0)

    expected = ids(resumed())
    assert max(reads_by_batch(resumed(), bytes_read)) > 51_000
    tune(window_bytes=34_000)
    assert ids(resumed()) == expected
    assert max(reads_by_batch(resumed(), bytes_read)) <= 51_000


@pytest.mark.usefixtures("no_gaps")
def test_many_inherited_lanes_hold_no_windows_but_chosen_ones_do(tmp_path, tune, bytes_read):
    files = shards(tmp_path, [200, 200], padding=PADDING)
    state = saved_on(8, files)
    tune(stretch_records=50, task_records=4)

    def resumed(**options):
        return loader(files, state, world_size=1, threads=0, **options)

    assert batches(resumed()) == batches(resumed(lanes=8))
    inherited, chosen = (
        sum(reads_by_batch(made, bytes_read, 8)) / record_bytes(files, 400)
        for made in (resumed(), resumed(lanes=8))
    )
    assert round(inherited) <= 4 + 16 + 48 and round(chosen) == 8 * 24


def test_a_damaged_record_is_named_by_the_rank_that_gets_it(tmp_path):
    (path,) = shards(tmp_path, [100])
    size = (tmp_path / "part-00000").stat().st_size // 100
    flip(path, 41 * size - 6)
    state, errors = loader(path, world_size=8).state_dict(), []
    for rank in range(7):
        try:
            ids(loader(path, state, rank=rank, world_size=7))
        except tfs.TFRecordError as error:
            errors.append((error.record, error.offset))
    assert errors == [(40, 40 * size)]
