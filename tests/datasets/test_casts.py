"""A change of dtype keeps every value, or raises."""

import json

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

import tfrecord_stream as tfs
from tests.data import ID, shards, write
from tfrecord_stream import Feature, arrow

LARGEST = (1 << 64) - 1
READERS = [tfs.TFRecordStream, tfs.IndexedDataset, arrow.read]


def written(prefix, **record):
    with tfs.ShardWriter(prefix) as writer:
        writer.write(record)
    return f"{prefix}-00000-of-00001"


def advised(error):
    return eval(error.remedy.partition("Read it as ")[2].partition(", and convert")[0])


def test_a_negative_int_is_no_uint64_unless_its_bits_are_asked_for(tmp_path, backend):
    path = written(tmp_path / "a", x=-1)
    with pytest.raises(tfs.FeatureError, match=r"record 0 .*holds -1.*view\(torch.uint64\)"):
        list(tfs.TFRecordStream(path, {"x": Feature("int", dtype="uint64")}))
    (batch,) = tfs.TFRecordStream(path, {"x": "int"}, batch_size=1)
    assert (batch["x"].tolist(), batch["x"].view(torch.uint64).tolist()) == ([-1], [LARGEST])


@pytest.mark.parametrize("read", READERS)
@pytest.mark.parametrize(
    ("stored", "declared"),
    [
        (np.array([1.0, 2.0]), Feature("byte", (None,), dtype="float32", key="x")),
        (np.array([LARGEST], np.uint64), Feature("byte", (1,), dtype="int64", key="x")),
        (np.array([-1, 2], np.int8), Feature("byte", (2,), dtype="uint8", key="x")),
        (np.array([1, 2], np.int16), Feature("byte", (2,), dtype=">i2", key="x")),
    ],
    ids=["float64", "uint64", "int8", "byte order"],
)
def test_bytes_are_read_only_as_the_schemas_dtype(tmp_path, read, stored, declared):
    path = written(tmp_path / "a", x=stored)
    with pytest.raises(
        tfs.FeatureError, match=f"a-00000.*'y'.*written as {stored.dtype}"
    ) as raised:
        read(path, {"y": declared})
    (row,) = tfs.TFRecordStream(path, {"y": advised(raised.value)})
    assert (row["y"].dtype, row["y"].tolist()) == (stored.dtype, stored.tolist())


def test_the_advice_for_our_own_uint64_declared_as_int_gives_its_value(tmp_path):
    path = written(tmp_path / "a", x=np.uint64(LARGEST))
    with pytest.raises(tfs.FeatureError, match="bytes of uint64") as raised:
        list(tfs.TFRecordStream(path, {"y": Feature("int", dtype="uint64", key="x")}))
    (batch,) = tfs.TFRecordStream(path, {"y": advised(raised.value)}, batch_size=1)
    assert batch["y"].tolist() == [LARGEST]


def test_sets_of_shards_with_different_dtypes_are_not_read_as_one(tmp_path):
    files = [written(tmp_path / d, x=np.ones(4, d)) for d in ("float16", "float64")]
    with pytest.raises(tfs.FeatureError, match="give those of each a stream"):
        tfs.TFRecordStream(files, {"x": Feature("byte", (None,), dtype="float16")})
    streams = {
        path: tfs.TFRecordStream(path).map(lambda row: {"x": row["x"].astype(np.float32)})
        for path in files
    }
    assert next(iter(tfs.mix(streams, dict.fromkeys(files, 1)).batch(2)))["x"].sum() == 8


def test_bytes_that_the_schema_gives_no_dtype_may_have_any(tmp_path):
    path = written(tmp_path / "a", x=np.array([1, 2], ">u2").tobytes())
    (row,) = tfs.TFRecordStream(path, {"x": Feature("byte", (2,), dtype=">u2")})
    assert row["x"].tolist() == [1, 2]


def test_bytes_that_do_not_fit_a_shape_put_the_dtype_in_doubt_first(tmp_path, backend):
    path = write(tmp_path / "a", [{"x": np.array([1.0, 2.0]).tobytes()}])
    for wrong in Feature("float", (2,)), Feature("byte", (2,), dtype="float32"):
        with pytest.raises(tfs.FeatureError, match="it was written with") as raised:
            list(tfs.TFRecordStream(path, {"x": wrong}))
        assert "None" not in raised.value.remedy
    (row,) = tfs.TFRecordStream(path, {"x": Feature("byte", (2,), dtype="float64")})
    assert row["x"].tolist() == [1, 2]


def test_the_advice_for_bfloat16_gives_the_values_of_floats_and_of_bytes(tmp_path):
    with pytest.raises(ValueError, match=r'\.to\(torch.bfloat16\).*"int16".*\.view'):
        Feature("float", dtype="bfloat16")
    raw = torch.tensor([3.0], dtype=torch.bfloat16).view(torch.int16).numpy().tobytes()
    features = {"x": "float", "raw": Feature("byte", dtype="int16")}
    (batch,) = tfs.TFRecordStream(write(tmp_path / "a", [{"x": 3.0, "raw": raw}]), features).batch(
        1
    )
    assert batch["x"].to(torch.bfloat16) == batch["raw"].view(torch.bfloat16) == 3


