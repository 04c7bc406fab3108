"""`Feature(key=[...])` with the paths of a message."""

import pyarrow as pa
import pytest

import tfrecord_stream as tfs
from tests.data import example, write
from tests.messages.schemas import declare, listed
from tfrecord_stream import arrow

Scene = declare(
    """
    Scene: repeated Point points=1, repeated Point others=2, double time=3, string name=4,
        repeated int32 low=5, repeated int32 high=6, repeated tfrecord_stream.Example examples=7
    Point: double x=1, double y=2, float z=3
    """
)["Scene"]


@pytest.fixture
def path(tmp_path):
    first = Scene(points=[{"x": 1, "y": 2, "z": 3}, {"x": 4}], low=[1, 2], high=[3, 4])
    first.examples.add().ParseFromString(example({"a": 1, "b": 2}))
    return write(
        tmp_path / "a", [m.SerializeToString() for m in (first, Scene(low=[5, 6], high=[7, 8]))]
    )


@pytest.mark.parametrize(
    ("feature", "expected"),
    [
        (tfs.Feature("float", key=["points.y", "points.x"]), [[[2, 1], [0, 4]], []]),
        (tfs.Feature("float", key=["points.z", "points.x"], dtype="f4"), [[[3, 1], [0, 4]], []]),
        (
            tfs.Feature("float", key=["points.x", "points.y"], default=[8, 9]),
            [[[1, 2], [4, 9]], []],
        ),
        (tfs.Feature("int", (2,), key=["low", "high"]), [[[1, 2], [3, 4]], [[5, 6], [7, 8]]]),
        (tfs.Feature("int", key=["examples.b", "examples.a"]), [[[2, 1]], []]),
    ],
)
def test_fields_are_stacked_inside_their_levels(path, feature, expected):
    stream = tfs.TFRecordStream(path, {"x": feature}, message=Scene)
    assert listed(next(iter(stream.batch(2)))["x"]) == expected
    assert [listed(row["x"]) for row in stream] == expected
    assert pa.table(arrow.read(path, {"x": feature}, message=Scene))["x"].to_pylist() == expected


@pytest.mark.parametrize(
    ("feature", "words"),
    [
        (tfs.Feature("float", key=["points.x", "others.x"]), "do not pair up"),
        (tfs.Feature("float", key=["points.x", "time"]), "do not pair up"),
        (tfs.Feature("float", key=["examples.a", "time"]), "do not pair up"),
        (tfs.Feature("int", key=["low", "high"]), "do not pair up"),
        (tfs.Feature("float", key=["points.x", "points.z"]), "float32 and float64.*a dtype"),
        (tfs.Feature("int", (None,), key=["low", "high"]), "fixed shape"),
        (tfs.Feature("byte", key=["name", "name"]), "needs numbers"),
    ],
)
def test_fields_that_make_no_one_tensor_are_refused(path, feature, words):
    with pytest.raises(tfs.ConfigError, match=words):
        tfs.TFRecordStream(path, {"x": feature}, message=Scene)
