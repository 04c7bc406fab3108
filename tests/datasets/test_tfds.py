import json
import pickle
import shlex
import zlib

import numpy as np
import pytest
import torch

import tfrecord_stream as tfs
from tests.cli.running import run
from tests.cli.test_inspect import pasted
from tests.data import ids, write

PACKAGE = "tensorflow_datasets.core.features"


def node(name, kind, **content):
    return {"pythonClassName": f"{PACKAGE}.{name}", kind: content}


def group(**features):
    return node("FeaturesDict", "featuresDict", features=features)


def tensor(shape, dtype, **more):
    return node(
        "Tensor", "tensor", shape={"dimensions": list(map(str, shape))}, dtype=dtype, **more
    )


def sequence(feature, length=-1):
    return node("Sequence", "sequence", feature=feature, length=str(length))


def make(folder, features, records, counts=None, **info):
    splits = [
        {"name": name, "shardLengths": [str(counts or len(records))]} for name in ("train", "test")
    ]
    for split in splits:
        write(folder / f"toy-{split['name']}.tfrecord-00000-of-00001", records)
    (folder / "dataset_info.json").write_text(json.dumps({"name": "toy", "splits": splits, **info}))
    (folder / "features.json").write_text(json.dumps(features))
    return folder


@pytest.mark.parametrize(
    ("template", "name"),
    [
        ("{SPLIT}/data-{SHARD_INDEX}", "train/data-00000"),
        ("{DATASET}/{SPLIT}/{SHARD_X_OF_Y}", "toy/train/00000-of-00001"),
    ],
)
def test_shards_that_a_template_puts_in_subfolders_keep_their_description(tmp_path, template, name):
    splits = [{"name": "train", "shardLengths": ["1"], "filepathTemplate": template}]
    (tmp_path / "dataset_info.json").write_text(json.dumps({"name": "toy", "splits": splits}))
    (tmp_path / "features.json").write_text(json.dumps(group(x=tensor((2, 2), "uint8"))))
    paths = [write(tmp_path / each, [{"x": [1, 2, 3, 4]}]) for each in (name, "other/data-00000")]
    described, other = (tfs.IndexedDataset(path)[0]["x"] for path in paths)
    assert (described.shape, described.dtype) == ((2, 2), np.uint8) and other.shape == (4,)


def test_an_rlds_folder_gives_correctly_shaped_steps(corpus, backend):
    stream = tfs.tfds(corpus / "octo-models__octo", "train")
    episodes = list(stream)
    assert len(stream) == len(episodes) == 25
    first = episodes[0]
    assert (first["steps/action"].shape, first["steps/action"].dtype) == ((10, 7), np.float32)
    assert first["steps/language_embedding"].shape == (10, 512)
    assert first["steps/is_first"].tolist() == [True] + [False] * 9
    assert [image[:2] for image in first["steps/observation/image_0"]] == [b"\xff\xd8"] * 10
    assert first["episode_metadata/episode_id"].dtype == np.int32
    chosen = ["steps/observation", "steps/action"]
    batch = next(iter(tfs.tfds(corpus / "octo-models__octo", "val", features=chosen, batch_size=4)))
    assert len(batch) == 6
    assert batch["steps/observation/state"].to_padded().shape == (4, 10, 7)


def test_a_folder_of_several_splits_is_not_read_as_one(corpus):
    with pytest.raises(ValueError, match=r"holds the splits train, val.*tfs\.tfds"):
        tfs.TFRecordStream(corpus / "octo-models__octo/bridge_dataset/1.0.0")


def test_every_encoding_is_restored(tmp_path, backend):
    array = np.arange(6, dtype=np.float64).reshape(2, 3)
    features = group(
        label=node("ClassLabel", "classLabel", numClasses="3"),
        big=tensor([], "uint64"),
        raw=tensor([2, 3], "float64", encoding="bytes"),
        packed=sequence(tensor([3], "float64", encoding="zlib")),
        dynamic=tensor([-1, -1], "float64", encoding="zlib"),
        maybe=tensor([], "int8", optional=True),
        pair=sequence(tensor([], "bool"), length=2),
        objects=sequence(group(box=node("BBoxFeature", "boundingBox"))),
        nested=sequence(sequence(tensor([], "int32"))),
        text=node("Translation", "translation", languages=["de", "en"]),
    )
    record = {
        "label": 2,
        "big": -1,
        "raw": array.tobytes(),
        "pair": [1, 0],
        "objects/box": [0.5] * 8,
        "packed": [zlib.compress(row.tobytes()) for row in array],
        "dynamic/shape": [2, 3],
        "dynamic/value": zlib.compress(array.tobytes()),
        "nested/ragged_flat_values": [1, 2, 3],
        "nested/ragged_row_lengths_0": [2, 1],
        "text/de": b"ja",
        "text/en": b"yes",
    }
    (read,) = tfs.tfds(make(tmp_path, features, [record]), "test")
    assert (read["label"], read["big"], read["maybe"]) == (2, (1 << 64) - 1, -128)
    for value in (
        read["raw"],
        read["packed"],
        read["dynamic/value"].reshape(read["dynamic/shape"]),
    ):
        assert (value.dtype, value.tolist()) == (np.float64, array.tolist())
    assert (read["pair"].tolist(), read["objects/box"].shape) == ([True, False], (2, 4))
    assert (read["nested/ragged_flat_values"].dtype, read["text/en"]) == (np.int32, b"yes")
    (batch,) = tfs.tfds(tmp_path, "test", batch_size=2)
    assert (batch["raw"].dtype, batch["packed"].to_padded().shape) == (torch.float64, (1, 2, 3))


