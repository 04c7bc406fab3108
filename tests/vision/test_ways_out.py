"""Whole images of mixed sizes, and broken images in a user's own function."""

import io

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader

import tfrecord_stream as tfs
from tfrecord_stream.vision import ImageDecoder

from ..data import ids, write
from .images import encode, picture

pytestmark = pytest.mark.filterwarnings("ignore:Skipped")
SIZES = [(20, 12), (12, 20), (20, 12), (20, 12), (9, 31), (16, 16)]
PIXELS = [np.array(picture(*size, n)).transpose(2, 0, 1) for n, size in enumerate(SIZES)]
FEATURES = {"id": "int", "image": "byte", "mask": "byte"}
WHOLE = ImageDecoder(train=False, size=None, masks="mask")


def stream(folder, broken=(), **options):
    records = [
        {
            "id": n,
            "image": b"<html>" if n in broken else encode(picture(*size, n), "PNG"),
            "mask": encode(Image.fromarray(PIXELS[n][0]), "PNG"),
        }
        for n, size in enumerate(SIZES)
    ]
    return tfs.TFRecordStream(write(folder / "a", records), FEATURES, **options)


def corner(row):
    return {**row, "image": row["image"][:, :8, :8], "mask": row["mask"][:8, :8]}


CROPS = {
    "before batch": lambda rows: rows.map(WHOLE).map(corner).batch(3),
    "after batch": lambda rows: rows.batch(3).map(WHOLE).map(corner),
    "after a filter": lambda rows: rows.map(WHOLE).filter(lambda row: True).map(corner).batch(3),
    "in a mix": lambda rows: tfs.mix({"a": rows.map(WHOLE)}, {"a": 1}).map(corner).batch(3),
    "two decoders": lambda rows: (
        rows.map(ImageDecoder(train=False, size=None))
        .map(ImageDecoder("mask", train=False, size=None, channels=1))
        .map(lambda row: corner({**row, "mask": row["mask"][0]}))
        .batch(3)
    ),
}


@pytest.mark.parametrize("pipeline", CROPS)
def test_whole_images_of_mixed_sizes_reach_a_crop_of_your_own(tmp_path, pipeline):
    batches = list(CROPS[pipeline](stream(tmp_path, broken={1}, on_error="skip")))
    assert ids(batches) == [0, 2, 3, 4, 5]
    for batch in batches:
        expected = np.stack([PIXELS[n][:, :8, :8] for n in batch["id"]])
        np.testing.assert_array_equal(batch["image"], expected)
        np.testing.assert_array_equal(batch["mask"], expected[:, 0])


def test_a_row_s_flip_does_not_depend_on_the_sizes_beside_it(tmp_path):
    def flipped(size):
        rows = stream(tmp_path).map(ImageDecoder(train=True, size=None, masks="mask"))
        return torch.cat([batch["image"] for batch in rows.map(corner).batch(size)])

    assert torch.equal(flipped(1), flipped(2)) and torch.equal(flipped(1), flipped(6))


def test_mixed_sizes_in_a_batch_are_refused_with_both_ways_out(tmp_path):
    with pytest.raises(tfs.FeatureError, match=r"record 1 .*in a map after it.*ragged='image'"):
        list(stream(tmp_path, on_error="skip").map(WHOLE).batch(3))
    with pytest.raises(tfs.ConfigError, match=r"record 1 .*ragged of an ImageDecoder's own map"):
        list(stream(tmp_path).map(WHOLE).map(dict, ragged="image").batch(3))


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("then", [lambda rows: rows, lambda rows: rows.map(dict)])
def test_ragged_batches_keep_each_image_s_shape(tmp_path, workers, then):
    rows = then(stream(tmp_path).map(WHOLE, ragged=["image", "mask"]))
    # The second batch has only one size, and still has the same form.
    batches = list(DataLoader(rows.batch(2), batch_size=None, num_workers=workers))
    assert sorted(ids(batches)) == list(range(6))
    for batch in batches:
        padded = batch["image"].to_padded()
        for row, n in enumerate(batch["id"]):
            _, height, width = PIXELS[n].shape
            np.testing.assert_array_equal(batch["image"][row].to_padded(), PIXELS[n])
            np.testing.assert_array_equal(batch["mask"][row].to_padded(), PIXELS[n][0])
            np.testing.assert_array_equal(padded[row, :, :height, :width], PIXELS[n])


