"""A worker in which nothing looks at a batch parses it for sending. It must arrive the same."""

import multiprocessing
import random
import time
import warnings
import weakref
from itertools import islice

import numpy as np
import psutil
import pytest
import torch
from torch.utils.data import DataLoader, IterableDataset

import tfrecord_stream as tfs
from tests.data import ID, example, flip, frame, ids, shards, write
from tfrecord_stream._core import system
from tfrecord_stream._torch.ipc import mappings, segments

LOADERS = {
    "DataLoader": lambda stream, **options: DataLoader(stream, batch_size=None, **options),
    "StreamLoader": tfs.StreamLoader,
}
each_loader = pytest.mark.parametrize("load", LOADERS.values(), ids=LOADERS)
IMAGES = {"id": "int", "image": "byte", "mask": "byte"}


def exactly(value):
    if isinstance(value, dict):
        return type(value), [(name, exactly(each)) for name, each in value.items()]
    if isinstance(value, tfs.Ragged):
        return exactly(value.values), exactly(value.offsets)
    if isinstance(value, torch.Tensor):
        return value.dtype, value.shape, value.tolist()
    return type(value), list(map(exactly, value)) if isinstance(value, list) else value


def assert_arrives_unchanged(load, stream):
    """All batches are kept until the end, so none may lie in memory that was used again."""
    expected = list(map(exactly, stream))
    assert expected
    stream.set_epoch(0)
    assert list(map(exactly, list(load(stream, num_workers=1)))) == expected


def images(folder, sizes):
    rng = random.Random(0)
    records = [
        {"id": n, "image": rng.randbytes(image), "mask": rng.randbytes(mask)}
        for n, (image, mask) in enumerate(sizes)
    ]
    return write(folder / "images", records), records


@each_loader
@pytest.mark.parametrize("size", [1, 7, 600])
@pytest.mark.parametrize("others", ["none", "strings", "ragged"])
def test_a_table(tmp_path, backend, load, size, others):
    features = {
        "id": "int",
        "flag": tfs.Feature("int", dtype="bool"),
        "half": tfs.Feature("float", dtype="float16"),
        "unsigned": tfs.Feature("int", dtype="uint64"),
        "grid": tfs.Feature("float", (2, 2)),
        "raw": tfs.Feature("byte", (3,), dtype="int16"),
        **{f"n{n}": "int" for n in range(9)},
    }
    if others != "none":
        features |= {"name": "byte", "pair": tfs.Feature("byte", (2,))}
    if others == "ragged":
        features |= {"words": tfs.Feature("byte", (None,)), "list": tfs.Feature("int", (None,))}
    records = (
        {"id": n, "flag": n % 2, "half": n / 4, "unsigned": n, "grid": [n + 0.5] * 4}
        | {"raw": np.full(3, n, np.int16).tobytes(), **{f"n{k}": n * k for k in range(9)}}
        | {"name": b"x" * (n % 5), "pair": [b"", b"%d" % n], "words": [b"w"] * (1 + n % 3)}
        | {"list": [n] * (1 + n % 4)}
        for n in range(2 * size + 100)
    )
    stream = tfs.TFRecordStream(write(tmp_path / "table", records), features, batch_size=size)
    assert_arrives_unchanged(load, stream)


SIZES = {
    "one large string": [(70_000 + 997 * n, n % 3) for n in range(45)],
    "either is the large one": [(90_000, 100)[:: (-1) ** n] for n in range(45)],
    "both are large": [(50_000, 50_000)] * 45,
    "some are empty": [(200_000 * (n % 3), 0) for n in range(45)],
}


@each_loader
@pytest.mark.parametrize("size", [1, 8, 64])
@pytest.mark.parametrize("sizes", SIZES.values(), ids=SIZES)
def test_large_records(tmp_path, tune, load, size, sizes):
    tune(task_bytes=1 << 20)
    stream = tfs.TFRecordStream(images(tmp_path, sizes)[0], IMAGES, batch_size=size, shuffle=True)
    assert_arrives_unchanged(load, stream)


@each_loader
@pytest.mark.usefixtures("forked")
def test_images_are_parsed_into_the_memory_that_is_sent(tmp_path, tune, monkeypatch, load):
    """A copy would be exactly as large as the images. A room has their frames' size."""
    tune(task_bytes=1)
    path, records = images(tmp_path, [(100_000, 0)] * 16)
    received, receive = [], segments.receive
    monkeypatch.setattr(segments, "receive", lambda sent: received.append(sent[1]) or receive(sent))
    assert len(list(load(tfs.TFRecordStream(path, IMAGES, batch_size=8), num_workers=1))) == 2
    assert received == [8 * len(frame(example(records[0])))] * 2


@each_loader
@pytest.mark.usefixtures("forked")
def test_images_go_through_the_pipe_without_shared_memory(tmp_path, monkeypatch, load):
    monkeypatch.setattr(system, "_SHARED_FOLDER", str(tmp_path / "missing"))
    path, _ = images(tmp_path, SIZES["one large string"])
    assert_arrives_unchanged(load, tfs.TFRecordStream(path, IMAGES, batch_size=8))


