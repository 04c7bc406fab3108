"""`Stream.map` and `Stream.batch`."""

import itertools
import pickle
import threading
from itertools import islice

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

import tfrecord_stream as tfs
from tests.data import ID, batches, ids, mixture, shards, write

FEATURES = {
    "id": "int",
    "tokens": tfs.Feature("int", (None,)),
    "boxes": tfs.Feature("float", (None, 4)),
    "words": tfs.Feature("byte", (None,)),
    "name": "byte",
}


def values_of(n):
    return {
        "id": n,
        "tokens": list(range(n % 4)),
        "boxes": [[float(n)] * 4] * (n % 3),
        "words": [b"w%d" % n] * (n % 2),
        "name": b"n%d" % n,
    }


@pytest.fixture
def stream(tmp_path):
    def stored(row):
        flat = {"tokens": row["tokens"] or int, "boxes": sum(row["boxes"], []) or float}  # noqa: RUF017
        return row | flat | {"words": row["words"] or bytes}

    path = write(tmp_path / "rows", [stored(values_of(n)) for n in range(10)])
    return lambda **options: tfs.TFRecordStream(path, FEATURES, **options)


def plain(value):
    if isinstance(value, dict):
        return {name: plain(each) for name, each in value.items()}
    if isinstance(value, tfs.Ragged | list):
        return list(map(plain, value))
    return value.tolist() if hasattr(value, "tolist") else value


def column(items, name):
    return [row for batch in items for row in plain(batch[name])]


def same(value):
    return value


def chain(stream, kinds):
    for kind in kinds:
        options = {"batched": "batched" in kind, "parallel": "parallel" in kind}
        stream = stream.batch(4) if kind == "batch" else stream.map(same, **options)
    return stream


KINDS = ["row", "batched", "parallel row", "parallel batched"]
CHAINS = [
    (*pair[:at], "batch", *pair[at:])
    for pair in itertools.product(KINDS, repeat=2)
    for at in range(3)
]


@pytest.mark.parametrize("threads", [0, 2])
@pytest.mark.parametrize("last_batch", ["smaller", "drop", "pad"])
def test_no_chain_of_maps_changes_order_values_or_kinds(stream, last_batch, threads):
    options = {"shuffle": True, "last_batch": last_batch, "threads": threads}
    expected = list(stream(batch_size=4, **options))
    for kinds in CHAINS:
        mapped = chain(stream(**options), kinds)
        found = list(mapped)
        assert (plain(found), len(mapped)) == (plain(expected), len(expected)), kinds
        for batch, wanted in zip(found, expected, strict=True):
            assert {k: type(v) for k, v in batch.items()} == {k: type(v) for k, v in wanted.items()}
            assert batch["boxes"].values.shape[1:] == (4,), kinds
            assert batch["boxes"].values.dtype == torch.float32, kinds


@pytest.mark.parametrize("kinds", list(itertools.product(KINDS, repeat=2)), ids=str)
def test_without_batch_the_items_are_records(stream, kinds):
    found = list(chain(stream(), kinds))
    assert plain(found) == list(map(values_of, range(10)))
    assert [type(value) for value in found[1].values()] == [
        type(value) for value in list(stream())[1].values()
    ]


@pytest.mark.parametrize(("workers", "count"), [(0, "auto"), (2, "auto"), (2, False)])
def test_steps_give_the_order_of_the_shorthands(tmp_path, workers, count):
    files, options = mixture(tmp_path, "gzip"), {"shuffle": True, "count": count}
    short = tfs.TFRecordStream(files, ID, batch_size=4, **options)
    long = chain(tfs.TFRecordStream(files, ID, **options), ["parallel row", "batch", "batched"])
    first, second = (batches(tfs.StreamLoader(each, num_workers=workers)) for each in (short, long))
    assert first == second


def test_a_step_leaves_its_stream_alone_and_inherits_its_epoch(stream):
    records = stream(shuffle=True)
    records.set_epoch(3)
    longer = records.map(lambda row: {"id": row["id"] + 100}).batch(4)
    assert (type(longer), len(records), len(longer)) == (tfs.Stream, 10, 3)
    assert ids(longer) == [n + 100 for n in ids(records)]


def test_a_row_function_gets_numpy_and_a_batched_one_tensors(stream):
    seen = []

    def note(value):
        seen.append(value)
        return value

    next(iter(stream(threads=0).map(note).map(note, batched=True).batch(1).map(note)))
    for row in seen[0], seen[2]:
        assert isinstance(row["id"], np.int64) and isinstance(row["tokens"], np.ndarray)
    assert [type(seen[1][name]) for name in ("id", "tokens", "name")] == [
        *(torch.Tensor, tfs.Ragged, list)
    ]


