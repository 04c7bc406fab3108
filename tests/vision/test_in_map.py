"""ImageDecoder as a step among others."""

import threading

import pytest
import torch

import tfrecord_stream as tfs
from tests.data import ids, write
from tfrecord_stream.vision import ImageDecoder

from .images import jpeg

pytestmark = pytest.mark.filterwarnings("ignore:Skipped")
FEATURES = {"id": "int", "image": "byte"}
CHAINS = [
    "decode batch",
    "batch decode",
    "row decode batch",
    "batched decode row batch",
    "decode batched batch row",
    "row batch decode batched",
    "batch row decode row",
    "batch batched decode",
]


def stream(folder, chain, broken=(), decoder=None, **options):
    records = [{"id": n, "image": b"?" if n in broken else jpeg(32, 24, n)} for n in range(10)]
    made = tfs.TFRecordStream(write(folder / "images", records), FEATURES, **options)
    for step in chain.split():
        if step == "decode":
            made = made.map(decoder or ImageDecoder(train=True, size=8))
        else:
            made = made.batch(4) if step == "batch" else made.map(dict, batched=step == "batched")
    return made


def images_by_id(batches):
    return {
        int(n): image.tolist()
        for batch in batches
        for row, (n, image) in enumerate(zip(batch["id"], batch["image"], strict=True))
        if tfs.VALID not in batch or batch[tfs.VALID][row]
    }


@pytest.mark.parametrize("chain", CHAINS)
@pytest.mark.parametrize("last_batch", ["smaller", "pad"])
def test_broken_images_are_skipped_and_the_others_get_the_same_crops(tmp_path, chain, last_batch):
    decoder, broken = ImageDecoder(train=True, size=8), {0, 4, 5, 6, 7, 8}
    expected = images_by_id(stream(tmp_path / "whole", "", batch_size=4, batch_transform=decoder))
    skipping = stream(tmp_path, chain, broken, on_error="skip", last_batch=last_batch)
    found = list(skipping)
    assert images_by_id(found) == {n: expected[n] for n in (1, 2, 3, 9)}
    assert skipping.skipped == len(broken)
    assert [len(b["id"]) for b in found] == ([4, 4, 4] if last_batch == "pad" else [3, 1])
    assert last_batch != "pad" or sum(int(b[tfs.VALID].sum()) for b in found) == 4
    if "row" not in chain.split("decode")[1]:
        assert all(b["image"].is_contiguous(memory_format=torch.channels_last) for b in found)


@pytest.mark.parametrize("chain", CHAINS)
def test_a_broken_image_raises_at_its_turn_with_its_place(tmp_path, chain):
    running = iter(stream(tmp_path, chain, {6}))
    assert ids([next(running)]) == [0, 1, 2, 3]
    with pytest.raises(tfs.CorruptRecordError, match='on_error="skip"') as caught:
        next(running)
    assert (caught.value.path, caught.value.record) == (str(tmp_path / "images"), 6)


@pytest.mark.parametrize("chain", CHAINS)
def test_the_next_batch_is_decoded_on_a_thread_before_it_is_asked_for(tmp_path, chain):
    ahead, threads = threading.Event(), set()

    class Watched(ImageDecoder):
        def __map_rows__(self, batch, keys):
            threads.add(threading.current_thread().name)
            if 4 in batch["id"]:
                ahead.set()
            return super().__map_rows__(batch, keys)

    running = iter(stream(tmp_path, chain, decoder=Watched(train=False, size=8), threads=1))
    next(running)
    assert ahead.wait(20) and threads == {"tfrecord_stream"}


@pytest.mark.parametrize("chain", ["decode", "row decode row"])
def test_single_records_are_decoded_and_skipped_too(tmp_path, chain):
    found = list(stream(tmp_path, chain, {3}, on_error="skip"))
    assert ids(found) == [n for n in range(10) if n != 3]
    assert {row["image"].shape for row in found} == {(3, 8, 8)}
