import multiprocessing
import sys
import threading

import numpy as np
import psutil
import pytest
import torch
from torch.utils.data import DataLoader, IterableDataset

import tfrecord_stream as tfs
from tests.data import ID, example, ids, mixture, shards, write
from tfrecord_stream._core import system


def add_noise(record, rng):
    return {**record, "noise": rng.integers(1 << 60)}


class AddBatchNoise(torch.nn.Module):
    def forward(self, batch, rng):
        return {**batch, "batch_noise": torch.tensor([rng.integers(1 << 60)])}


def noise(items, key="noise"):
    return [each for item in items for each in item[key].reshape(-1).tolist()]


def test_rng_is_keyed_on_seed_epoch_and_position_alone(tmp_path):
    def read(workers=0, epoch=0, **options):
        options = {"batch_size": 4, "batch_transform": AddBatchNoise(), **options}
        stream = tfs.TFRecordStream(files, ID, transform=add_noise, **options)
        stream.set_epoch(epoch)
        return list(tfs.StreamLoader(stream, num_workers=workers))

    files = shards(tmp_path, [20])
    first = read()
    assert (
        noise(first) == noise(read(workers=3)) == noise(read(batch_size=None, batch_transform=None))
    )
    assert noise(first, "batch_noise") == noise(read(workers=3), "batch_noise")
    everything = first + read(epoch=1) + read(seed=1)
    assert len(set(noise(everything) + noise(everything, "batch_noise"))) == 75


def test_transforms_run_in_order_on_the_iterating_thread(tmp_path):
    calls = []

    def note(record):
        calls.append((int(record["id"]), threading.get_ident()))
        return record["id"], np.float32(1)

    stream = tfs.TFRecordStream(mixture(tmp_path), ID, batch_size=5, transform=note, threads=4)
    delivered = [n for labels, _ in stream for n in labels.tolist()]
    assert calls == [(n, threading.get_ident()) for n in delivered]


def test_a_transform_can_type_what_has_no_types(tmp_path):
    stream = tfs.TFRecordStream(
        write(tmp_path / "data", [b"ab", b"c"]), "raw", batch_size=2, transform=len
    )
    assert next(iter(stream)).tolist() == [2, 1]


def test_the_mask_outlives_a_batch_transform(tmp_path):
    def read(transform):
        options = {"batch_size": 4, "last_batch": "pad", "batch_transform": transform}
        return next(iter(tfs.TFRecordStream(files, ID, **options)))

    files = shards(tmp_path, [3])
    assert read(lambda batch: {"x": batch["id"]})[tfs.VALID].tolist() == [True, True, True, False]
    with pytest.raises(TypeError, match="returns a dict"):
        read(lambda batch: (batch["id"],))


VARIABLE = {
    "boxes": tfs.Feature("float", (None, 2)),
    "words": tfs.Feature("byte", (None,)),
    "steps": tfs.Feature("int", (None,), sequence=True),
    "wide": tfs.Feature("int", (2, None)),
}


@pytest.fixture
def variable_file(tmp_path):
    first = example(
        {"boxes": [1.0, 2.0], "words": [b"a", b"b"], "wide": [1, 2]}, {"steps": [[1], [2, 3]]}
    )
    return write(tmp_path / "data", [first, example({"boxes": [3.0] * 4}, {"steps": [[4]]})])


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("batcher", ["stream", "transform", "DataLoader"])
def test_ragged_survives_workers_and_any_collation(variable_file, workers, batcher):
    stream = tfs.TFRecordStream(
        variable_file,
        VARIABLE,
        batch_size=None if batcher == "DataLoader" else 2,
        transform=dict if batcher == "transform" else None,
    )
    (batch,) = DataLoader(
        stream, batch_size=2 if batcher == "DataLoader" else None, num_workers=workers
    )
    assert (type(batch), set(map(type, batch.values()))) == (dict, {tfs.Ragged})
    assert batch["boxes"].to_padded().tolist() == [[[1, 2], [0, 0]], [[3, 3], [3, 3]]]
    assert (list(batch["words"]), batch["words"].lengths.tolist()) == ([[b"a", b"b"], []], [2, 0])
    assert batch["steps"].to_padded(-1).tolist() == [[[1, -1], [2, 3]], [[4, -1], [-1, -1]]]
    assert batch["wide"].to_padded().tolist() == [[[1], [2]], [[0], [0]]]


def test_batching_ragged_batches_again_says_what_to_pass(variable_file):
    class Wrapped(torch.utils.data.IterableDataset):
        def __iter__(self):
            yield from tfs.TFRecordStream(variable_file, VARIABLE, batch_size=2)

    with pytest.raises(tfs.ConfigError, match="batch_size=None"):
        list(DataLoader(Wrapped()))
    assert list(DataLoader(Wrapped(), batch_size=None))


