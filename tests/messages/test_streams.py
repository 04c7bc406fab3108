"""`message=` on each front end, and `tfs.parse`."""

import json
import pickle
import sys
import types
import zlib
from itertools import islice

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

import tfrecord_stream as tfs
from tests.cli.running import refusal, run
from tests.data import example, flip, write
from tests.messages.schemas import Scenario, declare, listed
from tests.messages.test_rules import tagged
from tests.vision.images import encode, picture
from tfrecord_stream import arrow, vision

TYPES = declare(
    """
    Scene: int64 id=1, repeated Track tracks=2, string name=3 [none], repeated double pose=4,
        bytes blob=5, map<string,int32> counts=6, repeated bytes images=7, Scene inner=8
    Track: repeated State states=1, repeated string tags=2, uint32 kind=3
    State: double x=1, bool valid=2
    Ranking: repeated tfrecord_stream.Example examples=1, tfrecord_stream.SequenceExample context=2
    """
)
Scene, Ranking = TYPES["Scene"], TYPES["Ranking"]
X, TAGS = "tracks.states.x", "tracks.tags"
PATHS = ["id", X, TAGS]


def xs_of(number):
    return [
        [number + step / 10 for step in range((number + track) % 4)] for track in range(number % 3)
    ]


def tags_of(number):
    return [[b"tag"] * track for track in range(number % 3)]


def scene(number, **fields):
    tracks = zip(xs_of(number), tags_of(number), strict=True)
    tracks = [{"states": [{"x": x} for x in xs], "tags": tags} for xs, tags in tracks]
    return Scene(id=number, tracks=tracks, **fields).SerializeToString()


@pytest.fixture
def path(tmp_path):
    return write(tmp_path / "scenes", map(scene, range(30)))


def checked_ids(batches):
    found = []
    for batch in batches:
        found += (numbers := batch["id"].tolist())
        assert listed(batch[X]) == list(map(xs_of, numbers))
        assert listed(batch[TAGS]) == list(map(tags_of, numbers))
    return found


def test_the_real_scenario(corpus):
    path = corpus.with_name("samples") / "waymo/motion_data_one_scenario.tfrecord"
    (payload,) = tfs.TFRecordStream(path, "raw")
    whole, fields = Scenario.FromString(payload), ["center_x", "heading", "valid"]
    paths = ["scenario_id", "tracks.object_type", "map_features.lane.polyline.y"]
    paths += ["map_features.lane.exit_lanes", *(f"tracks.states.{name}" for name in fields)]
    (batch,) = tfs.TFRecordStream([path] * 1, paths, message=Scenario, batch_size=16)
    assert batch["scenario_id"] == [whole.scenario_id.encode()] != [b""]
    assert listed(batch["tracks.object_type"]) == [[track.object_type for track in whole.tracks]]
    for name, dtype in zip(fields, [torch.float64, torch.float32, torch.bool], strict=True):
        padded = batch[f"tracks.states.{name}"].to_padded()
        assert (padded.dtype, padded.shape) == (dtype, (1, len(whole.tracks), 91))
        assert padded[0].tolist() == [[getattr(s, name) for s in t.states] for t in whole.tracks]
    lanes = [feature.lane for feature in whole.map_features]
    assert listed(batch[paths[2]]) == [[[point.y for point in lane.polyline] for lane in lanes]]
    assert listed(batch[paths[3]]) == [[list(lane.exit_lanes) for lane in lanes]]
    assert len(batch[paths[2]].values.values) > 5000


@pytest.mark.parametrize(
    "make",
    [
        lambda s: s.batch(4),
        lambda s: s.map(dict).batch(4),
        lambda s: s.map(dict, batched=True).filter(lambda row: row["id"] >= 0).batch(4),
        lambda s: s.flat_map(lambda row: [row]).batch(4),
        lambda s: DataLoader(s, batch_size=4, num_workers=1),
        lambda s: tfs.StreamLoader(s.batch(4), num_workers=2),
        lambda s: tfs.StreamLoader(s.batch(4), num_workers=1, multiprocessing_context="spawn"),
        lambda s: pickle.loads(pickle.dumps(s)).batch(4),
        lambda s: tfs.mix({"a": s}, {"a": 1}).batch(4),
    ],
)
def test_it_is_an_ordinary_source(path, make):
    stream = tfs.TFRecordStream(path, PATHS, message=Scene.DESCRIPTOR, shuffle=True)
    assert sorted(checked_ids(make(stream))) == list(range(30))


