"""`write_batch` is held against `write`, row by row."""

import datetime
import decimal
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch

import tfrecord_stream as tfs
from tests import data
from tests.cli.running import run
from tests.writing.test_shards import DTYPES, noise, tree
from tfrecord_stream._core.errors import Refusal
from tfrecord_stream._writing.batch import CheckedBatch
from tfrecord_stream._writing.forms import SchemaBuilder

WRITERS = pytest.mark.parametrize("kind", [tfs.TFRecordWriter, tfs.ShardWriter])
NONE = np.zeros(0, np.int64)


def contents(folder):
    """Everything but the manifest, which holds times."""
    names = [name for name in tree(folder) if not name.endswith("manifest.json")]
    return {name: (folder / name).read_bytes() for name in names}


def written(folder, *batches, kind=tfs.ShardWriter, **options):
    with kind(folder / "a", **options) as writer:
        for batch in batches:
            writer.write_batch(batch)
    return contents(folder)


def by_rows(folder, records, kind=tfs.ShardWriter, **options):
    with kind(folder / "a", **options) as writer:
        for record in records:
            writer.write(*record) if isinstance(record, tuple) else writer.write(record)
    return contents(folder)


def whole(folder, **options):
    return next(iter(tfs.TFRecordStream(folder, batch_size=10_000, **options)))


def plain(value):
    if isinstance(value, dict):
        return {name: plain(each) for name, each in value.items()}
    if isinstance(value, tfs.Ragged):
        return "ragged", plain(value.values), value.offsets.tolist()
    return (value.dtype, value.tolist()) if isinstance(value, torch.Tensor) else value


@pytest.mark.parametrize("shape", [(), (1,), (4, 3)])
def test_arrays_of_every_dtype_give_the_files_that_their_rows_give(tmp_path, backend, shape):
    columns = {dtype: noise(dtype, (50, *shape)) for dtype in DTYPES}
    columns["big-endian"] = noise(">i4", (50, *shape))
    columns["strided"] = noise("f4", (*shape, 100)).T[::2]
    columns["text"] = noise("u1", (50, *shape)).astype(str)
    rows = [{name: column[n] for name, column in columns.items()} for n in range(50)]
    assert written(tmp_path / "batch", columns) == by_rows(tmp_path / "rows", rows)


def test_a_single_file_holds_narrow_numbers_as_lists(tmp_path, backend):
    columns = {dtype: np.arange(6).reshape(3, 2).astype(dtype) for dtype in ("u1", "i2", "f2")}
    rows = [{name: column[n] for name, column in columns.items()} for n in range(3)]
    kind = tfs.TFRecordWriter
    assert written(tmp_path / "b", columns, kind=kind) == by_rows(tmp_path / "r", rows, kind)


INTS, TEXTS = [3, None, -(2**63), 0], ["é", None, "", "a long string, of more than 12 bytes"]
LISTS = [[1, 2], None, NONE, [3]]
PAIRS = [[1, 2], None, [3, 4], [5, 6]]
BOXES = [[[1, 2], [3, 4]], None, np.zeros((0, 2), np.int64), [[5, 6]]]
WORDS = [["a", "b"], None, np.array([], "U1"), ["a"]]


def arrow(rows, kind=None):
    return pa.array([row.tolist() if isinstance(row, np.ndarray) else row for row in rows], kind)


def typed(dtype, values):
    return [None if each is None else np.array(each, dtype)[()] for each in values]