@pytest.mark.parametrize(
    "cut",
    [lambda x: x[:1], lambda x: np.array(x)[:1], lambda x: x[:1].tolist(), torch.from_numpy],
    ids=["slice", "copy", "list", "tensor"],
)
@pytest.mark.parametrize("size", [1, 4])
def test_a_ragged_feature_stays_ragged_however_its_array_was_made(stream, cut, size):
    found = list(stream().map(lambda row: {"boxes": cut(row["boxes"][:1])}).batch(size))
    assert all(isinstance(batch["boxes"], tfs.Ragged) for batch in found)
    assert column(found, "boxes") == [values_of(n)["boxes"][:1] for n in range(10)]


def test_a_new_name_is_dense_unless_it_is_named_ragged(stream):
    def rename(row):
        return {"new": row["tokens"] + 1}

    assert type(next(iter(stream().map(rename).batch(1)))["new"]) is torch.Tensor
    found = list(stream().map(rename, ragged="new").map(same).batch(4))
    assert column(found, "new") == [list(range(1, 1 + n % 4)) for n in range(10)]


@pytest.mark.parametrize("is_batched_first", [False, True])
def test_dense_gives_a_tensor_and_ragged_a_ragged_in_every_position(stream, is_batched_first):
    def run(function, **options):
        if is_batched_first:
            return next(iter(stream().batch(4).map(function, **options)))
        return next(iter(stream().map(function, **options).batch(4)))

    padded = run(lambda row: {"tokens": np.resize(row["tokens"], 2)}, dense=["tokens"])
    assert padded["tokens"].tolist() == [[0, 0], [0, 0], [0, 1], [0, 1]]
    cut = run(
        lambda b: {"tokens": [t.new_ones(2) for t in b["tokens"]]}, batched=True, dense="tokens"
    )
    assert cut["tokens"].tolist() == [[1, 1]] * 4
    listed = run(lambda b: {"new": [[7] * n for n in b["id"].tolist()]}, batched=True, ragged="new")
    assert listed["new"].lengths.tolist() == [0, 1, 2, 3]
    assert listed["new"].values.dtype == torch.int64


def test_a_batched_functions_list_of_rows_keeps_the_kind_of_its_name(stream):
    def first(batch):
        return {"tokens": [row[:1] for row in batch["tokens"]], "all": batch["tokens"]}

    found = list(stream().map(first, batched=True).batch(2))
    assert {type(value) for batch in found for value in batch.values()} == {tfs.Ragged}


def test_unequal_rows_are_refused_with_the_argument_that_allows_them(stream):
    def cut(row):
        return {"short": row["tokens"][:2]}

    for unfit in stream(transform=cut, batch_size=4), stream().map(cut).batch(4):
        with pytest.raises(tfs.ConfigError, match=r"'short'.*map\(\.\.\., ragged='short'\)"):
            list(unfit)
    with pytest.raises(tfs.ConfigError, match=r"'tokens'.*ragged='tokens'"):
        list(stream().map(same, batched=True, dense="tokens").batch(4))


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (same, {"ragged": "tokns"}, "'tokns'.*Correct the name"),
        (same, {"dense": "tokns", "batched": True}, "'tokns'.*Correct the name"),
        (lambda row: {"tokens": 1}, {}, "'tokens'.*dense='tokens'"),
        (lambda b: {"id": b["id"][:1]}, {"batched": True}, "'id' with 1 rows.*filter"),
        (lambda b: {"id": b["id"].sum()}, {"batched": True}, "'id' with a single value"),
        (lambda b: b["id"], {"batched": True}, "returned a Tensor.*after batch"),
        (lambda row: None, {}, "returned None"),
        (lambda b: None, {"batched": True}, "returned None"),
    ],
)
def test_a_result_that_does_not_fit_names_the_step_and_record(stream, function, options, message):
    with pytest.raises(tfs.ConfigError, match=f"step 1, map.*rows, record 0.*{message}") as caught:
        list(stream().map(function, **options).batch(4))
    assert (caught.value.path[-4:], caught.value.record, caught.value.offset) == ("rows", 0, 0)