def test_ranks_resume(path):
    def loader(rank, ranks):
        own = {"rank": rank, "world_size": ranks, "record_key": "number"}
        return tfs.StreamLoader(
            tfs.TFRecordStream(path, PATHS, message=Scene, shuffle=True, batch_size=2, **own)
        )

    first, seen = [loader(rank, 3) for rank in range(3)], []
    for each in first:
        seen += checked_ids(islice(each, 2))
    (alone := loader(0, 1)).load_state_dict(first[0].state_dict())
    rest = list(alone)
    assert sorted(seen + checked_ids(rest)) == list(range(30))
    assert all(batch["number"].equal(batch["id"]) for batch in rest)
    assert "message=Scene" in repr(alone)


def test_unroll_and_pack_take_its_levels(path):
    stream = tfs.TFRecordStream(path, PATHS, message=Scene)
    (batch,) = stream.unroll([X, TAGS]).batch(100)
    assert listed(batch[X]) == [xs for n in range(30) for xs in xs_of(n)]
    (row,) = stream.unroll([X, TAGS]).pack(X, 100)
    assert row[X][row["segment_ids"] > 0].tolist() == batch[X].values.tolist()


def test_an_indexed_dataset_and_arrow(path):
    dataset = pickle.loads(pickle.dumps(tfs.IndexedDataset(path, PATHS, message=Scene)))
    assert listed(dataset[8][X]) == xs_of(8)
    assert checked_ids(DataLoader(dataset, batch_size=7)) == list(range(30))
    features = {"id": "id", "x": X, "tags": TAGS, "kind": "tracks.kind"}
    table = arrow.read(path, features, message=Scene).to_table()
    assert table["x"].to_pylist() == list(map(xs_of, range(30)))
    assert table["tags"].to_pylist() == list(map(tags_of, range(30)))
    assert str(table.schema.field("kind").type) == "large_list<item: uint32>"


def test_an_image_decoder_takes_its_bytes(tmp_path):
    jpeg = encode(picture(20, 30, 0))
    path = write(tmp_path / "a", [scene(n, blob=jpeg, images=[jpeg] * n) for n in range(3)])
    stream = tfs.TFRecordStream(path, ["blob", "images"], message=Scene)
    (batch,) = stream.map(vision.ImageDecoder(["blob", "images"], train=False, size=8)).batch(3)
    assert batch["blob"].shape == (3, 3, 8, 8)
    assert batch["images"].lengths.tolist() == [0, 1, 2]
    assert batch["images"][2][1].equal(batch["blob"][0])


def doubled(rows):
    return tfs.Ragged.from_rows([2 * np.asarray(row) for row in rows])


@pytest.mark.parametrize(
    "step",
    [
        lambda s: s.map(lambda row: {"new": doubled(row[X])}),
        lambda s: s.map(lambda row: {"new": doubled(row[X])}, ragged="new"),
        lambda s: s.map(lambda row: {X: [2 * xs for xs in row[X]]}).map(
            lambda row: {"new": row[X]}, ragged="new"
        ),
        lambda s: s.map(lambda b: {"new": tfs.Ragged.from_rows(map(doubled, b[X]))}, batched=True),
        lambda s: s.map(
            lambda b: {
                "new": tfs.Ragged(
                    tfs.Ragged(2 * b[X].values.values, b[X].values.offsets), b[X].offsets
                )
            },
            batched=True,
        ).filter(lambda row: True),
    ],
)
def test_a_map_may_return_several_levels(path, step):
    found = [
        row
        for batch in step(tfs.TFRecordStream(path, PATHS, message=Scene)).batch(4)
        for row in listed(batch["new"])
    ]
    assert found == [[[2 * x for x in xs] for xs in xs_of(n)] for n in range(30)]


def read(tmp_path, payloads, features, message=Scene, **options):
    path = write(tmp_path / "records", payloads)
    (batch,) = tfs.TFRecordStream(path, features, message=message, batch_size=99, **options)
    return batch


def test_a_feature_gives_a_field_its_type_and_shape(tmp_path):
    blob = np.arange(6, dtype="<i2").tobytes()
    payloads = [
        scene(2, pose=[1, 2, 3, 4], blob=blob, name="b", counts={"a": 4}),
        scene(1, blob=blob),
    ]
    features = {
        "id": "int",
        "small": tfs.Feature("float", dtype="float32", key=X),
        "pose": tfs.Feature("float", (2, 2), default=0.1),
        "pairs": tfs.Feature("float", (None, 2), key="pose"),
        "blob": tfs.Feature("byte", (2, 3), dtype="int16"),
        "name": "name",
        "word": tfs.Feature("byte", key="name", vocabulary=["none", "b"]),
        "other": tfs.Feature("byte", key="name", default="x"),
        "count": tfs.Feature("int", key='counts["a"]', default=-1),
        "deep": "inner.inner.name",
    }
    batch = read(tmp_path, payloads, features)
    assert batch.pop("small").to_padded().dtype == torch.float32
    assert {name: listed(column) for name, column in batch.items()} == {
        "id": [2, 1],
        "pose": [[[1, 2], [3, 4]], [[0.1, 0.1], [0.1, 0.1]]],
        "pairs": [[[1, 2], [3, 4]], []],
        "blob": [[[0, 1, 2], [3, 4, 5]]] * 2,
        "name": [b"b", b"none"],
        "word": [1, 0],
        "other": [b"b", b"x"],
        "count": [4, -1],
        "deep": [b"none"] * 2,
    }


