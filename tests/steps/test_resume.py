"""What counting and resuming cost, and the other ways to keep a place."""

import itertools
import pickle
import tracemalloc
import zlib

import numpy as np
import pytest
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader

import tfrecord_stream as tfs
from tests.data import write
from tests.steps.documents import FEATURES, Job, all_rows, all_tokens, random_documents


def is_long(batch):
    return batch["tokens"].lengths >= 4


def pipeline(paths, **options):
    options = {"shuffle": True, "shuffle_buffer": 16, **options}
    return (
        tfs.TFRecordStream(paths, FEATURES, **options)
        .filter(is_long, batched=True)
        .pack("tokens", 16)
        .batch(2)
    )


def long_tokens(documents):
    return sorted(n for tokens in documents.values() if len(tokens) >= 4 for n in tokens)


@pytest.mark.parametrize("compression", ["none", "gzip"])
@pytest.mark.parametrize("count", ["auto", False])
def test_with_all_states_a_resume_rereads_at_most_two_windows_of_each_lane(
    tmp_path, compression, count
):
    paths, seen = random_documents(tmp_path, [100] * 6, compression=compression)[0], []

    def make(**ranks):
        options = {"shuffle": True, "shuffle_buffer": 10, "stop": "never", "threads": 0}
        source = tfs.TFRecordStream(paths, FEATURES, count=count, **options, **ranks)
        return source.filter(lambda row: seen.append(1) or row["id"] % 3).batch(2)

    whole = Job(make, 3).rows(302)
    (job := Job(make, 3)).run(300)
    costs = []
    for state in job.states(), job.states()[0]:
        seen.clear()
        assert Job(make, 1, state=state).rows(3) == whole[1800:1806]
        costs.append(len(seen))
    assert costs[0] <= 3 * 2 * 10 < 1000 < costs[1]


def test_a_state_stays_small_however_deep_the_run(tmp_path):
    loader = tfs.StreamLoader(pipeline(random_documents(tmp_path, [50, 50])[0], stop="never"))
    sizes = [len(str(loader.state_dict())) for _ in itertools.islice(loader, 500)]
    assert sizes[-1] < sizes[20] + 40 < 1500


def test_a_dry_run_reads_only_the_features_that_every_step_declares(tmp_path):
    records = [{"id": n, "tokens": [1] * n, "wrong": b""} for n in range(1, 10)]
    source = tfs.TFRecordStream(write(tmp_path / "a", records), {**FEATURES, "wrong": "float"})
    stream = source.pack("tokens", 5).map(lambda row: 1 / 0)
    assert len(stream) == 9
    for use in (lambda: list(stream)), (lambda: len(source.filter(len).pack("tokens", 5))):
        with pytest.raises(tfs.FeatureError, match="'wrong'"):
            use()


@pytest.mark.parametrize(
    "steps",
    [
        lambda rows: rows.filter(lambda row: zlib.crc32(repr(row).encode()) % 3),
        lambda rows: rows.filter(lambda row: len(dict(**row)) == 2 and row["id"] % 2),
        lambda rows: rows.map(lambda row: {"id": np.asarray(row["tokens"])}, ragged="id").filter(
            lambda batch: batch["id"].lengths > 5, batched=True
        ),
    ],
)
def test_a_function_sees_the_same_row_in_a_dry_run(tmp_path, steps):
    paths = random_documents(tmp_path, [30, 34])[0]
    stream = steps(tfs.TFRecordStream(paths, FEATURES, shuffle=True, lanes=2))
    assert 10 < len(stream) == sum(1 for _ in stream) < 64


def test_a_dear_dry_run_needs_permission_on_several_ranks(tmp_path, tune):
    paths, documents = random_documents(tmp_path, [40, 40])
    size = sum(path.stat().st_size for path in tmp_path.iterdir())
    tune(dry_run_bytes=size)
    assert len(pipeline(paths, rank=0, world_size=2))
    with pytest.raises(TypeError, match="count=True"):  # A call for each row counts eightfold.
        len(tfs.TFRecordStream(paths, FEATURES).filter(len))
    tune(dry_run_bytes=size - 1)
    with pytest.raises(tfs.ConfigError, match=r"unequal steps.*count=True.*steps_per_epoch"):
        next(iter(pipeline(paths, rank=0, world_size=2)))
    assert all_tokens(tfs.StreamLoader(pipeline(paths), num_workers=2)) == long_tokens(documents)
    rows = Job(lambda **ranks: pipeline(paths, count=True, last_batch="pad", **ranks), 2).rows()
    assert sorted(filter(None, itertools.chain(*rows))) == long_tokens(documents)


def test_len_is_that_of_the_next_pass(tmp_path):
    source = tfs.TFRecordStream(random_documents(tmp_path, [60])[0], FEATURES)
    loader = tfs.StreamLoader(source.filter(lambda row, rng: rng.random() < 0.5).batch(2))
    lengths = [(len(loader), sum(1 for _ in loader)) for _ in range(6)]
    assert all(before == found for before, found in lengths) and len(set(lengths)) > 1


@pytest.mark.parametrize(
    "options", [{}, {"num_workers": 3}, {"num_workers": 1, "multiprocessing_context": "spawn"}]
)
def test_a_stock_loader_gives_every_token_in_len_steps(tmp_path, options):
    paths, documents = random_documents(tmp_path, [40, 0, 70])
    loader = DataLoader(
        tfs.mix(
            {"a": tfs.TFRecordStream(paths, FEATURES, shuffle=True).filter(is_long, batched=True)},
            {"a": 1},
        )
        .pack("tokens", 16)
        .batch(2),
        None,
        **options,
    )
    assert len(batches := list(loader)) == len(loader)
    assert all_tokens(batches) == long_tokens(documents)


def test_a_pickled_iterator_or_loader_goes_on_at_the_same_row(tmp_path):
    paths = random_documents(tmp_path, [40, 70])[0]
    whole, iterator = all_rows(pipeline(paths)), iter(pipeline(paths))
    loader = tfs.StreamLoader(pipeline(paths))
    for each in iterator, loader:
        head = all_rows(itertools.islice(each, 9))
        copy = pickle.loads(pickle.dumps(each))
        if each is loader:
            copy.load_state_dict(copy.state_dict())
        assert head + all_rows(copy) == whole


@pytest.mark.parametrize("stop", ["all", "never"])
def test_torchdata_resumes_each_worker(tmp_path, stop):
    paths, _ = random_documents(tmp_path, [40, 70])

    def loader():
        return StatefulDataLoader(pipeline(paths, stop=stop), None, num_workers=2)

    whole = all_rows(itertools.islice(loader(), 25))
    head = all_rows(itertools.islice(first := loader(), 9))
    (second := loader()).load_state_dict(first.state_dict())
    assert head + all_rows(itertools.islice(second, 16)) == whole


def test_memory_does_not_grow_with_the_run(tmp_path):
    batches = iter(
        tfs.StreamLoader(pipeline(random_documents(tmp_path, [99])[0], stop="never", threads=0))
    )
    tracemalloc.start()
    try:
        used = [
            sum(1 for _ in itertools.islice(batches, 400)) and tracemalloc.get_traced_memory()[0]
            for _ in range(3)
        ]
    finally:
        tracemalloc.stop()
    assert used[2] - used[1] < 100_000
