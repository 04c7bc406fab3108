import itertools
import json
import traceback

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

import tfrecord_stream as tfs
from tfrecord_stream.vision import ImageDecoder, imagenet

from ..data import flip, write
from .images import expected_centre, jpeg, mean_error, rgb

COUNT = 22
IMAGES = [jpeg(64 + n, 48, seed=n) for n in range(COUNT)]


def classic(n, **extra):
    return {"image/encoded": IMAGES[n], "image/class/label": n + 1, **extra}


def shards(folder, records=None, compression="none"):
    records = records or [classic(n) for n in range(COUNT)]
    halves = records[:9], records[9:]
    return [write(folder / f"train-{n}", half, compression) for n, half in enumerate(halves)]


def with_broken_image(folder):
    """Image 12 is record 3 of the second file."""
    records = [classic(n) for n in range(COUNT)]
    records[12]["image/encoded"] = IMAGES[12][:-100]
    return shards(folder, records)


def small(files, train=False, **options):
    return imagenet(files, train=train, **{"batch_size": 4, "size": 16, **options})


def labels(batches):
    return [label for batch in batches for label in batch["label"].tolist()]


def rows(batches):
    """Each label, with its pixels."""
    pairs = (zip(b["label"].tolist(), b["image"].numpy(), strict=True) for b in batches)
    return [(label, image.tobytes()) for label, image in itertools.chain(*pairs)]


@pytest.mark.parametrize("layout", [classic, lambda n: {"image": IMAGES[n], "label": n}])
def test_both_layouts_give_centre_crops_and_labels_from_zero(tmp_path, decoder_backend, layout):
    files = shards(tmp_path, [layout(n) for n in range(COUNT)])
    (batch,) = imagenet(files, train=False, batch_size=COUNT)
    assert list(batch) == ["image", "label"]
    assert batch["label"].tolist() == list(range(COUNT)) and batch["label"].dtype == torch.int64
    for found, data in zip(batch["image"].permute(0, 2, 3, 1).numpy(), IMAGES, strict=True):
        assert mean_error(found, expected_centre(rgb(data))) < 0.5


def test_images_leave_workers_as_channels_last_bytes(tmp_path):
    stream = imagenet(shards(tmp_path), train=True, batch_size=11)
    first, second = (batch["image"] for batch in DataLoader(stream, batch_size=None, num_workers=2))
    for images in (first, second):
        assert images.shape == (11, 3, 224, 224) and images.dtype == torch.uint8
        assert images.is_contiguous(memory_format=torch.channels_last)


def test_training_shuffles_unless_told_not_to(tmp_path):
    files = shards(tmp_path)
    shuffled = labels(small(files, train=True))
    assert shuffled != sorted(shuffled) == labels(small(files, train=True, shuffle=False))


def test_crops_change_with_seed_epoch_and_position(tmp_path):
    files = shards(tmp_path, [classic(0)] * COUNT)
    loader = tfs.StreamLoader(small(files, train=True))
    seen = rows(loader) + rows(loader) + rows(small(files, train=True, seed=1))
    assert len(set(seen)) == 3 * COUNT


def test_pixels_do_not_depend_on_threads_workers_or_start_method(tmp_path):
    files = shards(tmp_path)
    expected = rows(small(files, train=True, lanes=2, threads=0))
    assert rows(small(files, train=True, lanes=2, threads=3)) == expected
    stream = small(files, train=True, lanes=2)
    assert rows(tfs.StreamLoader(stream, num_workers=2)) == expected
    stream = small(files, train=True, lanes=2)
    assert (
        rows(tfs.StreamLoader(stream, num_workers=1, multiprocessing_context="spawn")) == expected
    )


@pytest.mark.parametrize(("workers", "batch_size"), [(2, 4), (0, 4), (1, 3)])
def test_a_resumed_run_sees_the_same_pixels(tmp_path, workers, batch_size):
    files = shards(tmp_path)
    loader = tfs.StreamLoader(small(files, train=True), num_workers=2)
    loader.set_epoch(3)
    batches = iter(loader)
    head = rows(itertools.islice(batches, 3))
    state = json.dumps(loader.state_dict())
    tail = rows(batches)
    resumed = tfs.StreamLoader(small(files, train=True, batch_size=batch_size), num_workers=workers)
    resumed.load_state_dict(json.loads(state))
    assert rows(resumed) == tail and len(head + tail) == COUNT


def test_padded_ranks_see_each_image_once(tmp_path):
    files = shards(tmp_path)
    batches = [b for r in range(3) for b in small(files, last_batch="pad", rank=r, world_size=3)]
    assert {len(batch["image"]) for batch in batches} == {4}
    valid = torch.cat([batch["label"][batch[tfs.VALID]] for batch in batches])
    assert sorted(valid.tolist()) == list(range(COUNT))


