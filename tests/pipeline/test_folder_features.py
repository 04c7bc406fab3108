"""Folders such as day=3 give a feature to streams, Arrow tables and `convert`."""

import pickle

import numpy as np
import pyarrow as pa
import pyarrow.dataset
import pytest

import tfrecord_stream as tfs
from tests.cli.running import refusal, run
from tests.data import write
from tests.storage.conftest import short_pauses, web  # noqa: F401
from tfrecord_stream import arrow
from tfrecord_stream._codec import example_pb2

FOLDERS = ["day=2/city=New%20York", "day=10/city=007", "day=10/city=a%2Fb"]
DAYS, CITIES = [2, 2, 10, 10, 10, 10], ["New York"] * 2 + ["007"] * 2 + ["a/b"] * 2
NULL = "__HIVE_DEFAULT_PARTITION__"
pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def make(root, folders=FOLDERS, has_schema=True, **more):
    for number, folder in enumerate(folders):
        path = root / folder / "part"
        with tfs.ShardWriter(path) if has_schema else tfs.TFRecordWriter(path) as writer:
            for own in 2 * number, 2 * number + 1:
                writer.write({"id": own, **more})
    return root


@pytest.fixture(params=["schema files", "no schema"])
def clicks(request, tmp_path):
    """It lies in a folder that is none of its own partitions."""
    return make(tmp_path / "rate=0.1/clicks", has_schema=request.param == "schema files")


def test_a_stream_gets_a_folders_value_only_by_name(clicks, backend):
    assert set(next(iter(tfs.TFRecordStream(clicks)))) == {"id"}
    stream = tfs.TFRecordStream(clicks, ["city", "id", "day"], shuffle=True)
    plain = [{name: np.asarray(value).item() for name, value in row.items()} for row in stream]
    assert sorted(plain, key=lambda row: row["id"]) == [
        {"city": city.encode(), "id": n, "day": day}
        for n, (day, city) in enumerate(zip(DAYS, CITIES, strict=True))
    ]
    assert list(plain[0]) == ["city", "id", "day"]


def test_it_is_declared_like_any_other_feature(clicks, backend):
    features = {
        "town": tfs.Feature("byte", key="city", vocabulary=["007", "New York"], default=-1),
        "id": "int",
        "day": tfs.Feature("int", dtype="int16", default=0),
        "rate": "float",
    }
    stream = tfs.TFRecordStream(clicks, features, batch_size=6, record_key="n")
    for (batch,) in stream, pickle.loads(pickle.dumps(stream)):
        assert list(batch) == [*features, "n"] and str(batch["day"].dtype) == "torch.int16"
        assert batch["town"].tolist() == [1, 1, 0, 0, -1, -1] and batch["day"].tolist() == DAYS
        assert batch["rate"].tolist() == pytest.approx([0.1] * 6)
    assert tfs.IndexedDataset(clicks, features)[3]["day"] == 10


def test_steps_and_workers_see_it(clicks, forked):
    stream = tfs.TFRecordStream(clicks, {"id": "int", "day": "int"}, shuffle=True)
    late = stream.filter(lambda row: row["day"] == 10).batch(1)
    assert sorted(int(b["id"]) for b in tfs.StreamLoader(late, num_workers=2)) == [2, 3, 4, 5]


def test_records_are_checked_even_if_only_folders_are_read(tmp_path):
    (path,) = make(tmp_path, ["day=1"], has_schema=False).glob("*/part")
    assert [int(row["day"]) for row in tfs.TFRecordStream(path, {"day": "int"})] == [1, 1]
    path.write_bytes(path.read_bytes()[:-1] + b"?")
    with pytest.raises(tfs.CorruptRecordError):
        list(tfs.TFRecordStream(path, {"day": "int"}))


def test_a_feature_of_the_records_wins(tmp_path):
    make(tmp_path, ["day=monday"], day=5)
    assert [int(row["day"]) for row in tfs.TFRecordStream(tmp_path, {"day": "int"})] == [5, 5]
    assert arrow.read(tmp_path).to_table().to_pydict() == {"id": [0, 1], "day": [5, 5]}


def test_files_that_lack_the_feature_of_the_others_lose_no_value(tmp_path):
    make(tmp_path, ["day=1"], has_schema=False, day=1)
    make(tmp_path, ["day=2"], has_schema=False)
    assert arrow.read(tmp_path).to_table()["day"].to_pylist() == [1, 1, 2, 2]


@pytest.mark.parametrize(
    ("folder", "feature", "message"),
    [
        ("day=x", "int", "gives 'day' as 'x', which is no int. Declare it as \"byte\""),
        (f"day={NULL}", "int", "no value for 'day'.*Give the Feature a default"),
        ("other", "int", "no value for 'day'.*Give the Feature a default"),
        ("day=300", tfs.Feature("int", dtype="uint8"), "folder's name does not fit.*300"),
    ],
)
def test_a_value_that_does_not_fit_is_never_skipped(tmp_path, folder, feature, message):
    make(tmp_path, ["day=01", folder])
    with pytest.raises(tfs.FeatureError, match=f"{folder}/part.*{message}"):
        list(tfs.TFRecordStream(tmp_path, {"day": feature}, on_error="skip"))


