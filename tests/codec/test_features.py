import pickle
import struct

import numpy as np
import pytest
import torch

import tfrecord_stream as tfs
from tests.data import example, write
from tfrecord_stream import Feature

from .wire import entry, field, floats, packed, tag, unpacked, varint

pytestmark = pytest.mark.usefixtures("backend")


@pytest.fixture
def read(tmp_path):
    def read(records, features=None, **options):
        return list(tfs.TFRecordStream(write(tmp_path / "data", records), features, **options))

    return read


@pytest.fixture
def column(read):
    """The feature "x" of some records: as one batch, after checking that records agree."""

    def column(records, feature):
        batch = read(records, {"x": feature}, batch_size=100)[0]["x"]
        assert plain([record["x"] for record in read(records, {"x": feature})]) == plain(batch)
        return batch

    return column


def plain(value):
    if isinstance(value, bytes):
        return value
    return value.tolist() if hasattr(value, "tolist") else [plain(each) for each in value]


def test_single_values_and_fixed_shapes(read):
    records = [{"n": -n, "f": [0.5 * n] * 6, "s": [b"a", b"b"], "b": b"x"} for n in range(3)]
    features = {"n": "int", "f": Feature("float", (2, 3)), "s": Feature("byte", 2), "b": "byte"}
    record, batch = read(records, features)[2], read(records, features, batch_size=3)[0]
    assert (type(record["n"]), record["n"], record["f"].shape) == (np.int64, -2, (2, 3))
    assert (record["s"], record["b"]) == ([b"a", b"b"], b"x")
    assert (batch["n"].dtype, batch["f"].dtype) == (torch.int64, torch.float32)
    assert (batch["n"].tolist(), batch["f"].shape) == ([0, -1, -2], (3, 2, 3))
    assert (batch["s"], batch["b"]) == ([[b"a", b"b"]] * 3, [b"x"] * 3)


@pytest.mark.parametrize("null", [{}, {"x": None}, {"x": int}], ids=["absent", "no kind", "empty"])
def test_a_null_takes_the_default_or_is_empty_or_is_an_error(column, null):
    records = [{"x": [1, 2], "y": 1}, {**null, "y": 1}]
    assert plain(column(records, Feature("int", 2, default=7))) == [[1, 2], [7, 7]]
    assert plain(column(records, Feature("int", 2, default=[8, 9]))) == [[1, 2], [8, 9]]
    assert plain(column(records, Feature("int", (None,)))) == [[1, 2], []]
    with pytest.raises(tfs.FeatureError, match=r"data, record 1 at byte \d+: .*'x'.*'y'.*default"):
        column(records, Feature("int", 2))


def test_a_variable_default_replaces_an_absent_feature_but_not_an_empty_list(column):
    feature = Feature("int", (None,), default=[5, 6])
    assert plain(column([{}, {"x": None}, {"x": int}], feature)) == [[5, 6], [5, 6], []]


def test_defaults_of_every_type(column):
    assert plain(column([{}], Feature("byte", default="é"))) == ["é".encode()]
    assert plain(column([{}], Feature("byte", default=b""))) == [b""]
    assert plain(column([{}], Feature("float", default=0))) == [0.0]
    assert plain(column([{}], Feature("int", default=-(1 << 63)))) == [-(1 << 63)]
    assert plain(column([{}], Feature("byte", 2, dtype="float16", default=1.5))) == [[1.5, 1.5]]


def test_byte_lists_of_any_length_keep_their_nuls_in_one_container_type(read, column):
    lists = [[], [b"a\0\0"], [b"\0", b"", b"c\0"]]
    records = [{"x": values or bytes} for values in lists]
    untyped = [record["x"] for record in read(records)]
    assert (untyped, set(map(type, untyped))) == (lists, {list})
    assert plain(column(records, Feature("byte", (None,)))) == lists


def ints_of(*parts):
    return field(3, *parts)


@pytest.mark.parametrize(
    "payload",
    [
        field(1, entry(b"x", ints_of(unpacked(1, -2, 3)))),
        field(1, entry(b"x", ints_of(packed(1), packed(), packed(-2, 3)))),
        field(1, entry(b"x", ints_of(unpacked(1), packed(-2), unpacked(3)))),
        field(1, field(1, field(2, ints_of(packed(1, -2, 3))), field(1, b"x"))),
        field(1, entry(b"x", ints_of(packed(9))), entry(b"x", ints_of(packed(1, -2, 3)))),
        example({"x": 9.0}) + example({"x": [1, -2, 3]}),
        field(1, entry(b"x", ints_of(packed(1)), ints_of(packed(-2, 3)))),
        field(1, entry(b"x", field(2, floats(9)), ints_of(packed(1, -2, 3)))),
        field(
            1,
            field(
                1, field(1, b"x"), field(2, ints_of(packed(1))), field(2, ints_of(packed(-2, 3)))
            ),
        ),
        field(7, b"?")
        + field(1, field(7), entry(b"x", field(7), ints_of(field(7), packed(1, -2, 3)))),
        field(
            1, field(1, tag(7, 0), varint(1), field(1, b"x"), field(2, ints_of(packed(1, -2, 3))))
        ),
    ],
    ids=[
        *("unpacked", "several runs", "mixed", "value first", "duplicate key", "concatenated"),
        *("same kind twice", "last kind wins", "two values", "unknown fields", "unknown in entry"),
    ],
)
def test_unusual_layouts_read_as_the_protobuf_specification_says(read, column, payload):
    assert plain(column([payload], Feature("int", 3))) == [[1, -2, 3]]
    assert read([payload])[0]["x"].tolist() == [1, -2, 3]


