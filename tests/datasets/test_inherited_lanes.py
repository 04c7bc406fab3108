"""A reader that shares its lanes with many others, or has many, reads only its own records."""

import os

import pytest

import tfrecord_stream as tfs
from tests.data import ID, batches, flip, ids, shards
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
    tune(windows_bytes=0, task_records=12, offsets_bytes=16)
    loaders = [loader(files, state, rank=rank, **resumed) for rank in range(7)]
    bytes_read()
    assert list(map(batches, loaders)) == expected
    assert bytes_read() < 1.5 * PADDING * sum(len(batch) for own in expected for batch in own)


@pytest.mark.usefixtures("forked")
def test_workers_gather_the_records_of_their_own_steps(tmp_path, tune, backend):
    files = shards(tmp_path, [300, 411])
    state = saved_on(8, files)
    expected = batches(loader(files, state, world_size=5))
    tune(windows_bytes=0, kept_order_bytes=100)
    assert batches(loader(files, state, 3, world_size=5)) == expected


@pytest.mark.usefixtures("no_gaps")
@pytest.mark.parametrize(
    ("saved", "ranks", "most"), [(16, 15, 2), (16, 12, 1.6), (16, 2, 1.05), (2, 16, 1.05)]
)
def test_a_rank_reads_little_more_than_its_own_records(tmp_path, bytes_read, saved, ranks, most):
    files = shards(tmp_path, [500] * 16, padding=PADDING)
    made = loader(files, saved_on(saved, files), rank=1, world_size=ranks, threads=0)
    bytes_read()
    delivered = len(ids(made))
    # The last steps are dealt evenly, from any lanes.
    assert bytes_read() / record_bytes(files, 8000) < most * delivered + 100


@pytest.mark.usefixtures("no_gaps")
def test_the_plain_streams_of_a_mix_are_gathered_too(tmp_path, bytes_read):
    files = {name: shards(tmp_path, [400], name=name, padding=PADDING) for name in "ab"}
    streams = {name: tfs.TFRecordStream(own, ID, shuffle=True) for name, own in files.items()}
    mixed = tfs.mix(streams, {"a": 1, "b": 1}, lanes=1, rank=3, world_size=16, threads=0)
    bytes_read()
    assert len(ids(mixed.batch(2))) == 50 and bytes_read() < 55 * record_bytes(files["a"], 400)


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