def test_a_null_is_a_default_or_a_null(tmp_path):
    make(tmp_path, ["day=1", f"day={NULL}"])
    features = {"day": tfs.Feature("int", default=-1)}
    (batch,) = tfs.TFRecordStream(tmp_path, features, batch_size=4)
    assert batch["day"].tolist() == [1, 1, -1, -1]
    for chosen in None, ["day"], {"day": "int"}:
        assert arrow.read(tmp_path, chosen).to_table()["day"].to_pylist() == [1, 1, None, None]


def test_a_table_has_the_columns_that_pyarrow_finds_for_parquet(clicks, tmp_path):
    table = arrow.read(clicks).to_table()
    assert table.to_pydict() == {"id": list(range(6)), "day": DAYS, "city": CITIES}
    assert table.schema.types == [pa.int64(), pa.int64(), pa.large_string()]
    options = {"format": "parquet", "partitioning": ["day", "city"], "partitioning_flavor": "hive"}
    pa.dataset.write_dataset(table, tmp_path / "parquet", **options)
    parquet = pa.dataset.dataset(tmp_path / "parquet", partitioning="hive")
    assert sorted(each.partition("parquet/")[2].rpartition("/")[0] for each in parquet.files) == (
        sorted(FOLDERS)
    )
    assert parquet.to_table().sort_by("id").to_pydict() == table.to_pydict()


@pytest.mark.parametrize(
    ("specs", "columns"),
    [
        (["day=2"], ["id", "city"]),
        (["day=2*"], ["id", "day", "city"]),
        (["day={2,10}"], ["id", "day", "city"]),
        (["day=2", "day=10/city=007"], ["id", "day", "city"]),
        (["day=2/city=New%20York/part@1"], ["id"]),
    ],
    ids=str,
)
def test_columns_start_below_what_was_named(tmp_path, specs, columns):
    root = make(tmp_path / "rate=0.1")
    assert arrow.read(f"{root}/{spec}" for spec in specs).schema.names == columns


def test_a_url_gives_the_same_values(web):  # noqa: F811
    make(web.folder / "clicks")
    assert arrow.read(f"{web.root}/clicks/").to_table()["city"].to_pylist() == CITIES


def test_splits_share_a_table_only_if_a_column_tells_them_apart(tmp_path):
    make(tmp_path, ["split=test", "split=train"])
    assert arrow.read(tmp_path).to_table()["split"].to_pylist() == ["test"] * 2 + ["train"] * 2
    for read in arrow.read, tfs.TFRecordStream:
        with pytest.raises(tfs.ConfigError, match="several splits"):
            read(tmp_path, ["id"])


def test_the_features_to_paste_keep_the_folders_columns(tmp_path):
    with tfs.TFRecordWriter(tmp_path / "day=1/part") as writer:
        for number in range(200):
            writer.write({"id": [number] * (1 + number // 199)})
    with pytest.raises(tfs.FeatureError, match=r"'day': tfs\.Feature\('int'\)"):
        arrow.read(tmp_path).to_table()


def test_convert_stores_them_in_the_records(clicks, tmp_path):
    assert run("convert", clicks, tmp_path / "out").exit_code == 0
    table = arrow.read(tmp_path / "out").to_table()
    assert table["day"].to_pylist() == DAYS and table["id"].to_pylist() == list(range(6))
    cities = table["city"].cast(pa.large_string()).to_pylist()
    assert cities == CITIES and set(table.column_names) == {"id", "day", "city"}


def test_convert_gives_the_bytes_that_protobuf_would(tmp_path):
    long, steps = example_pb2.SequenceExample(), example_pb2.SequenceExample()
    long.context.feature["a"].bytes_list.value.append(bytes(110))  # Its size gains a byte.
    for each in long, steps:
        each.feature_lists.feature_list["b"].feature.add().int64_list.value.append(1)
    records = [long, steps, example_pb2.SequenceExample()]
    write(tmp_path / "in/day=7/part", [each.SerializeToString() for each in records])
    assert run("convert", tmp_path / "in", tmp_path / "out").exit_code == 0
    for payload, record in zip(tfs.TFRecordStream(tmp_path / "out", "raw"), records, strict=True):
        record.context.feature["day"].int64_list.value.append(7)
        assert example_pb2.SequenceExample.FromString(payload) == record
        assert len(payload) == record.ByteSize()


def test_convert_does_not_add_them_to_other_messages(tmp_path):
    path = write(tmp_path / "in/day=7/part.tfrecord", [b"\x18\x01"])
    assert "Convert each of those folders" in refusal("convert", tmp_path / "in", tmp_path / "out")
    assert run("convert", tmp_path / "in/day=7", tmp_path / "out").exit_code == 0
    assert list(tfs.TFRecordStream([path, tmp_path / "out"], "raw")) == [b"\x18\x01"] * 2