def test_unpacked_floats_and_nan_bits_survive(column, read):
    signalling = struct.pack("<I", 0x7FA00001)
    payload = field(1, entry(b"x", field(2, tag(1, 5), signalling, floats(2))))
    assert read([payload])[0]["x"].tobytes() == signalling + struct.pack("<f", 2)


def test_raw_bytes_are_a_writable_array_of_their_own(read, column):
    arrays = np.arange(12, dtype=np.float16).reshape(2, 2, 3)
    records = [{"x": array.tobytes()} for array in arrays]
    first, second = (r["x"] for r in read(records, {"x": Feature("byte", (2, 3), dtype="float16")}))
    first[:] = -1
    assert (first.dtype, first.base, second.tolist()) == (np.float16, None, arrays[1].tolist())
    assert column(records, Feature("byte", (2, 3), dtype=torch.float16)).dtype == torch.float16
    assert plain(column(records, Feature("byte", (None, 3), dtype="float16"))) == arrays.tolist()
    assert plain(column([{"x": b"\x01\x02"}], Feature("byte", dtype=">i2"))) == [0x0102]


def test_dtype_converts_numbers(column):
    assert column([{"x": 255}], Feature("int", dtype="uint8")).dtype == torch.uint8
    assert plain(column([{"x": 0}, {"x": 1}], Feature("int", dtype=bool))) == [False, True]
    assert plain(column([{"x": 3.0}], Feature("float", dtype=np.int32))) == [3]
    assert plain(column([{"x": (1 << 63) - 1}], Feature("int", dtype="uint64"))) == [(1 << 63) - 1]


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (256, "uint8"),
        (-1, "uint32"),
        (-1, "uint64"),
        (-1.0, "uint64"),
        (2, "bool"),
        (0.5, "int64"),
        (1e6, "float16"),
    ],
)
@pytest.mark.parametrize("shape", [(2,), (None,)])
def test_a_value_that_the_dtype_cannot_hold_is_an_error(column, value, dtype, shape):
    zero = type(value)(0)
    with pytest.raises(tfs.FeatureError, match=f"record 1 .* holds {value}, which {dtype} cannot"):
        feature = Feature(type(value).__name__, shape, dtype=dtype)
        column([{"x": [zero, zero]}, {"x": [zero, value]}], feature)


def test_key_reads_a_feature_under_other_names(read):
    features = {"a": Feature("int", key="x/y"), "b": Feature("int", key="x/y", dtype="float32")}
    assert read([{"x/y": 4}], features) == [{"a": 4, "b": 4.0}]


def test_variable_shapes_give_a_ragged(column):
    boxes = column([{"x": [1.0] * 8}, {}, {"x": [2.0] * 4}], Feature("float", (None, 4)))
    assert (boxes.offsets.tolist(), boxes.lengths.tolist()) == ([0, 2, 2, 3], [2, 0, 1])
    assert boxes.to_padded(-1)[:, :, 0].tolist() == [[1, 1], [-1, -1], [2, -1]]
    rows = column([{"x": [1, 2, 3, 4]}, {"x": [5, 6]}], Feature("int", (2, None)))
    assert rows.to_padded(0).tolist() == [[[1, 2], [3, 4]], [[5, 0], [6, 0]]]
    words = column([{"x": [b"a", b"b"]}, {}], Feature("byte", (2, None)))
    assert words.to_padded(b"-") == [[[b"a"], [b"b"]], [[b"-"], [b"-"]]]