def test_bad_arguments_are_refused_at_once(stream):
    with pytest.raises(TypeError, match="must be callable"):
        stream().map("tokens")
    with pytest.raises(ValueError, match="both ragged and dense"):
        stream().map(same, ragged="a", dense=["a"])
    with pytest.raises(ValueError, match="size"):
        stream().batch(0)
    with pytest.raises(tfs.ConfigError, match="only map is allowed"):
        stream(batch_size=2).batch(2)
    with pytest.raises(ValueError, match="needs batches"):
        iter(stream(last_batch="pad").map(same))


def draw(row, rng):
    return {**row, f"draw{len(row)}": rng.integers(1 << 62, size=np.shape(row["id"]))}


@pytest.mark.parametrize("batched", [False, True])
def test_rng_is_keyed_on_the_step_epoch_and_position_alone(tmp_path, batched):
    files = shards(tmp_path, [12])

    def loader(parallel=False, workers=0):
        records = tfs.TFRecordStream(files, ID, threads=2)
        for _ in range(2):
            records = records.map(draw, batched=batched, parallel=parallel)
        return tfs.StreamLoader(records.batch(4), num_workers=workers)

    first, head, resumed = loader(), loader(), loader(parallel=True, workers=2)
    epochs = [plain(list(first)) for _ in range(2)]
    drawn = [n for epoch in epochs for name in ("draw1", "draw2") for n in column(epoch, name)]
    assert len(set(drawn)) == 48
    next(iter(head))
    resumed.load_state_dict(head.state_dict())
    assert plain(list(resumed)) == epochs[0][1:]


def test_a_rows_rng_is_that_of_transform(tmp_path):
    files = shards(tmp_path, [6])
    short = tfs.TFRecordStream(files, ID, transform=draw, batch_size=2)
    assert column(short, "draw1") == column(
        tfs.TFRecordStream(files, ID).map(draw).batch(3), "draw1"
    )


@pytest.mark.parametrize("before", [[], ["row"], ["batch"], ["batch", "batched"]], ids=str)
def test_a_parallel_function_runs_on_several_threads_at_once_and_keeps_the_order(tmp_path, before):
    meeting, met = threading.Barrier(2), set()

    def meet(value):
        if threading.current_thread() not in met:
            met.add(threading.current_thread())
            meeting.wait(timeout=20)
        return value

    records = chain(tfs.TFRecordStream(shards(tmp_path, [40]), ID, threads=2), before)
    assert ids(records.map(meet, parallel=True)) == list(range(40))
    assert len(met - {threading.current_thread()}) == 2


def test_other_functions_run_in_order_on_the_iterating_thread_and_never_ahead(tmp_path):
    calls = []

    def note(row):
        calls.append((threading.current_thread(), row["id"]))
        return row

    records = tfs.TFRecordStream(shards(tmp_path, [40]), ID, threads=2)
    assert len(list(islice(records.map(same, parallel=True).map(note).batch(4), 2))) == 2
    assert calls == [(threading.current_thread(), n) for n in range(8)]


@pytest.mark.parametrize("batched", [False, True])
def test_a_function_that_changes_its_input_in_place_reaches_each_row_once(stream, batched):
    def bump(value):
        value["id"] += 100
        tokens = value["tokens"].values if batched else value["tokens"]
        tokens += 100
        return value

    padded = stream(last_batch="pad").batch(4).map(bump, batched=batched)
    endless = stream(stop="never", steps_per_epoch=8).map(bump, batched=batched).batch(4)
    assert max(column(padded, "id")) == max(column(endless, "id")) == 109
    for found in padded, endless:
        assert max(n for row in column(found, "tokens") for n in row) == 102


@pytest.mark.usefixtures("forked")
def test_a_stock_loader_collates_mapped_records_by_their_kinds(stream):
    records = stream().map(lambda row: {"tokens": row["tokens"][:1], "pair": [row["id"], 1]})
    batch = next(iter(DataLoader(records, batch_size=3, num_workers=1)))
    assert plain(batch) == {"tokens": [[], [0], [0]], "pair": [[0, 1], [1, 1], [2, 1]]}


@pytest.mark.filterwarnings("ignore:This epoch repeats")
def test_a_pickled_iterator_keeps_its_steps(stream):
    mapped = stream(shuffle=True).map(draw, parallel=True).batch(4).map(draw, batched=True)
    whole = plain(list(mapped))
    mapped.set_epoch(0)
    next(running := iter(mapped))
    twin = pickle.loads(pickle.dumps(running))
    assert plain(list(twin)) == plain(list(running)) == whole[1:]
