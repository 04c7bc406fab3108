"""`StreamLoader(device=)`. "meta" goes the way of a GPU, but has no values, streams or pinning."""

import collections
import dataclasses
import gc
import io
import itertools
import multiprocessing
import pickle
import threading

import numpy as np
import pytest
import torch
from torch.nn.utils.rnn import pack_sequence
from torch.utils._pytree import tree_leaves, tree_map

import tfrecord_stream as tfs
from tests.data import flip, write
from tests.processes import python
from tfrecord_stream._torch import blocks

ROWS = 40
FEATURES = {
    "id": "int",
    "name": "byte",
    "wide": tfs.Feature("float", (3,)),
    "tokens": tfs.Feature("int", (None,)),
    "words": tfs.Feature("byte", (None,)),
}
Pair = collections.namedtuple("Pair", "left right")
devices = pytest.mark.parametrize("device", ["meta", "cpu"])


@dataclasses.dataclass(frozen=True, slots=True)
class Inputs:
    ids: torch.Tensor
    note: str


@pytest.fixture
def path(tmp_path):
    lists = [
        {"tokens": [n] * (n % 7) or int, "words": [b"w"] * (n % 3) or bytes} for n in range(ROWS)
    ]
    rows = ({"id": n, "name": b"%02d" % n, "wide": [0.5] * 3, **lists[n]} for n in range(ROWS))
    return write(tmp_path / "a", rows)


def stream_of(path, **options):
    return tfs.TFRecordStream(path, FEATURES, **{"batch_size": 4, **options})


def names(batches):
    return [int(name) for batch in batches for name in batch["name"]]


def outline(value):
    def of(leaf):
        return (leaf.dtype, leaf.shape) if isinstance(leaf, torch.Tensor) else leaf

    return [of(leaf) for leaf in tree_leaves(value)]


def places(value):
    return {leaf.device.type for leaf in tree_leaves(value) if isinstance(leaf, torch.Tensor)}


@devices
@pytest.mark.parametrize(
    "options", [{}, {"num_workers": 2, "persistent_workers": True}, {"pin_memory": True}]
)
@pytest.mark.filterwarnings("ignore:.*pin_memory")
def test_the_same_batches_arrive_on_the_device_in_each_epoch(path, device, options):
    def stream():
        return stream_of(path, shuffle=True, batch_size=6, last_batch="pad", lanes=2)

    loader = tfs.StreamLoader(stream(), device=device, **options)
    plain = tfs.StreamLoader(stream(), num_workers=loader.num_workers)
    for _ in range(2):
        found, expected = list(loader), list(plain)
        assert len(found) == len(loader) and outline(found) == outline(expected)
        assert places(found) == {device} and found[0]["words"].offsets.device.type == device
    assert loader.stats()["rows"] == plain.stats()["rows"]


def test_a_pickled_loader_with_spawned_workers_keeps_its_device(path):
    loader = tfs.StreamLoader(stream_of(path), device="meta", num_workers=1)
    loader = pickle.loads(pickle.dumps(loader))
    loader.multiprocessing_context = "spawn"
    found = list(loader)
    assert names(found) == list(range(ROWS)) and places(found) == {"meta"}


@devices
def test_single_rows_arrive_as_tensors(path, device):
    def changed(row):
        return {**row, "back": row["wide"][::-1], "big": np.ones(2, ">u2"), "text": np.array(["a"])}

    row = list(tfs.StreamLoader(stream_of(path, batch_size=None).map(changed), device=device))[5]
    shapes = {n: v.shape for n, v in row.items() if isinstance(v, torch.Tensor)}
    assert shapes == {"id": (), "wide": (3,), "tokens": (5,), "back": (3,), "big": (2,)}
    assert places(row) == {device} and row["words"] == [b"w", b"w"] and row["text"][0] == "a"


def test_whatever_a_collate_function_makes_is_moved_and_keeps_its_type(path):
    def collate(batch):
        ids = batch["id"]
        return [
            Pair(ids, ("text", ids)),
            collections.OrderedDict(ids=ids),
            collections.UserDict(ids=ids),
            Inputs(ids, "note"),
            pack_sequence([ids, ids]),
            ids.to_sparse(),
            torch.ones(2, requires_grad=True),
            None,
        ]

    loader = tfs.StreamLoader(stream_of(path), device="meta", collate_fn=collate)
    pair, ordered, mapping, inputs, packed, sparse, weight, nothing = found = next(iter(loader))
    assert list(map(type, found)) == list(map(type, collate({"id": torch.arange(4)})))
    moved = pair.left, pair.right[1], ordered["ids"], mapping["ids"], inputs.ids, packed.data
    assert places([*moved, sparse, weight]) == {"meta"} and packed.batch_sizes.is_cpu
    assert sparse.is_sparse and weight.requires_grad and inputs.note == "note" and nothing is None


def test_functions_stay_on_the_loops_thread_and_the_copy_leaves_it(path):
    calls = collections.defaultdict(set)

    class Watch(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, arguments=(), options=None):
            calls["loop"].add(function.__name__)
            return function(*arguments, **options or {})

    def note(batch):
        calls["map"].add(threading.current_thread())
        return batch

    with Watch():  # It sees only this thread.
        found = list(tfs.StreamLoader(stream_of(path).map(note, batched=True), device="meta"))
    assert places(found) == {"meta"} and calls["map"] == {threading.current_thread()}
    assert "empty" in calls["loop"] and not {"to", "cat", "copy_"} & calls["loop"]


def test_a_batch_is_read_before_the_next_is_made(path):
    reused = {}

    def fill(batch):
        reused["name"] = batch["name"]
        return reused

    loader = tfs.StreamLoader(stream_of(path), device="meta", collate_fn=fill)
    assert names(loader) == list(range(ROWS))