COLUMNS = {
    "list of ints": (INTS, INTS),
    "list of strings": (TEXTS, TEXTS),
    "list of bytes": ([b"a\0", b""], [b"a\0", b""]),
    "list of ints and floats": ([1, 0.5, None], [1.0, 0.5, None]),
    "list of bools": ([True, None], [True, None]),
    "list of lists": ([[1, 2], None, [], [3]], LISTS),
    "list of matrices": ([[[1, 2]], [[3, 4]]], [[[1, 2]], [[3, 4]]]),
    "list of arrays": (typed("i8", BOXES), BOXES),
    "list of wide arrays": ([np.ones((2, n)) for n in (1, 0, 3)],) * 2,
    "list of tensors": ([torch.ones(2), torch.ones(0)],) * 2,
    "list of NumPy scalars": (typed("u1", [1, None, 2]),) * 2,
    "list of nulls": ([None, None],) * 2,
    "range": (range(3), range(3)),
    "objects": (np.array(TEXTS, object), TEXTS),
    "masked": (np.ma.array([1, 2, 3], mask=[0, 1, 0]), [1, None, 3]),
    "tensor": (torch.eye(2, requires_grad=True), np.eye(2, dtype="f4")),
    "ragged": (tfs.Ragged(torch.arange(9), torch.tensor([2, 4, 4, 5])), [[2, 3], NONE, [4]]),
    "arrow ints": (arrow(INTS), INTS),
    "arrow bools": (arrow([True, None, False]), [True, None, False]),
    "arrow doubles": (arrow([0.1, None]), typed("f8", [0.1, None])),
    "arrow halves": (pa.array(np.array([0.5, 2], "f2")), typed("f2", [0.5, 2])),
    "arrow uint64": (arrow([2**64 - 1, None], pa.uint64()), typed("u8", [2**64 - 1, None])),
    "arrow nulls": (pa.nulls(2), [None, None]),
    **{
        f"arrow {kind}": (arrow(TEXTS, kind), TEXTS)
        for kind in (pa.string(), pa.large_string(), pa.string_view())
    },
    "arrow binary_view": (
        arrow(TEXTS, pa.binary_view()),
        [text if text is None else text.encode() for text in TEXTS],
    ),
    "arrow fixed binary": (arrow([b"ab", None, b"c\0"], pa.binary(2)), [b"ab", None, b"c\0"]),
    "arrow dictionary": (arrow(TEXTS * 2).dictionary_encode(), TEXTS * 2),
    "arrow dictionary of nulls": (arrow(INTS).dictionary_encode("encode"), INTS),
    "arrow runs": (pa.RunEndEncodedArray.from_arrays([2, 3], [7, None]), [7, 7, None]),
    **{
        f"arrow {kind.__name__}": (arrow(LISTS, kind(pa.int64())), LISTS)
        for kind in (pa.list_, pa.large_list, pa.list_view, pa.large_list_view)
    },
    "arrow list of one length": (arrow([[1, 2], [3, 4]]), [[1, 2], [3, 4]]),
    "arrow list of bytes": (arrow(LISTS, pa.list_(pa.uint8())), typed("u1", LISTS)),
    "arrow list of strings": (arrow(WORDS), WORDS),
    "arrow list of dictionary": (
        arrow(WORDS, pa.list_(pa.dictionary(pa.int8(), pa.string()))),
        WORDS,
    ),
    "arrow fixed list": (arrow(PAIRS, pa.list_(pa.int64(), 2)), PAIRS),
    "arrow list of fixed lists": (arrow(BOXES, pa.list_(pa.list_(pa.int64(), 2))), BOXES),
    "arrow tensor": (
        pa.FixedShapeTensorArray.from_numpy_ndarray(noise("i4", (3, 2, 4))),
        noise("i4", (3, 2, 4)),
    ),
    "pandas Int64": (pd.Series(INTS, dtype="Int64"), INTS),
    "pandas Float32": (pd.Series([0.5, None], dtype="Float32"), [0.5, None]),
    "pandas boolean": (pd.array([True, None]), [True, None]),
    "pandas NaN": (pd.Series([0.5, np.nan], dtype="f4"), [0.5, np.nan]),
    "pandas default strings": (pd.Series(TEXTS), TEXTS),
    "pandas python strings": (pd.Series(TEXTS, dtype="string[python]"), TEXTS),
    "pandas arrow": (pd.Series(INTS, dtype="int64[pyarrow]"), INTS),
    "pandas objects": (pd.Series(["a", np.nan, pd.NA, None], dtype=object), ["a", *[None] * 3]),
    "pandas categories": (pd.Series(TEXTS * 2, dtype="category"), TEXTS * 2),
    "pandas int categories": (pd.Categorical([5, None, 5]), [5, None, 5]),
    "pandas lists": (pd.Series([[1, 2], None, [], [3]]), LISTS),
    "pandas arrays": (arrow(LISTS).to_pandas(), LISTS),
    "polars strings": (pl.Series(TEXTS), TEXTS),
    "polars categories": (pl.Series(TEXTS * 2, dtype=pl.Categorical), TEXTS * 2),
    "polars lists": (pl.from_arrow(arrow(WORDS)), WORDS),
    "polars list of categories": (
        pl.from_arrow(arrow(WORDS)).cast(pl.List(pl.Categorical)),
        WORDS,
    ),
    "polars arrays": (pl.Series(PAIRS, dtype=pl.Array(pl.Int64, 2)), PAIRS),
}


