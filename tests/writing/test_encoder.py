"""The encoder is held against the protobuf library."""

import enum

import numpy as np
import pytest
import torch

from tests import data
from tfrecord_stream._codec import example_pb2
from tfrecord_stream._core.errors import Refusal
from tfrecord_stream._writing.encoder import encode_example

EDGES = [0, -1, -(2**63), 2**63 - 1, *(2**bits + step for bits in range(63) for step in (-1, 0))]


class Colour(enum.IntEnum):
    RED = 7


def parsed(payload):
    return example_pb2.SequenceExample.FromString(payload)


@pytest.mark.parametrize(
    ("value", "stored"),
    [
        (3, 3),
        (True, 1),
        (Colour.RED, 7),
        (0.25, 0.25),
        (float("inf"), float("inf")),
        ("é\0", "é\0".encode()),
        (b"", b""),
        (bytearray(b"a\0"), b"a\0"),
        (memoryview(b"ab"), b"ab"),
        (np.int64(-5), -5),
        (np.uint8(200), 200),
        (np.float32(1.5), 1.5),
        (np.float16(1.5), 1.5),
        (np.str_("a"), b"a"),
        ([1, -2], [1, -2]),
        ((True, False), [1, 0]),
        (range(3), [0, 1, 2]),
        ([1, 0.5], [1.0, 0.5]),
        ([1, np.int32(2)], [1, 2]),
        ([[1, 2], [3, 4]], [1, 2, 3, 4]),
        (["a", b"b\0"], [b"a", b"b\0"]),
        ([], None),
        (np.zeros((0, 2), np.int32), int),
        (np.zeros(0, np.float32), float),
        (np.array([], "U1"), bytes),
        (np.arange(4, dtype=">i2").reshape(2, 2).T, [0, 2, 1, 3]),
        (np.array([0.5, 2], ">f4"), [0.5, 2.0]),
        (np.array([b"a\0", "b"], object), [b"a\0", b"b"]),
        ([np.arange(2), np.arange(2)], [0, 1, 0, 1]),
        (torch.tensor([1, 2]), [1, 2]),
        (torch.ones(2, requires_grad=True), [1.0, 1.0]),
        ([torch.tensor(1), torch.tensor(2)], [1, 2]),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_value_is_stored_as_protobuf_would_store_it(value, stored):
    assert parsed(encode_example({"x": value}).payload) == parsed(data.example({"x": stored}))


def test_integers_of_every_width_are_exact_alone_and_in_arrays():
    for number in EDGES:
        assert encode_example({"x": number}).payload == data.example({"x": number})
        filled = np.arange(300) % 2 * number
        assert encode_example({"x": filled}).payload == data.example({"x": filled.tolist()})
    many = np.resize(np.array(EDGES), 150_000)
    assert encode_example({"x": many}).payload == data.example({"x": many.tolist()})


@pytest.mark.parametrize("length", [0, 110, 127, 128, 20_000])
def test_keys_and_values_of_any_length_are_framed_right(length):
    for value in (1, 0.5, b"v" * length):
        record = {"k" * length: value}
        assert parsed(encode_example(record).payload) == parsed(data.example(record))


def test_none_leaves_the_feature_out():
    assert encode_example({"x": None, "y": 1}).payload == data.example({"y": 1})


def test_sequences_make_a_sequence_example():
    steps = {"a": [[1, 2], [], 3], "b": np.ones((2, 1), np.float32), "c": [], "d": ["x"]}
    expected = {"a": [[1, 2], None, 3], "b": [1.0, 1.0], "c": [], "d": [b"x"]}
    assert parsed(encode_example({"id": 1}, steps).payload) == parsed(
        data.example({"id": 1}, expected)
    )


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (2**63, "outside int64"),
        ([0, -(2**63) - 1], "outside int64"),
        (1e39, "too large for float32"),
        ([0.0, 1e39], "too large for float32"),
        ([0.5, 2**24 + 1], "would round"),
        (np.float64(0.1), "float64"),
        (np.zeros(2), "float64"),
        ([np.float64(0.1)], "float64"),
        (np.zeros(2, np.uint64), "uint64"),
        (np.zeros(2, np.complex64), "complex64"),
        (np.zeros(2, "datetime64[s]"), "datetime64"),
        (torch.zeros(2, dtype=torch.bfloat16), "BFloat16"),
        (np.ma.array([1, 2], mask=[0, 1]), "masked"),
        ([[1], [2, 3]], "different lengths"),
        ([np.arange(1), np.arange(2)], "different lengths"),
        ([np.int64(1), np.float32(1)], "mixes"),
        ([1, "a"], "int and str"),
        ([1, None], "NoneType"),
        ({"a": 1}, "is a dict"),
        ("\ud800", "UTF-8"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_value_that_would_not_come_back_is_refused(value, cause):
    with pytest.raises(Refusal, match=f"'x' .*{cause}"):
        encode_example({"y": 1, "x": value})


def test_a_key_must_be_a_str_and_a_sequence_a_list():
    with pytest.raises(Refusal, match="cannot name a feature"):
        encode_example({3: 1})
    with pytest.raises(Refusal, match="'s' is no sequence"):
        encode_example({}, {"s": "text"})
