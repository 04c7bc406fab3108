"""Where the loaders differ from the original's on purpose."""

import hashlib
import os
import subprocess
import sys

import numpy as np
import pytest

import tfrecord_stream as tfs
import tfrecord_stream.compat as tfrecord
from tests import data

from .helpers import first_ids


def load_one(tmp_path, value, *description, **options):
    path = data.write(tmp_path / "one", [{"x": value}])
    return next(tfrecord.tfrecord_loader(path, None, *description, **options))["x"]


def test_torch_loads_only_when_its_part_is_touched(make_file):
    program = f"""
import sys
from tfrecord_stream.compat import *
import tfrecord_stream.compat as tfrecord
assert len(list(tfrecord.reader.tfrecord_loader(*{make_file(3)!r}))) == 3
tfrecord.tools.tfrecord2idx.create_index, tfrecord.writer.TFRecordWriter
assert "torch" not in sys.modules
print(tfrecord.torch.dataset.MultiTFRecordDataset.__name__)
"""
    output = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert output == "MultiTFRecordDataset\n"


def test_strings_keep_the_nuls_at_their_ends(tmp_path):
    values = [b"a\0\0", b"\0", b"b"]
    assert load_one(tmp_path, values).tolist() == values


@pytest.mark.parametrize(("name", "dtype"), [("int", "i8"), ("float", "f4"), ("byte", "S1")])
def test_a_described_feature_without_a_kind_is_empty(tmp_path, name, dtype):
    value = load_one(tmp_path, None, {"x": name})
    assert (value.shape, value.dtype) == ((0,), dtype)


def test_bytes_as_array_gives_writable_arrays_and_every_string(tmp_path):
    value = load_one(tmp_path, b"a\0", bytes_as="array")
    assert (value.tolist(), value.dtype, value.flags.writeable) == ([97, 0], np.uint8, True)
    several = load_one(tmp_path, [b"a", b"bc"], bytes_as="array")
    assert [each.tobytes() for each in several] == [b"a", b"bc"]
    assert load_one(tmp_path, bytes, bytes_as="array").shape == (0,)


def test_views_stay_valid_after_later_records(tmp_path):
    payloads = [b"first", b"other"]
    views = list(tfrecord.tfrecord_iterator(data.write(tmp_path / "raw", payloads)))
    assert list(map(bytes, views)) == payloads


def test_a_schema_file_does_not_change_the_types(tmp_path):
    with tfs.ShardWriter(tmp_path / "train") as writer:
        writer.write({"label": 3, "pixels": np.ones((2, 2), np.uint8)})
    record = next(tfrecord.tfrecord_loader(writer.paths[0], None))
    assert (record["label"].tolist(), record["pixels"]) == ([3], b"\1" * 4)


def test_a_name_with_wildcards_is_one_file(tmp_path):
    data.shards(tmp_path, [1, 1])
    with pytest.raises(FileNotFoundError):
        next(tfrecord.tfrecord_iterator(tmp_path / "part-*"))
    assert data.ids(tfrecord.tfrecord_loader(data.write(tmp_path / "[a]*", [{"id": 7}]), None)) == [
        7
    ]


@pytest.mark.parametrize("compression", ["none", "gzip", "zlib"])
@pytest.mark.parametrize("parts", [3, 12])
def test_shards_without_an_index_are_disjoint(make_splits, compression, parts):
    pattern, _, splits = make_splits([10, 0, 7], compression, indexed=False)
    shards = [
        tfrecord.multi_tfrecord_loader(pattern, None, splits, infinite=False, shard=(part, parts))
        for part in range(parts)
    ]
    assert sorted(each for shard in shards for each in data.ids(shard)) == list(range(17))


def test_an_endless_shard_leaves_out_a_file_that_has_nothing_for_it(make_splits):
    records = tfrecord.multi_tfrecord_loader(*make_splits([1, 4]), shard=(0, 2))
    with pytest.warns(UserWarning, match="left out"):
        assert first_ids(records, 6) == [1, 2] * 3


@pytest.mark.parametrize("count", [0, 1, 2])
def test_tiny_files_are_read_with_their_indexes(make_file, count):
    assert sorted(data.ids(tfrecord.tfrecord_loader(*make_file(count)))) == list(range(count))


def test_a_flipped_bit_is_reported_after_the_good_records(make_file, backend):
    path, _ = make_file(5)
    size = os.path.getsize(path) // 5
    data.flip(path, 4 * size - 5)
    records = tfrecord.tfrecord_loader(path, None)
    assert first_ids(records, 3) == [0, 1, 2]
    place = f"part-00000, record 3 at byte {3 * size}: .*checksum.*TFRecordStream"
    with pytest.raises(RuntimeError, match=place) as error:
        next(records)
    assert isinstance(error.value, tfs.CorruptRecordError)


def test_a_stale_index_is_refused(make_file):
    path, index = make_file(5)
    data.write(path, [{"id": n} for n in range(6)])
    with pytest.raises(RuntimeError, match="does not describe") as error:
        next(tfrecord.tfrecord_loader(path, index))
    assert isinstance(error.value, tfs.StaleIndexError)


def test_a_missing_key_names_its_record_and_all_the_keys(tmp_path):
    path = data.write(tmp_path / "file", [{"x": 1}, {"y": 1, "z": 1}])
    with pytest.raises(KeyError) as error:
        list(tfrecord.tfrecord_loader(path, None, ["x"]))
    assert isinstance(error.value, tfs.FeatureError)
    assert str(error.value).startswith(f"{path}, record 1 at byte ")
    assert "'y', 'z'" in str(error.value)


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"description": "id"}, TypeError),
        ({"bytes_as": "str"}, ValueError),
        ({"shard": (-1, 2)}, ValueError),
        ({"shard": (0, 0)}, ValueError),
        ({"seed": 0.5}, TypeError),
    ],
)
def test_a_wrong_argument_is_named(make_file, options, error):
    with pytest.raises(error, match=next(iter(options))):
        next(tfrecord.tfrecord_loader(*make_file(2), **options))


def test_a_seed_fixes_the_mix(make_splits):
    files = make_splits([20, 20])
    orders = [first_ids(tfrecord.multi_tfrecord_loader(*files, seed=n), 99) for n in (1, 1, 2)]
    assert orders[0] == orders[1] != orders[2]


def test_a_zlib_file_of_tensorflow_is_read(corpus):
    path = corpus / "calico__baskerville" / "train-0.tfr"
    detected, declared = (
        hashlib.sha256(b"".join(tfrecord.tfrecord_iterator(path, compression_type=each))).digest()
        for each in (None, "zlib")
    )
    assert detected == declared != hashlib.sha256().digest()
