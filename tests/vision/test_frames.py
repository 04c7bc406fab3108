"""Several features, and any number of images in each."""

import threading

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

import tfrecord_stream as tfs
from tfrecord_stream._core.errors import RowFaults
from tfrecord_stream.vision import ImageDecoder, _pillow, normalize

from ..data import example, write
from .images import encode, jpeg, keys, picture, ruler, run

pytestmark = pytest.mark.usefixtures("decoder_backend")
FRAMES = [jpeg(48, 40, seed=n) for n in range(11)] + [encode(picture(48, 40), "PNG")]
BROKEN = FRAMES[0][:-50]
SMALL = {"train": True, "size": (12, 16)}


def alone(data, key, **options):
    """What an image gives as the only one of a row, as (3, H, W)."""
    return run(ImageDecoder(**{**SMALL, **options}), [data], key)[0].transpose(2, 0, 1)


def decoded(column, **options):
    decoder = ImageDecoder(**{**SMALL, **options})
    return decoder.__map_rows__({"image": column}, keys(len(column)))["image"]


def causes(column, **options):
    with pytest.raises(RowFaults) as caught:
        decoded(column, **options)
    return {row: fault.cause for row, fault in caught.value.faults.items()}


def ragged(values, *offsets):
    return tfs.Ragged(values, np.array(offsets))


def objects(frames, *shape):
    return np.array(frames, dtype=object).reshape(shape)


@pytest.mark.parametrize("shape", [(12,), (3, 4), (12, 1), (2, 3, 2)])
@pytest.mark.parametrize("form", [np.asarray, np.ndarray.tolist, list])
def test_leading_axes_are_kept_and_a_row_shares_its_crop(shape, form):
    column = objects(FRAMES, *shape)
    found = decoded(form(column))
    assert found.shape == (*shape, 3, 12, 16) and found.strides[-3] == 1
    for index, data in np.ndenumerate(column):
        np.testing.assert_array_equal(found[index], alone(data, index[0]))


def test_a_transposed_array_is_read_in_its_own_order():
    column = objects(FRAMES, 4, 3).T
    np.testing.assert_array_equal(decoded(column), decoded(column.tolist()))


@pytest.mark.parametrize("values", [FRAMES, objects(FRAMES, 12)])
def test_a_ragged_feature_stays_ragged(values):
    found = decoded(ragged(values, 0, 0, 5, 5, 12, 12))
    assert found.lengths.tolist() == [0, 5, 0, 7, 0]
    np.testing.assert_array_equal(found[1], [alone(data, 1) for data in FRAMES[:5]])
    np.testing.assert_array_equal(found[3], [alone(data, 3) for data in FRAMES[5:]])


def test_ragged_levels_and_fixed_axes_may_be_nested():
    pairs = objects(FRAMES, 6, 2).tolist()
    found = decoded(ragged(ragged(pairs, 0, 1, 1, 4, 6), 0, 2, 4))
    assert found.values.lengths.tolist() == [1, 0, 3, 2]
    np.testing.assert_array_equal(found[1][1][0], [alone(data, 1) for data in pairs[4]])


@pytest.mark.parametrize("size", [(12, 16), None])
def test_rows_without_frames_give_no_pixels(size):
    shape = (3, *(size or (0, 0)))
    assert decoded(objects([], 2, 0), size=size).shape == (2, 0, *shape)
    for values in ([], np.array([], dtype=np.int64)):
        assert decoded(ragged(values, 0, 0, 0), size=size).values.shape == (0, *shape)


def test_features_share_a_crop_whatever_their_resolution():
    batch = {"main": [ruler(240, 160)] * 20, "wrist": [[ruler(60, 40, step=4)] * 2] * 20}
    found = ImageDecoder(["main", "wrist"], train=True, size=8)(batch, np.random.default_rng(0))
    main, wrist = found["main"].int(), found["wrist"].int()
    assert wrist.shape == (20, 2, 3, 8, 8) and len(main[:, 0, 0, 0].unique()) > 10
    # One of the coarser ruler's pixels spans 4.
    assert (main[:, None] - wrist).abs().max() <= 5


def test_each_feature_keeps_its_own_stored_size():
    batch = {"main": FRAMES[:2], "wrist": [jpeg(20, 30)] * 2}
    found = ImageDecoder(["main", "wrist"], train=True, size=None)(batch)
    assert (found["main"].shape, found["wrist"].shape) == ((2, 3, 40, 48), (2, 3, 30, 20))


