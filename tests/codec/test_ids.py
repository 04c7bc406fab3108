"""Strings as ids, and strings that stay in one buffer until they are handed over."""

import pickle
import random

import numpy as np
import pytest
import torch

import tfrecord_stream as tfs
from tests.data import example, write
from tfrecord_stream import Feature
from tfrecord_stream._codec import codec
from tfrecord_stream._codec.ids import fingerprint
from tfrecord_stream._codec.interface import Column
from tfrecord_stream._codec.strings import Strings

from .wire import framed

pytestmark = pytest.mark.usefixtures("backend")
WORDS = ["red", b"green", "blü", ""]


@pytest.fixture
def read(tmp_path):
    """The feature "x" of each record, after checking that batches and single records agree."""

    def plain(value):
        return value.tolist() if hasattr(value, "tolist") else list(map(plain, value))

    def read(records, feature, **options):
        path = write(tmp_path / "data", records)
        (batch,) = tfs.TFRecordStream(path, {"x": feature}, batch_size=len(records), **options)
        single = [plain(each["x"]) for each in tfs.TFRecordStream(path, {"x": feature}, **options)]
        assert plain(batch["x"]) == single
        return single

    return read


def test_the_hash_gives_the_values_in_tensorflows_documentation(read):
    records = [{"x": each} for each in (b"Hello", b"TensorFlow", b"2.x")]
    assert read(records, Feature("byte", hash_buckets=3)) == [0, 2, 2]


def test_both_backends_hash_every_length_alike(read):
    strings = [random.Random(n).randbytes(n) for n in range(300)]
    found = read([{"x": each} for each in strings], Feature("byte", hash_buckets=2**63 - 1))
    assert found == [fingerprint(each) % (2**63 - 1) for each in strings]


@pytest.mark.parametrize("key", ["x", "a key of more than sixteen bytes"])
def test_a_predicted_layout_holds_for_strings_of_any_length(tmp_path, key):
    """Short strings keep the prediction alive, so that each length meets it."""
    strings = [each for n in range(300) for each in (random.Random(n).randbytes(n), *[b"ab"] * 4)]
    path = write(tmp_path / "data", [{key: each} for each in strings])
    features = {key: Feature("byte", hash_buckets=2**40)}
    (batch,) = tfs.TFRecordStream(path, features, batch_size=len(strings))
    assert batch[key].tolist() == [fingerprint(each) % 2**40 for each in strings]


@pytest.mark.parametrize(
    ("options", "other", "absent"),
    [
        ({"default": -1}, -1, -1),
        ({"default": "green"}, 1, 1),
        ({"hash_buckets": 5, "default": "red"}, 4 + fingerprint(b"pink") % 5, 0),
        ({"hash_buckets": 5, "default": 99}, 4 + fingerprint(b"pink") % 5, 99),
    ],
)
def test_a_vocabulary_gives_places_and_has_a_rule_for_the_rest(read, options, other, absent):
    records = [{"x": each} for each in (b"", "blü".encode(), b"red", b"pink", bytes, None)]
    found = read(records, Feature("byte", vocabulary=WORDS, **options))
    assert found == [3, 2, 0, other, absent, absent]


def test_a_large_vocabulary_finds_each_word(read):
    words = np.array([f"item{n}" for n in range(20_000)])
    records = [{"x": [word.encode() for word in words[::-1]] + [b"item"]}]
    found = read(records, Feature("byte", (None,), vocabulary=words, default=-1))
    assert found == [[*range(19_999, -1, -1), -1]]


def test_an_absent_string_is_hashed_as_its_default(read):
    found = read([{"y": 1}, {"x": b""}], Feature("byte", hash_buckets=1000, default=""))
    assert found == [fingerprint(b"") % 1000] * 2


def test_ids_take_any_shape_and_an_absent_list_stays_empty(read):
    options = {"vocabulary": WORDS, "default": -1}
    records = [{"x": [b"red", b"?", b"green", b""]}, {"y": 1}]
    assert read(records, Feature("byte", (2, 2), **options)) == [[[0, -1], [1, 3]], [[-1, -1]] * 2]
    assert read(records, Feature("byte", (None,), **options)) == [[0, -1, 1, 3], []]
    steps = [example({}, {"x": [[b"red"], [b"", b"?"]]}), example({}, {"x": [bytes]})]
    assert read(steps, Feature("byte", (None,), sequence=True, **options)) == [[[0], [3, -1]], [[]]]