@pytest.mark.parametrize("name", COLUMNS)
def test_a_column_gives_the_files_that_its_rows_give(tmp_path, backend, name):
    column, rows = COLUMNS[name]
    assert written(tmp_path / "batch", {"id": range(len(rows)), "x": column}) == by_rows(
        tmp_path / "rows", [{"id": n, "x": row} for n, row in enumerate(rows)]
    )


@pytest.mark.parametrize("name", [name for name in COLUMNS if name.startswith("arrow")])
def test_sliced_and_chunked_arrays_give_the_same_files(tmp_path, name):
    column, _ = COLUMNS[name]
    expected = written(tmp_path / "whole", {"x": column})
    padded = pa.concat_arrays([column] * 5)
    sliced = padded.slice(3 * len(column), len(column))
    chunked = pa.chunked_array([sliced[:1], sliced[:0], sliced[1:]])
    assert written(tmp_path / "sliced", {"x": sliced}) == expected
    assert written(tmp_path / "chunked", {"x": chunked}) == expected
    assert written(tmp_path / "table", pa.table({"x": chunked})) == expected
    assert written(tmp_path / "apart", *({"x": each} for each in chunked.chunks)) == expected


class OnlyArrow:
    def __init__(self, table):
        self.__arrow_c_stream__ = table.__arrow_c_stream__


def duck(table):
    import duckdb

    return duckdb.connect().from_arrow(table)


@WRITERS
@pytest.mark.parametrize(
    "make",
    [
        lambda table: table,
        lambda table: table.to_batches()[0],
        lambda table: table.to_reader(max_chunksize=1),
        lambda table: table.to_struct_array(),
        lambda table: table.to_pandas(types_mapper=pd.ArrowDtype),
        lambda table: table.to_pydict(),
        pl.from_arrow,
        OnlyArrow,
        duck,
    ],
    ids=["table", "batch", "reader", "structs", "pandas", "dict", "polars", "capsule", "duckdb"],
)
def test_every_kind_of_table_gives_the_same_files(tmp_path, kind, make):
    columns = {"n": INTS, "text": TEXTS, "list": LISTS}
    table = pa.table({name: arrow(rows) for name, rows in columns.items()})
    rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    assert written(tmp_path / "b", make(table), kind=kind) == by_rows(tmp_path / "r", rows, kind)


def test_a_pandas_index_is_written_only_if_it_has_a_name(tmp_path):
    frame = pd.DataFrame({"id": [5, 6, 7], "x": [1, 2, 3]})[1:]
    expected = written(tmp_path / "plain", {"id": [6, 7], "x": [2, 3]})
    assert written(tmp_path / "unnamed", frame) == expected
    assert written(tmp_path / "named", frame.set_index("id")) == expected
    assert written(tmp_path / "both", frame.set_index("id", drop=False)) == expected
    assert written(tmp_path / "records", frame.to_records(index=False)) == expected


