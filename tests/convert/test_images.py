import os

import pytest
from PIL import Image

import tfrecord_stream as tfs
from tests.cli.running import refusal, run
from tfrecord_stream._convert.images import _SUFFIXES
from tfrecord_stream.vision import imagenet


def make(folder, counts):
    for shade, (name, count) in enumerate(counts.items()):
        (folder / name).mkdir(parents=True)
        for n in range(count):
            image = Image.new("RGB", (8 + n, 8), (100 * shade,) * 3)
            image.save(folder / name / f"{n}.{'JPEG' if n % 2 else 'png'}")
    return folder


def test_images_are_copied_with_labels_from_1_and_shuffled_across_shards(tmp_path):
    source = make(tmp_path / "train", {"b": 20, "a10": 20, "a2": 20})
    result = run("convert", source, tmp_path / "out", "--shard-records", 20, "--json")
    classes, seen = ["a10", "a2", "b"], set()
    for path in result.json["sets"][0]["paths"]:
        records = list(tfs.TFRecordStream(path))
        assert {record["image/class/label"] for record in records} == {1, 2, 3}
        for record in records:
            name = classes[record["image/class/label"] - 1]
            original = source / name / record["image/filename"].decode()
            assert record["image/class/text"] == name.encode()
            assert record["image/encoded"] == original.read_bytes()
            seen.add(original)
    assert len(seen) == 60
    assert (tmp_path / "out/train.classes.txt").read_text().split() == classes


def test_the_imagenet_pipeline_reads_the_result(tmp_path):
    run("convert", make(tmp_path / "val", {"dark": 2, "light": 2}), tmp_path / "out")
    (batch,) = imagenet(tmp_path / "out/val-*", train=False, batch_size=4, size=4)
    assert sorted(batch["label"].tolist()) == [0, 0, 1, 1]
    assert (batch["image"][:, 0, 0, 0] > 50).tolist() == (batch["label"] == 1).tolist()


def test_the_seed_decides_the_order(tmp_path):
    source = make(tmp_path / "in", {"a": 6, "b": 6})
    for name, seed in {"x": 1, "y": 1, "z": 2}.items():
        run("convert", source, tmp_path / "out", "--name", name, "--seed", seed)
    x, y, z = (path.read_bytes() for path in sorted((tmp_path / "out").glob("?-*")))
    assert x == y != z


def test_other_files_are_reported(tmp_path):
    train = make(tmp_path / "train", {"a": 2, "b": 2})
    (train / "a/notes.xml").touch()
    (train / "a/._0.png").touch()
    assert run("convert", train, tmp_path / "out").stderr.rstrip().endswith("a/notes.xml")


@pytest.mark.parametrize("is_remote", [False, True])
def test_a_split_that_would_get_other_labels_is_refused_until_it_has_all_classes(
    tmp_path, is_remote
):
    out = f"memory://{tmp_path.name}/out" if is_remote else f"{tmp_path}/out"
    run("convert", make(tmp_path / "train", {"a": 2, "b": 2}), out)
    val = make(tmp_path / "val", {"b": 1})
    assert f"disagree. Add an empty folder to {val} for each of: a," in refusal("convert", val, out)
    (val / "a").mkdir()
    assert run("convert", val, out).stderr == ""
    assert [r["image/class/label"] for r in tfs.TFRecordStream(f"{out}/val-*")] == [2]


def test_a_class_that_the_first_split_lacks_needs_both_converted_again(tmp_path):
    train, val = make(tmp_path / "train", {"b": 1}), make(tmp_path / "val", {"a": 1, "b": 1})
    run("convert", train, tmp_path / "out")
    assert "convert both into a new OUT_FOLDER" in refusal("convert", val, tmp_path / "out")
    (train / "a").mkdir()
    assert [run("convert", each, tmp_path / "new").stderr for each in (train, val)] == ["", ""]
    records = tfs.TFRecordStream([tmp_path / "new/train-*", tmp_path / "new/val-*"])
    labels = {(each["image/class/text"], int(each["image/class/label"])) for each in records}
    assert labels == {(b"a", 1), (b"b", 2)}


def test_a_dataset_without_a_class_in_common_may_share_the_folder(tmp_path):
    run("convert", make(tmp_path / "pets", {"cat": 1}), tmp_path / "out")
    result = run("convert", make(tmp_path / "cars", {"van": 1}), tmp_path / "out")
    assert result.exit_code == 0 and "labels disagree" in result.stderr


@pytest.mark.parametrize("content", [b"", b"<html>"])
def test_a_file_that_is_no_image_stops_the_conversion(tmp_path, content):
    source = make(tmp_path / "in", {"a": 2})
    (source / "a/bad.jpg").write_bytes(content)
    assert "a/bad.jpg" in refusal("convert", source, tmp_path / "out")
    assert os.listdir(tmp_path / "out") == []


def test_a_folder_at_the_wrong_level_is_refused(tmp_path):
    root = tmp_path / "root"
    for name in ("train", "val"):
        make(root / name, {"a": 1})
    assert "splits and not classes" in refusal("convert", root, tmp_path / "out")
    assert "CLASS/IMAGE" in refusal("convert", root / "val/a", tmp_path / "out")
    assert "count as a class" in refusal("convert", root / "val", root / "val/out")


def test_every_format_that_is_converted_can_be_decoded(tmp_path):
    (folder := tmp_path / "in/a").mkdir(parents=True)
    for suffix in _SUFFIXES:
        Image.new("L", (8, 8), 200).save(folder / f"x{suffix.upper()}")
    run("convert", tmp_path / "in", tmp_path / "out")
    (batch,) = imagenet(tmp_path / "out/in-*", train=False, batch_size=99, size=4)
    assert len(batch["image"]) == len(_SUFFIXES) and (batch["image"].int() - 200).abs().max() < 3


def test_all_the_files_that_are_no_images_are_named_at_once(tmp_path):
    source = make(tmp_path / "in", {"a": 150})
    bad = {"empty.jpg": b"", "404.jpg": b"<html>", "z.png": b"?"}
    for name, content in bad.items():
        (source / "a" / name).write_bytes(content)
    message = refusal("convert", source, tmp_path / "out")
    assert [name for name in bad if name not in message] == []
