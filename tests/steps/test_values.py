"""What each step makes, against plain lists."""

import itertools

import numpy as np
import pytest
import torch

import tfrecord_stream as tfs
from tests.data import write
from tests.steps.documents import FEATURES, all_rows, all_tokens, random_documents, write_documents
from tfrecord_stream._codec import _native, portable


def documents(folder, lengths, **options):
    return tfs.TFRecordStream(write_documents(folder, [lengths])[0], FEATURES, **options)


def listed(stream):
    return [{name: value.tolist() for name, value in row.items()} for row in stream]


@pytest.mark.parametrize("before", [None, "rows", "batches"])
def test_split_packing_joins_cuts_and_numbers_the_segments(tmp_path, backend, before):
    stream = documents(tmp_path, [2, 0, 5, 1])
    stream = stream.map(dict, batched=before == "batches") if before else stream
    assert listed(stream.pack("tokens", 5, separator=7, pad=-1)) == [
        {
            "tokens": [1, 2, 7, 7, 2001],
            "position_ids": [0, 1, 2, 0, 0],
            "segment_ids": [1, 1, 1, 2, 3],
        },
        {
            "tokens": [2002, 2003, 2004, 2005, 7],
            "position_ids": [0, 1, 2, 3, 4],
            "segment_ids": [1] * 5,
        },
        {
            "tokens": [3001, 7, -1, -1, -1],
            "position_ids": [0, 1, 0, 0, 0],
            "segment_ids": [1, 1, 0, 0, 0],
        },
    ]


def test_best_fit_keeps_records_whole_and_fills_the_rows(tmp_path, backend):
    rows = listed(documents(tmp_path, [1, 3, 2, 4]).pack("tokens", 5, split=False))
    assert [row["tokens"] for row in rows] == [
        [1, 3001, 3002, 3003, 3004],
        [1001, 1002, 1003, 2001, 2002],
    ]
    assert [row["position_ids"] for row in rows] == [[0, 0, 1, 2, 3], [0, 1, 2, 0, 1]]


def test_truncating_leaves_room_for_the_separator(tmp_path):
    packed = documents(tmp_path, [9]).pack(
        "tokens", 4, split=False, too_long="truncate", separator=7
    )
    assert all_rows(packed) == [(1, 2, 3, 7)]


def test_the_first_advice_for_a_record_that_is_too_long_loses_nothing(tmp_path):
    stream = documents(tmp_path, [6])
    with pytest.raises(tfs.FeatureError, match=r"\. Pass split=True or a greater length, or"):
        list(stream.pack("tokens", 3, split=False))
    assert all_rows(stream.pack("tokens", 3)) == [(1, 2, 3), (4, 5, 6)]
    assert all_rows(stream.pack("tokens", 6, split=False)) == [(1, 2, 3, 4, 5, 6)]


def test_several_features_keep_their_types_and_their_own_fills(tmp_path, backend):
    path = write(tmp_path / "a", [{"x": [1, 2], "w": [0.5] * 4}, {"x": [3], "w": [0.25] * 2}])
    features = {
        "x": tfs.Feature("int", (None,), dtype="int16"),
        "w": tfs.Feature("float", (None, 2)),
    }
    (batch,) = tfs.TFRecordStream(path, features).pack(["x", "w"], 4, pad={"x": -100}).batch(2)
    assert (batch["x"].dtype, batch["x"].tolist()) == (torch.int16, [[1, 2, 3, -100]])
    assert batch["w"].tolist() == [[[0.5] * 2, [0.5] * 2, [0.25] * 2, [0, 0]]]


@pytest.mark.parametrize("shuffle", [False, True])
def test_batches_by_length_keep_both_limits_and_waste_little(tmp_path, shuffle):
    paths, tokens = random_documents(tmp_path, [300, 500], longest=60)
    stream = tfs.TFRecordStream(paths, FEATURES, shuffle=shuffle)
    batches = list(stream.batch_by_length("tokens", max_tokens=240, max_rows=16))
    lengths = [batch["tokens"].lengths for batch in batches]
    assert max(len(each) for each in lengths) == 16
    assert max(room := [len(each) * int(each.max()) for each in lengths]) == 240
    assert all_tokens(batches) == sorted(itertools.chain(*tokens.values()))
    assert sum(map(len, tokens.values())) > 0.95 * sum(room)
    longest = [int(each.max()) for each in lengths]
    assert longest not in (sorted(longest), sorted(longest, reverse=True))


