"""`Feature(key=[...])`. Its values must be those of the same features, read one by one."""

import dataclasses
import pickle
import warnings

import numpy as np
import pyarrow as pa
import pytest
import torch
from torch.utils.data import DataLoader

import tfrecord_stream as tfs
from tests import data
from tfrecord_stream import arrow
from tfrecord_stream.compat import example_pb2

ROWS, KEYS = 70, ["c", "a", "b"]


def tensor_of(values):
    """A TensorProto of one axis of uint8."""
    shape = bytes([0x12, 2, 0x08, len(values)])
    return bytes([0x08, 4, 0x12, len(shape), *shape, 0x22, len(values), *values])


def numbers(rng, count):
    return rng.integers(-(1 << 40), 1 << 40, count).tolist() or int


def word(rng):
    return b"w" * int(rng.integers(4))


# What each stored feature is declared as, and a draw of its values.
KINDS = {
    "int": (tfs.Feature("int"), lambda rng: numbers(rng, 1)),
    "float": (tfs.Feature("float"), lambda rng: rng.random()),
    "cast": (tfs.Feature("int", dtype="int16"), lambda rng: int(rng.integers(999))),
    "matrix": (tfs.Feature("int", (2, 3)), lambda rng: numbers(rng, 6)),
    "default": (tfs.Feature("int", default=7), lambda rng: numbers(rng, rng.integers(2))),
    "string": (tfs.Feature("byte"), word),
    "strings": (tfs.Feature("byte", (2,)), lambda rng: [word(rng), word(rng)]),
    "long strings": (tfs.Feature("byte"), lambda rng: rng.bytes(3000)),
    "hashed": (tfs.Feature("byte", hash_buckets=99, dtype="int32"), lambda rng: rng.bytes(5)),
    "vocabulary": (tfs.Feature("byte", vocabulary=["ww", "w"], default=2), word),
    "raw": (tfs.Feature("byte", (3,), dtype="uint16"), lambda rng: rng.bytes(6)),
    "lists": (tfs.Feature("int", (None,)), lambda rng: numbers(rng, rng.integers(4))),
    "boxes": (tfs.Feature("int", (None, 2)), lambda rng: numbers(rng, 2 * rng.integers(3))),
    "inner": (tfs.Feature("int", (2, None)), lambda rng: numbers(rng, 2 * rng.integers(3))),
    "words": (tfs.Feature("byte", (None,)), lambda rng: [word(rng)] * rng.integers(3) or bytes),
    "tensor": (tfs.Feature("tensor", (3,), dtype="uint8"), lambda rng: tensor_of(rng.bytes(3))),
    "tensors": (
        tfs.Feature("tensor", (None,), dtype="uint8"),
        lambda rng: tensor_of(rng.bytes(rng.integers(1, 4))),
    ),
}
CASES = [(kind, False) for kind in KINDS]
CASES += [(kind, True) for kind in KINDS if not kind.startswith("tensor")]


def plain(value):
    if isinstance(value, tfs.Ragged | list):
        return [plain(each) for each in value]
    return value.tolist() if hasattr(value, "tolist") else value


def rows_in(batches, name="x"):
    return [row for batch in batches for row in plain(batch[name])]


def written(folder, kind, sequence):
    """The file, its features, and the rows that the stack must give."""
    (one, draw), rng, records = KINDS[kind], np.random.default_rng(0), []
    for number in range(ROWS):
        steps = {key: [draw(rng) for _ in range(number % 4)] for key in KEYS}
        own = {} if sequence else {key: draw(rng) for key in KEYS}
        records.append(data.example({"id": number, **own}, steps if sequence else None))
    path = data.write(folder / "a", records)
    apart = {key: dataclasses.replace(one, sequence=sequence) for key in KEYS}
    (batch,) = tfs.TFRecordStream(path, apart, batch_size=ROWS)
    rows = zip(*(plain(batch[key]) for key in KEYS), strict=True)
    expected = [list(map(list, zip(*row, strict=True))) if sequence else list(row) for row in rows]
    return path, {"x": dataclasses.replace(apart["a"], key=KEYS), "id": "int"}, expected


