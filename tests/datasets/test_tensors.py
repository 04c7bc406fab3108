"""Values written by tf.io.serialize_tensor. tests/frameworks compares them with TensorFlow."""

import json
import pickle
import tracemalloc
import warnings

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

import tfrecord_stream as tfs
from tests.cli.running import run
from tests.data import example, write

CODES = {"float32": 1, "int32": 3, "uint8": 4, "object": 7, "bfloat16": 14}


def varint(number):
    return bytes([number]) if number < 128 else bytes([number % 128 + 128]) + varint(number >> 7)


def field(number, data):
    return bytes([number << 3 | 2]) + varint(len(data)) + data


def header(dtype, shape):
    axes = b"".join(field(2, b"\x08" + varint(size) if size else b"") for size in shape)
    return bytes([8, CODES[dtype]]) + field(2, axes)


def serialized(array):
    start = header(array.dtype.name, array.shape)
    if array.dtype == object:
        return start + b"".join(field(8, each) for each in array.ravel())
    return start + (field(4, array.tobytes()) if array.size else b"")


def counting(*shape, first=0):
    return np.arange(first, first + np.prod(shape), dtype=np.float32).reshape(shape)


def stream(path, values, feature, **options):
    records = [{} if each is None else {"x": each} for each in values]
    return tfs.TFRecordStream(write(path / "data", records), {"x": feature}, **options)


def floats(shape, **options):
    return tfs.Feature("tensor", shape, dtype="float32", **options)


def plain(value):
    return value.tolist() if hasattr(value, "tolist") else [plain(row) for row in value]


SHAPES = {
    (): [(), ()],
    (2, 3): [(2, 3)] * 3,
    (None, 3): [(2, 3), (0, 3), (1, 3)],
    (2, None): [(2, 1), (2, 0), (2, 3)],
    (None, None): [(2, 3), (3, 2), (0, 4), (2, 0)],
    (None, 2, None, 3): [(1, 2, 2, 3), (2, 2, 1, 3)],
}


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_records_and_batches_hold_the_values(tmp_path, backend, shape):
    arrays = [counting(*each, first=n) for n, each in enumerate(SHAPES[shape])]
    records = stream(tmp_path, map(serialized, arrays), floats(shape))
    indexed = tfs.IndexedDataset(tmp_path / "data", {"x": floats(shape)})
    for source in (records, indexed, pickle.loads(pickle.dumps(records))):
        for record, array in zip(source, arrays, strict=True):
            np.testing.assert_array_equal(np.asarray(record["x"]), array, strict=True)
    for batches in (records.batch(9), DataLoader(records, 9), DataLoader(indexed, 9)):
        (batch,) = batches
        assert isinstance(batch["x"], tfs.Ragged) == (None in shape)
        assert plain(batch["x"]) == [array.tolist() for array in arrays]


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_each_step_of_a_sequence_is_a_tensor(tmp_path, backend, shape):
    arrays = [counting(*each, first=n) for n, each in enumerate(SHAPES[shape])]
    episodes = [arrays, [], arrays[:1]]
    path = write(tmp_path / "a", [example({}, {"x": list(map(serialized, e))}) for e in episodes])
    records = tfs.TFRecordStream(path, {"y": floats(shape, sequence=True, key="x")})
    expected = [[step.tolist() for step in steps] for steps in episodes]
    assert [plain(record["y"]) for record in records] == expected
    assert plain(next(iter(records.batch(3)))["y"]) == expected


@pytest.mark.parametrize("dtype", [None, "string", bytes])
def test_strings_come_as_those_of_a_byte_feature(tmp_path, dtype):
    rows = [[[b"a", b""]], [[b"b\0", b"c"], [b"d", b"e"]]]
    values = [serialized(np.array(each, object)) for each in rows]
    records = stream(tmp_path, values, tfs.Feature("tensor", (None, 2), dtype=dtype))
    assert [record["x"] for record in records] == rows == list(next(iter(records.batch(2)))["x"])


@pytest.mark.parametrize("dtype", ["bfloat16", torch.bfloat16])
def test_bfloat16_is_widened(tmp_path, dtype):
    value = header("bfloat16", (2,)) + field(4, bytes.fromhex("c03f00c0"))
    feature = tfs.Feature("tensor", (2,), dtype=dtype, default=0.5)
    (batch,) = stream(tmp_path, [value, None, value], feature, batch_size=3)
    assert batch["x"].dtype == torch.float32
    assert batch["x"].tolist() == [[1.5, -2], [0.5, 0.5], [1.5, -2]]
    assert eval(f"tfs.{feature!r}") == feature


