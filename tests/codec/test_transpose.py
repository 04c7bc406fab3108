"""Columns to records and back, natively and in Python."""

import sys

import numpy as np
import pytest

from tfrecord_stream._codec import _native, portable

both = pytest.mark.parametrize("codec", [_native, portable], ids=["native", "python"])
DTYPES = [*np.typecodes["AllInteger"], *np.typecodes["AllFloat"], "?", ">i4", "S3"]


def described(value):
    if isinstance(value, list):
        return list(map(described, value))
    return type(value), getattr(value, "dtype", None), np.asarray(value).tolist()


@both
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(), (1,), (2, 3), (0,)], ids=str)
def test_records_hold_what_indexing_gives_and_stack_again(codec, dtype, shape):
    wide = np.random.default_rng(0).integers(0, 99, (10, *shape)).astype(dtype)
    for column in wide, wide[::2]:
        records = codec.to_records({"x": column, "n": list(range(len(column)))})
        assert described([record["x"] for record in records]) == described(list(column))
        assert not any(np.shares_memory(record["x"], wide) for record in records)
        columns = codec.to_columns(records)
        assert columns["n"] == list(range(len(column)))
        assert described(columns["x"]) == described(portable.to_columns(records)["x"])
        assert np.array(columns["x"]).tolist() == column.tolist()


@both
@pytest.mark.parametrize(
    "other",
    [np.ones(3), np.ones(2, np.float32), np.ones(4)[::2], np.ma.ones(2), [1.0, 1.0], np.float64(1)],
    ids=range(6),
)
def test_values_that_differ_stay_a_list(codec, other):
    for values in [np.ones(2), other], [other, np.ones(2)], [np.float32(1), other]:
        column = codec.to_columns([{"x": each} for each in values])["x"]
        assert type(column) is list and list(map(id, column)) == list(map(id, values))


@both
def test_keys_may_come_in_any_order_but_not_be_missing(codec):
    assert codec.to_columns([{"a": 1, "b": 2}, {"c": 0, "b": 4, "a": 3}]) == {
        "a": [1, 3],
        "b": [2, 4],
    }
    for records in [], [{"a": 1}, {"b": 1}], [{"a": 1}, [1]], [None]:
        assert codec.to_columns(records) is None
    with pytest.raises(ValueError):
        codec.to_records({"a": [1], "b": [1, 2]})


def test_no_reference_is_leaked():
    value, name = object(), "".join(["na", "me"])
    before = sys.getrefcount(value), sys.getrefcount(name)
    _native.to_columns(_native.to_records({name: [value] * 5, "x": np.arange(5)}))
    assert (sys.getrefcount(value), sys.getrefcount(name)) == before
