"""The types and values that each kind of feature gives."""

import json

import numpy as np
import pyarrow as pa
import pytest

import tfrecord_stream as tfs
from tests.data import example, write
from tfrecord_stream import Feature, arrow
from tfrecord_stream._codec import wire_pb2
from tfrecord_stream._pipeline.decoding import TypedDecoder

pytestmark = pytest.mark.usefixtures("backend")
INT, FLOAT, BYTES = pa.int64(), pa.float32(), pa.large_binary()
fixed, listed = pa.list_, pa.large_list


def table_of(*arguments, **options):
    reader = arrow.read(*arguments, **options)
    table = reader.to_table()
    table.validate(full=True)
    assert table.schema == reader.schema
    return table


@pytest.mark.parametrize(
    ("feature", "stored", "kind", "value"),
    [
        ("int", -5, INT, -5),
        ("float", 0.5, FLOAT, 0.5),
        ("byte", b"", BYTES, b""),
        ("byte", b"long" * 9000, BYTES, b"long" * 9000),
        (Feature("int", dtype="bool"), 1, pa.bool_(), True),
        (Feature("float", dtype="float64"), 0.5, pa.float64(), 0.5),
        (Feature("int", (2, 1), dtype="uint8"), [1, 2], fixed(fixed(pa.uint8(), 1), 2), [[1], [2]]),
        (Feature("int", (None,)), [1, 2], listed(INT), [1, 2]),
        (Feature("int", (None,)), int, listed(INT), []),
        (Feature("float", (None, 2)), [1.0, 2.0], listed(fixed(FLOAT, 2)), [[1, 2]]),
        (Feature("int", (2, None)), [1, 2], listed(listed(INT)), [[1], [2]]),
        (Feature("byte", (2,)), [b"a", b"bc"], fixed(BYTES, 2), [b"a", b"bc"]),
        (Feature("byte", (2,)), [b"a" * 20_000] * 2, fixed(BYTES, 2), [b"a" * 20_000] * 2),
        (Feature("byte", (None, 2)), [b"a", b"b"], listed(fixed(BYTES, 2)), [[b"a", b"b"]]),
        (Feature("byte", (2,), dtype=">i2"), b"\0\1\0\2", fixed(pa.int16(), 2), [1, 2]),
        (Feature("byte", vocabulary=["a", "b"]), b"b", INT, 1),
        (Feature("byte", (None,), vocabulary=["a"], default=-1), b"b", listed(INT), [-1]),
    ],
    ids=lambda each: repr(each)[:30],
)
def test_a_feature_keeps_its_type_and_is_null_where_absent(tmp_path, feature, stored, kind, value):
    records = [{"x": stored}, {"other": 1}, {"x": stored}, {"x": None}] * 5
    for size in (3, None):
        column = table_of(write(tmp_path / "data", records), {"x": feature}, batch_size=size)["x"]
        assert column.type == kind
        assert column.to_pylist() == [value, None, value, None] * 5


def test_a_default_takes_the_place_of_null(tmp_path):
    features = {"x": Feature("int", default=7), "y": Feature("int", (None,), default=[])}
    table = table_of(write(tmp_path / "data", [{"x": 1, "y": 2}, {"z": 1}]), features)
    assert table.to_pydict() == {"x": [1, 7], "y": [[2], []]}


def test_a_feature_list_may_be_null_empty_or_have_null_steps(tmp_path):
    records = [example({"n": 0}, lists) for lists in ({"x": [1, None]}, {}, {"x": []})]
    table = table_of(write(tmp_path / "data", records), {"x": Feature("int", sequence=True)})
    assert table["x"].to_pylist() == [[1, None], None, []]


def test_a_serialized_tensor_is_inferred_and_may_be_null(tmp_path):
    tensor = wire_pb2.Tensor.FromString(bytes.fromhex("080312041202080222080100000002000000"))
    path = write(tmp_path / "data", [{"x": tensor.SerializeToString()}, {"n": 1}])
    column = table_of(path)["x"]
    assert (column.type, column.to_pylist()) == (fixed(pa.int32(), 2), [[1, 2], None])


def test_raw_payloads_are_one_column(tmp_path):
    path = write(tmp_path / "data", [b"\xff", b"", b"any proto"])
    assert table_of(path, "raw").to_pydict() == {"payload": [b"\xff", b"", b"any proto"]}