def kept(row):
    return True


@pytest.mark.parametrize(("kind", "sequence"), CASES)
def test_every_interface_gives_the_features_in_the_order_of_their_keys(
    tmp_path, backend, kind, sequence
):
    path, features, expected = written(tmp_path, kind, sequence)
    stream = tfs.TFRecordStream(path, features)
    assert rows_in(stream.batch(16)) == expected
    assert [plain(row["x"]) for row in stream] == expected
    assert rows_in(stream.map(dict).batch(16)) == expected
    assert rows_in(stream.filter(kept).batch(16)) == expected
    assert rows_in(DataLoader(stream, batch_size=16)) == expected
    assert rows_in(DataLoader(tfs.IndexedDataset(path, features), batch_size=16)) == expected
    assert rows_in(pickle.loads(pickle.dumps(stream)).batch(16)) == expected
    table = pa.table(arrow.read(path, features))
    table.validate(full=True)
    assert table["x"].to_pylist() == expected


@pytest.mark.parametrize(("kind", "sequence"), [("int", False), ("lists", False), ("float", True)])
def test_parse_and_message_stack_the_features_of_examples(tmp_path, kind, sequence):
    path, features, expected = written(tmp_path, kind, sequence)
    assert plain(tfs.parse(list(tfs.TFRecordStream(path, "raw")), features)["x"]) == expected
    stream = tfs.TFRecordStream(path, features, message=example_pb2.SequenceExample, batch_size=9)
    assert rows_in(stream) == expected


def test_a_stack_is_one_contiguous_tensor_beside_other_readers_of_its_keys(tmp_path, backend):
    path = data.write(tmp_path / "a", ({"a": n, "b": -n, "c": 0.5} for n in range(ROWS)))
    features = {
        "x": tfs.Feature("int", key=("b", "a", "b"), dtype="float32"),
        "a": "int",
        "one": tfs.Feature("float", key=["c"]),
    }
    (batch,) = tfs.TFRecordStream(path, features, batch_size=ROWS)
    assert batch["x"].dtype == torch.float32 and batch["x"].is_contiguous()
    assert batch["x"].tolist() == [[-n, n, -n] for n in range(ROWS)]
    assert batch["a"].tolist() == list(range(ROWS)) and batch["one"].shape == (ROWS, 1)


def test_spawned_workers_resume_a_stream_of_stacks(tmp_path):
    path, features, expected = written(tmp_path, "lists", False)
    features["ids"] = tfs.Feature("int", key=["id", "id"])
    stream = tfs.TFRecordStream(path, features, batch_size=8, shuffle=True)
    first = tfs.StreamLoader(stream)
    batches = iter(first)
    head = [next(batches) for _ in range(3)]
    second = tfs.StreamLoader(stream, num_workers=1, multiprocessing_context="spawn")
    second.load_state_dict(first.state_dict())
    found = [*head, *second]
    assert sorted(zip(rows_in(found, "ids"), rows_in(found), strict=True)) == [
        ([n, n], row) for n, row in enumerate(expected)
    ]


def test_large_records_are_stacked_while_they_are_read(tmp_path, backend):
    with tfs.ShardWriter(tmp_path / "a") as writer:
        writer.write_batch(
            {key: [bytes([n + ord(key)]) * 20_000 for n in range(6)] for key in "ab"}
        )
    stream = tfs.TFRecordStream(tmp_path, {"x": tfs.Feature("byte", key=["b", "a"])}, batch_size=4)
    assert rows_in(stream) == [[bytes([n + ord(k)]) * 20_000 for k in "ba"] for n in range(6)]