def test_fields_become_features_with_slashes_in_their_names(tmp_path):
    table = pa.table(
        {
            "user": [{"id": 1, "home": {"zip": "a"}}, None],
            "items": [[{"id": 1}, {"id": 2}], [{"id": 3}]],
            "tags": pa.array([[("k", 1)], None], pa.map_(pa.string(), pa.int64())),
        }
    )
    first = {"user/id": 1, "user/home/zip": "a", "items/id": [1, 2]}
    rows = [{**first, "tags/key": ["k"], "tags/value": [1]}, {"items/id": [3]}]
    assert written(tmp_path / "b", table) == by_rows(tmp_path / "r", rows)
    assert written(tmp_path / "d", {"a": {"b": [1]}}) == by_rows(tmp_path / "s", [{"a/b": 1}])


@pytest.mark.parametrize("steps", [[[1, 2], [3, 4]], [[1], NONE, [2, 3]]], ids=["even", "uneven"])
def test_lists_of_lists_are_feature_lists(tmp_path, backend, steps):
    rows = [[], None, steps, steps[:1]]
    column = pa.array([row and [list(step) for step in row] for row in rows])
    expected = by_rows(tmp_path / "r", [({"id": n}, {"x": row}) for n, row in enumerate(rows)])
    table = pa.table({"id": range(4), "x": column})
    assert written(tmp_path / "b", table) == expected
    assert written(tmp_path / "apart", *table.to_batches(max_chunksize=1)) == expected


@pytest.mark.parametrize("last_batch", ["smaller", "pad"])
def test_a_streams_batches_come_back_as_they_were(tmp_path, backend, last_batch):
    def record(n):
        features = {
            "id": n,
            "name": f"n{n}",
            "grid": [["a", "b"]] * 2,
            "image": noise("u1", (2, 3)),
        }
        features |= {
            "boxes": noise("i4", (n % 3, 4)),
            "words": np.array([["w", "x"]] * (n % 2 + 1)),
        }
        features |= {"wide": np.ones((2, n % 4)), "rare": 0.5 if n == 3 else None}
        return features, {"steps": [np.arange(step) for step in range(n)]}

    by_rows(tmp_path / "old", map(record, range(7)))
    batches = list(tfs.TFRecordStream(tmp_path / "old", batch_size=3, last_batch=last_batch))
    written(tmp_path / "new", *batches)
    assert plain(whole(tmp_path / "new")) == plain(whole(tmp_path / "old"))


def test_a_ragged_stays_one_though_its_rows_have_one_length(tmp_path):
    written(tmp_path, {"x": tfs.Ragged.from_rows([[1, 2], [3, 4]])})
    assert plain(whole(tmp_path)["x"]) == ("ragged", (torch.int64, [1, 2, 3, 4]), [0, 2, 4])


@WRITERS
def test_a_list_of_payloads_is_written_unchanged(tmp_path, kind):
    payloads = [b"a", b"", bytearray(b"b"), bytes(3 << 20), b"c"]
    assert written(tmp_path / "b", payloads, [], kind=kind) == by_rows(
        tmp_path / "r", payloads, kind
    )


def test_batches_and_records_share_one_schema(tmp_path):
    with tfs.ShardWriter(tmp_path / "mixed/a") as writer:
        writer.write({"id": 0, "early": 1, "both": [1]})
        writer.write_batch({"id": [1], "both": [[1, 2]], "middle": ["m"]})
        writer.write_batch(pd.DataFrame({"id": [], "never": []}))
        writer.write({"id": 2, "both": [3], "late": 0.5})
    rows = [{"early": 1, "both": [1]}, {"both": [1, 2], "middle": "m"}, {"both": [3], "late": 0.5}]
    assert contents(tmp_path / "mixed") == by_rows(
        tmp_path / "rows", [{"id": n, **row} for n, row in enumerate(rows)]
    )


