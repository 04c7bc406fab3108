"""Runs each function of the installed `tfrecord` beside its twin."""

import functools
import inspect
import itertools
import json
import operator
import os
import pkgutil
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

import tfrecord_stream.compat as ours
from tests import data

from .helpers import FIELDS, assert_same_error, comparable, first_ids, is_rotation

FEATURES = {
    "one": 1,
    "ints": [-(1 << 63), 0, (1 << 63) - 1],
    "floats": [0.1, float("inf"), float("nan")],
    "string": b"\0a\0",
    "blank": b"",
    "strings": [b"a\0b", b"", b"longer"],
    "no ints": int,
    "no floats": float,
    "no strings": bytes,
}
LISTS = {"steps": [[1, 2], int, 3], "words": [b"a", [b"b", b"cd"]], "none": [], "one": [0.5]}
DESCRIPTIONS = [
    None,
    [],
    {},
    ["string", "one"],
    {"strings": "byte", "floats": "float", "one": None},
]
LIST_DESCRIPTIONS = [None, [], {}, ["words"], {"steps": "int", "none": "byte", "one": "float"}]


@pytest.fixture
def mixed(tmp_path):
    return data.write(tmp_path / "mixed", [data.example(FEATURES, LISTS)] * 3)


@pytest.fixture
def both(original):
    """Asserts that `call(package)` gives the same for both, and returns that."""

    def check(call):
        result = call(ours)
        assert comparable(result) == comparable(call(original))
        return result

    return check


def parameters(function):
    found = inspect.signature(function).parameters.values()
    return [(each.name, each.default) for each in found if each.kind != each.KEYWORD_ONLY]


def test_every_public_name_resolves_with_the_same_signature(original):
    paths = [each.name for each in pkgutil.walk_packages(original.__path__, "tfrecord.")]
    checked = 0
    for path in ["tfrecord", *paths]:
        module = functools.reduce(getattr, path.split(".")[1:], ours)
        for name, theirs in vars(sys.modules[path]).items():
            home = getattr(theirs, "__module__", None) or getattr(theirs, "__name__", "")
            if name.startswith("_") or not home.startswith(("tfrecord", "example_pb2")):
                continue
            twin = getattr(module, name)
            checked += 1
            if inspect.ismodule(theirs) or path.endswith("pb2"):
                continue
            assert parameters(twin) == parameters(theirs), name
            for method in vars(theirs) if inspect.isclass(theirs) else ():
                if not method.startswith("_"):
                    get = operator.attrgetter(method)
                    assert parameters(get(twin)) == parameters(get(theirs)), method
    assert checked > 45


def test_messages_have_the_same_fields(original):
    def fields(package):
        messages = package.example_pb2.DESCRIPTOR.message_types_by_name
        return {
            (name, field.name, field.number, field.type)
            for name, message in messages.items()
            for field in message.fields
        }

    assert fields(ours) == fields(original)


@pytest.mark.parametrize("description", DESCRIPTIONS)
def test_loaders_give_the_same_records(both, mixed, description, backend):
    assert len(both(lambda p: list(p.example_loader(mixed, None, description)))) == 3
    for lists in LIST_DESCRIPTIONS:
        both(lambda p, d=lists: list(p.sequence_loader(mixed, None, description, d)))
        both(lambda p, d=lists: list(p.tfrecord_loader(mixed, None, description, None, d)))
        both(
            lambda p, d=lists: list(
                p.multi_tfrecord_loader("{}", None, {mixed: 1}, description, d, infinite=False)
            )
        )


def test_described_keys_come_in_the_order_of_the_description(both, mixed):
    names = ["string", "one", "floats"]
    assert both(lambda p: list(next(p.example_loader(mixed, None, names)))) == names


@pytest.mark.parametrize("lists", LIST_DESCRIPTIONS)
@pytest.mark.parametrize("transform", [None, lambda record: [record]])
def test_datasets_give_the_same_records(both, mixed, lists, transform):
    arguments = (["one", "strings"], 2, transform, lists, None)
    single = both(lambda p: list(p.torch.TFRecordDataset(mixed, None, *arguments)))
    multi = both(
        lambda p: list(p.torch.MultiTFRecordDataset("{}", None, {mixed: 1}, *arguments, False))
    )
    assert len(single) == len(multi) == 3