def test_numbers_and_strings_are_not_copied(tmp_path, monkeypatch):
    parsed, parse = [], TypedDecoder.with_absent
    monkeypatch.setattr(
        TypedDecoder, "with_absent", lambda *a: parsed.append(parse(*a)) or parsed[-1]
    )
    path = write(tmp_path / "data", [{"n": 1, "row": [0.5] * 3, "s": b"ab"}, {"n": 2}] * 50)
    (batch,) = arrow.read(path)
    values = parsed[-1][0].values
    own = {"n": values["n"], "row": values["row"].values, "s": values["s"].buffer}
    for name, array in own.items():
        assert batch[name].buffers()[-1].address == array.ctypes.data


def test_a_written_table_comes_back_with_its_shapes_dtypes_and_nulls(tmp_path):
    with tfs.ShardWriter(tmp_path / "train") as writer:
        writer.write({"id": np.int16(1), "age": 30, "vector": np.ones(2, np.float64)})
        writer.write({"id": np.int16(2), "tags": [b"a", b"b"]})
        writer.write({"id": np.int16(3), "tags": [b"c"]})
    table = table_of(tmp_path)
    assert table.schema.types == [pa.int16(), INT, fixed(pa.float64(), 2), listed(BYTES)]
    assert table.to_pydict() == {
        "id": [1, 2, 3],
        "age": [30, None, None],
        "vector": [[1, 1], None, None],
        "tags": [None, [b"a", b"b"], [b"c"]],
    }
    assert table_of(tmp_path, ["tags", "id"]).column_names == ["tags", "id"]


def test_sets_that_disagree_on_an_optional_shape_give_lists(tmp_path):
    for name, records in [("a", [{"x": 1}, {"x": None}]), ("b", [{"x": [2, 3]}, {"x": [4]}])]:
        with tfs.ShardWriter(tmp_path / name) as writer:
            for record in records:
                writer.write({"n": 0, **{k: v for k, v in record.items() if v}})
    assert table_of(tmp_path)["x"].to_pylist() == [[1], None, [2, 3], [4]]


TEXT = pa.large_string()


@pytest.mark.parametrize(
    ("column", "kind"),
    [
        (["é", None], TEXT),
        (np.array(["é", ""]), TEXT),
        ([["a", "b"], ["c", "d"]], fixed(TEXT, 2)),
        ([np.array(["a"]), np.array(["b", "c"])], listed(TEXT)),
        (pa.array(["é", None], pa.string_view()), TEXT),
        (pa.array([["a"], []], pa.list_(pa.dictionary(pa.int8(), pa.string()))), listed(TEXT)),
        (pa.array([[["a"]], [["b", "c"]]]), listed(listed(TEXT))),
        ([b"a", b"\xff"], BYTES),
        (pa.array([b"a", b"b"]), BYTES),
    ],
    ids=lambda each: repr(each)[:30],
)
def test_text_comes_back_as_text_and_bytes_as_bytes(tmp_path, column, kind):
    with tfs.ShardWriter(tmp_path / "train") as writer:
        writer.write_batch({"x": column})
    found = table_of(tmp_path)["x"]
    assert (found.type, found.to_pylist()) == (kind, pa.array(column).to_pylist())


@pytest.mark.parametrize("sets", [[["a", b"b", "c"]], [["a"], [b"b"], ["c"]]])
def test_a_feature_is_text_only_if_all_its_values_were(tmp_path, sets):
    for number, values in enumerate(sets):
        with tfs.ShardWriter(tmp_path / str(number)) as writer:
            for value in values:
                writer.write({"mixed": value, "text": "t", "tags": ["u"]})
    table = table_of(tmp_path)
    assert table.schema.types == [BYTES, TEXT, fixed(TEXT, 1)]
    assert table["mixed"].to_pylist() == [b"a", b"b", b"c"]


def test_bytes_that_a_schema_calls_text_are_refused_with_their_record(tmp_path):
    with tfs.ShardWriter(tmp_path / "train") as writer:
        writer.write_batch({"x": [["a"], []], "n": [1, 2]})
    path = write(tmp_path / "train-00001-of-00002", [{"x": b"a", "n": 3}, {"x": [b"b", b"\xff"]}])
    with pytest.raises(tfs.FeatureError, match=r"record 1 at .*'x' is not UTF-8") as raised:
        arrow.read([path], on_error="skip").to_table()
    found = table_of([path], pasted(raised.value)).to_pydict()
    assert found == {"x": [[b"a"], [b"b", b"\xff"]], "n": [3, None]}