def test_the_older_form_of_features_json_is_read(tmp_path):
    def old(name, content):
        return {"type": f"{PACKAGE}.{name}", "content": content}

    points = old("Tensor", json.dumps({"shape": [2], "dtype": "float16"}))
    content = {
        "image": old("Image", {"shape": [None, None, 3], "dtype": "uint8"}),
        "points": old("Sequence", {"feature": points, "length": None}),
    }
    make(tmp_path, old("FeaturesDict", content), [{"image": b"png", "points": [1.0] * 4}])
    (read,) = tfs.tfds(tmp_path, "train")
    assert (read["image"], read["points"].shape, read["points"].dtype) == (
        b"png",
        (2, 2),
        "float16",
    )


def test_a_tensor_that_inflates_beyond_the_limit_is_refused(tmp_path):
    make(
        tmp_path,
        group(x=tensor([-1], "uint8", encoding="zlib")),
        [{"x": zlib.compress(bytes(10**6))}],
    )
    with pytest.raises(tfs.FeatureError, match=r"record 0 .* max_record_bytes"):
        list(tfs.tfds(tmp_path, "train", max_record_bytes=10**5))


def test_counts_come_from_the_metadata_and_are_checked(tmp_path):
    stream = tfs.tfds(make(tmp_path, group(x=tensor([], "int64")), [{"x": 1}], counts=5), "train")
    assert len(stream) == 5
    with pytest.raises(tfs.StaleIndexError, match="counts 5 records, but the file holds 1"):
        list(stream)


def test_mistakes_are_answered_with_the_choices(tmp_path):
    features = group(x=tensor([], "int64"), odd=node("my.Mesh", "jsonFeature", json="{}"))
    folder = make(tmp_path / "1.0.0", features, [{"x": 1}])
    with pytest.raises(ValueError, match="Pass one of these: train, test"):
        tfs.tfds(folder, "valid[:10%]")
    with pytest.raises(tfs.FeatureError, match=r"no feature 'y'. Choose from: odd, x"):
        tfs.tfds(folder, "train", features=["y"])
    with pytest.raises(tfs.FeatureError, match="'odd' is a Mesh"):
        tfs.tfds(folder, "train")
    assert list(tfs.tfds(tmp_path, "train", features=["x"])) == [{"x": 1}]
    other = make(tmp_path / "2.0.0", features, [{"x": 1}])
    with pytest.raises(ValueError, match=r"several datasets.*1\.0\.0.*2\.0\.0"):
        tfs.tfds(tmp_path, "train")
    with pytest.raises(tfs.TFRecordError, match="array_record files"):
        tfs.tfds(make(other, features, [], fileFormat="array_record"), "train")


def make_as_tfds_1(folder):
    """It has no counts of shards, which Beam fills unevenly, and no features.json."""
    numbers, splits = iter(range(20)), []
    for name, counts in {"train": [2, 5, 3], "test": [6, 4]}.items():
        for n, count in enumerate(counts):
            records = [{"id": next(numbers)} for _ in range(count)]
            write(folder / f"toy-{name}.tfrecord-{n:05}-of-{len(counts):05}", records)
        statistics = {"numExamples": str(sum(counts))}
        splits.append({"name": name, "numShards": str(len(counts)), "statistics": statistics})
    (folder / "dataset_info.json").write_text(json.dumps({"name": "toy", "splits": splits}))
    return folder


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize(
    ("split", "subset", "expected"),
    [
        ("train", None, range(10)),
        ("all", None, range(20)),
        ("test+train", None, [*range(10, 20), *range(10)]),
        ("test+test", None, [*range(10, 20)] * 2),
        ("train[30%:]+test[:1]", None, range(3, 11)),
        ("train[1shard]", None, range(2, 7)),
        ("all", "[8:12]", range(8, 12)),
    ],
)
def test_a_folder_of_tfds_1_is_read_and_sliced(tmp_path, split, subset, expected):
    stream = tfs.tfds(make_as_tfds_1(tmp_path), split, features={"id": "int"}, subset=subset)
    assert (ids(stream), len(stream)) == (list(expected), len(expected))