def test_a_missing_tensor_is_the_default_or_empty_or_an_error(tmp_path, backend):
    values = [serialized(counting(1, 2)), None]
    for feature, expected in [
        (floats((1, 2), default=7), [[7, 7]]),
        (floats((None, 2), default=[1, 2, 3, 4]), [[1, 2], [3, 4]]),
        (floats((None, None), default=7), [[7]]),
        (floats((None, 2)), []),
        (floats((None, None)), []),
    ]:
        got = [record["x"].tolist() for record in stream(tmp_path, values, feature)]
        assert got == [[[0, 1]], expected]
    with pytest.raises(tfs.FeatureError, match="'x' is missing"):
        list(stream(tmp_path, values, floats((1, 2))))


GOOD = serialized(counting(2, 3))
WRONG = {
    'Feature\\("tensor", \\((3|None), 2\\), dtype="float32"\\)': serialized(counting(3, 2)),
    'Feature\\("tensor", \\(6,\\), dtype="float32"\\)': serialized(counting(6)),
    'Feature\\("tensor", \\((2|None), 3\\), dtype="int32"\\)': serialized(
        np.zeros((2, 3), np.int32)
    ),
    "is no serialized tensor": GOOD[:-1],
    "20 bytes do not fit": header("float32", (2, 3)) + field(4, bytes(20)),
    "7 values do not fit": header("float32", (2, 3)) + field(5, bytes(28)),
    "exceeds max_record_bytes": header("float32", (1 << 40, 3)),
    "type 21": b"\x08\x15" + GOOD[2:],
    "holds 2 strings": [GOOD, GOOD],
    'declared as "tensor" but holds "int"': 5,
}


@pytest.mark.parametrize("shape", [(2, 3), (None, 3)], ids=str)
@pytest.mark.parametrize("message", WRONG)
def test_a_wrong_tensor_is_named_and_can_be_skipped(tmp_path, backend, message, shape):
    values = [GOOD, WRONG[message], GOOD]
    with pytest.raises(tfs.FeatureError, match=message) as raised:
        list(stream(tmp_path, values, floats(shape), batch_size=3))
    assert raised.value.record == 1
    with pytest.warns(UserWarning, match="Skipped"):
        (batch,) = stream(tmp_path, values, floats(shape), batch_size=3, on_error="skip")
    assert plain(batch["x"]) == [counting(2, 3).tolist()] * 2


def test_empty_rows_cannot_take_unbounded_memory(tmp_path):
    with pytest.raises(tfs.FeatureError, match="exceeds max_record_bytes"):
        list(stream(tmp_path, [header("float32", (1 << 40, 0))], floats((None, None))))


@pytest.mark.parametrize("shape", [(None,), (3,), (None, None)], ids=str)
def test_a_few_bytes_cannot_ask_for_a_gigabyte(tmp_path, shape):
    huge = header("float32", (1 << 27, 0)[: len(shape)]) + field(5, bytes(4)) * (len(shape) == 1)
    records = stream(tmp_path, [huge], floats(shape))
    tracemalloc.start()
    try:
        with pytest.raises(tfs.FeatureError, match="Declare the whole shape"):
            list(records)
        assert tracemalloc.get_traced_memory()[1] < 16 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("size", "shape", "limit"),
    [(1 << 20, (None,), 1 << 30), (3 << 20, (3 << 20,), 1 << 30), (3 << 20, (None,), 4 << 30)],
)
def test_one_value_fills_a_tensor_that_is_small_or_expected(tmp_path, size, shape, limit):
    ones = header("float32", (size,)) + field(5, np.float32(1).tobytes())
    (record,) = stream(tmp_path, [ones], floats(shape), max_record_bytes=limit)
    assert record["x"].shape == (size,) and record["x"].min() == 1


def test_lists_of_one_size_are_not_taken_for_content(tmp_path):
    values = [header("uint8", (2,)) + field(7, data) for data in (b"\x01\x02", b"\x81\x01")]
    (batch,) = stream(tmp_path, values, tfs.Feature("tensor", (2,), dtype="uint8"), batch_size=2)
    assert batch["x"].tolist() == [[1, 2], [129, 129]]