def test_data_loader_makes_the_same_batches(original, mixed):
    theirs, mine = (
        next(iter(DataLoader(p.torch.TFRecordDataset(mixed, None, ["ints", "string"]), 2)))
        for p in (original, ours)
    )
    assert torch.equal(mine["ints"], theirs["ints"])
    assert mine["string"] == theirs["string"]


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_iterator_gives_the_same_views(both, tmp_path, compression):
    payloads = [b"", b"\xff\0", bytes(3 << 20)]
    path = data.write(tmp_path / "raw", payloads, compression or "none")
    views = both(
        lambda p: [
            (type(view), view.readonly, view.format, bytes(view))
            for view in p.tfrecord_iterator(path, compression_type=compression)
        ]
    )
    assert [view[-1] for view in views] == payloads


@pytest.mark.parametrize("parts", [1, 4, 13])
@pytest.mark.parametrize("compression", [None, "gzip"])
def test_shards_hold_the_same_records(both, make_splits, parts, compression):
    pattern, index, splits = make_splits([10, 7], compression or "none")
    paths = pattern.format("00000"), index.format("00000")
    for shard in zip(range(parts), itertools.repeat(parts)):
        options = {"shard": shard, "compression_type": compression}
        both(lambda p, o=options: data.ids(p.tfrecord_loader(*paths, **o)))
        both(
            lambda p, o=options: sorted(
                data.ids(p.multi_tfrecord_loader(pattern, index, splits, infinite=False, **o))
            )
        )


def test_an_index_starts_each_pass_at_a_random_record(original, make_file):
    path, index = make_file(50)
    pattern = path, index, {"": 1}
    for package in (original, ours):
        for start in (
            functools.partial(package.tfrecord_loader, path, index),
            functools.partial(package.multi_tfrecord_loader, *pattern),
            package.torch.TFRecordDataset(path, index).__iter__,
            package.torch.MultiTFRecordDataset(*pattern).__iter__,
        ):
            passes = [first_ids(start(), 50) for _ in range(8)]
            assert all(is_rotation(ids, 50) for ids in passes)
            assert len({ids[0] for ids in passes}) > 1


def test_endless_mixes_have_the_same_proportions(original, make_splits):
    pattern, _, _ = make_splits([5, 5])
    splits = {"00000": 0.8, "00001": 0.2}
    for package in (original, ours):
        starts = [lambda n=n: iter([{"id": np.array([n])}]) for n in (0, 5)]
        for mix in (
            package.multi_tfrecord_loader(pattern, None, splits),
            package.torch.MultiTFRecordDataset(pattern, None, splits),
            package.sample_iterators(starts, [4, 1]),
        ):
            assert 300 < sum(each >= 5 for each in first_ids(mix, 2000)) < 500


def test_iterator_utils_give_the_same_items(both):
    both(lambda p: list(itertools.islice(p.cycle(lambda: iter("abc")), 8)))
    starts = [lambda: iter("aab"), lambda: iter(""), lambda: iter("c")]
    assert both(lambda p: Counter(p.sample_iterators(starts, [1, 2, 3], False)))["a"] == 2
    both(lambda p: list(p.sample_iterators([], [])))
    both(lambda p: list(p.shuffle_iterator(iter(range(9)), 1)))
    both(lambda p: sorted(p.shuffle_iterator(iter(range(9)), 4)))


def test_a_queue_longer_than_its_iterator_warns(original):
    for package in (original, ours):
        with pytest.warns(UserWarning, match="queue"):
            assert sorted(package.shuffle_iterator(iter(range(3)), 4)) == [0, 1, 2]