def test_the_errors_for_a_folder_of_tfds_1_lead_to_its_records(tmp_path):
    folder = make_as_tfds_1(tmp_path / "toy/1.0.0")
    with pytest.raises(tfs.FeatureError, match=r"features\.json does not exist") as caught:
        tfs.tfds(tmp_path, "train")
    command = shlex.split(caught.value.remedy.partition("tfrecord-stream")[2])
    typed = pasted(run(*command, "--json").json["python"])
    assert ids(tfs.tfds(tmp_path, "train", **typed)) == list(range(10))
    assert ids(tfs.tfds(tmp_path, "all", count=False, **typed)) == list(range(20))
    with pytest.raises(tfs.ConfigError, match=r"needs record counts.*count=True"):
        tfs.tfds(tmp_path, "train[:3]", count=False, **typed)
    assert ids(tfs.tfds(tmp_path, "train[:3]", count=True, **typed)) == [0, 1, 2]
    (folder / "toy-train.tfrecord-00001-of-00003").unlink()
    with pytest.raises(FileNotFoundError, match="00001-of-00003 does not exist"):
        tfs.tfds(tmp_path, "train", **typed)


def test_stored_counts_say_how_many_shards_there_are(tmp_path):
    """Late releases of TFDS 1.x choose that number, and still store the one they were given."""
    write(tmp_path / "toy-train.tfrecord-00000-of-00001", [{"id": 7}])
    split = {"name": "train", "numShards": "10", "shardLengths": ["1"]}
    (info := tmp_path / "dataset_info.json").write_text(
        json.dumps({"name": "toy", "splits": [split]})
    )
    assert ids(tfs.tfds(tmp_path, "train", features={"id": "int"})) == [7]
    info.write_text(json.dumps({"name": "toy", "splits": [{"name": "x", "numShards": 10**12}]}))
    with pytest.raises(tfs.TFRecordError, match="numShards is out of range"):
        tfs.tfds(tmp_path, "x")


def episodes(**features):
    steps = node("Dataset", "sequence", feature=group(**features), length="-1")
    return group(id=tensor([], "int64"), steps=steps)


NESTED = {"steps/x/ragged_flat_values": [1, 2, 3], "steps/x/ragged_row_lengths_0": [2, 1]}
DYNAMIC = {"steps/x/shape": [1, 2, 2, 1], "steps/x/value": [b"ab", b"cd"]}
PAIRS = {"steps/x": [zlib.compress(b"ab"), zlib.compress(b"")]}
LAYOUTS = {
    "nested": (sequence(tensor([], "int64")), NESTED),
    "fixed": (sequence(tensor([], "int64"), 3), {**NESTED, "steps/x/ragged_row_lengths_0": [3]}),
    "dynamic": (tensor([-1, -1], "uint8", encoding="bytes"), DYNAMIC),
    "pairs": (tensor([-1, 2], "uint8", encoding="zlib"), PAIRS),
}


@pytest.mark.parametrize(
    ("layout", "key", "values", "cause"),
    [
        ("nested", "/ragged_row_lengths_0", [2, 2], "row lengths"),
        ("nested", "/ragged_row_lengths_0", [4, -1], "row lengths"),
        ("nested", "/ragged_row_lengths_0", [(1 << 63) - 1] * 2 + [5], "row lengths"),
        ("nested", "/ragged_row_lengths_0", None, "row lengths"),
        ("fixed", "/ragged_row_lengths_0", [2, 1], r"row lengths .* \(None, 3\)"),
        ("dynamic", "/shape", [1, 2], "1 shapes for 2 tensors"),
        ("dynamic", "/shape", [1, 2, 2, 2], r"step 1: 2 bytes do not fit the shape \(2, 2\)"),
        ("dynamic", "/shape", [-1, -2, 2, 1], r"step 0: its shape \(-1, -2\)"),
        ("pairs", "", [zlib.compress(b"ab"), zlib.compress(b"abc")], "step 1: 3 bytes"),
        ("pairs", "", [b"not deflated"], "step 0"),
        ("pairs", "", [zlib.compress(b"ab")[:-2]], "step 0: it is cut short"),
        ("pairs", "", [zlib.compress(bytes(600))] * 2, "step 1: .* max_record_bytes"),
    ],
)
def test_pieces_that_disagree_name_the_record_and_can_be_skipped(
    tmp_path, layout, key, values, cause
):
    feature, good = LAYOUTS[layout]
    records = [{"id": 0, **good}, {"id": 1, **good, f"steps/x{key}": values}, {"id": 2, **good}]
    make(tmp_path, episodes(x=feature), records)
    options = {"batch_size": 3, "max_record_bytes": 1000}
    with pytest.raises(tfs.FeatureError, match=f"'steps/x' .*{cause}") as caught:
        list(tfs.tfds(tmp_path, "train", **options))
    assert caught.value.record == 1
    with pytest.warns(UserWarning, match="record 1"):
        assert ids(tfs.tfds(tmp_path, "train", on_error="skip", **options)) == [0, 2]


