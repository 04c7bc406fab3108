import os

import numpy as np
import pytest
import torch

import tfrecord_stream as tfs
from tests import data
from tests.cli.running import run

DTYPES = ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "c8", "c16"]


def write(prefix, records, **options):
    with tfs.ShardWriter(prefix, **options) as writer:
        for record in records:
            writer.write(*record) if isinstance(record, tuple) else writer.write(record)
    return writer.paths


def batch_of(prefix, records):
    return next(iter(tfs.TFRecordStream(write(prefix, records), batch_size=len(records))))


def tree(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


def noise(dtype, shape):
    """Every bit pattern, signalling NaNs included."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    bits = np.random.default_rng(size).integers(0, 2 if dtype == "?" else 256, size, np.uint8)
    return bits.view(dtype).reshape(shape)


@pytest.mark.parametrize("shape", [(), (1,), (40, 30)])
def test_every_dtype_comes_back_bit_for_bit(tmp_path, backend, shape):
    columns = {dtype: noise(dtype, (5, *shape)) for dtype in DTYPES}
    columns["nan"] = np.full((5, *shape), 0x7F800001, np.uint32).view(np.float32)
    batch = batch_of(tmp_path / "a", [{k: v[n] for k, v in columns.items()} for n in range(5)])
    assert batch.keys() == columns.keys()
    for name, column in columns.items():
        got = batch[name].numpy()
        assert (got.dtype, got.shape, got.tobytes()) == (
            column.dtype,
            column.shape,
            column.tobytes(),
        )


def test_python_values_tensors_and_foreign_byte_orders_come_back(tmp_path):
    record = {
        "flag": True,
        "text": "a",
        "words": [["a", "b"]],
        "tensor": torch.eye(2, dtype=torch.float64),
        "big": np.array([1.5, 2], ">f8"),
    }
    batch = batch_of(tmp_path / "a", [record])
    assert batch["flag"].dtype == torch.bool
    assert (batch["text"], batch["words"]) == ([b"a"], [[[b"a", b"b"]]])
    assert torch.equal(batch["tensor"][0], record["tensor"])
    assert batch["big"].tolist() == [[1.5, 2]]


@pytest.mark.parametrize("dtype", ["i4", "f4", "f8", "u1"])
@pytest.mark.parametrize(
    "shapes",
    [[(2,), (0,), (5,)], [(0, 3), (2, 3)], [(3, 2), (3, 0), (3, 1)], [(0,), (0,)], [(2, 0, 2)]],
    ids=str,
)
def test_one_axis_may_vary_or_be_empty(tmp_path, dtype, shapes):
    arrays = [noise(dtype, shape) for shape in shapes]
    paths = write(tmp_path / "a", [{"x": array} for array in arrays])
    got = [record["x"] for record in tfs.TFRecordStream(paths)]
    assert [(a.dtype, a.shape, a.tobytes()) for a in got] == [
        (a.dtype, a.shape, a.tobytes()) for a in arrays
    ]
    assert len(next(iter(tfs.TFRecordStream(paths, batch_size=9)))["x"]) == len(arrays)


@pytest.mark.parametrize("gap", [{}, {"x": None}, {"x": []}], ids=str)
@pytest.mark.parametrize("place", range(3))
@pytest.mark.parametrize("value", [7, b"", np.ones((2, 3))], ids=lambda v: type(v).__name__)
def test_a_feature_that_some_records_lack_comes_back_empty_there(tmp_path, gap, place, value):
    records = [{"id": n, **(gap if n == place else {"x": value})} for n in range(3)]
    column = batch_of(tmp_path / "a", records)["x"]
    length = 2 if isinstance(value, np.ndarray) else 1
    assert column.lengths.tolist() == [0 if n == place else length for n in range(3)]
    assert np.array_equal(column[(place + 1) % 3], np.atleast_1d(value))


def test_sequences_keep_their_shapes_beside_a_feature_of_the_same_name(tmp_path):
    frames = noise("u1", (3, 2, 2))
    records = [({"x": 1}, {"x": frames, "w": [[1], [], [2, 3]]}), ({"x": 2}, {"x": frames[:0]})]
    batch = batch_of(tmp_path / "a", records)
    assert batch["x"].tolist() == [1, 2]
    assert batch["x_steps"].lengths.tolist() == [3, 0]
    assert np.array_equal(batch["x_steps"][0], frames)
    assert [step.tolist() for step in batch["w"][0]] == [[1], [], [2, 3]]


def test_integers_of_several_widths_come_back_in_the_widest(tmp_path):
    column = batch_of(tmp_path / "a", [{"x": np.uint8(1)}, {"x": np.int32(-70_000)}])["x"]
    assert (column.dtype, column.tolist()) == (torch.int32, [1, -70_000])


@pytest.mark.parametrize(
    ("first", "second", "cause"),
    [
        (1, 0.5, "holds float32, but it held int64"),
        (b"12345678", np.float64(1), "holds float64, but it held strings"),
        (np.ones(2), np.ones(2, np.float16), "holds float16, but it held float64"),
        (1, [1], "has the shape"),
        (np.ones((2, 2)), np.ones((3, 3)), "only one axis"),
    ],
    ids=range(5),
)
def test_a_record_that_no_schema_fits_is_refused_without_a_trace(tmp_path, first, second, cause):
    with tfs.ShardWriter(tmp_path / "a") as writer:
        writer.write({"x": first})
        with pytest.raises(ValueError, match=f"record 1: 'x' .*{cause}"):
            writer.write({"new": 1, "x": second})
        with pytest.raises(ValueError, match="raw payloads among dicts"):
            writer.write(b"")
    (record,) = tfs.TFRecordStream(writer.paths)
    assert record.keys() == {"x"}
    assert np.array_equal(record["x"], first)


@pytest.mark.parametrize("compression", ["none", "gzip", "zlib"])
def test_shards_roll_by_count_and_come_with_current_indexes(tmp_path, compression):
    paths = write(
        tmp_path / "a", [{"id": n} for n in range(6)], max_records=3, compression=compression
    )
    assert paths == [f"{tmp_path}/a-0000{n}-of-00002" for n in range(2)]
    assert data.batches(tfs.TFRecordStream(f"{tmp_path}/a@2", batch_size=4)) == [
        [0, 1, 2, 3],
        [4, 5],
    ]
    assert run("verify", tmp_path).exit_code == 0
    report = run("index", tmp_path, "--json").json["files"]
    assert [(f["status"], f["records"], f["compression"]) for f in report] == [
        ("current", 3, compression)
    ] * 2


def test_shards_roll_by_size_and_a_large_record_gets_its_own(tmp_path):
    paths = write(
        tmp_path / "a", [bytes(size) for size in (500, 34, 34, 34, 500, 0)], max_bytes=100
    )
    assert list(map(os.path.getsize, paths)) == [516, 100, 50, 516, 16]
    assert not (tmp_path / "a.schema.json").exists()


def test_overwriting_leaves_nothing_of_the_old_set_and_all_of_its_neighbours(tmp_path):
    write(tmp_path / "a-b", [{"id": 9}])
    neighbours = tree(tmp_path)
    old = write(tmp_path / "a", [{"id": n} for n in range(3)], max_records=1)
    (tmp_path / f"{old[0]}.idx").write_text("0 1\n")
    os.unlink(old[1])
    write(tmp_path / "a", [b"raw"], overwrite=True, compression="gzip")
    assert tree(tmp_path) == sorted(
        [*neighbours, "a-00000-of-00001", ".tfrecord-index/a-00000-of-00001.idx"]
    )
    assert "of-00003" not in (tmp_path / ".tfrecord-index/manifest.json").read_text()
    assert run("index", tmp_path).stdout.startswith("Indexed 0 files, 2 up to date")


def test_a_failed_overwrite_keeps_the_old_set(tmp_path):
    write(tmp_path / "a", [{"id": 1}])
    before = tree(tmp_path)
    with pytest.raises(ValueError, match="is a set"):
        write(tmp_path / "a", [{"id": 2}] * 3 + [{"id": {1}}], max_records=1, overwrite=True)
    assert tree(tmp_path) == before
    assert data.ids(tfs.TFRecordStream(tmp_path)) == [1]


@pytest.mark.parametrize("limit", [0, -1, 1.5, "1GB", True])
def test_a_limit_must_be_a_positive_whole_number(tmp_path, limit):
    with pytest.raises(ValueError if type(limit) is int else TypeError, match="max_bytes must be"):
        tfs.ShardWriter(tmp_path / "a", max_bytes=limit)