def test_parsed_messages_give_the_same_values(both, original):
    payload = data.example(FEATURES, LISTS)

    def parsed(package):
        return package.example_pb2.SequenceExample.FromString(payload)

    for key in FEATURES:
        both(lambda p, k=key: p.process_feature(parsed(p).context.feature[k], None, FIELDS, k))
    both(
        lambda p: p.process_feature(parsed(p).context.feature["one"], "i", {"i": "int64_list"}, "")
    )
    for names, lists in zip(DESCRIPTIONS, LIST_DESCRIPTIONS, strict=True):
        both(lambda p, d=names: p.extract_feature_dict(parsed(p).context, d, FIELDS))
        both(lambda p, d=lists: p.extract_feature_dict(parsed(p).feature_lists, d, FIELDS))
    foreign = both(lambda p: p.extract_feature_dict(parsed(original).context, None, FIELDS))
    assert set(foreign) == set(FEATURES)


WRITTEN = [
    *((value, "int") for value in (-1, [1, 2], (3,), [], np.int32(3), torch.tensor(2))),
    *((np.arange(300, dtype=dtype), "int") for dtype in ("i8", "u8", ">i4", "O")),
    *((value, "float") for value in (1, 0.1, [1, 0.5], [], [(1 << 24) + 1], torch.tensor(0.5))),
    *((np.arange(5, dtype=dtype) / 3, "float") for dtype in ("f2", "f4", "f8")),
    *((value, "byte") for value in (b"", b"a\0", [b"a", b"b\0"], [], np.array([b"a", b"bc"]))),
]


@pytest.mark.parametrize("pair", WRITTEN)
def test_values_are_serialised_to_the_same_bytes(both, pair):
    assert both(lambda p: p.TFRecordWriter.serialize_tf_example({"x": pair}))
    steps = {"y": ([pair[0]] * 2, pair[1])}
    assert both(lambda p: p.TFRecordWriter.serialize_tf_sequence_example({"x": pair}, steps))


def test_writers_and_indexers_make_the_same_files(both, tmp_path):
    def files(package):
        folder = tmp_path / package.__name__
        folder.mkdir()
        for name in ("a.tfrecord", "b.c.tfrecord", ".hidden.tfrecord", "d.tfrecords", "e.gz"):
            (folder / name).write_bytes(b"replaced")
            writer = package.TFRecordWriter(str(folder / name))
            writer.write({"x": (1, "int")})
            writer.write({})
            writer.write({}, {})
            writer.write({"x": (b"a", "byte")}, {"y": (np.ones((2, 3), int), "int")})
            writer.write({}, {"y": ([], "float")})
            writer.close()
        package.tools.tfrecord2idx.create_indices(str(folder))
        package.tools.create_index(str(folder / "e.gz"), str(folder / "e.index"))
        return {name: (folder / name).read_bytes() for name in os.listdir(folder)}

    assert len(both(files)) == 8
    both(lambda p: p.TFRecordWriter.masked_crc(b"some bytes"))


def test_the_command_writes_the_same_index(both, mixed, tmp_path, monkeypatch):
    def index(package):
        target = tmp_path / package.__name__
        monkeypatch.setattr(sys, "argv", ["tfrecord2idx", mixed, str(target)])
        package.tools.tfrecord2idx.main()
        return target.read_text()

    assert both(index).count("\n") == 3


def _example(package):
    return package.example_pb2.Example.FromString(data.example({"x": 1}))


def _load(package, *arguments, **options):
    return list(package.tfrecord_loader(*arguments, **options))


def _serialize(datum):
    return lambda p: p.TFRecordWriter.serialize_tf_example(datum)


def _write_after_close(package):
    writer = package.TFRecordWriter("closed")
    writer.close()
    writer.write({})


