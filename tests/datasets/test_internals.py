"""What rests on other libraries' private names, and on DataLoader's parameters."""

import inspect
import multiprocessing

import pytest
import torch
from torch.utils.data import DataLoader

import tfrecord_stream as tfs
from tests.data import ID, ids, shards
from tests.processes import python


def start_worker(worker):
    pass


FORWARDED = {
    "num_workers": 1,
    "pin_memory": True,
    "timeout": 99,
    "worker_init_fn": start_worker,
    "multiprocessing_context": multiprocessing.get_context("fork"),
    "generator": torch.Generator(),
    "prefetch_factor": 5,
    "persistent_workers": True,
    "pin_memory_device": "cpu",
}
REFUSED = {
    "dataset": [],
    "batch_size": 2,
    "shuffle": True,
    "sampler": [0],
    "batch_sampler": [[0]],
    "drop_last": True,
    "in_order": False,
}


@pytest.mark.filterwarnings("ignore:.*pin_memory")
@pytest.mark.parametrize("name", inspect.signature(DataLoader).parameters)
def test_every_parameter_of_dataloader_is_forwarded_or_refused(tmp_path, name):
    stream = tfs.TFRecordStream(shards(tmp_path, [3]), ID)
    if name in REFUSED:
        with pytest.raises(ValueError, match=name):
            tfs.StreamLoader(stream, **{name: REFUSED[name]})
    elif name == "collate_fn":
        assert list(tfs.StreamLoader(stream, num_workers=1, collate_fn=list)) == [["id"]] * 3
    else:
        loader = tfs.StreamLoader(stream, **{"num_workers": 1, name: FORWARDED[name]})
        assert ids(loader) == [0, 1, 2]
        assert getattr(loader._workers, name) == FORWARDED[name]


def test_without_torchs_table_of_collate_functions_it_warns_and_still_reads(tmp_path):
    source = """
        import sys, torch, tfrecord_stream as tfs
        from torch.utils.data import DataLoader
        private = sys.modules["torch.utils.data._utils.collate"]
        sys.modules[private.__name__] = type(private)("hidden")
        stream = tfs.TFRecordStream(sys.argv[1], {"id": tfs.Feature("int", (None,))}, batch_size=3)
        print(next(iter(stream))["id"].values.tolist())
        indexed = tfs.IndexedDataset(sys.argv[1], {"id": "int"})
        print(next(iter(DataLoader(indexed, 3)))["id"].tolist())
    """
    result = python(source, *shards(tmp_path, [3]))
    assert result.stdout.splitlines() == ["[0, 1, 2]"] * 2
    assert "no default_collate_fn_map" in result.stderr


@pytest.mark.parametrize("name", ["IterableDatasetShard", "DataLoaderDispatcher"])
def test_without_accelerates_wrappers_it_warns_and_still_reads(tmp_path, monkeypatch, name):
    monkeypatch.delattr(f"accelerate.data_loader.{name}")
    with pytest.warns(RuntimeWarning, match="release of Accelerate"):
        assert ids(tfs.TFRecordStream(shards(tmp_path, [4]), ID, rank=1, world_size=2)) == [1, 3]
