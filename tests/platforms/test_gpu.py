"""Pinned memory, and batches on a GPU. All of these are skipped without one."""

import gc
import itertools

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

import tfrecord_stream as tfs
from tests.data import write
from tests.vision.images import encode, picture
from tfrecord_stream.vision import imagenet, normalize

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="It needs a GPU")
RECORDS, WIDE = 200, 4096
FEATURES = {
    "id": "int",
    "odd": tfs.Feature("int", dtype="bool"),
    "name": "byte",
    "wide": tfs.Feature("float", (WIDE,)),
    "tokens": tfs.Feature("int", (None,)),
    "words": tfs.Feature("byte", (None,)),
}


def record(n):
    lists = {"tokens": [n] * (n % 7) or int, "words": [b"w"] * (n % 3) or bytes}
    return {"id": n, "odd": n % 2, "name": b"%d" % n, "wide": [float(n)] * WIDE, **lists}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("records")
    return [write(folder / f"part-{n}", map(record, range(n, RECORDS, 4))) for n in range(4)]


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    images = (encode(picture(96, 80, seed)) for seed in range(40))
    records = ({"image/encoded": e, "image/class/label": n + 1} for n, e in enumerate(images))
    return write(tmp_path_factory.mktemp("photos") / "train", records)


def doubled(row):
    return {**row, "id": 2 * row["id"]}


def with_other_kinds(batch):
    wide = batch["wide"]
    return {"id": batch["id"], "half": wide.bfloat16(), "turned": wide.T, "pair": (wide[:, ::2], 1)}


@pytest.fixture(params=["batches", "rows", "padded", "mapped", "changed", "packed", "images"])
def make_stream(request, files, photos):
    def rows(**options):
        return tfs.TFRecordStream(files, FEATURES, shuffle=True, lanes=2, **options)

    tokens = {"tokens": FEATURES["tokens"]}
    return {
        "batches": lambda: rows(batch_size=32),
        "rows": rows,
        "padded": lambda: rows(batch_size=32, last_batch="pad"),
        "mapped": lambda: rows().map(doubled).batch(32),
        "changed": lambda: rows(batch_size=32, batch_transform=with_other_kinds),
        "packed": lambda: tfs.TFRecordStream(files, tokens, lanes=2).pack("tokens", 16).batch(4),
        "images": lambda: imagenet(photos, train=True, batch_size=8, size=64, lanes=2),
    }[request.param]


def leaves(value):
    if isinstance(value, tfs.Ragged):
        value = value.values, value.offsets
    elif isinstance(value, dict):
        value = list(value.items())
    if isinstance(value, list | tuple):
        return [leaf for each in value for leaf in leaves(each)]
    return [value]


def tensors(value):
    return [each for each in leaves(value) if isinstance(each, torch.Tensor)]


def plain(value):
    def shown(leaf):
        is_array = isinstance(leaf, torch.Tensor | np.ndarray)
        return (type(leaf), leaf.dtype, leaf.shape, leaf.tolist()) if is_array else leaf

    return list(map(shown, leaves(value)))


def keep_busy():
    """Queues about a second of work, which later copies have to wait behind."""
    square = torch.rand(8192, 8192, device="cuda")
    for _ in range(40):
        square @ square


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("kind", ["StreamLoader", "DataLoader"])
def test_pinning_changes_only_where_the_tensors_are(make_stream, kind, workers):
    def loader(**options):
        if kind == "DataLoader":
            return DataLoader(make_stream(), None, num_workers=workers, **options)
        return tfs.StreamLoader(make_stream(), num_workers=workers, **options)

    pinned, expected = list(loader(pin_memory=True)), list(loader())
    assert expected and plain(pinned) == plain(expected)
    assert all(each.is_pinned() for each in tensors(pinned) if each.numel())


@pytest.mark.parametrize("workers", [0, 2])
def test_pinned_images_stay_channels_last(photos, workers):
    stream = imagenet(photos, train=True, batch_size=8, size=64)
    batch = next(iter(tfs.StreamLoader(stream, num_workers=workers, pin_memory=True)))
    on_gpu = normalize(batch["image"].to("cuda", non_blocking=True))
    assert on_gpu.is_contiguous(memory_format=torch.channels_last)
    torch.testing.assert_close(on_gpu.cpu(), normalize(batch["image"]))


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("pin_memory", [False, True])
def test_no_memory_is_used_again_while_its_copy_is_queued(files, pin_memory, workers):
    stream = tfs.TFRecordStream(
        files, FEATURES, batch_size=32, shuffle=True, stop="never", steps_per_epoch=300
    )
    sent, copies = [], []
    for batch in tfs.StreamLoader(stream, num_workers=workers, pin_memory=pin_memory):
        if not sent:
            keep_busy()
        sent += batch["id"].tolist()
        copies.append([batch[name].to("cuda", non_blocking=True) for name in ("id", "wide")])
    ids, wide = map(torch.cat, zip(*copies, strict=True))
    assert ids.tolist() == sent
    assert (wide == ids[:, None]).all()


