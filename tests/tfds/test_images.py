"""ImageDecoder follows what a TFDS folder says. tensorflow-datasets wrote the folder."""

import json
import pickle
import shutil
import sys

import numpy as np
import pytest
import torch

import tfrecord_stream as tfs
from tests.data import write
from tests.processes import run
from tfrecord_stream.vision import ImageDecoder, imagenet

pytestmark = [pytest.mark.timeout(400), pytest.mark.filterwarnings("error::UserWarning")]
CORNERS_YXYX = [[0, 0, 0.25, 0.5], [0, 0.5, 0.25, 1]]
CORNERS_XYXY = [[0, 0, 0.5, 0.25], [0.5, 0, 1, 0.25]]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    (made := tmp_path_factory.mktemp("images") / "toy").mkdir()
    run([sys.executable, "-m", "tests.tfds.images_job", made], timeout=380)
    return made


@pytest.fixture(scope="module")
def theirs(folder):
    return pickle.loads((folder.parent / "results.pickle").read_bytes())


def whole(feature, **options):
    return ImageDecoder(feature, train=False, size=None, **options)


def first(rows, name):
    return next(iter(rows))[name]


def test_every_image_is_what_tensorflow_datasets_gives(folder, theirs, backend):
    images = dict(theirs["images"])
    if backend == "python":  # Pillow cannot read it.
        del images["deep colour"]
    row = next(iter(tfs.tfds(folder, "train").map(whole(list(images)))))
    for name, expected in images.items():
        np.testing.assert_array_equal(np.moveaxis(row[name], -3, -1), expected, strict=True)


def test_masks_take_their_dtypes_from_the_folder(folder, theirs):
    names = ["deep", "depth", "classes"]
    row = next(iter(tfs.tfds(folder, "train").map(whole("colour", masks=names))))
    for name in names:
        np.testing.assert_array_equal(row[name], theirs["images"][name][..., 0], strict=True)


def test_a_labelled_image_is_never_blended(folder):
    rows = tfs.tfds(folder, "train").map(ImageDecoder("classes", train=True, size=20))
    assert set(first(rows.batch(12), "classes").unique().tolist()) == {0, 100, 200}


def test_floats_are_resized_as_floats(folder, theirs):
    decoder = ImageDecoder("depth", train=False, size=(1, 1), fit="stretch")
    found = first(tfs.tfds(folder, "train").map(decoder), "depth")
    assert found.dtype == np.float32 and abs(found - theirs["images"]["depth"].mean()) < 0.1


def test_arguments_overrule_the_folder(folder, theirs):
    rows = tfs.tfds(folder, "train")
    found = first(rows.map(whole("deep", channels=3, dtype="uint8")), "deep")
    np.testing.assert_array_equal(found, [theirs["images"]["deep"][..., 0] >> 8] * 3)
    assert len(first(rows.map(whole("alpha", background="white")), "alpha")) == 3
    with pytest.raises(tfs.FeatureError, match=r"holds floats.*Leave out dtype"):
        first(rows.map(whole("depth", dtype="uint8")), "depth")


def test_declared_features_and_other_names_are_followed_too(folder):
    files = f"{folder}/toy-train*"
    rows = tfs.TFRecordStream(files, {"digit": tfs.Feature("byte", key="grey")})
    assert first(rows.map(dict).map(whole("digit")), "digit").shape == (1, 6, 8)
    rows = tfs.TFRecordStream(files, {"grey": "byte"}, batch_size=2, batch_transform=whole("grey"))
    assert first(rows, "grey").shape == (2, 1, 6, 8)


def test_shards_may_lie_in_a_folder_for_each_split(folder, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "toy")
    info = json.loads((copy / "dataset_info.json").read_text())
    info["splits"][0]["filepathTemplate"] = "{SPLIT}/{DATASET}.{FILEFORMAT}-{SHARD_INDEX}"
    (copy / "dataset_info.json").write_text(json.dumps(info))
    (copy / "train").mkdir()
    (copy / "toy-train.tfrecord-00000-of-00001").rename(copy / "train/toy.tfrecord-00000")
    assert first(tfs.tfds(copy, "train").map(whole("depth")), "depth").dtype == np.float32