@pytest.mark.parametrize("workers", [0, 2])
def test_a_broken_image_names_its_file_and_record(tmp_path, decoder_backend, workers):
    loader = tfs.StreamLoader(small(with_broken_image(tmp_path)), num_workers=workers)
    with pytest.raises(
        tfs.CorruptRecordError, match=r"train-1, record 3 at byte .* cut short"
    ) as caught:
        list(loader)
    # Left to the garbage collector, torch's iterator waits 5 seconds for its workers.
    traceback.clear_frames(caught.tb)


@pytest.mark.filterwarnings("ignore:Skipped")
@pytest.mark.parametrize("workers", [0, 2])
def test_skipping_a_broken_image_leaves_the_other_crops_alone(tmp_path, workers):
    options = {"train": True, "shuffle": False, "on_error": "skip"}
    whole = rows(small(shards(tmp_path / "whole"), **options))
    stream = small(with_broken_image(tmp_path), **options)
    assert rows(tfs.StreamLoader(stream, num_workers=workers)) == whole[:12] + whole[13:]
    assert stream.skipped == 1


def test_the_layout_is_found_past_an_empty_file_and_a_damaged_record(tmp_path):
    files = shards(tmp_path, [{"image": IMAGES[n], "label": n} for n in range(COUNT)])
    flip(files[0], 100)
    with pytest.warns(UserWarning, match="train-0, record 0"):
        found = labels(small([write(tmp_path / "empty", []), *files], on_error="skip"))
    assert found == list(range(1, COUNT))


def test_empty_files_give_no_batches(tmp_path):
    assert list(small(write(tmp_path / "empty", []))) == []


def test_an_unknown_layout_lists_the_keys(tmp_path):
    file = write(tmp_path / "other", [{"jpg": IMAGES[0], "cls": 1}])
    with pytest.raises(tfs.FeatureError, match=r"'cls', 'jpg'.*ImageDecoder"):
        small(file)


@pytest.mark.parametrize("stored", [0, 1001])
def test_a_label_out_of_range_is_never_skipped(tmp_path, stored):
    file = write(tmp_path / "train", [classic(0), {**classic(1), "image/class/label": stored}])
    with pytest.raises(tfs.FeatureError, match=rf"record 1 .* label {stored} .*label_offset=-1"):
        list(small(file, on_error="skip"))


def test_the_offset_and_the_range_can_be_changed(tmp_path):
    files = shards(tmp_path)
    assert labels(small(files, label_offset=0, num_classes=COUNT + 1))[-1] == COUNT
    assert labels(small(files, label_offset=-5, num_classes=None))[0] == -4
    with pytest.raises(tfs.FeatureError, match=f"num_classes={COUNT}"):
        list(small(files, label_offset=0, num_classes=COUNT))


def test_the_users_transforms_run_after_the_decoder(tmp_path):
    files = shards(tmp_path)
    stream = small(
        files,
        transform=lambda record: {**record, "image": 255 - record["image"]},
        batch_transform=lambda batch: {**batch, "image": batch["image"][:, :1]},
    )
    for found, plain in zip(stream, small(files), strict=True):
        assert torch.equal(found["image"], 255 - plain["image"][:, :1])
        assert torch.equal(found["label"], plain["label"])


def test_more_features_and_a_second_decoder_can_be_added(tmp_path):
    files = shards(tmp_path, [classic(n, name=b"n%d" % n, mask=IMAGES[0]) for n in range(COUNT)])
    second = ImageDecoder("mask", train=False, size=8)
    batch = next(
        iter(small(files, features={"name": "byte", "mask": "byte"}, batch_transform=second))
    )
    assert batch["name"] == [b"n0", b"n1", b"n2", b"n3"]
    assert batch["image"].shape == (4, 3, 16, 16) and batch["mask"].shape == (4, 3, 8, 8)


def test_stream_options_are_passed_on(tmp_path):
    files = shards(tmp_path, compression="gzip")
    stream = small(dict.fromkeys(files, 1), count=False, stop="never", steps_per_epoch=9)
    assert len(labels(stream)) == 36
    with pytest.raises(TypeError, match="shufle"):
        small(files, shufle=True)


@pytest.mark.parametrize("features", [["name"], {"label": "int"}, "raw"])
def test_features_cannot_replace_the_image_or_the_label(tmp_path, features):
    with pytest.raises(ValueError, match="besides"):
        small(shards(tmp_path), features=features)


def test_the_decoder_works_in_any_stream_alone_or_composed(tmp_path):
    file = write(tmp_path / "other", [{"jpg": data} for data in IMAGES])
    decoder = ImageDecoder("jpg", train=False, size=16)

    def pixels(batch_transform):
        stream = tfs.TFRecordStream(
            file, {"jpg": "byte"}, batch_size=5, batch_transform=batch_transform
        )
        return torch.cat([batch["jpg"] for batch in stream])

    expected = decoder({"jpg": IMAGES})["jpg"]
    np.testing.assert_array_equal(pixels(decoder), expected)
    np.testing.assert_array_equal(pixels(lambda batch, rng: decoder(batch, rng)), expected)