@pytest.mark.parametrize(
    ("shape", "default", "expected"),
    [
        ((), 9, [9, 9]),
        ((), [8, 9], [8, 9]),
        ((), np.array([8, 9]), [8, 9]),
        ((2,), [8, 9], [[8, 9], [8, 9]]),
        ((2,), [[6, 7], [8, 9]], [[6, 7], [8, 9]]),
        ((None,), [8, 9], [[8, 9], [8, 9]]),
    ],
)
def test_a_default_is_for_all_keys_or_for_each(tmp_path, backend, shape, default, expected):
    path = data.write(tmp_path / "a", [{"a": None, "b": None}])
    feature = tfs.Feature("int", shape, key=["a", "b"], default=default)
    assert rows_in(tfs.TFRecordStream(path, {"x": feature}, batch_size=1)) == [expected]


@pytest.mark.parametrize(
    ("shape", "sequence", "expected"),
    [
        ((), False, [[1, None], [None, 2]]),
        ((1,), False, [[[1], None], [None, [2]]]),
        ((None,), False, [[[1], None], [None, [2]]]),
        ((), True, [[[3, None], [None, 4]], None]),
    ],
)
def test_arrow_has_a_null_for_each_absent_key(tmp_path, backend, shape, sequence, expected):
    lists = {"a": [3, None], "b": [None, 4]}
    path = data.write(tmp_path / "a", [data.example({"a": 1}, lists), {"b": 2}])
    feature = tfs.Feature("int", shape, key=["a", "b"], sequence=sequence)
    assert pa.table(arrow.read(path, {"x": feature}))["x"].to_pylist() == expected


@pytest.mark.parametrize(
    ("bad", "sequence", "cause"),
    [
        ({"a": 1}, False, "the feature 'b' is missing"),
        ({"a": 1, "b": 0.5}, False, "the feature 'b' is declared as \"int\""),
        ({"a": [1, 2], "b": int}, False, "the feature 'a' holds 2 values"),
        ({"a": 1, "b": 300}, False, "under the key 'b', 'x' holds 300"),
        ({"a": [1, 2], "b": [3, 300]}, True, "under the key 'b', 'x' holds 300"),
        ({"a": [1, 2], "b": [3]}, True, "'a' and 'b' have 2 and 1 steps"),
        ({"b": [3]}, True, "'a' and 'b' have 0 and 1 steps"),
    ],
)
def test_a_bad_record_is_named_with_its_key_and_skipped_alone(
    tmp_path, backend, bad, sequence, cause
):
    good = [{"a": [n] * 2, "b": [n] * 2} if sequence else {"a": n, "b": n} for n in range(9)]
    records = [data.example({}, r) if sequence else r for r in [*good[:5], bad, *good[5:]]]
    path = data.write(tmp_path / "a", records)
    features = {"x": tfs.Feature("int", key=["a", "b"], dtype="uint8", sequence=sequence)}
    with pytest.raises(tfs.FeatureError, match=f"record 5 .*{cause}"):
        list(tfs.TFRecordStream(path, features, batch_size=10))
    with pytest.warns(UserWarning, match=cause):
        found = rows_in(tfs.TFRecordStream(path, features, batch_size=10, on_error="skip"))
    assert found == [[[n, n]] * 2 if sequence else [n, n] for n in range(9)]


def test_lists_whose_errors_in_length_cancel_out_are_not_paired(tmp_path, backend):
    lists = [{"a": [1, 2], "b": [1]}, {"a": [3], "b": [2, 3]}]
    path = data.write(tmp_path / "a", [data.example({}, each) for each in lists])
    features = {"x": tfs.Feature("int", key=["a", "b"], sequence=True)}
    with pytest.raises(tfs.FeatureError, match=r"record 0 .*cannot be stacked"):
        list(tfs.TFRecordStream(path, features, batch_size=2))