@pytest.mark.parametrize("workers", [0, 2])
def test_a_pinning_loader_resumes_after_the_batch_that_arrived_last(make_stream, workers):
    def loader():
        return tfs.StreamLoader(make_stream(), num_workers=workers, pin_memory=True)

    first, second = loader(), loader()
    head = list(itertools.islice(first, 2))
    second.load_state_dict(first.state_dict())
    assert plain([*head, *second]) == plain(list(loader()))


@pytest.mark.parametrize("workers", [0, 2])
def test_abandoned_epochs_keep_no_pinned_memory(files, workers):
    def pinned():
        gc.collect()
        return sum(type(each) is torch.Tensor and each.is_pinned() for each in gc.get_objects())

    before = pinned()
    stream = tfs.TFRecordStream(files, FEATURES, batch_size=8, shuffle=True)
    loader = tfs.StreamLoader(stream, num_workers=workers, pin_memory=True)
    for _ in range(10):
        batch = next(iter(loader))
    assert pinned() == before + len(tensors(batch))


@pytest.mark.parametrize("workers", [0, 2])
def test_a_loaders_device_changes_only_where_the_tensors_are(make_stream, workers):
    found = list(tfs.StreamLoader(make_stream(), num_workers=workers, device="cuda"))
    expected = list(tfs.StreamLoader(make_stream(), num_workers=workers, device="cpu"))
    assert expected and plain(found) == plain(expected)
    assert all(each.is_cuda for each in tensors(found))


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("has_own_stream", [False, True])
def test_a_dropped_batch_is_not_overwritten_while_kernels_are_queued(
    files, has_own_stream, workers
):
    stream = tfs.TFRecordStream(
        files, FEATURES, batch_size=32, shuffle=True, stop="never", steps_per_epoch=300
    )
    sent, copies = [], []
    with torch.cuda.stream(torch.cuda.Stream() if has_own_stream else None):
        for batch in tfs.StreamLoader(stream, num_workers=workers, device="cuda"):
            if not sent:
                keep_busy()
            sent += map(int, batch["name"])
            copies.append([batch[name].clone() for name in ("id", "wide")])
        ids, wide = map(torch.cat, zip(*copies, strict=True))
        assert ids.tolist() == sent
        assert (wide == ids[:, None]).all()


def test_a_loader_with_a_device_never_waits_for_the_loops_kernels(files):
    stream = tfs.TFRecordStream(files, FEATURES, batch_size=8, stop="never")
    batches = iter(tfs.StreamLoader(stream, device="cuda"))
    list(itertools.islice(batches, 8))  # Allocating may wait, so this fills the caches.
    keep_busy()
    list(itertools.islice(batches, 4))
    assert not torch.cuda.current_stream().query()


def test_images_arrive_on_the_gpu_channels_last(photos):
    stream = imagenet(photos, train=True, batch_size=8, size=64)
    batch = next(iter(tfs.StreamLoader(stream, device="cuda")))
    assert batch["image"].is_contiguous(memory_format=torch.channels_last)


def test_workers_fork_while_another_loader_pins(forked, files):
    stream = tfs.TFRecordStream(files, FEATURES, batch_size=8, stop="never")
    training = iter(tfs.StreamLoader(stream, pin_memory=True))
    validation = tfs.StreamLoader(
        tfs.TFRecordStream(files, FEATURES, batch_size=8), num_workers=2, pin_memory=True
    )
    for _ in range(10):
        next(training)["wide"].to("cuda", non_blocking=True)
        assert sorted(n for batch in validation for n in batch["id"].tolist()) == [*range(RECORDS)]


def test_the_way_to_the_gpu_never_waits_for_it(files, photos):
    batch = next(
        iter(tfs.StreamLoader(tfs.TFRecordStream(files, FEATURES).batch(8), pin_memory=True))
    )
    images = next(
        iter(tfs.StreamLoader(imagenet(photos, train=True, batch_size=8), pin_memory=True))
    )

    def send():
        batch["tokens"].to("cuda", non_blocking=True)
        batch["words"].to("cuda", non_blocking=True)
        normalize(images["image"].to("cuda", non_blocking=True))

    send()  # A kernel's first use loads it, which waits.
    keep_busy()
    send()
    assert not torch.cuda.current_stream().query()