def opened(row):
    try:
        Image.open(io.BytesIO(row["image"]))
    except OSError:
        raise tfs.CorruptRecordError("It is no image.") from None
    return row


def counted(values):
    """An edit in place, which would show if a row went through it twice."""
    values["id"] += 100
    return values


def with_decoder(row):
    SMALL({"image": [row["image"]]})
    return row


def backwards(batch):
    SMALL({"image": batch["image"][::-1]})
    return batch


def in_a_mix(rows):
    streams = {"a": rows.map(dict).map(lambda row: opened(counted(row)))}
    return tfs.mix(streams | {"b": rows.filter(lambda row: False)}, {"a": 1, "b": 0}).batch(4)


SMALL = ImageDecoder(train=True, size=4)
FUNCTIONS = {
    "map": lambda rows: rows.map(dict).map(lambda row: opened(counted(row))).batch(4),
    "parallel": lambda rows: rows.map(lambda row: opened(counted(row)), parallel=True).batch(4),
    "after batch": lambda rows: rows.batch(4).map(lambda row: opened(counted(row))),
    "filter": lambda rows: rows.filter(opened_or_true).map(counted).batch(4),
    "flat_map": lambda rows: rows.flat_map(made_then_failed).batch(4),
    "mix": in_a_mix,
    "a decoder for one row": lambda rows: rows.map(lambda r: with_decoder(counted(r))).batch(4),
    "a decoder": lambda rows: rows.batch(4).map(
        lambda b, rng: SMALL(counted(b), rng), batched=True
    ),
    "before batch": lambda rows: rows.map(lambda b: SMALL(counted(b)), batched=True).batch(4),
    "after a function": lambda rows: (
        rows.batch(4).map(counted, batched=True).map(lambda b: SMALL(b), batched=True)
    ),
    "reordered": lambda rows: rows.batch(4).map(lambda b: backwards(counted(b)), batched=True),
    "a batched filter": lambda rows: (
        rows.filter(lambda b: SMALL(b)["id"] >= 0, batched=True).map(counted).batch(4)
    ),
}


def opened_or_true(row):
    return bool(opened(row))


def made_then_failed(row):
    yield counted(row)
    opened(row)


@pytest.mark.parametrize("function", FUNCTIONS)
@pytest.mark.parametrize("last_batch", ["smaller", "pad"])
def test_a_function_s_broken_rows_are_skipped_and_the_others_run_once(
    tmp_path, function, last_batch
):
    options = {} if function == "mix" else {"last_batch": last_batch}
    batches = FUNCTIONS[function](stream(tmp_path, broken={0, 2, 5}, on_error="skip", **options))
    with pytest.warns(UserWarning, match=r"Skipped .*/a, record [025] ") as caught:
        found = [batch["id"][batch.get(tfs.VALID, slice(None))] for batch in batches]
    assert torch.cat(found).tolist() == [101, 103, 104]
    assert batches.skipped == len(caught) == 3


@pytest.mark.parametrize("function", FUNCTIONS)
def test_without_skipping_the_error_has_its_place(tmp_path, function):
    with pytest.raises(tfs.CorruptRecordError) as caught:
        list(FUNCTIONS[function](stream(tmp_path, broken={2})))
    assert (caught.value.path, caught.value.record) == (str(tmp_path / "a"), 2)


@pytest.mark.parametrize("error", [ValueError, tfs.ConfigError])
def test_other_errors_are_never_skipped(tmp_path, error):
    def fail(row):
        raise error("a bug")

    with pytest.raises(error, match="a bug"):
        list(stream(tmp_path, on_error="skip").map(fail))


def test_what_a_decoder_never_skips_is_not_skipped_from_inside_a_function(tmp_path):
    deep = encode(Image.fromarray(np.ones((2, 2), np.uint16)), "PNG")
    with pytest.raises(tfs.FeatureError, match=r"record 0 .*16 bits"):
        list(stream(tmp_path, on_error="skip").map(lambda row: SMALL({"image": [deep]})))


def test_too_many_broken_images_do_not_send_you_to_verify(tmp_path):
    rows = stream(tmp_path, broken={1, 2}, on_error="skip", max_errors=1).map(SMALL)
    with pytest.raises(tfs.CorruptRecordError, match="raise max_errors") as caught:
        list(rows)
    assert "verify" not in caught.value.remedy
