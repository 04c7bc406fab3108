"""What functions return is batched whole, or the error names the step and the feature."""

import collections

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, Subset

import tfrecord_stream as tfs
from tests.data import ID, shards
from tfrecord_stream.compat.torch import TFRecordDataset

pytestmark = pytest.mark.usefixtures("forked")
Pair = collections.namedtuple("Pair", ["x", "n"])


@pytest.fixture
def records(tmp_path):
    files = {size: shards(tmp_path / str(size), [size]) for size in (4, 200)}
    return lambda size=4, **options: tfs.TFRecordStream(files[size], ID, **options)


def base(row):
    return {"id": row["id"], "steps": np.arange(2), "inner": {"a": 1}}


WAYS = {
    "map": lambda s, f: s.map(f).batch(4),
    "flat_map": lambda s, f: s.flat_map(lambda row: [f(row)]).batch(4),
    "filter": lambda s, f: s.map(f).filter(len).batch(4),
    "batched map": lambda s, f: s.map(f).map(dict, batched=True).batch(4),
    "after batch": lambda s, f: s.batch(4).map(f),
    "unroll": lambda s, f: s.map(f).unroll("steps").batch(8),
    "by length": lambda s, f: s.map(f).batch_by_length("steps", max_tokens=8),
    "mix": lambda s, f: tfs.mix({"a": s.map(f)}, {"a": 1}).batch(4),
    "worker": lambda s, f: tfs.StreamLoader(s.map(f).batch(4), num_workers=1),
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("lacking", [0, 2])
@pytest.mark.parametrize("key", ["weight", "inner/weight"])
def test_a_key_that_only_some_rows_get_is_never_dropped(records, way, lacking, key):
    def weigh(row, neutral=None):
        row = base(row)
        if weight := neutral if row["id"] == lacking else 2.0:
            (row["inner"] if "/" in key else row)["weight"] = weight
        return row

    message = rf"step \d, (flat_)?map.*part-00000, record {lacking} .*'{key}' is missing.*neutral"
    with pytest.raises(tfs.ConfigError, match=message):
        list(WAYS[way](records(), weigh))
    (batch,) = WAYS[way](records(), lambda row: weigh(row, 1.0))
    weights = (batch["inner"] if "/" in key else batch)["weight"].tolist()
    assert weights == [1 if n == lacking else 2 for n in batch["id"].tolist()]


DATASETS = {
    "stream": lambda path, fn: tfs.TFRecordStream(path, ID, transform=fn),
    "indexed": lambda path, fn: tfs.IndexedDataset(path, ID, transform=fn),
    "subset": lambda path, fn: Subset(tfs.IndexedDataset(path, ID, transform=fn), range(4)),
    "compat": lambda path, fn: TFRecordDataset(path, None, ID, transform=fn),
}


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("wrap", [dict, collections.OrderedDict, lambda row: (row, 1)])
@pytest.mark.parametrize("kind", DATASETS)
def test_a_stock_loader_drops_no_key_either(tmp_path, backend, workers, wrap, kind):
    (path,) = shards(tmp_path, [4])
    rows = DATASETS[kind](path, lambda row: wrap({**row, "weight": 2.0} if row["id"] else row))
    with pytest.raises(tfs.ConfigError, match=r"row 0 of a DataLoader's batch: '(0/)?weight'"):
        list(DataLoader(rows, batch_size=4, num_workers=workers))


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize(
    ("late", "message"),
    [
        (lambda n: {"x": np.ones((n, 2)), "weight": np.ones(n)}, "'weight' is missing"),
        (lambda n: {"x": np.ones((n, 3))}, "'x' has the shape.*ragged='x'"),
        (lambda n: {"x": [b"a"] * n}, "'x' has the type"),
    ],
)
def test_the_pieces_of_a_batched_map_must_agree(records, shuffle, late, message):
    def pieces(batch):
        calls.append(size := len(batch["id"]))
        return late(size) if len(calls) > 1 else {"x": np.ones((size, 2))}

    calls = []
    rows = records(200, shuffle=shuffle, count=False).map(pieces, batched=True).filter(len)
    with pytest.raises(tfs.ConfigError, match=rf"step 1, map\(pieces\), on .*record \d.*{message}"):
        list(rows.batch(200))


def test_pieces_that_are_padded_to_different_lengths_can_be_ragged(records):
    def pad(batch):
        lengths.extend([length := 1 + int(batch["id"][0])] * len(batch["id"]))
        return {"x": torch.ones(len(batch["id"]), length)}

    lengths = []
    stream = records(200, count=False).map(pad, batched=True, ragged="x").filter(len)
    (batch,) = stream.batch(200)
    assert batch["x"].lengths.tolist() == lengths
    assert len(set(lengths)) > 1


def read_only(array):
    return np.frombuffer(array.tobytes(), array.dtype).reshape(array.shape)


def field(array):
    table = np.zeros(array.shape, [("flag", "u1"), ("value", array.dtype)])
    table["value"] = array
    return table["value"]


VIEWS = {
    "flipped": lambda a: a[..., ::-1],
    "flipped single": lambda a: a[..., :1][..., ::-1],
    "turned": lambda a: np.rot90(a, axes=(-2, -1)),
    "broadcast": lambda a: np.broadcast_to(a[..., :1], a.shape),
    "windows": lambda a: np.lib.stride_tricks.sliding_window_view(a, 2, axis=-1),
    "read-only": read_only,
    "big-endian": lambda a: a.astype(">i4"),
    "field": field,
}


def grid(ids):
    return np.add.outer(np.asarray(ids), np.arange(6).reshape(2, 3))


def views(row):
    return {name: view(grid(row["id"])) for name, view in VIEWS.items()}


@pytest.mark.filterwarnings("error:.*not writable")
@pytest.mark.parametrize("workers", [0, 1])
def test_any_view_that_a_function_returns_can_be_batched(records, backend, workers):
    def load(stream):
        return tfs.StreamLoader(stream, num_workers=workers)

    stream, names = records(), list(VIEWS)
    for loader in (
        load(stream.map(views).batch(4)),
        load(stream.map(views, ragged=names).batch(4)),
        load(stream.flat_map(lambda row: [views(row)]).batch(4)),
        load(stream.map(views, batched=True).batch(4)),
        load(stream.map(views, batched=True).filter(len).batch(4)),
        load(stream.batch(4).map(views, batched=True, dense=names)),
        load(records(transform=views, batch_size=4)),
        DataLoader(stream.batch(4).map(views, batched=True), None, num_workers=workers),
        DataLoader(stream.map(views), 4, num_workers=workers),
    ):
        (batch,) = loader
        for name, wanted in views({"id": range(4)}).items():
            assert [row.tolist() for row in batch[name]] == wanted.tolist(), name


@pytest.mark.parametrize("name", VIEWS)
def test_any_view_can_be_packed_unrolled_or_part_of_a_tuple(records, name):
    wanted = VIEWS[name](grid(range(4)))
    rows, steps = records().map(views), np.concatenate(wanted).tolist()
    assert next(iter(rows.pack(name, len(steps)).batch(1)))[name].tolist() == [steps]
    assert next(iter(rows.unroll([name]).batch(99)))[name].tolist() == steps
    pairs = records().map(lambda row: Pair(views(row)[name], row["id"]))
    for (batch,) in pairs.batch(4), DataLoader(pairs, 4):
        assert (batch.x.tolist(), batch.n.tolist()) == (wanted.tolist(), [0, 1, 2, 3])


@pytest.mark.parametrize(
    ("first", "other", "message"),
    [
        (None, None, "it is None"),
        (1.0, None, "it is None, and a number"),
        (1, b"a", "it is b'a', and a number"),
        (1, 1 << 70, "no one dtype"),
        (object(), object(), "cannot be batched"),
        (np.array(["a"]), np.array(["b"]), "cannot hold <U1"),
        (np.ones(2), np.ma.masked_array([1, 2], [0, 1]), "masked values"),
        (np.ones(2), 1.0, "has the shape"),
        (np.ones((2, 2)), np.ones((3, 3)), "padding or resizing"),
        (torch.ones(2), torch.ones(3), "ragged='x'"),
        ((1, 2), (1, 2, 3), "has the length 3"),
        ({"a": 1}, 1, "has the type int"),
        ([b"a"], b"ab", "has the type bytes"),
        (tfs.Ragged.from_rows([[1]]), None, "it is a Ragged"),
    ],
)
def test_every_failure_names_the_step_the_record_and_the_feature(
    tmp_path, records, first, other, message
):
    def odd(row):
        return {"x": other if row["id"] else first}

    with pytest.raises(tfs.ConfigError, match=rf"step 1, map\(odd\).*'x'.*{message}") as raised:
        list(records().map(odd).batch(4))
    assert raised.value.path.endswith("part-00000") and raised.value.record in (0, 1)
    (path,) = shards(tmp_path / "own", [4])
    for make in DATASETS.values():
        with pytest.raises(tfs.ConfigError, match=rf"DataLoader.*'x'.*{message}"):
            list(DataLoader(make(path, odd), 4))


def test_a_masked_column_is_refused_until_it_is_filled(records):
    def masked(batch):
        return {"x": np.ma.masked_equal(batch["id"].numpy(), 1)}

    with pytest.raises(tfs.ConfigError, match=r"step 1, map\(masked\).*'x'.*filled"):
        list(records().map(masked, batched=True).batch(4))
    filled = records().map(lambda batch: {"x": masked(batch)["x"].filled(-1)}, batched=True)
    assert next(iter(filled.batch(4)))["x"].tolist() == [0, -1, 2, 3]


def test_ragged_is_advised_only_where_it_works(records):
    def first_axis(row):
        return {"x": np.ones((1 + row["id"], 2))}

    with pytest.raises(tfs.ConfigError, match="ragged='x'"):
        list(records().map(first_axis).batch(4))
    (batch,) = records().map(first_axis, ragged="x").batch(4)
    assert batch["x"].lengths.tolist() == [1, 2, 3, 4]
    for function, options, remedy in [
        (lambda row: {"x": first_axis(row)["x"].T}, {}, "padding or resizing"),
        (lambda row: {"x": first_axis(row)["x"].T}, {"ragged": "x"}, "padding or resizing"),
        (lambda row: {"inner": first_axis(row)}, {}, "feature of a flat dict"),
    ]:
        with pytest.raises(tfs.ConfigError, match=remedy):
            list(records().map(function, **options).batch(4))