@pytest.mark.parametrize("shape", [[1 << 40, 0], [1 << 26, 0], [0, 1 << 62]])
def test_an_empty_tensor_cannot_claim_a_huge_shape(tmp_path, shape):
    record = {"id": 0, "steps/x/shape": shape, "steps/x/value": b""}
    make(tmp_path, episodes(x=LAYOUTS["dynamic"][0]), [record])
    with pytest.raises(tfs.FeatureError, match="exceeds max_record_bytes"):
        list(tfs.tfds(tmp_path, "train"))


def test_an_episodes_pieces_come_only_by_name(tmp_path):
    make(tmp_path, episodes(x=LAYOUTS["nested"][0]), [{"id": 0, **NESTED}])
    for names in (["steps"], ["steps/x"]):
        assert [list(each) for each in tfs.tfds(tmp_path, "train", features=names)] == [["steps/x"]]
    (record,) = tfs.tfds(tmp_path, "train", features=list(NESTED))
    assert {name: value.tolist() for name, value in record.items()} == NESTED


def test_nested_features_pass_through_workers_and_padding(tmp_path):
    records = [{"id": n, **DYNAMIC} for n in range(3)]
    make(tmp_path, episodes(x=LAYOUTS["dynamic"][0]), records)
    stream = tfs.tfds(tmp_path, "train", batch_size=2, last_batch="pad")
    padded = [[[97, 98], [0, 0]], [[99, 0], [100, 0]]]
    for batch in tfs.StreamLoader(stream, num_workers=1):
        assert batch["steps/x"].to_padded().tolist() == [padded] * 2
    assert b"Nesting" not in pickle.dumps(stream)


@pytest.mark.parametrize(
    ("feature", "cause"),
    [
        (tensor([], "int8", encoding="zstd"), "has the encoding 'zstd'"),
        (tensor([], "qint8"), "has the dtype qint8"),
        (tensor([], "complex64"), "has the dtype complex64"),
        (tensor([], "string", encoding="bytes"), "has the dtype string"),
        (tensor([-1, -1], "int8"), r"has the shape \(None, None\)"),
    ],
)
def test_an_unknown_storage_is_refused_and_the_rest_is_read(tmp_path, feature, cause):
    make(tmp_path, group(id=tensor([], "int64"), x=feature), [{"id": 7}])
    with pytest.raises(tfs.FeatureError, match=f"'x' {cause}"):
        tfs.tfds(tmp_path, "train")
    assert ids(tfs.tfds(tmp_path, "train", features=["id"])) == [7]


def test_random_access_takes_its_types_from_features_json(tmp_path):
    features = group(id=tensor([], "int64"), at=group(x=tensor([1, 2], "uint8")))
    one, two = (make(tmp_path / name, features, [{"id": 7, "at/x": [1, 2]}]) for name in "ab")
    both = [one / "toy-train*", two / "toy-train*"]
    assert tfs.IndexedDataset(both)[1]["at/x"].tolist() == [[1, 2]]
    assert list(tfs.IndexedDataset(both, ["at"])[0]) == ["at/x"]
    assert tfs.IndexedDataset(both, {"at/x": tfs.Feature("int", 2)})[0]["at/x"].tolist() == [1, 2]
    stranger = write(one / "other", [{"id": 8}])
    assert tfs.IndexedDataset(stranger)[0]["id"].tolist() == [8]
    (two / "features.json").write_text(json.dumps(group(id=tensor([], "int64"))))
    with pytest.raises(
        tfs.FeatureError, match=r"a/features\.json describes some.*b/features\.json"
    ):
        tfs.IndexedDataset(both)
    (two / "features.json").unlink()
    assert tfs.IndexedDataset(two / "toy-train*")[0]["at/x"].tolist() == [1, 2]
