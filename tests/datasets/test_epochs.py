"""Which epoch a loop gets, under any loader."""

import functools
import pickle
import time
import warnings
from itertools import chain, islice

import pytest
import torch
from torch.utils.data import ChainDataset, DataLoader, IterableDataset
from torchdata.stateful_dataloader import StatefulDataLoader

import tfrecord_stream as tfs
from tests.data import ID, batches, ids, shards, write

pytestmark = pytest.mark.filterwarnings("ignore:'set_vital' is deprecated")
SPAWNED = {"num_workers": 2, "multiprocessing_context": "spawn", "persistent_workers": True}
STOCK = {
    "no workers": {},
    "workers": {"num_workers": 2},
    "persistent workers": {"num_workers": 3, "persistent_workers": True},
    "deep prefetch": {"num_workers": 2, "prefetch_factor": 5},
}
LOADERS = {
    "the stream itself": lambda stream: stream,
    "StreamLoader": tfs.StreamLoader,
    "StreamLoader, workers": functools.partial(tfs.StreamLoader, num_workers=2),
    "chained": lambda stream: DataLoader(ChainDataset([stream]), None, num_workers=2),
    "torchdata": lambda stream: StatefulDataLoader(stream, None, num_workers=2),
    **{
        f"DataLoader, {name}": functools.partial(DataLoader, batch_size=None, **options)
        for name, options in STOCK.items()
    },
}
every_loader = pytest.mark.parametrize("load", LOADERS.values(), ids=LOADERS)


@pytest.fixture
def stream(tmp_path):
    files, defaults = shards(tmp_path, [70, 50]), {"batch_size": 4, "shuffle": True, "lanes": 2}
    return lambda **options: tfs.TFRecordStream(files, ID, **{**defaults, **options})


def epoch(number, stream):
    stream.set_epoch(number)
    return batches(stream)


def take(loader, count):
    return batches(islice(loader, count))


@every_loader
@pytest.mark.parametrize("steps", [2, 7, None])
def test_each_loop_starts_the_next_epoch(stream, load, steps):
    loader = load(stream())
    found = [take(loader, steps) for _ in range(3)]
    assert found == [epoch(number, stream())[:steps] for number in range(3)]
    assert found[0] != found[1] != found[2]


@every_loader
def test_a_look_leaves_the_epoch_to_the_next_loop(stream, load):
    loader = load(stream())
    for number in range(2):
        assert take(loader, 1) + batches(loader) == (whole := epoch(number, stream()))[:1] + whole


@every_loader
def test_a_loop_of_looks_gets_new_data(stream, load):
    loader = load(stream())
    found = [take(loader, 1) for _ in range(4)]
    assert found == [epoch(number, stream())[:1] for number in (0, 0, 1, 2)]


@every_loader
def test_set_epoch_chooses_one_loop_and_later_ones_count_on(stream, load):
    loader = load(made := stream())
    take(loader, 3)
    made.set_epoch(5)
    take(loader, 1)
    assert [batches(loader), batches(loader)] == [epoch(5, stream()), epoch(6, stream())]
    made.set_epoch(5)
    assert batches(loader) == epoch(5, stream())


@every_loader
def test_an_iterator_that_gave_nothing_does_not_count(stream, load):
    loader = load(stream())
    for _ in range(3):
        iter(loader)
    assert batches(loader) == epoch(0, stream())


@every_loader
@pytest.mark.parametrize("steps", [1, 2, 3])
def test_an_epoch_that_is_shorter_than_the_prefetch_still_counts(stream, load, steps):
    loader = load(stream(stop="never", steps_per_epoch=steps))
    assert [b for _ in range(3) for b in batches(loader)] == take(stream(stop="never"), 3 * steps)


@pytest.mark.parametrize("name", ["StreamLoader", "DataLoader, no workers", "DataLoader, workers"])
def test_a_look_on_one_rank_costs_no_record(stream, name):
    loaders = [LOADERS[name](stream(rank=rank, world_size=2)) for rank in range(2)]
    for _ in range(3):
        next(iter(loaders[0]))
        assert sorted(ids(chain(*loaders))) == list(range(120))


@pytest.mark.parametrize("options", [*STOCK.values(), SPAWNED | {"prefetch_factor": 4}])
def test_a_look_is_one_batch_where_the_dataloader_makes_the_batches(stream, options):
    def loops(*steps):
        loader = DataLoader(stream(batch_size=None), 3, **options)
        return [take(loader, each) for each in steps]

    look, first, second = loops(1, 2, 2)
    assert look == first[:1] and first != second
    assert "multiprocessing_context" in options or [first, second] == loops(2, 2)