def test_schemas_and_refusals_cross_processes():
    merged = SchemaBuilder()
    for columns in ({"a": [1], "b": [[1.0]]}, {"a": []}, {"a": [2], "b": [[1.0, 2.0]]}):
        merged.merge(pickle.loads(pickle.dumps(CheckedBatch(columns, has_schema=True).schema)))
    assert merged.features() == {"a": tfs.Feature("int"), "b": tfs.Feature("float", (None,))}
    for columns in ({"a": ["x"]}, {"a": [[1]]}):
        with pytest.raises(Refusal) as caught:
            merged.merge(CheckedBatch(columns, has_schema=True).schema)
        copied = pickle.loads(pickle.dumps(caught.value))
        assert (type(copied), str(copied)) == (type(caught.value), str(caught.value))


@pytest.mark.parametrize("limits", [{"max_records": 700}, {"max_bytes": 1 << 20}], ids=str)
def test_a_large_batch_keeps_its_order_and_is_divided_like_records(tmp_path, limits):
    sizes = np.random.default_rng(0).integers(0, 4000, 3000)
    columns = {"id": np.arange(3000), "pad": [bytes(size) for size in sizes.tolist()]}
    rows = [{"id": n, "pad": pad} for n, pad in enumerate(columns["pad"])]
    assert written(tmp_path / "b", columns, **limits) == by_rows(tmp_path / "r", rows, **limits)
    assert run("verify", tmp_path / "b").exit_code == 0


