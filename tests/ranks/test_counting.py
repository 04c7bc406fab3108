"""The ranks of a process group share the dry run, and none waits for another."""

import time
from itertools import islice

import pytest
import torch.distributed as dist
from torch.utils.data import DataLoader

import tfrecord_stream as tfs
from tests.data import ID, ids, shards
from tests.ranks.group import Counted, launch, main
from tests.steps.documents import FEATURES, all_tokens, random_documents
from tfrecord_stream._core.tuning import tuned

pytestmark = pytest.mark.timeout(300)
RANKS, RECORDS = 4, 4000
KEPT = [n for n in range(RECORDS) if n % 5]


class Slow(Counted):
    """It takes no CPU, so that the ranks keep pace on any number of cores."""

    def __call__(self, batch):
        time.sleep(len(batch["id"]) / 500)
        return super().__call__(batch)


def filtered(folder, keep, features=ID, name="ids", **options):
    records = tfs.TFRecordStream(
        folder / name, features, shuffle=True, shuffle_buffer=50, **options
    )
    return records.filter(keep, batched=True)


def of_split(split):
    return lambda batch: (batch["id"] % 4 == 0) == (split == "validation")


def job(folder):
    rank, found = dist.get_rank(), {}
    loaders = {
        "StreamLoader": lambda stream: tfs.StreamLoader(stream, num_workers=2),
        "stock": DataLoader,
        "stock workers": lambda stream: DataLoader(stream, num_workers=2),
    }
    for name, make in loaders.items():
        loader = make(filtered(folder, keep := Slow()).batch(10))
        dist.barrier()
        found[name] = ids(loader), keep.calls

    rows = filtered(folder, keep := Slow(), FEATURES, "documents")
    dist.barrier()
    batches = list(rows.batch_by_length("tokens", max_tokens=60))
    found["by length"] = all_tokens(batches), keep.calls, len(batches)

    # The others are in a barrier meanwhile, where waiting for their notes would hang.
    loader = tfs.StreamLoader(filtered(folder, keep := Counted()).batch(10))
    alone = len(loader) if not rank else None
    dist.barrier()
    found["rank 0 first"] = alone, len(loader), keep.calls

    splits = ["train", "validation"][:: 1 if rank % 2 else -1]
    streams = {split: filtered(folder, of_split(split)).batch(10) for split in splits}
    found["splits"] = [ids(streams[split]) for split in sorted(splits)]

    size = sum(path.stat().st_size for path in (folder / "ids").glob("part-*"))
    for name, limit in ("within the limit", size // RANKS + 1), ("beyond it", size // RANKS - 1):
        with tuned(dry_run_bytes=limit):
            stream = filtered(folder, Counted()).batch(10)
        try:
            found[name] = len(stream), len(list(islice(stream, 2)))
        except TypeError as error:
            found[name] = str(error)
    return found


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("counting")
    shards(folder / "ids", [RECORDS // 8] * 8)
    return folder


@pytest.fixture(scope="module")
def documents(folder):
    return random_documents(folder / "documents", [RECORDS])[1]


@pytest.fixture(scope="module")
def results(folder, documents):
    return launch(RANKS, __name__, folder, timeout=280)


@pytest.mark.parametrize("name", ["StreamLoader", "stock", "stock workers"])
def test_an_epoch_costs_about_twice_its_reading(results, name):
    seen, calls = zip(*(rank[name] for rank in results), strict=True)
    assert sorted(n for each in seen for n in each) == KEPT
    assert 2 * RECORDS <= sum(calls) < 3 * RECORDS


def test_so_do_batches_by_length(results, documents):
    seen, calls, steps = zip(*(rank["by length"] for rank in results), strict=True)
    assert sorted(n for each in seen for n in each) == sorted(n for k in KEPT for n in documents[k])
    assert sum(calls) < 3 * RECORDS and len(set(steps)) == 1


def test_a_rank_that_comes_alone_counts_all_the_lanes_and_the_others_profit(results):
    first, *others = (rank["rank 0 first"] for rank in results)
    assert first == [80, 80, RECORDS]
    assert others == [[None, 80, 0]] * 3


def test_streams_that_differ_only_in_their_filter_keep_their_own_counts(results):
    train, validation = (sorted(n for rank in results for n in rank["splits"][k]) for k in (0, 1))
    assert (train, validation) == ([n for n in range(RECORDS) if n % 4], [*range(0, RECORDS, 4)])


def test_the_limit_of_an_automatic_count_grows_with_the_ranks(results):
    for rank in results:
        assert rank["within the limit"] == [80, 2]
        assert 'more than count="auto" allows' in rank["beyond it"]


if __name__ == "__main__":
    main(job)