def test_a_tensor_read_as_raw_bytes_is_recognised(tmp_path, backend):
    value, advice = (
        serialized(counting(128)),
        r'serialize_tensor.*"tensor", \(128,\), dtype="float32',
    )
    for feature in (tfs.Feature("byte", (128,), dtype="float32"), tfs.Feature("float", (128,))):
        with pytest.raises(tfs.FeatureError, match=advice):
            list(stream(tmp_path, [value], feature))
    for values, shape in [([value], (131,)), ([None, [value, value]], (None,))]:
        raw = tfs.Feature("byte", shape, dtype="float32")
        with pytest.raises(tfs.FeatureError, match=r'serialize_tensor.*"tensor".*dtype="float32'):
            list(stream(tmp_path, values, raw, on_error="skip"))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert list(stream(tmp_path, [value], "byte")) == [{"x": value}]
        list(stream(tmp_path, [value[:8] + bytes(9)], tfs.Feature("byte", (None,), dtype="uint8")))


@pytest.mark.parametrize("sequence", [False, True])
def test_the_advice_for_a_tensor_read_as_raw_bytes_gives_its_values(tmp_path, backend, sequence):
    arrays = [counting(128), counting(256)]
    values = [{"x": [serialized(each)]} for each in arrays]
    path = write(tmp_path / "a", [example({}, v) if sequence else v for v in values])
    raw = tfs.Feature("byte", (None,), dtype="float32", key="x", sequence=sequence)
    with pytest.raises(tfs.FeatureError, match=r"record 0 .*serialize_tensor") as raised:
        list(tfs.TFRecordStream(path, {"y": raw}))
    advised = eval("tfs." + raised.value.remedy.removeprefix("Read it with "))
    found = [np.ravel(row["y"]).tolist() for row in tfs.TFRecordStream(path, {"y": advised})]
    assert found == [each.tolist() for each in arrays]


def test_a_tensor_among_raw_arrays_is_found_in_any_record(tmp_path, backend):
    values = [bytes(524)] * 5 + [serialized(counting(128))]
    with pytest.raises(tfs.FeatureError, match=r"record 5 .*serialize_tensor"):
        list(stream(tmp_path, values, tfs.Feature("byte", (131,), dtype="float32"), batch_size=6))


def test_an_array_that_was_written_with_a_tensors_bytes_comes_back(tmp_path):
    array = np.frombuffer(serialized(counting(4)), np.uint8)
    with tfs.ShardWriter(tmp_path / "a") as writer:
        writer.write({"x": array})
    assert next(iter(tfs.TFRecordStream(tmp_path)))["x"].tolist() == array.tolist()


def test_inspect_prints_features_that_read_the_tensors(tmp_path):
    words = serialized(np.array(b"word", object))
    first = {
        "image": counting(2, 3, 3),
        "pose": counting(7),
        "rare": counting(),
        "mixed": counting(1),
    }
    second = {"image": counting(4, 1, 3), "pose": counting(7), "mixed": counting(1, 1)}
    records = [{key: serialized(array) for key, array in each.items()} for each in (first, second)]
    steps = {"steps": [serialized(counting(2))]}
    path = write(tmp_path / "a", [example({**each, "word": words}, steps) for each in records])
    report = run("inspect", path, "--json").json
    features = eval(report["python"].removeprefix("features="))
    assert features == {
        "image": floats((None, None, 3)),
        "mixed": "byte",
        "pose": floats((7,)),
        "rare": floats((), default=0),
        "steps": floats((2,), sequence=True),
        "word": tfs.Feature("tensor"),
    }
    assert report["features"][0]["tensor"] == {"dtype": "float32", "shape": [None, None, 3]}
    assert "image tensor of float32 (None, None, 3)" in " ".join(
        run("inspect", path).stdout.split()
    )
    assert [record["word"] for record in tfs.TFRecordStream(path, features)] == [b"word"] * 2


def test_a_schema_file_may_describe_a_tensor(tmp_path):
    path = write(tmp_path / "a", [{"x": serialized(counting(1, 2))}])
    described = {"x": {"type": "tensor", "shape": [None, 2], "dtype": "float32"}}
    schema = {"format": "tfrecord-stream schema", "version": 1, "features": described}
    (tmp_path / "a.schema.json").write_text(json.dumps(schema))
    run("convert", path, tmp_path / "out")
    assert next(iter(tfs.TFRecordStream(tmp_path / "out")))["x"].tolist() == [[0, 1]]
    assert run("head", path, "--json").json["records"][0]["features"] == {"x": [[0, 1]]}