def test_dataloader_pins_every_tensor_of_a_ragged(variable_file, monkeypatch):
    # Real pinning needs an accelerator, so this stands in for the copy that it makes.
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor, *_: tensor + 100)
    (batch,) = tfs.TFRecordStream(variable_file, VARIABLE, batch_size=2)
    pinned = torch.utils.data._utils.pin_memory.pin_memory(batch)
    assert pinned["steps"].values.values.tolist() == [101, 102, 103, 104]
    assert (pinned["words"].values, pinned["words"].offsets.tolist()) == (
        [b"a", b"b"],
        [100, 102, 102],
    )
    assert batch["steps"].to("meta").values.offsets.device.type == "meta"


def of_every_kind(batch):
    image = torch.arange(2 * 3 * 200 * 200.0).reshape(2, 3, 200, 200)
    return {
        "image": image.contiguous(memory_format=torch.channels_last),
        "strided": image[:, :, ::50, 1],
        "expanded": torch.ones(1).expand(3),
        "nested": {"flag": torch.tensor(True), "nothing": torch.empty(0, 3), "text": "a"},
        "half": torch.ones(2, dtype=torch.bfloat16),
        "strings": [bytes([n]) * 100_000 for n in range(4)],
    }


@pytest.mark.usefixtures("forked")
@pytest.mark.parametrize("has_shared_memory", [True, False])
def test_any_batch_crosses_from_a_worker_unchanged(tmp_path, monkeypatch, has_shared_memory):
    if not has_shared_memory:
        monkeypatch.setattr(system, "_SHARED_FOLDER", str(tmp_path / "missing"))
    stream = tfs.TFRecordStream(
        shards(tmp_path, [2]), ID, batch_size=2, batch_transform=of_every_kind
    )
    (batch,), expected = DataLoader(stream, batch_size=None, num_workers=1), of_every_kind(None)
    assert batch.pop("strings") == expected.pop("strings")
    assert batch["nested"].pop("text") == expected["nested"].pop("text")
    torch.testing.assert_close(batch, expected, rtol=0, atol=0)
    assert batch["image"].is_contiguous(memory_format=torch.channels_last)


@pytest.mark.usefixtures("forked")
def test_a_wrapper_in_a_worker_sees_a_dict_of_tensors(tmp_path):
    class Doubled(IterableDataset):
        def __iter__(self):
            for batch in stream:
                batch["id"] = batch["id"].mul(2)
                yield batch

    stream = tfs.TFRecordStream(shards(tmp_path, [4]), ID, batch_size=2)
    assert ids(DataLoader(Doubled(), batch_size=None, num_workers=2)) == [0, 2, 4, 6]


def large(batch):
    return {"id": batch["id"].repeat(50_000)}


@pytest.mark.parametrize("kept_every", [1, 3, 11])
def test_a_view_of_a_large_batch_outlives_the_reuse_of_shared_memory(tmp_path, kept_every):
    stream = tfs.TFRecordStream(shards(tmp_path, [60]), ID, batch_size=1, batch_transform=large)
    loader = tfs.StreamLoader(stream, num_workers=1)
    kept = [batch["id"][-5:] for step, batch in enumerate(loader) if step % kept_every == 0]
    assert [view.tolist() for view in kept] == [[n] * 5 for n in range(0, 60, kept_every)]


def test_a_forked_child_keeps_a_batch_that_its_parent_has_dropped(tmp_path):
    stream = tfs.TFRecordStream(shards(tmp_path, [30]), ID, batch_size=1, batch_transform=large)
    passing = iter(tfs.StreamLoader(stream, num_workers=1))
    context, held = multiprocessing.get_context("fork"), [next(passing)["id"]]
    has_finished = context.Event()
    child = context.Process(
        target=lambda: sys.exit(has_finished.wait() and held[0].numpy().any().item())
    )
    child.start()
    held.clear()
    assert sum(1 for _ in passing) == 29
    has_finished.set()
    child.join()
    assert child.exitcode == 0


@pytest.mark.usefixtures("forked")
def test_small_tensors_that_are_kept_hold_no_shared_memory(tmp_path):
    def with_image(batch):
        return {**batch, "image": torch.ones(100_000)}

    stream = tfs.TFRecordStream(
        shards(tmp_path, [60]), ID, batch_size=1, batch_transform=with_image
    )
    before = psutil.Process().num_fds()
    kept = [batch["id"] for batch in tfs.StreamLoader(stream, num_workers=1)]
    assert (torch.cat(kept).tolist(), psutil.Process().num_fds() - before < 20) == (
        [*range(60)],
        True,
    )


def test_stopiteration_from_a_transform_is_not_the_end_of_the_data(tmp_path):
    stream = tfs.TFRecordStream(shards(tmp_path, [3]), ID, transform=lambda _: next(iter(())))
    with pytest.raises(RuntimeError, match="transform raised StopIteration"):
        list(stream)