def slowly(batch):
    time.sleep(0.05)
    return batch


@pytest.mark.parametrize("persistent", [False, True])
def test_a_short_loop_counts_however_far_the_workers_lag(stream, persistent):
    slow = stream(batch_transform=slowly)
    loader = DataLoader(slow, None, num_workers=2, prefetch_factor=6, persistent_workers=persistent)
    assert [take(loader, 2) for _ in range(3)] == [epoch(n, stream())[:2] for n in range(3)]


@pytest.mark.parametrize("kind", [DataLoader, StatefulDataLoader])
def test_a_short_loop_counts_while_its_iterator_lives_on(stream, kind):
    loader = kind(stream(batch_transform=slowly, threads=0), None, num_workers=2, prefetch_factor=6)
    for number in range(3):
        running = iter(loader)
        assert take(running, 2) == epoch(number, stream())[:2]


def test_a_look_through_another_loader_stays_a_look_beside_a_living_iterator(stream):
    loader, other = (StatefulDataLoader(made, None, num_workers=2) for made in [stream()] * 2)
    take(loader, 9)
    take(other, 1)
    assert batches(loader) == epoch(1, stream())


def start_first_late(worker):
    time.sleep(0 if worker else 0.3)


@pytest.mark.parametrize("persistent", [False, True])
@pytest.mark.parametrize("size", [40, 60])
def test_a_look_is_no_loop_where_a_worker_ends_before_the_first_batch(stream, size, persistent):
    options = {"persistent_workers": persistent, "worker_init_fn": start_first_late}
    loader = DataLoader(stream(batch_size=size), None, num_workers=2, **options)
    iter(loader)
    for number in range(2):
        whole = epoch(number, stream(batch_size=size))
        assert take(loader, 1) + batches(loader) == whole[:1] + whole


class MadeInWorker(IterableDataset):
    def __init__(self, stream):
        self.pickled, self.stream = pickle.dumps(stream), None

    def __iter__(self):
        self.stream = self.stream or pickle.loads(self.pickled)
        return iter(self.stream)


def test_workers_that_each_made_the_stream_agree_after_looks(stream):
    loader = DataLoader(MadeInWorker(stream()), None, num_workers=2, persistent_workers=True)
    for steps in (1, 1, 2):
        take(loader, steps)
        assert sorted(ids(loader)) == list(range(120))


@pytest.mark.parametrize("load", [LOADERS["the stream itself"], tfs.StreamLoader])
def test_a_pickled_copy_starts_the_same_epoch_as_the_original(stream, load):
    loader = load(stream())
    for steps in (0, 1, 3):
        take(loader, steps)
        copy = pickle.loads(pickle.dumps(loader))
        assert [take(copy, 1), take(copy, 2)] == [take(loader, 1), take(loader, 2)]


@pytest.mark.parametrize("done", [7, 29])
@pytest.mark.parametrize("sets_epoch", [False, True])
def test_a_look_keeps_a_loaded_position_and_a_state_counts_it(stream, done, sets_epoch):
    take(saved := tfs.StreamLoader(stream()), done)
    loader, whole = tfs.StreamLoader(stream()), epoch(0, stream())
    loader.load_state_dict(saved.state_dict())
    assert take(loader, 1) == whole[done : done + 1]
    state = loader.state_dict()
    assert (state["epoch"], state["step"]) == divmod(done + 1, len(whole))
    if sets_epoch:
        loader.set_epoch(0)
    assert batches(loader) == whole[done:]


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("options", [{}, {"steps_per_epoch": 9}, {"shuffle": False}])
@pytest.mark.parametrize("on_stream", [False, True])
def test_an_endless_stream_carries_on_in_any_later_epoch(stream, workers, options, on_stream):
    def make():
        return tfs.StreamLoader(stream(stop="never", **options), num_workers=workers)

    loader, found = make(), []
    for number in (0, 1, 2, 7, 8):
        next(iter(loader))
        for _ in range(2):  # As when a framework sets it too.
            (loader.dataset if on_stream else loader).set_epoch(number)
        found += take(loader, 5)
        state = loader.state_dict()
        assert state["epoch"] == number
        if number == 2:
            (loader := make()).load_state_dict(state)
    assert found == take(stream(stop="never", shuffle=options.get("shuffle", True)), 25)


def test_an_endless_stream_carries_on_through_epochs_of_one_batch(stream):
    loader, found = tfs.StreamLoader(stream(stop="never", shuffle=False)), []
    for number in range(5):
        loader.set_epoch(number)
        found += take(loader, 1)
    whole = take(stream(stop="never", shuffle=False), 4)
    assert found == whole[:1] + whole


