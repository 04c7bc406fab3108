"""Which decoders crop a row alike, and which independently."""

import base64
import pickle

import pytest
import torch
from torch.utils.data import DataLoader

import tfrecord_stream as tfs
from tfrecord_stream.vision import ImageDecoder

from ..data import write
from .images import jpeg

ROWS = 24
ALIASES = {name: tfs.Feature("byte", key="left") for name in "abc"}
CAMERAS = {"a": tfs.Feature("byte", key="left"), "b": tfs.Feature("byte", key="right")}


@pytest.fixture
def file(tmp_path):
    return write(tmp_path / "a", [{"left": jpeg(), "right": jpeg()}] * ROWS)


def decoding(rows, **seeds):
    for name, seed in seeds.items():
        rows = rows.map(ImageDecoder(name, train=True, size=8, seed=seed))
    return rows


def alike(rows, first="a", second="b"):
    (batch,) = rows.batch(ROWS)
    return sum(map(torch.equal, batch[first], batch[second]))


@pytest.mark.parametrize(
    ("features", "seeds", "expected"),
    [
        (ALIASES, (None, None), 0),
        (ALIASES, (None, 0), 0),
        (ALIASES, (0, None), 0),
        (ALIASES, (7, 7), ROWS),
        (CAMERAS, (None, None), ROWS),
        (CAMERAS, (1, 2), 0),
    ],
)
def test_two_decoders_crop_alike_only_where_that_is_meant(file, features, seeds, expected):
    assert alike(decoding(tfs.TFRecordStream(file, features), a=seeds[0], b=seeds[1])) == expected


def copies(row):
    return dict.fromkeys("abc", row["left"])


VIEWS = {
    "keys": lambda file: tfs.TFRecordStream(file, ALIASES),
    "a map": lambda file: tfs.TFRecordStream(file, {"left": "byte"}).map(copies),
    "a batched map": lambda file: tfs.TFRecordStream(file, {"left": "byte"}).map(
        copies, batched=True
    ),
    "a mix": lambda file: tfs.mix({"one": tfs.TFRecordStream(file, ALIASES)}, {"one": 1}),
}


@pytest.mark.parametrize("source", VIEWS)
def test_three_views_of_one_image_all_differ(file, source):
    rows = decoding(VIEWS[source](file), a=None, b=None, c=None)
    assert [alike(rows, *pair) for pair in ("ab", "ac", "bc")] == [0, 0, 0]


def test_cameras_that_a_map_has_renamed_still_crop_alike(file):
    rows = tfs.TFRecordStream(file, {"left": "byte", "right": "byte"})
    rows = rows.map(lambda row: {"a": row["left"], "b": row["right"], "kept": row["left"]})
    assert alike(decoding(rows, a=None, b=None)) == ROWS


def test_one_decoder_in_two_streams_gives_each_its_own_draws(file):
    decoder, rows = ImageDecoder("a", train=True, size=8), tfs.TFRecordStream(file, ALIASES)

    def alone():
        return next(iter(tfs.TFRecordStream(file, ALIASES).map(decoder).batch(ROWS)))["a"]

    before = alone()
    assert alike(decoding(rows.map(decoder), b=None)) == 0
    assert torch.equal(alone(), before)


@pytest.mark.parametrize("source", ["keys", "a map"])
def test_views_are_the_same_in_workers_other_batches_and_a_pickle(file, source):
    def views(batches):
        return sorted(
            str(pair) for b in batches for pair in zip(*(b[n].tolist() for n in "abc"), strict=True)
        )

    def rows():
        return decoding(VIEWS[source](file), a=None, b=3, c=None)

    expected = views(rows().batch(ROWS))
    assert views(DataLoader(rows().batch(5), batch_size=None, num_workers=2)) == expected
    assert views(pickle.loads(pickle.dumps(rows().batch(7)))) == expected


# Of ImageDecoder("a", train=True, size=8), made by commit f440a1d.
RELEASED = base64.b64decode(
    "gASVGgEAAAAAAACMFnRmcmVjb3JkX3N0cmVhbS52aXNpb26UjAxJbWFnZURlY29kZXKUk5QpgZR9lCiMCV9mZWF0dXJl"
    "c5SMAWGUhZSMBl90cmFpbpSIjAhfZnJhbWluZ5R9lCiMBHNpemWUSwhLCIaUjANmaXSUjARjcm9wlIwEZmxpcJSIjAZy"
    "ZXNpemWUTowFc2NhbGWURz+0euFHrhR7Rz/wAAAAAAAAhpSMBXJhdGlvlEc/6AAAAAAAAEc/9VVVVVVVVYaUdYwOX2lu"
    "dGVycG9sYXRpb26UjAhiaWxpbmVhcpSMBl9ib3hlc5ROjAhfbWlzc2luZ5SMBXJhaXNllIwLX21heF9waXhlbHOUSgC0"
    "xASMB3ZlcnNpb26USwF1Yi4="
)


def test_a_released_pickle_keeps_its_draws_beside_another_decoder(file):
    (alone,) = decoding(tfs.TFRecordStream(file, ALIASES), a=None).batch(ROWS)
    rows = tfs.TFRecordStream(file, ALIASES).map(pickle.loads(RELEASED))
    (batch,) = decoding(rows, b=None).batch(ROWS)
    assert torch.equal(batch["a"], alone["a"])