def test_imagenet_always_gives_colour(folder, tmp_path):
    (copy := tmp_path / "toy").mkdir()
    shutil.copy(folder / "dataset_info.json", copy)
    (copy / "features.json").write_text(
        (folder / "features.json").read_text().replace('"grey"', '"image"')
    )
    grey = first(tfs.tfds(folder, "train"), "grey")
    write(copy / "toy-train.tfrecord-00000-of-00001", [{"image": grey, "label": 0}] * 12)
    rows = tfs.tfds(copy, "train", features=["image"])
    assert len(first(rows.map(whole("image")), "image")) == 1
    assert first(imagenet(copy, train=False, batch_size=2), "image").shape == (2, 3, 224, 224)


def test_a_pickle_knows_it_without_the_folder_s_metadata(folder, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "toy")
    stored = pickle.dumps(tfs.tfds(copy, "train").map(whole("depth")))
    (copy / "features.json").unlink()
    assert first(pickle.loads(stored).batch(2), "depth").dtype == torch.float32


def corners(rows, name, **options):
    decoder = ImageDecoder("colour", train=True, size=None, boxes=name, **options)
    boxes = first(rows.map(decoder).batch(12), name)
    return (boxes.values if isinstance(boxes, tfs.Ragged) else boxes).unique(dim=0).tolist()


def test_boxes_are_mirrored_in_their_stored_order(folder):
    rows = tfs.tfds(folder, "train", features=["colour", "grey", "boxes", "xyxy"])
    assert corners(rows.filter(bool).map(whole("grey")), "boxes") == CORNERS_YXYX
    assert corners(tfs.mix({"a": rows}, {"a": 1}), "boxes") == CORNERS_YXYX
    assert corners(rows, "xyxy") == CORNERS_XYXY


def reordered(row):
    return {**row, "boxes": row["boxes"][:, [1, 0, 3, 2]]}


def test_after_a_map_the_order_is_xyxy_with_a_warning_until_it_is_named(folder):
    rows = tfs.tfds(folder, "train", features=["colour", "boxes"])
    with pytest.warns(UserWarning, match='box_format="yxyx" if the map leaves') as caught:
        assert corners(rows.map(reordered), "boxes") == CORNERS_XYXY
    assert len(caught) == 1
    assert corners(rows.map(reordered), "boxes", box_format="xyxy") == CORNERS_XYXY
    assert corners(rows.map(dict), "boxes", box_format="yxyx") == CORNERS_YXYX


def mixed(folder, name, **keys):
    files, kind = f"{folder}/toy-train*", ("float", (None, 4)) if name == "boxes" else ("byte",)
    streams = {
        key: tfs.TFRecordStream(files, {"colour": "byte", name: tfs.Feature(*kind, key=key)})
        for key in keys
    }
    return tfs.mix(streams, keys)


def test_a_mix_of_grey_and_colour_gives_colour(folder):
    rows = mixed(folder, "image", grey=1, colour=1).map(whole("image"))
    assert first(rows.batch(4), "image").shape == (4, 3, 6, 8)


def test_a_mix_of_other_dtypes_or_orders_is_refused(folder):
    with pytest.raises(tfs.ConfigError, match="'image' as float32 and as uint8"):
        mixed(folder, "image", grey=1, depth=1).map(whole("image"))
    with pytest.raises(tfs.ConfigError, match="'boxes' as xyxy and as yxyx"):
        mixed(folder, "boxes", boxes=1, xyxy=1).map(whole("colour", boxes="boxes"))


def test_inks_without_adobe_s_marker_equal_tensorflow_s(theirs, backend):
    jpeg, expected = theirs["inks"]
    found = whole("image")({"image": [jpeg]})["image"][0]
    np.testing.assert_array_equal(found.permute(1, 2, 0), expected)
