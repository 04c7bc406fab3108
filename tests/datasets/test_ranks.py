"""Ranks that are simulated in one process. tests/frameworks runs real ones."""

import multiprocessing
import random
import warnings
from itertools import chain, islice

import pytest
from torch.utils.data import DataLoader

import tfrecord_stream as tfs
from tests.data import ID, batches, ids, mixture, shards


def on_ranks(files, ranks, **options):
    return [
        tfs.TFRecordStream(files, ID, rank=n, world_size=ranks, **options) for n in range(ranks)
    ]


@pytest.mark.parametrize("seed", range(40))
def test_ranks_and_workers_share_each_record_once_in_len_steps(tmp_path, seed):
    rng = random.Random(seed)
    counts = [rng.choice([0, 1, 7, 40]) for _ in range(rng.randint(1, 5))] + [5]
    paths = shards(tmp_path, counts, rng.choice(["none", "gzip"]))
    files = {path: rng.choice([1, 9]) for path in paths} if seed % 2 else paths
    options = {"batch_size": rng.randint(2, 6), "lanes": rng.choice([None, 1, 6])}
    streams = on_ranks(files, rng.randint(2, 5), shuffle=rng.random() < 0.7, **options)
    workers = rng.choice([0, 0, 2, 3])
    found = [batches(DataLoader(each, batch_size=None, num_workers=workers)) for each in streams]
    assert {len(each) for each in found} == {len(stream) for stream in streams} == {len(found[0])}
    assert sorted(chain(*chain(*found))) == list(range(sum(counts)))


def test_fixed_lanes_give_one_global_order_on_any_number_of_ranks(tmp_path):
    files, orders = mixture(tmp_path), set()
    for ranks in (1, 2, 3, 4):
        found = map(batches, on_ranks(files, ranks, batch_size=4, shuffle=True, lanes=4))
        orders.add(tuple(n for step in zip(*found, strict=True) for n in chain(*step)))
    assert len(orders) == 1


@pytest.mark.parametrize(
    ("records", "batch_size", "expected"),
    [(2, 4, [[0], [1], [0]]), (4, None, [[0, 3], [1, 0], [2, 1]])],
)
def test_records_repeat_with_a_warning_only_where_nothing_else_works(
    tmp_path, records, batch_size, expected
):
    with pytest.warns(UserWarning, match=r'repeats . of the records.*last_batch="pad"'):
        assert (
            list(map(ids, on_ranks(shards(tmp_path, [records]), 3, batch_size=batch_size)))
            == expected
        )


@pytest.mark.parametrize("compression", ["none", "gzip"])
@pytest.mark.parametrize("records", [1, 7, 13])
def test_pad_never_repeats_a_valid_record(tmp_path, records, compression):
    files = shards(tmp_path, [records], compression)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        found = list(map(list, on_ranks(files, 3, batch_size=2, last_batch="pad")))
    assert {len(each) for each in found} == {-(-records // 6)}
    assert {len(batch["id"]) for batch in chain(*found)} == {2}
    valid = [n for batch in chain(*found) for n in batch["id"][batch[tfs.VALID]].tolist()]
    assert sorted(valid) == list(range(records))


def test_drop_gives_only_full_steps(tmp_path):
    found = map(batches, on_ranks(shards(tmp_path, [11]), 2, batch_size=2, last_batch="drop"))
    assert list(found) == [[[0, 1], [4, 5]], [[2, 3], [6, 7]]]


def test_without_counts_several_ranks_need_an_endless_stream(tmp_path):
    files = shards(tmp_path, [20, 20], "gzip")
    with pytest.raises(ValueError, match=r'tfrecord-stream index.*count=True.*stop="never"'):
        iter(on_ranks(files, 2, count=False)[0])
    endless = on_ranks(files, 2, count=False, stop="never", shuffle=True)
    assert sorted(n for each in endless for n in ids(islice(each, 20))) == list(range(40))


def test_the_launchers_environment_is_read_late_and_can_be_overridden(tmp_path, monkeypatch):
    files = shards(tmp_path, [4])
    detected, whole = (
        tfs.TFRecordStream(files, ID),
        tfs.TFRecordStream(files, ID, rank=0, world_size=1),
    )
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert (len(detected), ids(detected), ids(whole)) == (2, [1, 3], [0, 1, 2, 3])


def test_ranks_forked_from_one_parent_keep_their_own_epochs(tmp_path):
    stream = tfs.TFRecordStream(shards(tmp_path, [30]), ID, shuffle=True)
    before = ids(islice(stream, 29))
    stream.set_epoch(0)
    child = multiprocessing.get_context("fork").Process(target=stream.set_epoch, args=[5])
    child.start()
    child.join()
    assert (child.exitcode, ids(islice(stream, 29))) == (0, before)