def test_columns_are_inferred_without_a_schema(tmp_path):
    first = example({"id": 1, "tags": [b"a", b"b"], "never": None}, {"id": [1.5, 2.5]})
    table = table_of(write(tmp_path / "data", [first, {"id": int, "tags": b"c"}]))
    assert table.to_pydict() == {
        "id": [1, None],
        "id_steps": [[1.5, 2.5], None],
        "tags": [[b"a", b"b"], [b"c"]],
    }


@pytest.mark.parametrize("on_error", ["raise", "skip"])
@pytest.mark.parametrize(
    ("late", "cause", "row"),
    [
        ({"id": 1, "late": 1}, "'late' has no column", {"id": 1, "late": 1}),
        ({"id": 1, "blank": 1.5}, "'blank' has no column", {"id": 1, "blank": 1.5}),
        (example({"id": 1}, {"id": [2]}), "'id' has no column", {"id": 1, "id_steps": [2]}),
        ({"id": [1, 2]}, "'id' holds 2 values", {"id": [1, 2]}),
    ],
)
def test_a_record_that_contradicts_the_sample_is_never_lost(tmp_path, late, cause, row, on_error):
    records = [{"id": 1, "blank": None}] * 200 + [late]
    files = [write(tmp_path / "a", records), write(tmp_path / "b", [{}] * 900 + [{"last": b"z"}])]
    with pytest.raises(tfs.FeatureError, match=f"record 200 .*{cause}") as raised:
        arrow.read(files, on_error=on_error).to_table()
    rows = table_of(files, pasted(raised.value)).to_pylist()
    assert (rows[200], rows[-1]["last"]) == (row | {"last": None}, b"z")


def pasted(error):
    return eval(error.remedy.partition("features=")[2])


def test_the_dict_for_more_files_than_an_error_can_read_has_every_known_key(tmp_path):
    files = [write(tmp_path / f"{n:03}", [{"id": n, "blank": None}]) for n in range(300)]
    write(files[1], [{"id": 1, "late": 0.5}])
    with pytest.raises(tfs.FeatureError, match="inspect --all") as raised:
        arrow.read(files).to_table()
    assert table_of(files, pasted(raised.value)).to_pylist()[1] == {
        "blank": None,
        "id": 1,
        "late": 0.5,
    }


def test_no_dict_is_offered_for_a_feature_of_two_types(tmp_path):
    path = write(tmp_path / "data", [{"id": 1, "x": 1}] * 200 + [{"id": 2, "x": 0.5}])
    with pytest.raises(tfs.FeatureError, match=r"record 200 .*name only the other features"):
        arrow.read(path, on_error="skip").to_table()
    assert table_of(path, ["id"])["id"].to_pylist() == [1] * 200 + [2]


def test_naming_columns_leaves_the_others_alone(tmp_path):
    path = write(tmp_path / "data", [{"id": 1, "x": 1}, {"id": 2, "x": b"a"}])
    assert table_of(path, ["id"]).to_pydict() == {"id": [1, 2]}
    with pytest.raises(tfs.FeatureError, match="disagree on the type of 'x': byte and int"):
        arrow.read(path)
    with pytest.raises(tfs.FeatureError, match="value for 'ID'; they have the keys 'id', 'x'"):
        arrow.read(path, ["ID"])
    with pytest.warns(UserWarning, match="has the feature 'ID'"):
        assert table_of(path, {"ID": "int"})["ID"].null_count == 2


def test_complex_numbers_are_refused_by_name(tmp_path):
    path = write(tmp_path / "data", [{"z": bytes(8), "id": 1}])
    with pytest.raises(tfs.ConfigError, match="'z' holds complex64") as raised:
        arrow.read(path, {"z": Feature("byte", dtype="complex64"), "id": "int"})
    assert table_of(path, pasted(raised.value)).to_pydict() == {"z": [bytes(8)], "id": [1]}


def test_every_corpus_file_gives_what_a_stream_gives(corpus):
    compared = 0
    for name, expected in json.loads((corpus / "expected.json").read_text()).items():
        if expected["payload"] == "other":
            continue
        records = list(tfs.TFRecordStream(corpus / name))
        for row, record in zip(table_of(corpus / name).to_pylist(), records, strict=True):
            for key, values in record.items():
                # As text, one NaN equals another.
                assert repr(flat(row.get(key))) == repr(flat(values))
                compared += 1
    assert compared > 1000


def flat(value):
    if isinstance(value, list | np.ndarray):
        return [each for inner in value for each in flat(inner)]
    return [] if value is None else [value.item() if isinstance(value, np.generic) else value]
