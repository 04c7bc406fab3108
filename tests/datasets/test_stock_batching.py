"""A DataLoader's own batching of single rows, which takes them from their columns if it can.

A `collate_fn` of the user's sees real records, so it gives the batches to compare with.
"""

import itertools
import warnings

import numpy as np
import pytest
import torch
from torch.utils.data import ChainDataset, DataLoader, IterableDataset, default_collate
from torchdata.stateful_dataloader import StatefulDataLoader

import tfrecord_stream as tfs
from tests import data

ROWS = 150
FEATURES = {
    "id": "int",
    "odd": tfs.Feature("int", dtype="bool"),
    "name": "byte",
    "pair": tfs.Feature("byte", (2,)),
    "tokens": tfs.Feature("int", (None,)),
    "words": tfs.Feature("byte", (None,)),
    "planes": tfs.Feature("int", (2, None)),
    "steps": tfs.Feature("float", sequence=True),
}
FLAT = {name: FEATURES[name] for name in ("id", "name", "tokens")}


def record(n):
    features = {"id": n, "odd": n % 2, "name": b"%d" % n, "pair": [b"a", b"%d" % n]}
    features |= {"tokens": [n] * (n % 5) or int, "words": [b"w"] * (n % 3) or bytes}
    return data.example(
        {**features, "planes": [n] * (n % 3 * 2) or int}, {"steps": [0.5] * (n % 4)}
    )


@pytest.fixture
def files(tmp_path, tune):
    tune(task_records=40)  # Batches then span the parts that are parsed together.
    return [data.write(tmp_path / f"{n}", map(record, range(n, ROWS, 3))) for n in range(3)]


def through_records(rows):
    return default_collate(rows)


def shown(value):
    if isinstance(value, torch.Tensor):
        return value.dtype, value.shape, value.tolist()
    if isinstance(value, tfs.Ragged):
        return "Ragged", shown(value.values), shown(value.offsets)
    if isinstance(value, dict):
        return [(name, shown(each)) for name, each in value.items()]
    return list(map(shown, value)) if isinstance(value, list) else value


def both_ways(make, **options):
    return [
        shown(list(DataLoader(make(), 16, collate_fn=collate, **options)))
        for collate in (None, through_records)
    ]


def is_kept(batch):
    return batch["id"] % 3 > 0


def with_objects(batch):
    return {"id": batch["id"], "numbers": batch["id"].tolist(), "inner": {"id": batch["id"]}}


STREAMS = {
    "plain": lambda rows: rows(FEATURES),
    "filtered": lambda rows: rows(FEATURES).filter(is_kept, batched=True),
    "packed": lambda rows: rows(FLAT).pack("tokens", 8),
    "unrolled": lambda rows: rows(FEATURES).unroll("steps", {"steps": [-1, 0]}),
    "mixed": lambda rows: tfs.mix({"a": rows(FLAT), "b": rows(FLAT)}, {"a": 1, "b": 1}),
    "objects": lambda rows: (
        rows(FLAT).map(with_objects, batched=True).filter(is_kept, batched=True)
    ),
}


@pytest.mark.parametrize(("kind", "workers"), [*((kind, 0) for kind in STREAMS), ("plain", 2)])
def test_the_batches_are_those_of_the_records(files, backend, kind, workers):
    def rows(features):
        return tfs.TFRecordStream(files, features, shuffle=True)

    found, expected = both_ways(lambda: STREAMS[kind](rows), num_workers=workers)
    assert len(found) > 2 and found == expected


def test_an_indexed_dataset_gives_them_too(files, backend):
    found, expected = both_ways(lambda: tfs.IndexedDataset(files, FEATURES))
    assert found == expected


def test_features_that_a_function_made_of_one_tensor_stay_apart(files):
    def twice(batch):
        return {"id": batch["id"], "again": batch["id"]}

    rows = tfs.TFRecordStream(files, FLAT).filter(is_kept, batched=True).map(twice, batched=True)
    for batch in DataLoader(rows, 16):
        batch["again"] += 1
        assert (batch["again"] == batch["id"] + 1).all()


@pytest.mark.parametrize("is_filtered", [False, True])
def test_bad_records_are_skipped_and_reported_once(files, is_filtered):
    data.flip(files[1], -9)

    def make():
        rows = tfs.TFRecordStream(files, FEATURES, on_error="skip")
        return rows.filter(is_kept, batched=True) if is_filtered else rows

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        found, expected = both_ways(make)
    assert found == expected and sum("Skipped" in str(each.message) for each in caught) == 2


class Dicts(IterableDataset):
    def __iter__(self):
        return ({"id": np.int64(-1), "name": b"other"} for _ in range(5))


def test_a_batch_may_span_other_datasets(files):
    def make():
        def rows():
            return tfs.TFRecordStream(files, {"id": "int", "name": "byte"})

        return ChainDataset([Dicts(), rows(), rows(), Dicts()])

    found, expected = both_ways(make)
    assert found == expected


def test_streams_with_other_features_in_one_batch_are_refused(files):
    chain = ChainDataset([tfs.TFRecordStream(files, each) for each in (data.ID, FLAT)])
    with pytest.raises(tfs.TFRecordError, match="name"):
        list(DataLoader(chain, 16))


@pytest.mark.parametrize("kind", ["plain", "filtered"])
@pytest.mark.filterwarnings("ignore")
def test_a_stateful_loader_resumes_after_every_batch(files, kind):
    def loader():
        stream = STREAMS[kind](lambda features: tfs.TFRecordStream(files, features, shuffle=True))
        return StatefulDataLoader(stream, 16)

    expected, first = data.batches(loader()), loader()
    for step, _ in enumerate(itertools.islice(first, len(expected) - 1), 1):
        (second := loader()).load_state_dict(first.state_dict())
        assert data.batches(second) == expected[step:]