def test_a_direct_call_gives_a_ragged_of_tensors():
    batch = {"image": tfs.Ragged.from_rows([FRAMES[:1], FRAMES[:3]])}
    found = ImageDecoder(**SMALL)(batch)["image"]
    assert found.offsets.dtype == torch.int64
    assert normalize(found.to_padded()).shape == (2, 3, 3, 12, 16)


def test_a_missing_image_is_black_and_leaves_the_others_as_they_are():
    decoded([FRAMES[:3]] * 40, size=64)  # Leaves pixels in memory that is used again.
    found = decoded([[b"", FRAMES[1], b""], [b""] * 3] * 20, missing="zeros", size=64)
    np.testing.assert_array_equal(found[0, 1], alone(FRAMES[1], 0, size=64))
    assert not found[1::2].any() and not found[:, ::2].any()


def test_a_missing_camera_leaves_the_crop_to_the_next():
    decoder = ImageDecoder(["main", "wrist"], missing="zeros", **SMALL)
    found = decoder.__map_rows__({"main": [b""], "wrist": FRAMES[:1]}, keys(1))
    np.testing.assert_array_equal(found["wrist"][0], alone(FRAMES[0], 0))


def test_a_missing_image_has_the_stored_size_of_its_batch():
    found = decoded([b"", FRAMES[0]], size=None, missing="zeros")
    assert found.shape == (2, 3, 40, 48) and not found[0].any()
    assert "no image in its batch" in causes([b""], size=None, missing="zeros")[0]


def test_only_an_empty_string_counts_as_missing():
    assert list(causes([b"", b"\0", BROKEN], missing="zeros")) == [1, 2]


@pytest.mark.parametrize("size", [(12, 16), None])
@pytest.mark.parametrize(
    ("column", "row", "name"),
    [
        ([FRAMES[:3], [FRAMES[0], BROKEN, b""]], 1, "frame 1 of"),
        (objects([*FRAMES[:10], BROKEN, FRAMES[0]], 2, 3, 2), 1, "frame (2, 0) of"),
        (ragged([*FRAMES[:4], b"<html>"], 0, 2, 2, 5), 2, "frame 2 of"),
        (ragged(ragged([*FRAMES[:4], b""], 0, 1, 3, 3, 5), 0, 1, 4), 1, "frame (2, 1) of"),
        ([BROKEN], 0, "the image in"),
    ],
)
def test_a_fault_names_the_first_broken_frame_of_its_row(column, row, name, size):
    ((found, cause),) = causes(column, size=size).items()
    assert found == row and cause.startswith(f"{name} 'image' cannot be decoded")


def test_a_broken_frame_fails_every_row_that_repeats_it():
    found = causes([[BROKEN, BROKEN], FRAMES[:2], [FRAMES[0], BROKEN]], train=False)
    assert list(found) == [0, 2] and "frame 1" in found[2] and "cut short" in found[2]


@pytest.mark.parametrize(("train", "decodes"), [(False, 2), (True, 6)])
def test_a_repeated_frame_is_decoded_once_for_each_crop(monkeypatch, train, decodes):
    first, second = (encode(picture(48, 40, seed), "BMP") for seed in (0, 1))
    column = objects([first, first, second, second] * 3, 3, 4)
    copies = [[bytes(bytearray(data)) for data in row] for row in column]
    wanted, calls, decode = decoded(copies, train=train), [], _pillow.read
    monkeypatch.setattr(_pillow, "read", lambda *given: calls.append(0) or decode(*given))
    np.testing.assert_array_equal(decoded(column, train=train), wanted)
    assert len(calls) == decodes


def test_a_repeated_jpeg_follows_each_row_s_flip():
    options = {"fit": "stretch"}
    found = decoded([[FRAMES[0]] * 2] * 8, **options)
    np.testing.assert_array_equal(found, [[alone(FRAMES[0], n, **options)] * 2 for n in range(8)])


def test_lists_of_unequal_lengths_must_be_ragged():
    with pytest.raises(tfs.FeatureError, match=r"1 and 2.*ragged='image'"):
        decoded([FRAMES[:1], FRAMES[:2]])


def test_features_with_unequal_numbers_of_rows_are_refused():
    with pytest.raises(tfs.FeatureError, match=r"found \[1, 2\]"):
        ImageDecoder(["a", "b"], **SMALL)({"a": FRAMES[:1], "b": FRAMES[:2]})