def single_tokens(row):
    return ({"id": row["id"], "token": token} for token in row["tokens"])


def test_the_rows_that_a_step_makes_are_shuffled_only_in_a_shuffled_stream(tmp_path):
    def owners(**options):
        return [
            int(r["id"]) for r in documents(tmp_path, [20] * 9, **options).flat_map(single_tokens)
        ]

    assert owners() == sorted(owners(shuffle=True)) == [n // 20 for n in range(180)]
    assert len(list(itertools.groupby(owners(shuffle=True)))) > 120


def test_flat_map_takes_the_kinds_of_new_names(tmp_path):
    def prefixes(row):
        return [{"prefix": row["tokens"][:n], "pair": [n, n]} for n in (1, 2)]

    (batch,) = documents(tmp_path, [3]).flat_map(prefixes, ragged="prefix").batch(2)
    assert batch["prefix"].lengths.tolist() == [1, 2]
    assert batch["pair"].tolist() == [[1, 1], [2, 2]]


@pytest.mark.parametrize("batched", [False, True])
def test_a_random_filter_repeats_in_an_epoch_and_differs_between_epochs(tmp_path, batched):
    def half(rows, rng):
        return rng.random(np.shape(rows["id"])) < 0.5

    def kept(epoch, threads):
        stream = documents(tmp_path, [1] * 200, threads=threads).filter(half, batched=batched)
        stream.set_epoch(epoch)
        length, rows = len(stream), all_rows(stream)
        assert length == len(rows)
        return rows

    assert kept(0, 0) == kept(0, 3) != kept(1, 0)
    assert 60 < len(kept(0, 0)) < 140


def test_maps_and_the_batch_size_leave_the_order_alone(tmp_path):
    stream = documents(tmp_path, list(range(1, 60)), shuffle=True, shuffle_buffer=16)
    plain = all_rows(stream.pack("tokens", 32))
    assert all_rows(stream.map(dict).pack("tokens", 32).map(dict, batched=True).batch(3)) == plain


def test_a_later_map_runs_only_on_the_next_batch(tmp_path):
    calls = []
    stream = documents(tmp_path, [4] * 500).filter(len).map(lambda row: calls.append(1) or row)
    next(iter(stream.batch(5)))
    assert len(calls) == 5


@pytest.mark.parametrize("seed", range(20))
def test_the_native_packing_equals_its_portable_twin(seed):
    rng = np.random.default_rng(seed)
    capacity = int(rng.choice([1, 7, 64, 5000]))
    lengths = rng.integers(1, capacity + 1, rng.choice([0, 1, 300]))
    bins = _native.best_fit(lengths, capacity)
    assert bins.tolist() == portable.best_fit(lengths, capacity).tolist()
    assert np.bincount(bins, lengths).max(initial=0) <= capacity
    buffers = [rng.bytes(50), np.frombuffer(rng.bytes(50), np.uint8)]
    spans = rng.integers(0, [2, 26, 26], (len(lengths), 3))
    assert bytes(_native.concatenate(buffers, spans)) == bytes(portable.concatenate(buffers, spans))
    sizes = rng.integers(1, 5, 60)
    segments = np.column_stack(
        [spans_of := rng.integers(0, [2, 8], (60, 2)), sizes - spans_of[:, 0], sizes]
    )
    arguments = (
        buffers,
        segments,
        np.arange(0, 61, 3),
        rng.integers(0, 20, 9),
        12,
        b"sep!pad!",
        seed % 2 > 0,
    )
    assert list(map(list, _native.pack(*arguments))) == list(map(list, portable.pack(*arguments)))
