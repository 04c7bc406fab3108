import datetime
import decimal
import sys

import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tfrecord_stream as tfs
from tests import data
from tests.cli.running import refusal, run
from tests.writing.test_batches import contents, written


def make(path, columns, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path, **options)
    return path


def convert(out, *arguments):
    """The records, as plain values, and the result."""
    result = run("convert", *arguments, out, "--json")
    assert result.exit_code == 0, result.stderr
    records = tfs.TFRecordStream(result.json["sets"][0]["files"])
    return [{key: np.asarray(each).tolist() for key, each in r.items()} for r in records], result


def test_a_file_gives_the_shards_that_write_batch_gives(tmp_path):
    rows = range(500)
    table = pa.table(
        {
            "id": rows,
            "price": [n / 7 if n % 5 else None for n in rows],
            "city": pa.array([f"city {n % 3}" for n in rows]).dictionary_encode(),
            "tokens": [list(range(n % 4)) for n in rows],
            "vector": pa.array([[n, 0.5] for n in rows], pa.list_(pa.float32(), 2)),
            "turns": [[[1], [2, 3]][: n % 3] for n in rows],
            "user": [{"age": n} for n in rows],
        }
    )
    path = make(tmp_path / "a.parquet", table, row_group_size=77)
    result = run("convert", path, tmp_path / "out", "--shard-records", 200, "--json")
    assert (result.json["source"], result.json["sets"][0]["records"]) == ("parquet", 500)
    assert contents(tmp_path / "out") == written(tmp_path / "direct", table, max_records=200)


@pytest.mark.parametrize("spec", ["clicks", "clicks/", "clicks/*", "shell"])
def test_sparks_folder_is_read_in_order_with_its_partitions_as_columns(tmp_path, spec):
    folders = ["day=2/city=New%20York", "day=10/city=007", "day=__HIVE_DEFAULT_PARTITION__/city=x"]
    for n, folder in enumerate(folders):
        make(tmp_path / "clicks" / folder / f"part-0000{n}-a{n}f.c000.snappy.parquet", {"id": [n]})
        (tmp_path / "clicks" / folder / ".part-00000.snappy.parquet.crc").write_bytes(b"crc\0")
    (tmp_path / "clicks/_SUCCESS").touch()
    (tmp_path / "clicks/README.md").write_text("Clicks.")
    make(tmp_path / "clicks/_metadata", {"id": [9]})
    make(tmp_path / "clicks/_temporary/part-0.parquet", {"id": [9]})
    sources = [f"{tmp_path}/{spec}"]
    if spec == "shell":
        sources = [tmp_path / "clicks" / folder.partition("/")[0] for folder in folders]
    records, result = convert(tmp_path / "out", *sources)
    assert records == [
        {"id": 0, "day": [2], "city": b"New York"},
        {"id": 1, "day": [10], "city": b"007"},
        {"id": 2, "day": [], "city": b"x"},
    ]
    assert result.json["sets"][0]["files"] == f"{tmp_path}/out/clicks@1"


@pytest.mark.parametrize("name", ["train-00000-of-00001.parquet", "train.PARQUET", "train"])
def test_a_file_is_known_by_its_content_and_names_the_shards(tmp_path, name):
    records, result = convert(tmp_path / "out", make(tmp_path / "day=1" / name, {"id": [1]}))
    assert records == [{"id": 1}]
    assert result.json["sets"][0]["files"] == f"{tmp_path}/out/train@1"


def test_other_files_in_the_folder_are_left_out_with_a_warning(tmp_path):
    make(tmp_path / "in/b.parquet", {"id": [1]})
    (tmp_path / "in/a.bin").write_bytes(bytes(range(200)))
    records, result = convert(tmp_path / "out", tmp_path / "in")
    assert records == [{"id": 1}] and "a.bin" in result.stderr


def test_files_may_differ_in_their_columns_and_some_may_be_chosen(tmp_path):
    make(tmp_path / "in/1.parquet", {"id": [0], "bad": [[1, None]]})
    make(tmp_path / "in/2.parquet", {"id": [1], "new": [5]})
    make(tmp_path / "in/3.parquet", {"id": pa.array([], pa.int64())})
    message = refusal("convert", tmp_path / "in", tmp_path / "out")
    assert "1.parquet, from row 0: 'bad' has a null" in message and "--column" in message
    assert not list((tmp_path / "out").iterdir())
    assert convert(tmp_path / "out", tmp_path / "in", "--column", "new")[0] == [
        {"new": []},
        {"new": [5]},
    ]
    message = refusal("convert", tmp_path / "in", tmp_path / "other", "--column", "old")
    assert "no column 'old'" in message and "id, bad, new" in message


def test_times_become_numbers_and_decimals_text_with_a_warning(tmp_path):
    day = datetime.date(1970, 1, 3)
    columns = {
        "at": pa.array([1500], pa.timestamp("ms", "UTC")),
        "days": [[day, day]],
        "order": [{"price": decimal.Decimal("1.50")}],
        "due": pa.array([[("a", day)]], pa.map_(pa.string(), pa.date32())),
    }
    records, result = convert(tmp_path / "out", make(tmp_path / "in/1.parquet", columns))
    assert records == [
        {"at": 1500, "days": [2, 2], "order/price": b"1.50", "due/key": [b"a"], "due/value": [2]}
    ]
    assert "'at' (timestamp[ms, tz=UTC])" in result.stderr
    make(tmp_path / "in/2.parquet", {"at": pa.array([1500], pa.timestamp("us", "UTC"))})
    assert "'at' has the type timestamp[us" in refusal("convert", tmp_path / "in", tmp_path / "o")