FEATURES = {
    "id": "int",
    "pair": tfs.Feature("byte", (2,)),
    "video": tfs.Feature("byte", (None,)),
    "steps": tfs.Feature("byte", sequence=True),
}
NAMES = ["pair", "video", "steps"]


def episodes(folder, broken=None, **options):
    """Episode n has n frames in "video" and in "steps"."""
    records = []
    for n in range(6):
        steps = [BROKEN if (n, step) == broken else FRAMES[step] for step in range(n)]
        features = {"id": n, "pair": FRAMES[:2], "video": FRAMES[:n] or bytes}
        records.append(example(features, {"steps": steps}))
    return tfs.TFRecordStream(write(folder / "episodes", records), FEATURES, **options)


PIPELINES = {
    "before batch": lambda stream, decoder: stream.map(decoder).batch(3),
    "after batch": lambda stream, decoder: stream.batch(3).map(decoder),
    "between maps": lambda stream, decoder: stream.map(dict).map(decoder).map(dict).batch(3),
    "in workers": lambda stream, decoder: DataLoader(
        stream.map(decoder).batch(3), batch_size=None, num_workers=2
    ),
}


@pytest.mark.parametrize("pipeline", PIPELINES)
def test_a_stream_decodes_every_kind_of_list(tmp_path, pipeline):
    decoder = ImageDecoder(NAMES, train=False, size=(12, 16))
    wanted = np.array([alone(data, 0, train=False) for data in FRAMES])
    seen = []
    for batch in PIPELINES[pipeline](episodes(tmp_path), decoder):
        for row, n in enumerate(batch["id"].tolist()):
            for name, count in zip(NAMES, (2, n, n), strict=True):
                np.testing.assert_array_equal(batch[name][row].numpy(), wanted[:count])
            seen.append(n)
    assert sorted(seen) == list(range(6))


def test_single_rows_get_the_crops_that_batches_do(tmp_path):
    stream = episodes(tmp_path).map(ImageDecoder(NAMES, **SMALL))
    (batch,) = stream.batch(6)
    for n, row in enumerate(stream):
        assert row["steps"].shape == (n, 3, 12, 16)
        np.testing.assert_array_equal(row["steps"], batch["video"][n])
    np.testing.assert_array_equal(batch["pair"][5], batch["steps"][5][:2])


def test_two_decoders_of_a_stream_crop_a_row_alike(tmp_path):
    stream = episodes(tmp_path).map(ImageDecoder("pair", **SMALL))
    (batch,) = stream.map(ImageDecoder("steps", **SMALL)).batch(6)
    np.testing.assert_array_equal(batch["pair"][5], batch["steps"][5][:2])


def test_a_broken_frame_names_its_file_record_and_frame(tmp_path):
    stream = episodes(tmp_path, broken=(4, 2)).map(ImageDecoder(NAMES, **SMALL)).batch(3)
    with pytest.raises(tfs.CorruptRecordError, match=r"frame 2 of 'steps' .* cut short") as caught:
        list(stream)
    assert (caught.value.path, caught.value.record) == (str(tmp_path / "episodes"), 4)


def test_skipping_a_broken_frame_drops_its_row_and_changes_no_other(tmp_path):
    decoder = ImageDecoder(NAMES, **SMALL)
    (clean,) = episodes(tmp_path / "clean").map(decoder).batch(6)
    stream = episodes(tmp_path, broken=(4, 2), on_error="skip").map(decoder).batch(6)
    with pytest.warns(Warning, match=r"record 4 .* frame 2 of 'steps'"):
        (batch,) = stream
    kept = [0, 1, 2, 3, 5]
    assert batch["id"].tolist() == kept and stream.skipped == 1
    assert torch.equal(batch["steps"].values, clean["steps"][kept].values)


def test_pillow_s_frames_are_decoded_on_the_stream_s_threads(tmp_path, monkeypatch):
    threads, read = [], _pillow.read

    def watched(*given):
        threads.append(threading.current_thread())
        return read(*given)

    monkeypatch.setattr(_pillow, "read", watched)
    file = write(tmp_path / "bmp", [{"image": [encode(picture(48, 40), "BMP")] * 2}] * 4)
    stream = tfs.TFRecordStream(file, {"image": tfs.Feature("byte", (2,))}, threads=2)
    assert len(list(stream.map(dict).map(ImageDecoder(**SMALL)).batch(2))) == 2
    assert len(threads) == 8 and threading.current_thread() not in threads