@pytest.mark.parametrize(
    "use",
    [
        lambda rows: rows.lengths,
        lambda rows: rows.to_padded(-1),
        lambda rows: rows.truncate(2).to_padded(length=5),
        lambda rows: rows[3],
        lambda rows: rows[2:9],
        lambda rows: rows[::3],
        lambda rows: rows[[4, 1]],
        lambda rows: rows[rows.lengths > 2],
        lambda rows: rows.to(torch.float32),
        lambda rows: rows.to(torch.uint16).to_padded(),
        lambda rows: tfs.Ragged.from_rows(list(rows)),
        lambda rows: tfs.Ragged.from_rows(list(rows)).to_padded(),
        lambda rows: tfs.Ragged(rows, rows.offsets.new_tensor([0, 5, 16])).to_padded(),
    ],
)
def test_a_ragged_works_on_the_gpu_and_stays_there(files, use):
    rows = next(iter(tfs.TFRecordStream(files, FEATURES, batch_size=16)))["tokens"]
    found = use(rows.to("cuda"))
    assert plain(found) == plain(use(rows))
    assert all(each.is_cuda for each in tensors(found))


@pytest.mark.parametrize("options", [{}, {"pin_memory": True}, {"num_workers": 2}])
def test_a_default_device_changes_no_batch(files, options):
    stream = tfs.TFRecordStream(files, FEATURES, batch_size=32, last_batch="pad")
    with torch.device("cuda"):
        found = list(tfs.StreamLoader(stream, **options))
    assert plain(found) == plain(list(stream))
    assert not any(each.is_cuda for each in tensors(found))


@pytest.mark.parametrize("pin_memory", [False, True])
def test_a_last_step_may_move_the_batch(files, pin_memory):
    def moved(batch):
        return {name: batch[name].to("cuda") for name in ("id", "tokens")}

    stream = tfs.TFRecordStream(files, FEATURES, batch_size=32, last_batch="pad")
    loader = tfs.StreamLoader(stream.map(moved, batched=True), pin_memory=pin_memory)
    if pin_memory:
        with pytest.raises(RuntimeError, match="pin"):
            list(loader)
        return
    ids = [batch["id"][batch[tfs.VALID]] for batch in loader]
    assert sorted(torch.cat(ids).tolist()) == list(range(RECORDS))


def test_tensors_on_the_gpu_are_written(tmp_path):
    rows = tfs.Ragged(torch.arange(5.0), torch.tensor([0, 2, 5])).to("cuda")
    embeddings = torch.rand(2, 3, device="cuda", requires_grad=True)
    with tfs.ShardWriter(tmp_path / "out") as writer:
        writer.write_batch({"embedding": embeddings, "rows": rows})
        writer.write({"embedding": embeddings[0], "rows": rows[0]})
    (batch,) = tfs.TFRecordStream(tmp_path, batch_size=3)
    assert batch["embedding"].tolist() == embeddings[[0, 1, 0]].tolist()
    assert [row.tolist() for row in batch["rows"]] == [[0, 1], [2, 3, 4], [0, 1]]


@pytest.mark.filterwarnings("ignore")
def test_lightning_moves_a_batch_with_ragged_rows(files):
    import lightning
    from lightning.pytorch.plugins.environments import LightningEnvironment

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight, self.seen = torch.nn.Parameter(torch.zeros(())), []

        def training_step(self, batch):
            self.seen.append(batch)
            return (self.weight - batch["tokens"].to_padded()).square().mean()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.1)

    def loader():
        stream = tfs.TFRecordStream(files, FEATURES, batch_size=32, shuffle=True)
        return tfs.StreamLoader(stream, pin_memory=True)

    model, alone = Model(), loader()
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    # Looking for a cluster would start MPI where mpi4py is installed, which can end the process.
    options = {"accelerator": "gpu", "devices": 1, "plugins": [LightningEnvironment()]}
    lightning.Trainer(max_epochs=2, **options, **quiet).fit(model, loader())
    assert plain(model.seen) == plain([*alone, *alone])
    assert all(each.is_cuda for each in tensors(model.seen))


@pytest.mark.parametrize("workers", [0, 2])
def test_the_trainer_resumes_on_the_gpu(tmp_path, workers):
    from tests.frameworks.test_huggingface import packed, tokens, trained, write_data

    documents = write_data(tmp_path)
    options = {"use_cpu": False, "num_train_epochs": 1, "dataloader_num_workers": workers}
    whole = trained(tmp_path, packed(tmp_path), save_strategy="steps", save_steps=3, **options)
    assert whole.model.device.type == "cuda"
    assert sorted(tokens(whole.seen)) == sorted(itertools.chain(*documents))
    assert trained(tmp_path, packed(tmp_path), 3, **options).seen == whole.seen[3:]