@devices
def test_the_state_leaves_out_the_batch_that_is_on_its_way(path, device):
    def loader():
        return tfs.StreamLoader(stream_of(path, shuffle=True), device=device)

    expected, first = names(loader()), loader()
    for step, _ in enumerate(first, 1):
        (second := loader()).load_state_dict(first.state_dict())
        assert step == 10 or names(second) == expected[4 * step :]


def test_skips_and_endless_loops_lose_no_batch_that_was_on_its_way(path):
    loader = tfs.StreamLoader(stream_of(path, stop="never"), device="meta")
    found = names(itertools.islice(loader, 2))
    batches = iter(loader)
    found += names([next(batches)])
    loader.skip(2)
    assert found + names([next(batches)]) == [*range(12), *range(20, 24)]


@devices
@pytest.mark.parametrize("workers", [0, 1])
def test_an_error_comes_at_its_turn_and_ends_the_workers(path, device, workers):
    flip(path, -6)
    loader, found = tfs.StreamLoader(stream_of(path), device=device, num_workers=workers), []
    before = set(multiprocessing.active_children())
    with pytest.raises(tfs.CorruptRecordError, match="record 39") as caught:
        found.extend(loader)
    assert names(found) == list(range(36)) and loader.state_dict()["step"] == 9
    assert caught.value and set(multiprocessing.active_children()) <= before


def test_a_loop_that_is_left_keeps_no_thread(path):
    gc.collect()
    before = set(threading.enumerate())
    loader = tfs.StreamLoader(stream_of(path), device="meta")
    for _ in range(5):
        next(iter(loader))
    assert set(threading.enumerate()) <= before
    assert len(list(itertools.islice(loader, 10))) == 10
    assert set(threading.enumerate()) <= before


def test_a_device_that_is_not_there_is_refused_before_the_epoch_starts(path):
    loader = tfs.StreamLoader(stream_of(path), device="cuda:99")
    with pytest.raises(tfs.ConfigError, match=r"cuda:99, cannot be used.*device=\"cpu\""):
        iter(loader)
    assert loader.state_dict() == tfs.StreamLoader(stream_of(path)).state_dict()


def test_changing_one_feature_in_place_spoils_no_other_features_gradient(path):
    batch = next(iter(tfs.StreamLoader(stream_of(path), device="meta")))
    table = torch.nn.Embedding(ROWS, 2, device="meta")
    loss = table(batch["id"]).sum()
    batch["tokens"].values += 1
    loss.backward()
    assert table.weight.grad.shape == (ROWS, 2)


def test_a_small_tensor_does_not_hold_on_to_a_large_one(path):
    def enlarged(batch):
        return {"id": batch["id"], "tokens": torch.zeros(4, 1 << 14, dtype=torch.int64)}

    batch = next(iter(tfs.StreamLoader(stream_of(path), device="meta", collate_fn=enlarged)))
    assert batch["id"].untyped_storage().nbytes() == 32


@pytest.mark.parametrize("size", [3, 100])
def test_blocks_keep_values_and_layouts_and_are_aligned(size):
    """The only test of the values that needs no GPU, so it calls the block's function itself."""
    cube = torch.rand(size, 3, 5, size, generator=torch.Generator().manual_seed(0))
    whole = (99 * cube).long()
    dense = [cube, cube.permute(0, 3, 1, 2), cube[1:], cube[0, 0, 0, 1], cube[:0], whole, whole > 9]
    dense += [cube.bfloat16(), whole.to(torch.uint16), whole.to(torch.uint8)[1], (cube * 1j).conj()]
    strided = [cube[:, 1], cube[0, 0, :, 1], whole[:1].expand(2, -1, -1, -1), cube[:, :0].mT]
    copies, owners = blocks.copied(dense + strided, torch.device("cpu"))
    for given, found in zip(dense + strided, copies, strict=True):
        assert (found.dtype, found.shape) == (given.dtype, given.shape)
        assert found.tolist() == given.tolist() and found.data_ptr() % 64 == 0
    assert [each.stride() for each in copies[: len(dense)]] == [each.stride() for each in dense]
    storages = [{each.untyped_storage().data_ptr() for each in own} for own in (copies, owners)]
    assert storages[0] <= storages[1] and (size > 3 or len(owners) == 7)
    torch.save(copies, io.BytesIO())


def test_tree_map_reaches_every_level_of_a_ragged():
    inner = tfs.Ragged.from_rows([[1, 2], [3]])
    batch = {"steps": tfs.Ragged(inner, torch.tensor([0, 2]))}
    moved = tree_map(lambda each: each.to("meta"), batch)["steps"]
    assert moved.offsets.is_meta and moved.values.offsets.is_meta and moved.values.values.is_meta


def test_a_model_that_takes_a_ragged_is_exported():
    class Bag(torch.nn.Module):
        def forward(self, rows):
            return tfs.Ragged(2 * rows.values, rows.offsets)

    rows, file = tfs.Ragged.from_rows([[1, 2], [3]]), io.BytesIO()
    program = torch.export.export(Bag(), (rows,))
    program.example_inputs = None
    torch.export.save(program, file)
    assert torch.export.load(file).module()(rows)[1].tolist() == [6]


@pytest.mark.parametrize(
    "made", ["tfs.Ragged(torch.ones(1), torch.arange(2))", "pickle.loads(bytes.fromhex(argv[1]))"]
)
def test_a_ragged_is_a_node_in_a_program_without_streams(made):
    source = f"""
        import pickle, tfrecord_stream as tfs, torch
        from sys import argv
        print(len(torch.utils._pytree.tree_leaves({made})))
    """
    assert python(source, pickle.dumps(tfs.Ragged.from_rows([[1]])).hex()).stdout.strip() == "2"