def ranking(labels):
    examples = [tagged(1, 2, example({"label": n, "a.b": [0.5] * n})) for n in labels]
    return b"".join(examples) + tagged(2, 2, example({"query": b"q"}, {"steps": [[1, 2], [3]]}))


def test_inside_an_example_a_path_goes_on_with_a_features_name(tmp_path):
    features = {
        "label": tfs.Feature("int", key="examples.label"),
        "rare": tfs.Feature("float", (2,), key="examples.rare", default=7),
        **{path: path for path in ["examples.a.b", "context.query", "context.steps"]},
        "spelt": 'examples.features.feature["label"].int64_list.value',
    }
    batch = read(tmp_path, [ranking([2, 1]), ranking([]), ranking([3])], features, Ranking)
    assert {name: listed(column) for name, column in batch.items()} == {
        "label": [[2, 1], [], [3]],
        "rare": [[[7, 7], [7, 7]], [], [[7, 7]]],
        "examples.a.b": [[[0.5] * 2, [0.5]], [], [[0.5] * 3]],
        "context.query": [[b"q"]] * 3,
        "context.steps": [[[1, 2], [3]]] * 3,
        "spelt": [[[2], [1]], [], [[3]]],
    }
    with pytest.warns(UserWarning, match="'lable'. They have the keys 'a.b', 'label'"):
        read(
            tmp_path,
            [ranking([1])],
            {"x": tfs.Feature("int", (None,), key="examples.lable")},
            Ranking,
        )


def test_parse_reads_what_is_compressed_or_nested_as_bytes(tmp_path):
    def inner(batch):
        found = tfs.parse([zlib.decompress(blob) for blob in batch["blob"]], PATHS, message=Scene)
        return found | tfs.parse(batch["images"], {"label": "int"})

    def outer(n, blob):
        return scene(0, blob=zlib.compress(blob), images=[example({"label": n})] * (n % 3))

    payloads = [outer(n, scene(n)[: -1 if n == 7 else None]) for n in range(9)]
    path = write(tmp_path / "a", payloads)
    stream = tfs.TFRecordStream(path, ["blob", "images"], message=Scene, on_error="skip")
    with pytest.warns(UserWarning, match="record 7 .*tfs.parse.*'tracks' is cut short"):
        found = list(stream.map(inner, batched=True).batch(4))
    assert checked_ids(found) == [0, 1, 2, 3, 4, 5, 6, 8]
    assert listed(found[0]["label"]) == [[], [1], [2, 2], []]
    with pytest.raises(tfs.FeatureError, match=r"Payload 1 cannot be parsed.*'label'"):
        tfs.parse([example({"label": 1}), example({"other": 1})], {"label": "int"})
    with pytest.raises(TypeError, match=r"pass \[payload\]"):
        tfs.parse(payloads[0], PATHS, message=Scene)
    assert listed(tfs.parse([], PATHS, message=Scene)[X]) == []


def groups(depth):
    return tagged(9, 3) * depth + tagged(9, 4) * depth


@pytest.mark.parametrize(
    ("payload", "feature", "cause"),
    [
        (tagged(2, 2, tagged(1, 2, tagged(1, 1, b"cut"))), X, "'tracks.states.x' is cut short"),
        (scene(5)[:-1], X, "'tracks' is cut short"),
        (tagged(4, 2, b"odd"), X, "'pose' is cut short"),
        (tagged(2, 2, tagged(3, 2, b"")), X, "'tracks.kind' is stored as another type"),
        (example({"label": 1}), X, "'id' is stored as another type"),
        (tagged(77, 0, b"\x01"), X, "those of another message"),
        (scene(1) + groups(101), X, "unknown field 9, nests more than 100 levels"),
        (scene(1) + tagged(9, 3) * 10**6, X, "nests more than 100 levels"),
        (scene(0, pose=[1]), tfs.Feature("float", (None, 2), key="pose"), "'pose' has 1 values"),
        (scene(300), tfs.Feature("int", key="id", dtype="uint8"), "holds 300"),
        (
            scene(0, name="?"),
            tfs.Feature("byte", key="name", vocabulary=["none"]),
            "'name' holds a string",
        ),
    ],
    ids=range(11),
)
def test_a_bad_record_is_named_with_its_path_and_can_be_skipped(tmp_path, payload, feature, cause):
    payloads, features = [scene(4) + groups(100), payload, scene(2)], {"id": "id", "x": feature}
    with pytest.raises(tfs.FeatureError, match=f"records, record 1 at byte .*{cause}") as raised:
        read(tmp_path, payloads, features)
    assert raised.value.record == 1
    with pytest.warns(UserWarning, match=cause):
        assert read(tmp_path, payloads, features, on_error="skip")["id"].tolist() == [4, 2]