def test_uneven_lists_are_skipped_beside_other_bad_records(tmp_path, backend):
    lists = [{"a": [1], "b": [2]}, {"a": [3]}, {"a": [0.5], "b": [4]}, {"a": [5], "b": [6]}]
    path = data.write(tmp_path / "a", [data.example({}, each) for each in lists])
    features = {"x": tfs.Feature("int", key=["a", "b"], sequence=True)}
    stream = tfs.TFRecordStream(path, features, batch_size=4, on_error="skip")
    with pytest.warns(UserWarning, match="Skipped"):
        assert rows_in(stream) == [[[1, 2]], [[5, 6]]] and stream.skipped == 2


def test_each_key_is_checked_when_the_stream_is_created(tmp_path):
    with tfs.ShardWriter(tmp_path / "a") as writer:
        writer.write({"price": 1, "count": 2, "d": np.ones(2, "f8"), "f": np.ones(2, "f2")})
    with pytest.warns(UserWarning, match=r"'x\[cuont\]' may get its default.*closest is 'count'"):
        tfs.TFRecordStream(tmp_path, {"x": tfs.Feature("int", key=["price", "cuont"], default=0)})
    with warnings.catch_warnings(action="error"):
        tfs.TFRecordStream(tmp_path, {"x": tfs.Feature("int", key=["price", "count"], default=0)})
    with pytest.raises(tfs.FeatureError, match=r"'x\[d\]' is declared as the bytes of float16"):
        tfs.TFRecordStream(tmp_path, {"x": tfs.Feature("byte", 2, key=["f", "d"], dtype="f2")})


def test_a_stack_mixes_with_a_feature_of_the_same_whole_shape(tmp_path):
    def stream(name, record, feature):
        return tfs.TFRecordStream(data.write(tmp_path / name, [record]), {"x": feature})

    stack = stream("a", {"a": 1, "b": 2}, tfs.Feature("int", key=["a", "b"]))
    whole, weights = stream("b", {"x": [3, 4]}, tfs.Feature("int", (2,))), {"a": 1, "b": 1}
    assert sorted(rows_in(tfs.mix({"a": stack, "b": whole}, weights).batch(2))) == [[1, 2], [3, 4]]
    with pytest.raises(tfs.TFRecordError, match="shape"):
        tfs.mix({"a": stack, "b": stream("c", {"x": 3}, "int")}, weights).batch(2)


def test_stacked_feature_lists_unroll_by_step(tmp_path):
    path = data.write(tmp_path / "a", [data.example({}, {"a": [1, 2, 3], "b": [4, 5, 6]})])
    features = {"x": tfs.Feature("int", key=["a", "b"], sequence=True)}
    rows = rows_in(tfs.TFRecordStream(path, features).unroll(["x"]).batch(3))
    assert rows == [[1, 4], [2, 5], [3, 6]]


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ({"key": []}, ValueError, "empty list"),
        ({"key": {"a", "b"}}, TypeError, r"sorted\(key\)"),
        ({"key": ["a", 1]}, TypeError, "list of those"),
        ({"key": b"ab"}, TypeError, "list of those"),
        ({"key": ["a", "b"], "default": [1, 2, 3]}, ValueError, "does not fit"),
        ({"key": ["a", "b"], "default": [1, 300], "dtype": "uint8"}, ValueError, "300"),
        ({"key": ["a", "b"], "shape": (1 << 27,)}, ValueError, "not valid"),
        ({"key": ["a"], "type": "tensor", "sequence": True}, ValueError, "of its own"),
    ],
)
def test_wrong_arguments_are_refused(arguments, error, words):
    with pytest.raises(error, match=words):
        tfs.Feature(**{"type": "int", **arguments})


def test_a_stack_compares_and_prints_by_its_keys():
    feature = tfs.Feature("float", key=("a", "b"), default=[0, 1])
    assert repr(feature) == "Feature('float', default=[0, 1], key=['a', 'b'])"
    assert {feature} == {eval(f"tfs.{feature!r}")}
    assert feature != tfs.Feature("float", key=["b", "a"], default=[0, 1])
    assert feature != tfs.Feature("float", key=["a", "b"], default=[0, 2])
    assert tfs.Feature("float", key=["a"]) != tfs.Feature("float", key="a")