def test_ids_are_int64_unless_a_dtype_says_otherwise(tmp_path):
    features = {
        "wide": Feature("byte", key="x", hash_buckets=256),
        "narrow": Feature("byte", key="x", hash_buckets=256, dtype="uint8"),
        "x": "byte",
    }
    (batch,) = tfs.TFRecordStream(write(tmp_path / "a", [{"x": b"abc"}]), features, batch_size=1)
    assert (batch["wide"].dtype, batch["narrow"].dtype) == (torch.int64, torch.uint8)
    assert batch["wide"] == batch["narrow"] and batch["x"] == [b"abc"]


def test_a_string_outside_the_vocabulary_is_named_or_skipped(read):
    records, feature = [{"x": b"red"}, {"x": b"pink"}], Feature("byte", vocabulary=WORDS)
    with pytest.raises(tfs.FeatureError, match=r"record 1 at .*'x' holds b'pink'.*hash_buckets"):
        read(records, feature)
    with pytest.warns(UserWarning, match="pink"):
        assert read(records, feature, on_error="skip") == [0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"type": "int", "hash_buckets": 3}, 'Use "byte"'),
        ({"hash_buckets": 0}, "at least 1"),
        ({"hash_buckets": 2.5}, "whole number"),
        ({"hash_buckets": 2**63 + 1}, "int64 cannot hold"),
        ({"hash_buckets": 257, "dtype": "uint8"}, "uint8 cannot hold 257 ids"),
        ({"hash_buckets": 3, "dtype": "float32"}, "whole numbers"),
        ({"hash_buckets": 3, "default": 0.5}, "one id, or one string"),
        ({"vocabulary": "words.txt"}, "splitlines"),
        ({"vocabulary": {"a", "b"}}, "in the order of their ids"),
        ({"vocabulary": {"a": 1, "b": 0}}, "in the order of their ids"),
        ({"vocabulary": []}, "empty"),
        ({"vocabulary": ["a", None]}, r"vocabulary\[1\] is None"),
        ({"vocabulary": ["a", "b", b"a"]}, "b'a' 2 times"),
        ({"vocabulary": ["a"], "default": "b"}, "not in the vocabulary"),
    ],
)
def test_arguments_that_give_no_clear_ids_are_refused(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Feature(**{"type": "byte", **arguments})


def test_a_feature_with_ids_compares_prints_and_pickles():
    feature = Feature("byte", vocabulary=WORDS, default=-1)
    assert pickle.loads(pickle.dumps(feature)) == eval(repr(feature)) == feature
    others = [Feature("byte", vocabulary=WORDS[::-1], default=-1), Feature("byte", hash_buckets=4)]
    assert len({feature, *others, Feature("byte"), Feature("byte", vocabulary=WORDS)}) == 5
    assert "<1,000 strings>" in repr(Feature("byte", vocabulary=map(str, range(1000))))


def test_ids_go_through_steps_mixes_and_workers(tmp_path):
    words = [b"%d" % n for n in range(8)]
    text = write(tmp_path / "text", [{"x": words[:n]} for n in range(1, 9)])
    numbers = write(tmp_path / "numbers", [{"x": [9] * 12}])
    streams = {
        "text": tfs.TFRecordStream(text, {"x": Feature("byte", (None,), vocabulary=words)}),
        "numbers": tfs.TFRecordStream(numbers, {"x": Feature("int", (None,))}),
    }
    rows = tfs.mix(streams, {"text": 1, "numbers": 1}).pack("x", 4, pad=-1).batch(3)
    found = torch.cat([b["x"].ravel() for b in tfs.StreamLoader(rows, num_workers=2)]).tolist()
    expected = [n for size in range(1, 9) for n in range(size)] + [9] * 12
    assert sorted(n for n in found if n >= 0) == sorted(expected)


def test_strings_leave_the_parser_as_a_buffer_and_offsets():
    payloads = [example({"x": each}) for each in ([b"ab", b""], [b"cde"])]
    parser = codec().ColumnParser([Column("x", "byte", variable=True)])
    (((buffer, offsets), cells, _, _),), _ = parser.parse(*framed(payloads))
    assert (buffer.tobytes(), offsets.tolist(), cells.tolist()) == (
        b"abcde",
        [0, 2, 2, 5],
        [0, 2, 3],
    )


def test_only_strings_that_are_handed_over_become_objects(tmp_path, monkeypatch):
    made, tolist = [], Strings.tolist
    monkeypatch.setattr(Strings, "tolist", lambda self: made.append(len(self)) or tolist(self))
    path = write(tmp_path / "data", [{"name": b"%d" % n, "tokens": [n] * 4} for n in range(10)])
    features = {"name": "byte", "tokens": Feature("int", (None,))}
    assert len(list(tfs.TFRecordStream(path, features).pack("tokens", 8))) == 5
    assert not made
    assert next(iter(tfs.TFRecordStream(path, features, batch_size=10)))["name"][9] == b"9"
    assert made == [10]