@pytest.mark.parametrize("size", range(8))
def test_an_example_does_not_pass_for_packed_numbers(tmp_path, size):
    with pytest.raises(tfs.FeatureError, match="no valid Scenario"):
        read(tmp_path, [example({"a": b"x" * size})], ["scenario_id"], Scenario)


def test_damage_and_a_bad_example_in_a_list_name_their_record(tmp_path):
    flip(path := write(tmp_path / "a", [scene(1), scene(2)]), -6)
    with pytest.raises(tfs.CorruptRecordError, match="record 1"):
        list(tfs.TFRecordStream(path, PATHS, message=Scene))
    payloads = [ranking([1, 2]), ranking([3]) + tagged(1, 2, example({"x": 1}))]
    with pytest.raises(tfs.FeatureError, match=r"record 1 .*in 'examples', .*'label'"):
        read(tmp_path, payloads, {"y": tfs.Feature("int", key="examples.label")}, Ranking)


@pytest.mark.parametrize(
    ("features", "words"),
    [
        (["track.x"], "Scene has no field 'track'. Use one of these: id, tracks, name"),
        (["tracks.states.y"], "'tracks.states', a State, has no field 'y'.*these: x, valid"),
        (["id.x"], "'id' is no message"),
        (["tracks."], "no field"),
        (["counts"], r"ends at a map.*counts\[KEY\]"),
        (["counts[a]"], "no key.*a string in quotes"),
        (["tracks[0].kind"], "'tracks' is no map"),
        (["inner." * 100 + "id"], "over 100 fields"),
        (None, "must name paths.*inspect --message"),
        ({"id": "float"}, 'holds int64. Use "int"'),
        ({"id": tfs.Feature("int", (3,))}, "is one value. Leave out its shape"),
        ({"pose": tfs.Feature("float", default=1)}, "never absent"),
    ],
)
def test_a_path_that_cannot_be_read_is_refused_when_the_stream_is_made(path, features, words):
    with pytest.raises(tfs.ConfigError, match=words):
        tfs.TFRecordStream(path, features, message=Scene)


def test_it_says_what_it_needs(path, monkeypatch):
    with pytest.raises(TypeError, match="generated class, or its Descriptor"):
        tfs.TFRecordStream(path, PATHS, message="Scene")
    monkeypatch.setenv("TFRECORD_STREAM_BACKEND", "python")
    with pytest.raises(ImportError, match=r"message= needs .*Install a C\+\+17 compiler"):
        tfs.TFRecordStream(path, PATHS, message=Scene)


@pytest.mark.parametrize(
    ("name", "payloads", "paths"),
    [
        ("Scene", [scene(5), scene(0, counts={'a"': 1})], {"id", X, TAGS, 'counts["a\\""]'}),
        (
            "Scene",
            [scene(0, counts=dict.fromkeys(map(str, range(50)), 1))],
            {"id", "counts.key", "counts.value"},
        ),
        (
            "Ranking",
            [ranking([1])],
            {"examples.label", "examples.a.b", "context.query", "context.steps"},
        ),
    ],
)
def test_inspect_prints_the_paths_that_are_present_ready_to_paste(
    tmp_path, monkeypatch, name, payloads, paths
):
    monkeypatch.setitem(sys.modules, "own_pb2", types.SimpleNamespace(**TYPES))
    path = write(tmp_path / "a", payloads)
    text = run("inspect", path, "--message", f"own_pb2:{name}").stdout
    arguments = eval(f"dict({text[text.index('message=') :]})", dict(TYPES))
    assert set(arguments["features"]) == paths
    (batch,) = tfs.TFRecordStream(path, batch_size=9, **arguments)
    for each in json.loads(run("inspect", path, "--json", "--message", f"own_pb2:{name}").stdout)[
        "paths"
    ]:
        column, levels = batch[each["path"]], 0
        while isinstance(column, tfs.Ragged):
            column, levels = column.values, levels + 1
        assert (levels, str(getattr(column, "dtype", "bytes")).removeprefix("torch.")) == (
            each["levels"],
            each["type"],
        )