MISTAKES = {
    "missing key": lambda p: _load(p, "good", None, ["y"]),
    "missing list": lambda p: _load(p, "good", None, sequence_description=["x"]),
    "wrong type": lambda p: _load(p, "good", None, {"x": "float"}),
    "wrong step type": lambda p: _load(p, "good", None, sequence_description={"y": "byte"}),
    "unknown type": lambda p: _load(p, "good", None, {"x": "int64"}),
    "no kind": lambda p: _load(p, "kindless", None),
    "no example": lambda p: _load(p, "other", None),
    "cut": lambda p: _load(p, "cut", None),
    "cut gzip": lambda p: _load(p, "cut.gz", None, compression_type="gzip"),
    "not gzip": lambda p: _load(p, "good", None, compression_type="gzip"),
    "unknown compression": lambda p: _load(p, "good", None, compression_type="lzma"),
    "missing file": lambda p: list(p.torch.TFRecordDataset("missing", None)),
    "missing index": lambda p: _load(p, "good", "missing"),
    "missing split": lambda p: next(p.multi_tfrecord_loader("{}", None, {"missing": 1})),
    "folder": lambda p: _load(p, ".", None),
    "shard too high": lambda p: _load(p, "good", "good.at", shard=(2, 2)),
    "negative ratio": lambda p: next(p.sample_iterators([list, list], [-1, 2])),
    "zero ratios": lambda p: next(p.multi_tfrecord_loader("{}", None, {"good": 0})),
    "no length": lambda p: len(p.torch.TFRecordDataset("good", None)),
    "no features": lambda p: p.extract_feature_dict(_example(p), None, FIELDS),
    "absent entry": lambda p: p.extract_feature_dict(_example(p).features, ["y"], FIELDS),
    "other field": lambda p: p.process_feature(
        _example(p).features.feature["x"], "byte", FIELDS, ""
    ),
    "unmapped type": lambda p: p.process_feature(_example(p).features.feature["x"], "int", {}, ""),
    "index of nothing": lambda p: p.tools.create_index("missing", "index"),
    "index in no folder": lambda p: p.tools.create_index("good", "missing/index"),
    "float as int": _serialize({"x": (1.0, "int")}),
    "str as byte": _serialize({"x": ("a", "byte")}),
    "str as float": _serialize({"x": ("1", "float")}),
    "array as byte": _serialize({"x": (np.zeros(2, np.uint8), "byte")}),
    "two axes": _serialize({"x": (np.ones((2, 2), int), "int")}),
    "outside int64": _serialize({"x": ([1 << 63], "int")}),
    "none": _serialize({"x": (None, "int")}),
    "no pair": _serialize({"x": 1}),
    "triple": _serialize({"x": (1, 2, "int")}),
    "no name": _serialize({1: (1, "int")}),
    "unknown written type": _serialize({"x": (1, "long")}),
    "no steps": lambda p: p.TFRecordWriter.serialize_tf_sequence_example({}, {"x": (1, "int")}),
    "closed writer": _write_after_close,
}


@pytest.mark.filterwarnings("ignore:invalid value encountered")
@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mistake_raises_the_originals_type(original, tmp_path, monkeypatch, mistake):
    monkeypatch.chdir(tmp_path)
    records = [data.example({"x": 1}, {"y": [1]})] * 2
    ours.tools.create_index(data.write("good", records), "good.at")
    data.write("kindless", [{"x": None}])
    data.write("other", [b"\xff\xff\xff"])
    for name, compression in (("cut", "none"), ("cut.gz", "gzip")):
        path = Path(data.write(name, records, compression))
        path.write_bytes(path.read_bytes()[:-10])
    assert_same_error(MISTAKES[mistake], original, ours)


def test_public_files_give_the_same_records(original, both, corpus, tmp_path):
    compared = 0
    for name, facts in json.loads((corpus / "expected.json").read_text()).items():
        if facts["compression"] == "zlib":
            continue
        path, compression = str(corpus / name), {"gzip": "gzip"}.get(facts["compression"])
        theirs, mine = (
            [bytes(view) for view in p.tfrecord_iterator(path, compression_type=compression)]
            for p in (original, ours)
        )
        assert mine == theirs, name
        for payload in mine[:10] if facts["payload"] != "other" else ():
            # The original fails on a feature without a kind, which some of these records have.
            context = ours.example_pb2.SequenceExample.FromString(payload).context.feature
            names = [key for key, feature in context.items() if feature.ListFields()]
            alone = data.write(tmp_path / "record", [payload])
            if names or not context:
                both(lambda p, a=alone, n=names: list(p.sequence_loader(a, None, n)))
                compared += 1
    assert compared > 100