def test_a_pandas_index_is_kept_only_if_it_has_a_name(tmp_path):
    frame = pd.DataFrame({"x": [1, 2, 3]}, index=[7, 3, 5])
    frame.to_parquet(tmp_path / "a.parquet")
    frame.rename_axis("id").to_parquet(tmp_path / "b.parquet")
    assert convert(tmp_path / "out", tmp_path / "a.parquet")[0][0] == {"x": 1}
    assert convert(tmp_path / "out", tmp_path / "b.parquet")[0][0] == {"x": 1, "id": 7}


@pytest.mark.parametrize("damage", ["cut", "empty", "page"])
def test_a_damaged_file_is_named_and_nothing_is_published(tmp_path, damage):
    make(tmp_path / "in/1.parquet", {"id": [1]})
    options = {"write_page_checksum": True, "compression": "none", "use_dictionary": False}
    path = make(tmp_path / "in/2.parquet", {"id": range(1000)}, **options)
    whole = path.read_bytes()
    path.write_bytes(
        {"cut": whole[:-9], "empty": b"", "page": whole[:900] + b"\xff" + whole[901:]}[damage]
    )
    assert f"{path} cannot be read as Parquet" in refusal("convert", path.parent, tmp_path / "out")
    assert not list(tmp_path.glob("out/*"))


def test_sources_that_do_not_go_together_are_refused(tmp_path):
    one, out = make(tmp_path / "in/a.parquet", {"x": [1]}), tmp_path / "out"
    records = data.write(tmp_path / "records", [b""])
    assert "is not Parquet" in refusal("convert", one, records, out)
    assert "only to Parquet" in run("convert", records, out, "--column", "x").stderr
    for other, cause in ([["a"], "holds strings"], [[[1]], "has the shape"]):
        path = make(tmp_path / "b.parquet", {"x": other})
        assert f"b.parquet, from row 0: 'x' {cause}" in refusal("convert", one, path, out)


@pytest.mark.parametrize(
    ("kind", "mark", "folder"),
    [
        ("Delta", "_delta_log/0.json", "day=1"),
        ("Hudi", ".hoodie/hoodie.properties", "day=1"),
        ("Iceberg", "metadata/v2.metadata.json", "data/day=1"),
    ],
)
def test_a_table_that_keeps_deleted_rows_is_refused(tmp_path, kind, mark, folder):
    one = make(tmp_path / "in" / folder / "a.parquet", {"x": [1]})
    data.write(tmp_path / "in" / mark, [])
    for source in tmp_path / "in", one.parent / "*.parquet":
        assert f"{kind} table" in refusal("convert", source, tmp_path / "out")
    assert convert(tmp_path / "out", one)[0] == [{"x": 1}]


def test_a_folder_that_lacks_a_shard_is_refused_and_the_rest_can_be_named(tmp_path):
    for n in 0, 2:
        make(tmp_path / f"in/train-0000{n}-of-00003.parquet", {"x": [n]})
    message = refusal("convert", tmp_path / "in", tmp_path / "out")
    assert "lacks train-00001-of-00003.parquet" in message
    assert convert(tmp_path / "out", message.split("'")[1])[0] == [{"x": 0}, {"x": 2}]


def test_splits_are_converted_together_only_if_named_or_partitions(tmp_path):
    for n, name in enumerate(["test", "train"]):
        make(tmp_path / f"in/{name}-00000-of-00001.parquet", {"x": [n]})
        make(tmp_path / f"table/split={name}/0.parquet", {"x": [n]})
    assert "several splits" in refusal("convert", tmp_path / "in", tmp_path / "a")
    assert convert(tmp_path / "a", tmp_path / "in/train-*")[0] == [{"x": 1}]
    assert len(convert(tmp_path / "b", tmp_path / "in/train-*", tmp_path / "in/test-*")[0]) == 2
    records, _ = convert(tmp_path / "c", tmp_path / "table")
    assert [each["split"] for each in records] == [b"test", b"train"]


def test_a_file_at_a_url_is_read_in_place(tmp_path):
    url = f"memory://{tmp_path.name}/a.parquet"
    with fsspec.open(url, "wb") as file:
        pq.write_table(pa.table({"id": [1, 2]}), file)
    assert convert(tmp_path / "out", url)[0] == [{"id": 1}, {"id": 2}]


def test_a_large_row_group_is_read_in_parts(tmp_path, monkeypatch):
    rng, peaks = np.random.default_rng(0), []
    options = {"use_dictionary": False, "write_batch_size": 4, "compression": "none"}
    path = make(tmp_path / "a.parquet", {"x": [rng.bytes(1 << 18) for _ in range(600)]}, **options)
    before = pa.total_allocated_bytes()
    table = pa.table
    monkeypatch.setattr(
        pa, "table", lambda *given: peaks.append(pa.total_allocated_bytes()) or table(*given)
    )
    assert "600 records" in run("convert", path, tmp_path / "out").stdout
    assert 0 < max(peaks) - before < path.stat().st_size / 2


def test_without_pyarrow_the_error_says_what_to_install(tmp_path, monkeypatch):
    path = make(tmp_path / "a.parquet", {"x": [1]})
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    monkeypatch.delitem(sys.modules, "tfrecord_stream._convert.parquet", raising=False)
    assert 'pip install "pyarrow' in refusal("convert", path, tmp_path / "out")