def test_a_tfds_folder_decides_the_dtype_of_declared_features_too(tmp_path):
    def tensor(dtype, encoding):
        content = {"dtype": dtype, "encoding": encoding}
        return {"pythonClassName": "Tensor", "tensor": content}

    features = {"big": tensor("uint64", "none"), "raw": tensor("float64", "bytes")}
    described = {"pythonClassName": "FeaturesDict", "featuresDict": {"features": features}}
    info = {"name": "toy", "splits": [{"name": "train", "shardLengths": ["1"]}]}
    (tmp_path / "features.json").write_text(json.dumps(described))
    (tmp_path / "dataset_info.json").write_text(json.dumps(info))
    record = {"big": -1, "raw": np.float64(2.5).tobytes()}
    write(tmp_path / "toy-train.tfrecord-00000-of-00001", [record])
    (row,) = tfs.tfds(tmp_path, "train", features={"big": Feature("int", dtype="uint64")})
    assert row["big"] == LARGEST
    with pytest.raises(tfs.FeatureError, match="written as float64"):
        tfs.tfds(tmp_path, "train", features={"raw": Feature("byte", (2,), dtype="float32")})


def test_any_byte_but_zero_is_one_true(tmp_path):
    path = write(tmp_path / "a", [{"mask": bytes([255, 0, 1])}])
    (batch,) = tfs.TFRecordStream(path, {"mask": Feature("byte", 3, dtype=bool)}, batch_size=1)
    assert batch["mask"].view(torch.uint8).tolist() == [[1, 0, 1]]


@pytest.mark.parametrize(
    ("dtype", "fill", "wider"),
    [
        ("uint64", -100, "int64"),
        ("uint8", -1, "int64"),
        ("int32", 0.5, "float64"),
        ("float16", -1e9, "float64"),
    ],
)
def test_a_fill_that_the_dtype_cannot_hold_is_refused(tmp_path, dtype, fill, wider):
    path = write(tmp_path / "a", [{"x": [1, 2]}, {"x": [3]}])
    stream = tfs.TFRecordStream(path, {"x": Feature("int", (None,), dtype=dtype)})
    for argument in "pad", "separator":
        with pytest.raises(tfs.ConfigError, match=f"'x' is {dtype}.*feature to {wider} in a map"):
            list(stream.pack("x", 4, **{argument: fill}))
    (row,) = stream.map(lambda row: {"x": row["x"].astype(wider)}).pack("x", 4, pad=fill)
    assert row["x"].tolist() == [1, 2, 3, fill]
    (batch,) = stream.batch(2)
    with pytest.raises(ValueError, match=f"{dtype}, which cannot hold the fill"):
        batch["x"].to_padded(fill)
    assert batch["x"].to(getattr(torch, wider)).to_padded(fill).tolist() == [[1, 2], [3, fill]]


def test_unsigned_rows_can_be_padded_with_their_largest_value():
    ragged = tfs.Ragged.from_rows([np.array([LARGEST - 1], np.uint64), []])
    assert ragged.to_padded(LARGEST).tolist() == [[LARGEST - 1], [LARGEST]]


MIXED = {
    "uint8 and int8": [np.array([200], np.uint8), np.array([-1], np.int8)],
    "uint8 and int64 tensors": [torch.tensor([1], dtype=torch.uint8), torch.tensor([-300])],
    "uint64 and int64": [np.array([LARGEST], np.uint64), np.array([1])],
    "int64 and uint64": [np.array([-(1 << 62) - 1]), np.array([1], np.uint64)],
    "float32 and float64": [np.ones(1, np.float32), np.array([1e300])],
    "int64 and float32": [np.array([(1 << 24) + 1]), np.array([0.5], np.float32)],
    "NumPy's other uint64": [np.array([LARGEST], np.ulonglong)] * 2,
    "hashes in lists": [[LARGEST, 7], [1, 2]],
}
SINGLE = {
    "ints and floats": [(1 << 24) + 1, 0.5],
    "uint8 and an int": [np.uint8(200), -1],
    "hashes": [7, LARGEST],
}


def exact(values):
    return [each.tolist() if hasattr(each, "tolist") else each for each in values]


@pytest.mark.usefixtures("forked")
def test_rows_of_mixed_dtypes_keep_their_values_in_any_batch(tmp_path):
    def values(row):
        return {name: each[row["id"]] for name, each in (MIXED | SINGLE).items()}

    records = tfs.TFRecordStream(shards(tmp_path, [2]), ID)
    rows = records.map(values)
    for loader in (
        rows.batch(2),
        tfs.StreamLoader(rows.batch(2), num_workers=1),
        DataLoader(rows, batch_size=2, num_workers=1),
        records.map(values, ragged=list(MIXED)).batch(2),
        records.map(lambda _: MIXED | SINGLE, batched=True).batch(2),
    ):
        (batch,) = loader
        for name, wanted in (MIXED | SINGLE).items():
            assert exact(batch[name]) == exact(wanted), name


@pytest.mark.parametrize("name", MIXED)
def test_rows_of_mixed_dtypes_keep_their_values_through_pack_and_unroll(tmp_path, name):
    rows = tfs.TFRecordStream(shards(tmp_path, [2]), ID).map(lambda r: {"x": MIXED[name][r["id"]]})
    wanted = [value for each in exact(MIXED[name]) for value in each]
    assert next(iter(rows.pack("x", len(wanted))))["x"].tolist() == wanted
    assert next(iter(rows.unroll("x").batch(4)))["x"].tolist() == wanted


def test_values_that_no_dtype_holds_together_are_an_error(tmp_path):
    values = [np.array([LARGEST], np.uint64), np.array([-1])]
    records = tfs.TFRecordStream(shards(tmp_path, [2]), ID)
    rows = records.map(lambda row: {"x": values[row["id"]]})
    for stream in (
        rows.batch(2),
        rows.map(dict, ragged="x").batch(2),
        rows.pack("x", 2),
        rows.unroll("x").batch(2),
        records.map(lambda _: {"x": [LARGEST, -1]}),
        records.map(lambda _: {"x": values}, batched=True).batch(2),
    ):
        with pytest.raises(tfs.ConfigError, match=r"step \d.*'x'.*int64 and uint64"):
            list(stream)