def test_feature_lists(read, column):
    records = [example({"n": 1}, {"x": [[1, 2], [3, 4]]}), example({"n": 2})]
    assert plain(column(records, Feature("int", 2, sequence=True))) == [[[1, 2], [3, 4]], []]
    assert plain(read(records)[0]["x"]) == [[1, 2], [3, 4]]
    uneven = [example({}, {"x": [[1], None, [2, 3]]}), example({}, {"x": [[4]]})]
    nested = column(uneven, Feature("int", (None,), sequence=True))
    assert nested.to_padded(0).tolist() == [[[1, 0], [0, 0], [2, 3]], [[4, 0], [0, 0], [0, 0]]]
    gap = [example({}, {"x": [b"a", None]})]
    assert plain(column(gap, Feature("byte", sequence=True, default=b"?"))) == [[b"a", b"?"]]
    with pytest.raises(tfs.FeatureError, match="step 1 of 'x' is missing"):
        column(gap, Feature("byte", sequence=True))
    with pytest.raises(tfs.FeatureError, match=r"is a feature list.*sequence=True"):
        column(gap, Feature("byte"))


def test_a_name_in_both_maps_is_not_silently_overwritten(read):
    with pytest.raises(tfs.FeatureError, match="both a feature and a feature list"):
        read([example({"x": 1}, {"x": [2]})])


def test_a_list_of_names_chooses_features(read):
    assert list(read([{"a": 1, "b": 2}], ["b"])[0]) == ["b"]
    with pytest.raises(tfs.FeatureError, match="'c' is missing; the record has the keys 'a', 'b'"):
        read([{"a": 1, "b": 2}], ["c"])


def test_a_wrong_type_or_size_says_what_was_expected_and_found(column):
    with pytest.raises(tfs.FeatureError, match='declared as "int" but holds "float"'):
        column([{"x": 1.0}], Feature("int", default=0))
    with pytest.raises(tfs.FeatureError, match="holds 3 values, but its shape needs 4"):
        column([{"x": [1, 2, 3]}], Feature("int", (2, 2)))
    with pytest.raises(
        tfs.FeatureError, match="holds 3 bytes, but its shape needs a multiple of 2"
    ):
        column([{"x": b"abc"}], Feature("byte", (None,), dtype="int16"))


def test_an_event_file_is_no_example_but_an_empty_payload_is(read):
    event = tag(1, 1) + struct.pack("<d", 1.5) + field(3, b"brain.Event:2")
    assert read([event], "raw", batch_size=2) == [[event]]
    with pytest.raises(tfs.FeatureError, match="no Example"):
        read([event])
    assert read([b""]) == [{}]


def test_batches_without_types_give_a_block_to_paste(read):
    records = [example({"n": 1, "v": [0.5] * size, "t": [1, 2]}, {"s": [b"a"]}) for size in (1, 2)]
    with pytest.raises(tfs.FeatureError) as caught:
        read(records, batch_size=2)
    assert str(caught.value).endswith(
        'features={\n    "n": "int",\n    "s": tfs.Feature("byte", sequence=True),\n'
        '    "t": tfs.Feature("int", (2,)),\n    "v": tfs.Feature("float", (None,)),\n}'
    )


def test_the_block_to_paste_leaves_out_no_key(read):
    first = example({"s": 1, "s_steps": 2, "null": None}, {"s": [3]})
    with pytest.raises(tfs.FeatureError) as caught:
        read([first], batch_size=1)
    features = eval(str(caught.value).partition("features=")[2])
    (batch,) = read([first], features, batch_size=1)
    found = {name: plain(values) for name, values in batch.items()}
    assert found == {"null": [[]], "s": [1], "s_steps": [2], "s_steps_steps": [[3]]}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"type": "int64"}, "is unknown"),
        ({"type": "int", "shape": (None, None)}, "at most one None"),
        ({"type": "int", "shape": (-1,)}, "positive sizes"),
        ({"type": "int", "dtype": "bfloat16"}, "not a NumPy number type"),
        ({"type": "int", "default": 0.5}, "not a whole number"),
        ({"type": "int", "shape": 3, "default": [1, 2]}, "it has 2 values"),
        ({"type": "byte", "default": 0}, "does not fit"),
        ({"type": "int", "default": -1, "dtype": "uint64"}, "does not fit uint64"),
        ({"type": "float", "default": 1e300}, "does not fit float32"),
        ({"type": "float", "default": -1e9, "dtype": "float16"}, "does not fit float16"),
        ({"type": "byte", "default": np.int64(-1), "dtype": "uint8"}, "does not fit"),
        ({"type": "byte", "default": 0.5, "dtype": "int16"}, "does not fit int16"),
        (
            {"type": "byte", "default": -1, "dtype": "uint8", "hash_buckets": 9},
            "does not fit uint8",
        ),
    ],
)
def test_an_impossible_feature_is_refused_when_it_is_made(arguments, message):
    with pytest.raises(ValueError, match=message):
        Feature(**arguments)


def test_features_compare_pickle_and_print():
    feature = Feature("float", [None, 2], default=np.ones(2), dtype="float16", key="k")
    assert pickle.loads(pickle.dumps(feature)) == feature != Feature("float", (None, 2))
    assert repr(Feature("int", 3, dtype="uint8")) == "Feature('int', (3,), dtype='uint8')"