def test_head_shows_a_message(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "own_pb2", types.SimpleNamespace(**TYPES))
    path = write(tmp_path / "a", [scene(1, pose=range(9), name="n"), b"\xff"])
    option = "--message", "own_pb2:Scene"
    assert run("head", path, "-n", 1, *option).stdout.splitlines()[1:] == [
        *("  id: 1", "  tracks[0]", "    states[0]", "      x: 1.0", "  name: 'n'"),
        *("  pose[0]: 0.0", "  pose[1]: 1.0", "  pose[2]: 2.0", "  pose: ... (9 in all)"),
    ]
    (record,) = json.loads(run("head", path, "-n", 1, "--json", *option).stdout)["records"]
    assert record["message"]["pose"] == list(range(9))
    assert "record 1: it is no valid Scene" in refusal("head", path, *option)
    assert "1 record of those read is no Scene" in run("inspect", path, *option).stdout
    assert "No module named 'nowhere'" in refusal("head", path, "--message", "nowhere:A")


@pytest.mark.parametrize("syntax", ["proto2", "proto3"])
def test_a_default_never_replaces_a_zero(syntax):
    text = "M: int32 n=1, map<string,int32> m=2, oneof.a int32 own=3, map<string,string> s=4"
    message = declare(text, syntax)["M"]
    without_value = b"".join(tagged(number, 2, tagged(1, 2, b"a")) for number in (2, 4))
    payloads = [message(n=0, own=0).SerializeToString() + without_value, b""]

    def values(path, kind="int", default=-1):
        features = {"x": tfs.Feature(kind, key=path, default=default)}
        return listed(tfs.parse(payloads, features, message=message)["x"])

    assert values("own") == values('m["a"]') == [0, -1]
    assert values('s["a"]', "byte", "none") == [b"", b"none"]
    assert values("n", default=0) == [0, 0]
    if syntax == "proto2":
        assert values("n") == [0, -1]
    for path in ["m.value", "n"][: 1 + (syntax == "proto3")]:
        with pytest.raises(tfs.ConfigError, match="does not tell an absent value from zero"):
            values(path)


def test_two_decoders_of_one_field_draw_apart(tmp_path):
    path = write(tmp_path / "a", [scene(0, blob=encode(picture()))] * 4)
    rows = tfs.TFRecordStream(path, {"a": "blob", "b": "blob"}, message=Scene)
    for name in "ab":
        rows = rows.map(vision.ImageDecoder(name, train=True, size=8))
    (batch,) = rows.batch(4)
    assert (batch["a"] != batch["b"]).flatten(1).any(1).all()


def test_parse_loses_no_good_row(tmp_path):
    assert tfs.parse(map(scene, range(3)), ["id"], message=Scene)["id"].tolist() == [0, 1, 2]

    def skipping(blobs):
        path = write(tmp_path / str(len(blobs)), [scene(n, images=b) for n, b in enumerate(blobs)])
        return tfs.TFRecordStream(path, ["id", "images"], message=Scene, on_error="skip")

    untyped = skipping([[example({"a": 1})], []]).map(lambda row: tfs.parse(row["images"], ["a"]))
    with pytest.raises(tfs.ConfigError, match=r"no known type.*tfs\.Feature"):
        list(untyped)

    def inner(batch, keeps_offsets):
        column = batch["images"]
        payloads = list(map(zlib.decompress, column.values))
        tfs.parse(
            tfs.Ragged(payloads, column.offsets) if keeps_offsets else payloads,
            ["id"],
            message=Scene,
        )
        return {"id": batch["id"]}

    good, bad = zlib.compress(scene(5)), zlib.compress(scene(5)[:-1])
    rows = skipping([[good, bad], [], [good, good]])
    with pytest.raises(tfs.FeatureError, match="a Ragged with their"):
        list(rows.map(lambda batch: inner(batch, False), batched=True).batch(3))
    with pytest.warns(UserWarning, match="record 0"):
        (batch,) = rows.map(lambda batch: inner(batch, True), batched=True).batch(3)
    assert batch["id"].tolist() == [1, 2]


def test_a_batch_of_empty_rows_keeps_its_levels(path):
    rows = tfs.TFRecordStream(path, [X], message=Scene).map(lambda row: {X: row[X][:1]})
    assert {batch[X].to_padded().ndim for batch in rows.batch(1)} == {3}
