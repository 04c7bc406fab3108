import pickle

import pytest
from torch.utils.data import DataLoader, DistributedSampler, StackDataset, Subset, default_collate

import tfrecord_stream as tfs
from tests.data import ID, flip, ids, shards


def test_records_come_by_number_across_shards(tmp_path, backend):
    dataset = tfs.IndexedDataset(shards(tmp_path, [3, 0, 200, 1]), ID)
    assert (len(dataset), dataset[3], dataset[-1]) == (204, {"id": 3}, {"id": 203})
    assert ids(dataset.__getitems__([203, 0, 7, 7, 8, 150])) == [203, 0, 7, 7, 8, 150]
    assert ids(dataset) == list(range(204))
    with pytest.raises(IndexError, match="no record 204: the dataset has 204"):
        dataset[204]


@pytest.mark.parametrize(("method", "workers"), [("fork", 8), ("spawn", 2)])
def test_workers_read_a_dataset_that_the_parent_has_used(tmp_path, method, workers):
    dataset = tfs.IndexedDataset(shards(tmp_path, [5] * 100), ID)
    assert pickle.loads(pickle.dumps(dataset))[9] == dataset[9]
    loader = DataLoader(
        dataset, 100, shuffle=True, num_workers=workers, multiprocessing_context=method
    )
    found = ids(loader)
    assert found != sorted(found) == list(range(500))


def test_a_distributed_sampler_splits_it(tmp_path):
    dataset = tfs.IndexedDataset(shards(tmp_path, [7, 5]), ID)
    loaders = [
        DataLoader(dataset, 4, sampler=DistributedSampler(dataset, 2, rank)) for rank in (0, 1)
    ]
    assert sorted(ids(loaders[0]) + ids(loaders[1])) == list(range(12))


def test_transforms_and_subclasses_apply_to_batched_reads(tmp_path):
    class Negated(tfs.IndexedDataset):
        def __getitem__(self, index):
            return -super().__getitem__(index)

    dataset = Negated(shards(tmp_path, [3]), ID, transform=lambda record: record["id"] * 2)
    assert next(iter(DataLoader(dataset, 3))).tolist() == [0, -2, -4]


@pytest.mark.usefixtures("forked")
@pytest.mark.parametrize(("size", "workers"), [(1, 0), (2, 0), (2, 1)])
def test_it_can_be_stacked_with_another_dataset(tmp_path, size, workers):
    both = StackDataset(tfs.IndexedDataset(shards(tmp_path, [3]), ID), range(10, 13))
    records, others = zip(*DataLoader(both, size, num_workers=workers), strict=True)
    assert ids(records) == [0, 1, 2]
    assert [n for batch in others for n in batch.tolist()] == [10, 11, 12]


def test_compressed_and_plain_files_give_their_records_by_number(tmp_path):
    files = shards(tmp_path, [3, 0, 40], "gzip") + shards(tmp_path, [5], name="plain", first=43)
    numbers = [47, 2, 30, 2, 43, 0, 42]
    assert [row["id"] for row in tfs.IndexedDataset(files, ID).__getitems__(numbers)] == numbers


def test_damage_is_found_in_the_record_that_has_it(tmp_path):
    files = shards(tmp_path, [3])
    flip(files[0], -6)
    dataset = tfs.IndexedDataset(files, ID)
    assert dataset[1] == {"id": 1}
    with pytest.raises(
        tfs.CorruptRecordError, match=r"part-00000, record 2 .* Copy the file again\.$"
    ):
        dataset[2]


@pytest.mark.usefixtures("forked")
@pytest.mark.parametrize("workers", [0, 1])
def test_a_collate_function_of_the_users_sees_and_changes_real_records(tmp_path, workers):
    def collate(records):
        records[0]["id"] += 100
        records.sort(key=lambda record: -record["id"])
        return default_collate(records)

    dataset = tfs.IndexedDataset(shards(tmp_path, [3]), ID)
    assert ids(DataLoader(dataset, 3, num_workers=workers, collate_fn=collate)) == [100, 2, 1]
    (records,) = DataLoader(dataset, 3, num_workers=workers, collate_fn=lambda same: same)
    assert records == [{"id": 0}, {"id": 1}, {"id": 2}]
    assert ids(DataLoader(Subset(dataset, [2, 0]), 3, num_workers=workers)) == [2, 0]
