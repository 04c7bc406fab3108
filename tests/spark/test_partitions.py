"""Folders such as day=3, names in another case, and tables. test_cluster.py has real Spark."""

import datetime
import json

import pyarrow as pa
import pytest
from pyspark.sql import types

import tfrecord_stream as tfs
from tests.spark.driving import Job, Scan, contents, read, source, write
from tests.spark.test_writer import in_bucket, place  # noqa: F401
from tests.storage.conftest import bucket, dummy_login, s3_server, short_pauses  # noqa: F401

BY_DAY = {"partitionBy": "day"}


def days(*numbers, first=0):
    return pa.table({"day": numbers, "id": range(first, first + len(numbers))})


def pairs(place):  # noqa: F811
    place.ids()
    found = read(place.path, **place.options)
    return list(zip(found["day"], found["id"], strict=True))


def schema_of(**columns):
    return types.StructType([types.StructField(*each) for each in columns.items()])


def test_each_task_gives_each_folder_one_shard(place):  # noqa: F811
    place.write(days(2, 1, 2, 1, None, 1, 2, 2, 1), days(2, first=9), partitionBy="DAY")
    null = "day=__HIVE_DEFAULT_PARTITION__"
    assert [name for name in place.names() if name[0] != "."] == ["day=1", "day=2", null]
    assert not place.hidden() and place.names("/day=2")[1:] == [
        *("part-00000-of-00002", "part-00001-of-00002", "part.schema.json")
    ]
    ones, twos = [(1, n) for n in (1, 3, 5, 8)], [(2, n) for n in (0, 2, 6, 7, 9)]
    assert pairs(place) == [*ones, *twos, (None, 4)]
    assert list(read(f"{place.path}/day=1", **place.options)) == ["id"]


def test_all_folders_keep_one_schema(place):  # noqa: F811
    place.write({"day": [1], "id": [0], "x": [[1]]}, **BY_DAY)
    place.write({"day": [2], "id": [1], "x": [[1, 2]]}, mode="append", **BY_DAY)
    place.write({"day": [3], "id": [2]}, partitionOverwriteMode="dynamic", **BY_DAY)
    assert read(place.path, **place.options)["x"] == [[1], [1, 2], None]
    with pytest.raises(tfs.TFRecordError, match="'x' holds"):
        place.write({"day": [4], "x": ["a"]}, mode="append", **BY_DAY)


def test_overwrite_deletes_other_folders_only_if_told_to(place):  # noqa: F811
    place.write(days(1, 2), **BY_DAY)
    place.write(days(1, 2, first=2), **BY_DAY)
    with pytest.raises(tfs.ConfigError, match=r"no rows for .*day=1, and has changed nothing"):
        place.write(days(2, 3, first=4), **BY_DAY)
    assert pairs(place) == [(1, 2), (2, 3)] and not place.hidden()
    place.write(days(2, 3, first=4), partitionOverwriteMode="DYNAMIC", **BY_DAY)
    assert pairs(place) == [(1, 2), (2, 4), (3, 5)]
    place.write(days(3, first=6), partitionOverwriteMode="static", **BY_DAY)
    assert pairs(place) == [(3, 6)] and "day=1" not in place.names()


def test_an_overwrite_changes_nothing_if_another_job_came_between(tmp_path):
    write(tmp_path, days(1, 2), **BY_DAY)
    job = Job(tmp_path, days(1).schema, **BY_DAY)
    message = job.attempt(days(1, 2, first=2).to_batches())
    write(tmp_path, days(2, first=4), mode="append", **BY_DAY)
    with pytest.raises(FileExistsError, match="changed nothing"):
        job.commit([message])
    assert read(tmp_path)["id"] == [0, 1, 4]


def test_two_layouts_do_not_share_a_folder(tmp_path):
    write(tmp_path / "flat", days(1))
    write(tmp_path / "parted", days(1), **BY_DAY)
    before = contents(tmp_path)
    for folder, options in ("flat", BY_DAY), ("parted", {}), ("parted", {"partitionBy": "id"}):
        with pytest.raises(tfs.ConfigError, match="would be read together"):
            write(tmp_path / folder, days(2), **options)
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"partitionBy": "week"}, "names 'week'. Name some of: day, _x, f"),
        ({"partitionBy": "day, DAY"}, "twice"),
        ({"partitionBy": "f"}, "holds double.*Cast it"),
        ({"partitionBy": "_x"}, "pass over"),
        ({"partitionOverwriteMode": "all"}, "Pass dynamic or static"),
    ],
)
def test_a_wrong_partitioning_is_refused_before_any_task(tmp_path, options, message):
    with pytest.raises(tfs.ConfigError, match=message):
        Job(
            tmp_path, pa.schema({"day": pa.int64(), "_x": pa.int64(), "f": pa.float64()}), **options
        )


def test_a_glob_opens_only_its_folders_and_keeps_their_column(tmp_path):
    dates = [datetime.date(2026, month, 1) for month in (1, 2)]
    write(tmp_path, {"id": [0, 1], "dt": dates, "ok": [True, False]}, partitionBy="dt,ok")
    next(tmp_path.glob("dt=2026-02-01/*/part-*")).write_bytes(b"damaged")
    expected = {"id": [0], "dt": dates[:1], "ok": ["true"]}
    assert read(f"{tmp_path}/dt=2026-01-*") == expected
    assert read(tmp_path / "dt=2026-01-01", basePath=tmp_path) == expected
    schema = schema_of(OK=types.BooleanType(), dt=types.StringType())
    assert read(tmp_path / "dt=2026-01-01", schema) == {"OK": [True], "dt": ["2026-01-01"]}
    with pytest.raises(tfs.FeatureError, match="'dt' cannot be read as int32"):
        read(tmp_path / "dt=2026-01-01", schema_of(dt=types.IntegerType()))
    with pytest.raises(tfs.ConfigError, match="does not lie in the basePath"):
        Scan(tmp_path / "dt=2026-01-01", basePath=tmp_path / "other")


@pytest.mark.parametrize("writer", [tfs.ShardWriter, tfs.TFRecordWriter])
def test_names_match_without_regard_to_case_unless_that_is_ambiguous(tmp_path, writer):
    with writer(tmp_path / "part") as opened:
        opened.write({"Name": "é", "ab": 1, "AB": 2})
    schema = schema_of(name=types.StringType(), AB=types.LongType())
    assert read(tmp_path, schema) == {"name": ["é"], "AB": [2]}
    with pytest.raises(tfs.ConfigError, match="'Ab' may be 'AB' or 'ab'"):
        read(tmp_path, schema_of(Ab=types.LongType()))


def test_a_table_keeps_no_secret(in_bucket):  # noqa: F811
    in_bucket.write(days(1))
    public = {"endpoint_url": json.loads(in_bucket.options["storage_options"])["endpoint_url"]}

    def create(options):
        given = {"provider": "tfrecord_stream", "option.storage_options": options}
        return source(in_bucket.path, **given).schema()

    assert create(json.dumps(public)).names == ["day", "id"]
    with pytest.raises(tfs.ConfigError, match="cannot keep a secret, as 'key' is"):
        create(in_bucket.options["storage_options"])