def test_a_resumed_endless_stream_survives_a_count_of_epochs_that_starts_again(stream):
    saved, loader = (tfs.StreamLoader(stream(stop="never")) for _ in range(2))
    found = []
    for each in (saved, loader):
        for number in range(3):
            each.set_epoch(number)
            found += take(each, 4)
        loader.load_state_dict(saved.state_dict())
    assert found == take(stream(stop="never"), 24)


def test_the_epoch_in_which_an_endless_stream_began_starts_it_again(stream):
    loader = tfs.StreamLoader(stream(stop="never"))
    first = take(loader, 5)
    take(loader, 5)
    loader.set_epoch(0)
    assert take(loader, 5) == first


def test_an_endless_stream_in_file_order_warns_where_a_loop_starts_it_again(stream):
    endless = stream(stop="never", shuffle=False)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        take(endless, 1)
        first = take(endless, 5)
    with pytest.warns(UserWarning, match="same records.*StreamLoader.*steps_per_epoch"):
        assert take(endless, 5) == first
    for advised in (
        tfs.StreamLoader(endless),
        stream(stop="never", shuffle=False, steps_per_epoch=5),
    ):
        assert not set(ids(islice(advised, 5))) & set(ids(islice(advised, 5)))


def by_chance(row, rng):
    return rng.random() < 0.5


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("sets_epoch", [False, True])
def test_len_is_that_of_the_running_loop_or_the_next(stream, workers, sets_epoch):
    filtered = stream(batch_size=None).filter(by_chance).batch(2)
    loader, lengths = DataLoader(filtered, None, num_workers=workers), []
    for number in range(4):
        if sets_epoch:
            filtered.set_epoch(number)
        lengths.append(len(loader))
        during = [len(loader) for _ in loader]
        # Workers end a few batches before the loop does.
        certain = during if sets_epoch or not workers else during[:-8]
        assert (len(during), set(certain)) == (lengths[-1], {lengths[-1]})
    assert len(set(lengths)) > 1


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("done", [5, None])
def test_torchdata_counts_on_from_the_epoch_that_it_loaded(stream, workers, done):
    saved, loader = (StatefulDataLoader(stream(), None, num_workers=workers) for _ in range(2))
    saved.dataset.set_epoch(3)
    take(saved, done)
    loader.load_state_dict(saved.state_dict())
    assert not done or batches(loader) == epoch(3, stream())[done:]
    assert batches(loader) == epoch(4, stream())


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("wrap", [lambda stream: stream, lambda stream: ChainDataset([stream])])
def test_a_dataloader_with_its_defaults_passes_batches_on(tmp_path, workers, wrap):
    path = write(
        tmp_path / "a", [{"id": n, "tags": [n] * n or int, "name": b"x"} for n in range(6)]
    )
    features = {**ID, "tags": tfs.Feature("int", (None,)), "name": "byte"}
    made = wrap(tfs.TFRecordStream(path, features, batch_size=4))
    first, last = DataLoader(made, num_workers=workers)
    assert (first["id"].tolist(), first["name"]) == ([0, 1, 2, 3], [b"x"] * 4)
    assert last["tags"].lengths.tolist() == [4, 5]


@pytest.mark.parametrize("workers", [0, 2])
def test_a_dataloader_that_would_stack_batches_is_refused(stream, workers):
    with pytest.raises(tfs.ConfigError, match=r"batching them again.*Leave out.*batch_size"):
        next(iter(DataLoader(stream(), 2, num_workers=workers)))
    stacked = DataLoader(stream(), 2, collate_fn=stack_ids, num_workers=workers)
    assert next(iter(stacked)).shape == (2, 4)


def stack_ids(items):
    return torch.stack([each["id"] for each in items])


@pytest.mark.parametrize("load", [LOADERS["the stream itself"], LOADERS["StreamLoader, workers"]])
@pytest.mark.parametrize("count", ["auto", False])
def test_an_epoch_without_a_batch_warns_with_the_cause(stream, load, count):
    with pytest.warns(UserWarning, match='Epoch 0 .* without a batch.*121 rows.*"drop"'):
        assert not batches(load(stream(batch_size=121, last_batch="drop", count=count)))
    with pytest.warns(UserWarning, match="without a row.*the steps let rows through"):
        assert not batches(load(stream(batch_size=None, count=count).filter(is_english)))


def is_english(row):
    return row["id"] == "en"


def test_the_empty_rest_of_a_resumed_epoch_does_not_warn(stream):
    saved, loader = (tfs.StreamLoader(stream(count=False, lanes=1)) for _ in range(2))
    take(saved, 30)
    loader.load_state_dict(saved.state_dict())
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert not batches(loader)
