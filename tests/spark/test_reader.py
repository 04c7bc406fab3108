import json
import os
import warnings

import numpy as np
import pyarrow as pa
import pytest
from pyspark.sql import types
from pyspark.sql.pandas.types import from_arrow_schema

import tfrecord_stream as tfs
from tests import data
from tests.cli.running import run
from tests.spark.driving import Scan, read, write


def columns(**kinds):
    return from_arrow_schema(pa.schema(kinds))


def ids_by_task(path, **options):
    return [table["id"].to_pylist() for table in Scan(path, **options).tables()]


@pytest.mark.parametrize("limit", [1, 100_000, 300_000, 700_000, 10**9])
def test_every_record_comes_once_and_in_order_however_files_are_divided(tmp_path, limit):
    data.shards(tmp_path, [3, 0, 21, 1], name="a", padding=50_000)
    data.shards(tmp_path, [9], "gzip", name="b", first=25, padding=50_000)
    run("index", tmp_path)
    data.shards(tmp_path, [12, 0], name="c", first=34, padding=50_000)
    tasks = ids_by_task(tmp_path, partition_bytes=limit)
    assert [n for task in tasks for n in task] == list(range(46))


def test_only_an_indexed_plain_file_is_split(tmp_path):
    (path,) = data.shards(tmp_path, [100], padding=10_000)
    assert len(ids_by_task(path, partition_bytes=300_000)) == 1
    run("index", path, "--out", tmp_path / "apart")
    tasks = ids_by_task(path, partition_bytes=300_000, index=tmp_path / "apart")
    assert tasks == [list(range(n, n + 25)) for n in range(0, 100, 25)]