@each_loader
def test_a_damaged_image_is_an_error_or_is_skipped(tmp_path, tune, load):
    tune(task_bytes=1)
    path, records = images(tmp_path, [(100_000, 0)] * 12)
    flip(path, 550_000)
    with pytest.raises(Exception, match=r"images.*record 5.*checksum"):
        list(load(tfs.TFRecordStream(path, IMAGES, batch_size=4), num_workers=1))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        stream = tfs.TFRecordStream(path, IMAGES, batch_size=4, on_error="skip")
        arrived = [image for batch in load(stream, num_workers=1) for image in batch["image"]]
    assert arrived == [record["image"] for record in records if record["id"] != 5]


def kinds(batch):
    return [type(batch["id"]).__name__, type(batch["image"][0]).__name__]


@each_loader
def test_a_collate_fn_gets_tensors_and_bytes(tmp_path, load):
    stream = tfs.TFRecordStream(images(tmp_path, [(100_000, 0)] * 4)[0], IMAGES, batch_size=4)
    assert list(load(stream, num_workers=1, collate_fn=kinds)) == [["Tensor", "bytes"]]


class Looking(IterableDataset):
    def __init__(self, load, stream):
        self.load, self.stream = load, stream

    def __iter__(self):
        return ({"id": batch["id"] + 10} for batch in self.load(self.stream))


@each_loader
@pytest.mark.usefixtures("forked")
def test_a_loader_inside_another_loaders_worker_gives_batches(tmp_path, load):
    stream = tfs.TFRecordStream(shards(tmp_path, [4]), ID, batch_size=2)
    outer = DataLoader(Looking(load, stream), batch_size=None, num_workers=1)
    assert ids(outer) == [10, 11, 12, 13]


@each_loader
@pytest.mark.timeout(120)
@pytest.mark.parametrize("end", ["exhausted", "dropped", "terminated"])
def test_a_workers_segments_stay_mapped_only_while_it_lives(tmp_path, load, end):
    before, mappings_before = set(multiprocessing.active_children()), set(mappings._mapped)
    # Batches that grow need ever new segments, and the worker forgets the old ones.
    path, _ = images(tmp_path, [(300_000 + 30_000 * n, 0) for n in range(60)])
    batches = iter(load(tfs.TFRecordStream(path, IMAGES, batch_size=1), num_workers=1))
    assert ids(islice(batches, 50)) == list(range(50))
    (worker,) = set(multiprocessing.active_children()) - before
    held = weakref.WeakSet(mappings._mapped[worker.pid].values())
    assert 2 <= len(held) <= 12
    if end == "exhausted":
        assert ids(batches) == list(range(50, 60))
    elif end == "dropped":
        del batches
    else:
        worker.terminate()
    while held or set(mappings._mapped) - mappings_before:
        time.sleep(0.01)


@each_loader
@pytest.mark.usefixtures("forked")
@pytest.mark.parametrize("size", [40_000, 300_000], ids=["copied", "viewed"])
@pytest.mark.parametrize("has_proc", [True, False])
def test_a_reused_segment_leaks_no_descriptor(tmp_path, monkeypatch, load, size, has_proc):
    """Without /proc, as on macOS, the worker hands a descriptor over with every batch."""
    if not has_proc:
        monkeypatch.setattr(system, "_own_descriptors", lambda _: None)
    before = set(multiprocessing.active_children())
    path, records = images(tmp_path, [(size, 0)] * 240)
    batches = iter(load(tfs.TFRecordStream(path, IMAGES, batch_size=1), num_workers=1))
    (worker,) = set(multiprocessing.active_children()) - before
    counts = []
    for record, batch in zip(records[:220], batches, strict=False):
        assert batch["image"] == [record["image"]]
        counts.append(psutil.Process().num_fds() + psutil.Process(worker.pid).num_fds())
    assert counts[-1] < counts[20] + 100


@each_loader
@pytest.mark.usefixtures("forked")
def test_no_segment_stays_mapped_when_a_worker_lacks_room(tmp_path, tune, monkeypatch, load):
    def small_segment(size, make=system.Segment):
        if size > 1_000_000:
            raise OSError("No space left on device")
        return make(size)

    tune(task_bytes=1)
    monkeypatch.setattr(system, "Segment", small_segment)
    before = set(multiprocessing.active_children())
    path, _ = images(tmp_path, [(300_000, 0)] * 12 + [(2_000_000, 0)] * 4)
    batches = iter(load(tfs.TFRecordStream(path, IMAGES, batch_size=1), num_workers=1))
    assert ids(islice(batches, 3)) == [0, 1, 2]
    (worker,) = set(multiprocessing.active_children()) - before
    assert mappings._mapped[worker.pid]
    assert ids(islice(batches, 10)) == list(range(3, 13))
    assert not mappings._mapped[worker.pid]
