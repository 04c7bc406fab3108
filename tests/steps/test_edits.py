"""An edit in place reaches only its own row."""

from itertools import islice

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

import tfrecord_stream as tfs
from tests.data import ID, shards, write

FEATURES = {
    "x": tfs.Feature("float", (4,)),
    "context": tfs.Feature("float", (2,), default=0.0),
    "tags": tfs.Feature("byte", (1, 1)),
    "words": tfs.Feature("byte", (None, 1), key="tags"),
}
ZEROS, TABLE, TENSOR = np.zeros(2), np.zeros((999, 2)), torch.zeros(999, 2)
CONSTANT = {"x": np.zeros(2), "inner": {"y": np.zeros(2)}, "tags": [b"a"]}


@pytest.fixture
def zeros(tmp_path):
    path = write(tmp_path / "a", [{"x": [0.0] * 4, "tags": b"a"}] * 3)
    return lambda kind=tfs.TFRecordStream, **options: kind(path, FEATURES, **options)


def edit(value):
    """Adds 1 to each float and each string in it."""
    for name, each in list(value.items() if isinstance(value, dict) else enumerate(value)):
        each = each.values if isinstance(each, tfs.Ragged) else each
        if isinstance(each, bytes):
            value[name] = each + b"1"
        elif isinstance(each, dict | list | tuple):
            edit(each)
        elif "float" in str(each.dtype) and each.ndim:
            each += 1
        elif "float" in str(each.dtype):
            value[name] = each + 1
    return value


def seen(value):
    if isinstance(value, dict | list | tuple | tfs.Ragged):
        return set().union(*map(seen, value.values() if isinstance(value, dict) else value))
    if isinstance(value, bytes):
        return {value}
    return set(value.ravel().tolist()) if "float" in str(value.dtype) else set()


def overlapping(row):
    strings = {"tags": row["tags"], "words": row["words"]}
    for start in range(3):
        yield {"x": row["x"][start : start + 2], "context": row["context"], **strings}


def constant_columns(batch):
    size = len(batch["x"])
    return {
        "table": TABLE[:size],
        "tensor": TENSOR[:size],
        "borrowed": torch.from_numpy(TABLE[:size]),
        "spread": torch.zeros(2).expand(size, 2),
        "tags": [[b"a"]] * size,
        "ragged": tfs.Ragged(TENSOR[:size], torch.arange(size + 1)),
    }


SOURCES = {
    "defaults": lambda s: s,
    "views of a record": lambda s: s.flat_map(overlapping),
    "one row thrice": lambda s: s.flat_map(lambda row: [row] * 3),
    "filtered views": lambda s: s.flat_map(overlapping).filter(len),
    "mixed views": lambda s: tfs.mix({"a": s.flat_map(overlapping)}, {"a": 1}, source_key="n"),
    "unroll": lambda s: s.unroll(["x"], {"x": [-1, 0, 1]}),
    "unrolled constants": lambda s: s.map(lambda _: CONSTANT).unroll(["x"], {"x": [0, 1]}),
    "constants": lambda s: s.map(lambda _: {"a": ZEROS, "b": TABLE[0], "c": TENSOR[0]}),
    "a constant row": lambda s: s.map(lambda _: CONSTANT),
    "a constant in a tuple": lambda s: s.map(lambda _: {"pair": (ZEROS, ZEROS)}),
    "two names": lambda s: s.map(lambda row: {"input": row["x"], "target": row["x"]}),
    "constant columns": lambda s: s.map(constant_columns, batched=True),
}


@pytest.mark.parametrize("stop", ["all", "never"])
@pytest.mark.parametrize("source", SOURCES)
def test_a_later_function_or_the_loop_may_edit_what_it_gets(zeros, source, stop):
    rows = SOURCES[source](zeros(stop=stop))
    for items in (
        rows.map(edit),
        rows.map(edit).batch(2),
        rows.map(edit, parallel=True).filter(len),
        rows.flat_map(lambda row: [edit(row)]),
        rows.batch(2).map(edit),
        rows.batch(2).map(edit, batched=True),
        map(edit, rows),
        map(edit, rows.batch(2)),
    ):
        assert seen(list(islice(items, 12))) - {b"a1"} == {1}
    assert seen([ZEROS, TABLE, TENSOR, CONSTANT]) == {0, b"a"}


def test_a_filter_that_edits_its_rows_sees_each_unchanged(zeros):
    kept = zeros().flat_map(overlapping).filter(lambda row: seen(edit(row)) == {1, b"a1"})
    assert len(list(kept)) == 9


@pytest.mark.parametrize("source", ["defaults", "views of a record", "unroll"])
@pytest.mark.parametrize("batched", [False, True])
def test_the_rows_that_pad_a_batch_are_copies(zeros, source, batched):
    padded = SOURCES[source](zeros(last_batch="pad")).batch(20).map(edit, batched=batched)
    assert seen(list(padded)) == {1, b"a1"}


def test_the_constants_of_a_transform_or_of_a_whole_batch_are_safe(zeros):
    for stream in (
        zeros(transform=lambda _: CONSTANT),
        zeros(batch_size=1, batch_transform=constant_columns),
        zeros(batch_size=1, batch_transform=lambda batch: (batch["x"], TENSOR)),
    ):
        assert seen(list(map(edit, stream))) - {b"a1"} == {1}


def test_a_record_that_is_looked_up_twice_is_two_rows(zeros):
    dataset = zeros(tfs.IndexedDataset, transform=edit)
    assert seen(list(DataLoader(dataset, batch_sampler=[[0, 0, 1], [0]]))) == {1, b"a1"}
    assert seen([edit(row) for row in zeros(tfs.IndexedDataset).__getitems__([0, 0])]) == {1, b"a1"}


def test_a_function_that_fills_one_buffer_for_every_row_is_told_to_copy_it(tmp_path):
    def fill(row, keep=lambda array: array):
        buffer[:] = row["id"]
        return {"x": keep(buffer)}

    def count_up(row, keep=lambda array: array):
        own = np.zeros(2)
        for _ in range(3):
            own += 1
            yield {"x": keep(own)}

    records, buffer = tfs.TFRecordStream(shards(tmp_path, [3]), ID), np.zeros(2)
    for rows in records.map(fill), records.flat_map(count_up):
        with pytest.raises(tfs.ConfigError, match=r"step 1, .*changed 'x'.*Return a copy"):
            list(rows.batch(3))
    assert next(iter(records.map(lambda r: fill(r, np.copy)).batch(3)))["x"][:, 0].tolist() == [
        0,
        1,
        2,
    ]
    counted = records.flat_map(lambda row: count_up(row, np.copy))
    assert next(iter(counted.batch(3)))["x"][:, 0].tolist() == [1, 2, 3]


def test_what_only_one_row_holds_is_passed_on_without_a_copy(zeros):
    def address(value):
        places.append(value["x"].data_ptr() if batched else value["x"].ctypes.data)
        return value

    for batched, first in (False, lambda row: {"x": row["x"] + 1}), (True, dict):
        places, stream = [], zeros().batch(3) if batched else zeros()
        for function in first, address, dict, address:
            stream = stream.map(function, batched=batched)
        next(iter(stream))
        assert places[0] == places[1]