def test_a_transform_decides_between_ragged_and_dense_whatever_the_data(tmp_path):
    def read(transform, shape=(None,)):
        features = {"x": tfs.Feature("int", shape)}
        return list(
            tfs.TFRecordStream(path, features, batch_size=2, transform=lambda r: transform(r["x"]))
        )

    path = write(tmp_path / "data", [{"x": [1] * size} for size in (6, 8, 2, 6, 6, 2)])
    dense = read(lambda x: x[:4] if len(x) >= 4 else np.pad(x, (0, 4 - len(x))))
    assert [batch.sum(1).tolist() for batch in dense] == [[4, 4], [2, 4], [4, 2]]
    assert read(lambda x: x + 1, (2, None))[1].to_padded()[0].tolist() == [[2, 0, 0]] * 2
    assert read(lambda x: x.sum())[0].tolist() == [6, 8]
    with pytest.raises(ValueError, match=r"shape \(4,\), and \(2,\) in another row.*ragged="):
        read(lambda x: x[:4])


def test_the_batch_whose_transform_was_interrupted_comes_again(tmp_path):
    def interrupt_once(batch):
        if pending:
            raise pending.pop()
        return batch

    pending, files = [KeyboardInterrupt], shards(tmp_path, [9])
    passing = iter(tfs.TFRecordStream(files, ID, batch_size=2, batch_transform=interrupt_once))
    with pytest.raises(KeyboardInterrupt):
        next(passing)
    assert ids(passing) == list(range(9))


def test_byte_strings_of_a_fixed_shape_are_never_transposed(tmp_path):
    rows = [[b"a0", b"b0"], [b"a1", b"b1"]]
    source = write(tmp_path / "data", [{"x": row} for row in rows]), {"x": tfs.Feature("byte", 2)}
    loaders = [
        tfs.TFRecordStream(*source, batch_size=2),
        tfs.TFRecordStream(*source, batch_size=2, transform=dict),
        DataLoader(tfs.TFRecordStream(*source), batch_size=2),
        DataLoader(tfs.IndexedDataset(*source), batch_size=2),
        DataLoader(tfs.IndexedDataset(*source, transform=dict), batch_size=2),
    ]
    assert [list(each) for each in loaders] == [[{"x": rows}]] * len(loaders)
    for kind in (tuple, list):
        pair = tfs.TFRecordStream(
            *source, batch_size=2, transform=lambda r, kind=kind: kind([r["x"][0], r["x"][:], 1])
        )
        firsts, strings, ones = next(iter(pair))
        assert (firsts, strings, ones.tolist()) == ([b"a0", b"a1"], rows, [1, 1])


@pytest.mark.parametrize("shape", [(None,), (None, 2), (2, None)])
def test_a_batch_of_sequences_without_steps_keeps_its_type(tmp_path, shape):
    source = (
        write(tmp_path / "data", [{"id": 1}]),
        {"x": tfs.Feature("float", shape, sequence=True)},
    )
    (native,) = tfs.TFRecordStream(*source, batch_size=1)
    (collated,) = DataLoader(tfs.TFRecordStream(*source), batch_size=1)
    torch.testing.assert_close(collated["x"].to_padded(), native["x"].to_padded())


def test_cutting_only_some_rows_is_explained_and_take_stays_ragged(tmp_path):
    def read(cut):
        features = {"x": tfs.Feature("int", (None,))}
        return list(tfs.TFRecordStream(path, features, batch_size=2, transform=cut))

    path = write(tmp_path / "data", [{"x": [1] * size} for size in (2, 6)])
    with pytest.raises(ValueError, match=r"step 1, transform.*record 1 .*shape \(4,\), and \(2,\)"):
        read(lambda r: r["x"][:4] if len(r["x"]) > 4 else r["x"])
    assert read(lambda r: r["x"].take(np.arange(len(r["x"]))[:4]))[0].lengths.tolist() == [2, 4]


@pytest.mark.parametrize(
    "dtype", [torch.bool, torch.uint8, torch.uint16, torch.uint32, torch.uint64]
)
def test_unsigned_rows_can_be_padded(dtype):
    padded = tfs.Ragged(torch.ones(3, dtype=dtype), torch.tensor([0, 1, 3])).to_padded()
    assert (padded.dtype, padded.tolist()) == (dtype, [[1, 0], [1, 1]])


def test_converting_a_ragged_leaves_its_offsets_whole():
    converted = tfs.Ragged(torch.ones(2002), torch.tensor([0, 1001, 2002])).to(torch.bfloat16)
    assert (converted.values.dtype, converted.lengths.tolist()) == (torch.bfloat16, [1001, 1001])


def test_padding_raw_batches_is_refused_at_once(tmp_path):
    with pytest.raises(ValueError, match="raw batches are lists"):
        tfs.TFRecordStream(shards(tmp_path, [3]), "raw", batch_size=2, last_batch="pad")


@pytest.mark.filterwarnings("ignore:.*pin_memory")
@pytest.mark.parametrize("workers", [0, 1])
def test_a_loader_that_is_asked_to_pin_gives_the_same_batches(variable_file, workers):
    stream = tfs.TFRecordStream(variable_file, VARIABLE, batch_size=1)
    pinned = tfs.StreamLoader(stream, num_workers=workers, pin_memory=True)
    assert [batch["boxes"].lengths.tolist() for batch in pinned] == [[1], [2]]