@WRITERS
@pytest.mark.parametrize(
    ("column", "cause"),
    [
        ([1, 2, 3], "has 3 rows, but 'a' has 2"),
        (7, "is a single int"),
        ("ab", "is a single str"),
        (np.int64(7), "is a single int64"),
        ([2**63, 1], "outside int64"),
        ([1e39, 1.0], "too large for float32"),
        ([1, "a"], "int and str"),
        ([[1, None], [2, 3]], "NoneType"),
        ([[[1], [2, 3]], [[4], [5]]], "different lengths"),
        ([np.ones((1, 2), "f4"), np.ones((2, 1), "f4")], "varies in several axes"),
        ([np.ones(1, "f4"), np.ones((1, 1), "f4")], "numbers of axes"),
        ([np.ones(1, "f4"), np.ones(1, "i4")], "mixes float32 and int32"),
        ([{1}, {2}], "is a set"),
        (["\ud800", ""], "UTF-8"),
        (np.zeros(2, "datetime64[s]"), "datetime64"),
        (np.ma.array([[1], [2]], mask=[[0], [1]]), "masked"),
        (torch.zeros(2, dtype=torch.bfloat16), "BFloat16"),
        (tfs.Ragged(np.arange(3), np.array([0, 2, 4])), "offsets do not rise"),
        (tfs.Ragged(np.arange(3), np.array([0, 2, 1])), "offsets do not rise"),
        (tfs.Ragged([b"a", None], np.array([0, 1, 2])), "null inside a list"),
        (pa.array([[1, None], [2]]), "null inside a list"),
        (pa.array([[[1], None], [[2]]]), "null inside a list"),
        (pa.array([[[[1], [2, 3]]], []]), "different lengths"),
        (pa.array([datetime.date(2020, 1, 1)] * 2), "date32"),
        (pa.array([{"price": decimal.Decimal(1)}] * 2), "field 'price' that has the type decimal"),
        (pd.Series(pd.to_datetime(["2020", None], utc=True)), "datetime64"),
        (pd.Series(pd.period_range("2020", periods=2)), "Period"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_bad_column_is_named_and_nothing_of_its_batch_is_written(tmp_path, kind, column, cause):
    with kind(tmp_path / "b/a") as writer:
        writer.write_batch({"id": [0]})
        with pytest.raises(tfs.ConfigError, match=f"batch from record 1: 'x' .*{cause}") as caught:
            writer.write_batch({"x": column, "a": [1, 2], "b": [1, 2]})
        writer.write_batch({"id": [1]})
    assert (caught.value.path, caught.value.record) == (str(tmp_path / "b/a"), 1)
    assert contents(tmp_path / "b") == by_rows(tmp_path / "r", [{"id": 0}, {"id": 1}], kind)


def test_a_fault_in_the_last_chunk_keeps_the_first_out_too(tmp_path):
    good = pa.record_batch({"x": pa.array([[1]] * 20_000)})
    table = pa.Table.from_batches([good, pa.record_batch({"x": [[1, None]]})])
    with (
        tfs.ShardWriter(tmp_path / "a") as writer,
        pytest.raises(ValueError, match="'x' has a null"),
    ):
        writer.write_batch(table)
    assert Path(writer.paths[0]).stat().st_size == 0


def test_a_batch_that_does_not_fit_the_schema_leaves_no_trace_in_it(tmp_path):
    with tfs.ShardWriter(tmp_path / "b/a") as writer:
        writer.write_batch({"x": [1]})
        with pytest.raises(ValueError, match="'x' holds strings, but it held int64"):
            writer.write_batch({"new": [1], "x": ["a"]})
        with pytest.raises(ValueError, match="raw payloads among dicts"):
            writer.write_batch([b""])
    assert contents(tmp_path / "b") == by_rows(tmp_path / "r", [{"x": 1}])


@pytest.mark.parametrize(
    ("batch", "error", "cause"),
    [
        ([{"a": 1}], TypeError, "a list is no batch"),
        (b"bytes", TypeError, "a bytes is no batch"),
        (np.ones(3), TypeError, "no batch"),
        (pd.Series([1]), TypeError, "a Series is no batch"),
        (pl.Series([1]), TypeError, "a Series is no batch"),
        (pa.array([1]), TypeError, "no batch"),
        ({}, ValueError, "no columns"),
        (pd.DataFrame([[1]]), ValueError, "0 cannot name a feature"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), ValueError, "two columns are called 'a'"),
        (pa.table({"a": [{"b": 1}], "a/b": [1]}), ValueError, "two columns are called 'a/b'"),
        (pd.DataFrame({"x": [0.5]}), ValueError, "'x' has the dtype float64.*astype"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_what_is_no_table_of_features_is_refused(tmp_path, batch, error, cause):
    with tfs.TFRecordWriter(tmp_path / "a") as writer, pytest.raises(error, match=cause):
        writer.write_batch(batch)


@WRITERS
@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table, pa.record_batch])
def test_write_sends_a_table_to_write_batch_but_takes_a_dict_as_one_record(tmp_path, kind, make):
    with kind(tmp_path / "a") as writer:
        with pytest.raises(TypeError, match="Pass a table to write_batch"):
            writer.write(make({"x": [1, 2]}))
        with pytest.raises(ValueError, match=r"'x' is a Ragged.*write_batch"):
            writer.write({"x": tfs.Ragged.from_rows([[1]])})
        writer.write({"x": [1, 2]})
    assert [record["x"].tolist() for record in tfs.TFRecordStream(tmp_path)] == [[1, 2]]


@WRITERS
def test_the_batches_of_threads_do_not_interleave(tmp_path, kind):
    def write(n):
        writer.write_batch({"id": np.arange(n * 50, n * 50 + 50), "pad": [bytes(60_000)] * 50})

    with kind(tmp_path / "a") as writer, ThreadPoolExecutor(4) as pool:
        list(pool.map(write, range(8)))
    ids = np.reshape(data.ids(tfs.TFRecordStream(tmp_path, data.ID)), (8, 50))
    assert sorted(ids.tolist()) == np.arange(400).reshape(8, 50).tolist()
    with pytest.raises(ValueError, match="is closed"):
        write(0)


@pytest.mark.parametrize(
    ("missing", "batch", "output"),
    [
        ("pyarrow pandas", "{'x': numpy.ones((2, 3)), 's': ['a', None]}", "done"),
        ("pyarrow", "__import__('pandas').DataFrame({'s': ['a', None]})", "done"),
        ("pandas", "__import__('polars').DataFrame({'x': [0.5, None], 's': ['a', None]})", "done"),
        ("pyarrow", "__import__('polars').DataFrame({'x': [1]})", 'pip install "pyarrow'),
    ],
    ids=["arrays", "pandas", "polars", "polars without pyarrow"],
)
def test_only_arrows_tables_need_pyarrow_and_none_needs_torch(tmp_path, missing, batch, output):
    program = (
        "import sys\n"
        "class Missing:\n"
        "    def find_spec(self, name, *_):\n"
        f"        if name in {['torch', *missing.split()]}:\n"
        "            raise ModuleNotFoundError(name, name=name)\n"
        "sys.meta_path.insert(0, Missing())\n"
        "import numpy, tfrecord_stream as tfs\n"
        f"with tfs.ShardWriter(sys.argv[1]) as writer:\n    writer.write_batch({batch})\n"
        "print('done')"
    )
    command = [sys.executable, "-c", program, tmp_path / "a"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert output in (result.stdout + result.stderr).splitlines()[-1]


@pytest.mark.parametrize(
    ("declared", "cause"),
    [("float", "bytes of float64"), (tfs.Feature("byte", dtype="float32"), "written as float64")],
)
def test_a_float64_column_that_is_declared_otherwise_gets_the_right_remedy(
    tmp_path, declared, cause
):
    with tfs.ShardWriter(tmp_path / "train") as writer:
        writer.write_batch(pd.DataFrame({"price": [0.1]}))
    with pytest.raises(tfs.FeatureError, match=cause) as raised:
        list(tfs.TFRecordStream(tmp_path, {"price": declared}))
    advised = eval(raised.value.remedy.partition("Read it as ")[2].partition(", and")[0])
    assert list(tfs.TFRecordStream(tmp_path, {"price": advised})) == [{"price": 0.1}]


def test_the_remedy_for_timestamps_keeps_missing_ones_missing(tmp_path):
    column = pd.Series([pd.Timestamp(7, unit="s"), pd.NaT], dtype="datetime64[s]")
    with tfs.ShardWriter(tmp_path / "train") as writer:
        with pytest.raises(ValueError, match="'at' has the dtype") as raised:
            writer.write_batch({"at": column})
        calls = raised.value.remedy.removeprefix("Convert it with ").partition(", or")[0]
        writer.write_batch({"at": eval(f"column{calls}")})
    assert [each["at"].tolist() for each in tfs.TFRecordStream(tmp_path)] == [[7], []]


@WRITERS
@pytest.mark.parametrize("dtype", ["i8", ">i8", "i4", "bool", "f4"])
def test_batches_of_one_layout_are_written_as_their_rows_are(tmp_path, kind, dtype):
    values = np.arange(60).reshape(10, 3, 2).astype(dtype)
    table = {"x": values[:, 0, 0], "turned": values.transpose(0, 2, 1), "id": torch.arange(10)}
    parts = [
        {n: v[start:stop] for n, v in table.items()} for start, stop in [(0, 4), (4, 5), (5, 9)]
    ]
    # The same names, with another shape and without one of them.
    parts += [
        {**parts[0], "turned": values[:4, :2].transpose(0, 2, 1)},
        {"x": table["x"]},
        parts[0],
    ]
    rows = [{n: v[row] for n, v in part.items()} for part in parts for row in range(len(part["x"]))]
    assert written(tmp_path / "batches", *parts, kind=kind) == by_rows(
        tmp_path / "rows", rows, kind
    )