def test_a_task_reads_only_its_part_of_a_file(tmp_path):
    (path,) = data.shards(tmp_path, [100], padding=10_000)
    data.flip(path, os.path.getsize(path) * 2 // 5 + 500)  # In the payload of record 40.
    run("index", path)
    reader = Scan(path, columns(id=pa.int64()), partition_bytes=300_000)._reader
    first, second, *others = reader.partitions()
    assert [sum(map(len, reader.read(each))) for each in (first, *others)] == [25] * 3
    with pytest.raises(tfs.CorruptRecordError, match=r'record 40 at .*option\("on_error", "skip"'):
        list(reader.read(second))
    with pytest.warns(match="record 40"):
        kept = read(path, columns(id=pa.int64()), partition_bytes=300_000, on_error="skip")
    assert kept["id"] == [n for n in range(100) if n != 40]


def test_small_files_share_a_task(tmp_path):
    data.shards(tmp_path, [1] * 40)
    assert list(map(len, ids_by_task(tmp_path))) == [16, 16, 8]


@pytest.mark.parametrize("limit", [100, 10**9])
def test_a_file_that_changes_after_planning_is_an_error(tmp_path, limit):
    run("index", *data.shards(tmp_path, [10]))
    scan = Scan(tmp_path, partition_bytes=limit)
    data.shards(tmp_path, [11])
    with pytest.raises(tfs.StaleIndexError, match="changed"):
        scan.tables()


def test_a_file_cut_between_records_contradicts_its_manifest(tmp_path):
    run("index", *data.shards(tmp_path, [10]))
    data.shards(tmp_path, [9])
    with pytest.raises(tfs.StaleIndexError, match="when it was indexed"):
        read(tmp_path)


def test_types_values_and_nulls_come_back_as_they_were_written(tmp_path):
    values = {
        pa.bool_(): True,
        pa.int8(): -3,
        pa.int16(): -300,
        pa.int32(): 70_000,
        pa.int64(): -(2**63),
        pa.float32(): 0.5,
        pa.float64(): 0.1,
        pa.string(): "é",
        pa.binary(): b"\xff",
    }
    arrays = {}
    for kind, value in values.items():
        arrays[f"{kind}"] = pa.array([value, None, value], kind)
        arrays[f"{kind} fixed"] = pa.array([[value] * 2, None, [value] * 2], pa.list_(kind))
        arrays[f"{kind} list"] = pa.array([[value], None, []], pa.list_(kind))
        arrays[f"{kind} lists"] = pa.array([[[value], []], None, []], pa.list_(pa.list_(kind)))
    table = pa.table(arrays)
    write(tmp_path, table[:2], table[2:])
    assert Scan(tmp_path).schema == from_arrow_schema(table.schema)
    assert read(tmp_path) == table.to_pydict()
    assert read(tmp_path, from_arrow_schema(table.schema)) == table.to_pydict()


def test_structs_and_maps_come_back_as_their_fields(tmp_path):
    tags = pa.array([[("k", 1)]], pa.map_(pa.string(), pa.int64()))
    write(tmp_path, {"user": [{"age": 3, "name": "a"}], "tags": tags})
    expected = {"user/age": [3], "user/name": ["a"], "tags/key": [["k"]], "tags/value": [[1]]}
    assert read(tmp_path) == expected


def test_numbers_that_spark_lacks_are_widened(tmp_path):
    kinds = ["uint8", "uint16", "uint32", "uint64"]
    record = {kind: np.array([[np.iinfo(kind).max]] * 2, kind) for kind in kinds}
    record["half"] = np.float16(0.5)
    with tfs.ShardWriter(tmp_path / "a") as writer:
        writer.write(record)
    assert read(tmp_path) == {name: [value.tolist()] for name, value in record.items()}


def test_a_schema_chooses_columns_and_types_for_files_of_other_tools(tmp_path):
    records = [
        data.example({"id": 0, "name": b"a", "x": [1.0, 2.0], "other": 1}, {"s": [[1], [2, 3]]}),
        data.example({"id": 1}),
    ]
    path = data.write(tmp_path / "a.tfrecord", records)
    lists = pa.list_(pa.list_(pa.int64()))
    schema = columns(name=pa.string(), id=pa.int32(), x=pa.list_(pa.float64()), s=lists)
    expected = {"name": ["a", None], "id": [0, 1], "x": [[1, 2], None], "s": [[[1], [2, 3]], None]}
    assert read(path, schema) == expected
    assert read(path)["name"] == [b"a", None]
    assert read(path, raw=True) == {"payload": records}


def test_a_misspelt_column_is_warned_of(tmp_path):
    with pytest.warns(match="'idd'"):
        Scan(data.shards(tmp_path, [3])[0], columns(idd=pa.int64()))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        Scan(tmp_path, columns(id=pa.int64()))


@pytest.mark.parametrize(
    ("field", "message"),
    [
        (types.StructField("id", types.ByteType()), "'id' cannot be read as int8"),
        (types.StructField("id", types.BooleanType()), "neither 0 nor 1"),
        (types.StructField("id", types.ArrayType(types.BooleanType())), "neither 0 nor 1"),
        (types.StructField("name", types.StringType()), "'name' cannot be read as string"),
        (types.StructField("name", types.BinaryType(), False), "NOT NULL"),
        (types.StructField("id", types.DateType()), "'id' cannot be read as date"),
        (types.StructField("name", types.LongType()), "record 0 at byte 0"),
    ],
)
def test_no_value_is_changed_to_fit_a_schema(tmp_path, field, message):
    path = data.write(tmp_path / "a.tfrecord", [{"id": 1, "name": b"\xff"}, {"id": 300}])
    with pytest.raises(tfs.TFRecordError, match=message):
        read(path, types.StructType([field]))


def test_a_record_that_contradicts_inferred_columns_asks_for_a_schema(tmp_path):
    path = data.write(tmp_path / "a.tfrecord", [{"id": 1}] * 1000 + [{"id": [1, 2]}])
    with pytest.raises(tfs.FeatureError, match=r"record 1000 .*inferred.*\.schema\("):
        read(path, on_error="skip")


@pytest.mark.parametrize("records", [[], [b"", b""], [b"\xff\xff"]])
def test_records_without_features_ask_for_a_schema_or_the_option_raw(tmp_path, records):
    path = data.write(tmp_path / "a.tfrecord", records)
    with pytest.raises(tfs.FeatureError, match=r'no feature.*\.schema\(.*option\("raw"'):
        read(path)
    assert read(path, raw=True) == {"payload": records}


def test_a_record_that_is_no_example_is_not_blamed_on_inferred_columns(tmp_path):
    path = data.write(tmp_path / "a.tfrecord", [data.example({"id": 1}), b"\xff\xff"])
    with pytest.raises(tfs.FeatureError, match=r'record 1 .*option\("raw"'):
        read(path)


def test_paths_come_as_spark_spells_them(tmp_path):
    first, second, third = data.shards(tmp_path, [1, 1, 1])
    assert read(f"file:{first}", paths=json.dumps([third, second]))["id"] == [0, 2, 1]
