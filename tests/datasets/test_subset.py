import os
import pickle
import warnings
from pathlib import Path

import pytest
from torch.utils.data import DataLoader

import tfrecord_stream as tfs
from tests.data import ID, batches, example, flip, frame, ids, mixture, shards, write
from tests.storage.helpers import add_to_manifest, describe_as_tfds, index_text
from tests.storage.servers import WebServer

# It cuts files at either end, skips one, and takes two parts of another.
COUNTS, SUBSET = [20, 0, 15, 10, 30], "[3:25]+[-8:-2]+[47:60]"
CHOSEN = [*range(3, 25), *range(67, 73), *range(47, 60)]
MODES = [("none", False), ("none", True), ("none", "global"), ("gzip", False), ("gzip", True)]


def sliced(files, shuffle=False, **options):
    window = {"shuffle_buffer": 7} if shuffle is True else {}
    return tfs.TFRecordStream(files, ID, subset=SUBSET, shuffle=shuffle, **window, **options)


def as_tfds(folder, counts, padding=0):
    """Shards with a published count and no index."""
    paths = shards(folder, counts, padding=padding)
    names = [f"{folder}/d-train.tfrecord-{n:05}-of-{len(paths):05}" for n in range(len(paths))]
    list(map(os.rename, paths, names))
    describe_as_tfds(folder, train=counts)
    return names


@pytest.fixture
def web(tmp_path):
    server = WebServer(tmp_path)
    yield server
    server.stop()


@pytest.mark.parametrize(("compression", "shuffle"), MODES)
def test_ranks_share_the_slice_in_equal_steps(tmp_path, compression, shuffle):
    files = shards(tmp_path, COUNTS, compression)
    whole = ids(sliced(files, shuffle))
    assert sorted(whole) == sorted(CHOSEN) and (whole == CHOSEN) == (not shuffle)
    streams = [sliced(files, shuffle, batch_size=4, rank=n, world_size=3) for n in range(3)]
    taken = list(map(list, streams))
    assert list(map(len, taken)) == list(map(len, streams)) == [4] * 3
    assert sorted(n for each in taken for n in ids(each)) == sorted(CHOSEN)


@pytest.mark.parametrize(("compression", "shuffle"), MODES)
def test_a_slice_resumes_at_every_step_and_pickles(tmp_path, compression, shuffle):
    files = shards(tmp_path, COUNTS, compression)
    loader = tfs.StreamLoader(sliced(files, shuffle, batch_size=6))
    steps = [(batch["id"].tolist(), loader.state_dict()) for batch in loader]
    for done, (_, state) in enumerate(steps[:-1], 1):
        resumed = tfs.StreamLoader(pickle.loads(pickle.dumps(sliced(files, shuffle, batch_size=6))))
        resumed.load_state_dict(state)
        assert batches(resumed) == [batch for batch, _ in steps[done:]]


@pytest.mark.parametrize("compression", ["none", "gzip"])
def test_workers_share_the_slice(tmp_path, compression):
    stream = sliced(shards(tmp_path, COUNTS, compression), True, batch_size=4)
    assert sorted(ids(DataLoader(stream, batch_size=None, num_workers=2))) == sorted(CHOSEN)


def test_an_endless_stream_cycles_through_the_slice(tmp_path):
    stream = sliced(shards(tmp_path, COUNTS), stop="never", steps_per_epoch=3 * len(CHOSEN))
    assert ids(stream) == 3 * CHOSEN


def test_each_source_is_sliced(tmp_path):
    sources = mixture(tmp_path)
    start, end = (tfs.TFRecordStream(sources, ID, subset=each) for each in ("[:90%]", "[90%:]"))
    assert sorted(ids(end)) == [*range(49, 54), *range(80, 83)]
    assert sorted(ids(start) + ids(end)) == list(range(83))
    with pytest.warns(UserWarning, match=r"\[:1%\] has none of the 29 records .*b-00000"):
        assert ids(tfs.TFRecordStream(sources, ID, subset="[:1%]")) == [0]


def test_random_access_counts_from_the_start_of_the_slice(tmp_path):
    dataset = tfs.IndexedDataset(as_tfds(tmp_path, COUNTS), ID, subset=SUBSET)
    assert (len(dataset), dataset[0]["id"], dataset[-1]["id"]) == (len(CHOSEN), 3, 59)
    assert ids(DataLoader(pickle.loads(pickle.dumps(dataset)), batch_size=8)) == CHOSEN


@pytest.mark.parametrize("other", [None, "[2:9]", "[1:8]", "[1:15]", "[:1shard]"])
def test_a_state_of_another_subset_is_refused(tmp_path, other):
    files = shards(tmp_path, [10, 10])
    for saved, now in [("[1:9]", other), (other, "[1:9]")]:
        state = tfs.StreamLoader(tfs.TFRecordStream(files, ID, subset=saved)).state_dict()
        with pytest.raises(tfs.ConfigError, match="the subset"):
            tfs.StreamLoader(tfs.TFRecordStream(files, ID, subset=now)).load_state_dict(state)


def test_a_slice_of_a_split_equals_that_subset_of_it(tmp_path):
    files, options = as_tfds(tmp_path, COUNTS), {"features": ID, "shuffle": True}
    streams = [
        tfs.tfds(tmp_path, "train[10%:80%]", **options),
        tfs.tfds(tmp_path, "train", subset="[8:60]", **options),
        tfs.tfds(tmp_path, "train[5:]", subset="[3:55]", **options),
        tfs.TFRecordStream(files, subset="[8:-15]", **options),
    ]
    first, *others = [(ids(each), tfs.StreamLoader(each).state_dict()) for each in streams]
    assert others == [first] * 3 and sorted(first[0]) == list(range(8, 60))


def test_a_split_needs_only_the_shards_of_its_slice(tmp_path):
    files = as_tfds(tmp_path, COUNTS)
    list(map(os.remove, files[1:-1]))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        stream = tfs.tfds(tmp_path, "train[:2]+train[-1:]+train[18:20]", features=ID)
        assert ids(stream) == [0, 1, 74, 18, 19]
    assert ids(tfs.tfds(tmp_path, "train[0shard]", features=ID, count=False)) == list(range(20))


@pytest.mark.parametrize(("compression", "shuffle"), MODES)
def test_errors_give_the_records_number_in_its_file(tmp_path, compression, shuffle):
    records = [{"id": b"text" if n in (2, 7) else n} for n in range(10)]
    path = write(tmp_path / "data", records, compression)
    options = {"subset": "[5:9]", "shuffle": shuffle}
    with pytest.raises(tfs.FeatureError) as caught:
        list(tfs.TFRecordStream(path, ID, **options))
    offset = sum(len(frame(example(record))) for record in records[:7])
    assert (caught.value.record, caught.value.offset) == (7, offset)
    stream = tfs.TFRecordStream(path, ID, on_error="skip", **options)
    with pytest.warns(UserWarning, match="record 7"):
        assert (sorted(ids(stream)), stream.skipped) == ([5, 6, 8], 1)


@pytest.mark.parametrize(("damaged", "lost"), [(1, []), (5, [5]), (8, [])])
def test_a_damaged_header_costs_only_its_own_record(tmp_path, damaged, lost):
    (path,) = as_tfds(tmp_path, [10])
    flip(path, damaged * os.path.getsize(path) // 10)
    stream = tfs.tfds(tmp_path, "train[3:7]", features=ID, on_error="skip")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        assert (ids(stream), stream.skipped) == (
            [n for n in range(3, 7) if n not in lost],
            len(lost),
        )


def test_a_shard_that_ends_before_the_slice_does_is_noticed(tmp_path):
    as_tfds(tmp_path, [5])
    describe_as_tfds(tmp_path, train=[10])
    with pytest.raises(tfs.StaleIndexError, match="counts 10 records, but the file holds 5"):
        list(tfs.tfds(tmp_path, "train[2:7]", features=ID))


@pytest.mark.parametrize("shuffle", [False, True])
def test_with_an_index_only_the_slice_is_downloaded(tmp_path, web, shuffle):
    payloads = [example({"id": n, "padding": bytes(20_000)}) for n in range(200)]
    for name in "ab":
        folder = add_to_manifest(write(tmp_path / name, payloads), len(payloads)).parent
        (folder / f"{name}.idx").write_text(index_text(payloads))
    window = {"shuffle_buffer": 2} if shuffle is True else {}
    urls = [f"{web.endpoint}/{name}" for name in "ab"]
    stream = tfs.TFRecordStream(urls, ID, subset="[250:330]", shuffle=shuffle, lanes=1, **window)
    assert sorted(ids(stream)) == list(range(50, 130))
    assert 80 * 20_000 < web.sent < 84 * 20_000
    assert "/a" not in {request.path for request in web.reads()}


def test_without_an_index_reading_stops_where_the_slice_ends(tmp_path, web):
    (path,) = as_tfds(tmp_path, [400], padding=100_000)
    url = f"{web.endpoint}/{Path(path).name}"
    for kind in (tfs.TFRecordStream, tfs.IndexedDataset):
        web.forget()
        assert ids(kind(url, ID, subset="[10:20]")) == list(range(10, 20))
        assert web.sent < os.path.getsize(path) / 2


def test_without_counts_a_slice_is_refused_with_the_remedy(tmp_path, tune):
    files = shards(tmp_path, COUNTS, "gzip")
    tune(cheap_scan_bytes=0)
    for count in ("auto", False):
        with pytest.raises(tfs.ConfigError, match=r"needs record counts.*index.*count=True"):
            sliced(files, count=count)
    assert ids(sliced(files, count=True)) == CHOSEN


@pytest.mark.parametrize(
    ("subset", "cause"),
    [
        ("", "not understood"),
        (":95%", r"not understood.*\[:95%\]"),
        ("[:5]+", "not understood"),
        ("train[:5]", "has a name in it"),
        ("[:11]", "beyond the 10 records .*part-00000"),
        ("[-101%:]", "between -100% and 100%"),
        ("[6:5]", "backwards"),
        ("[1shard:-2shard]", "backwards"),
        ("[5:5]", "none of the 10 records"),
        ("[-1%:]", "none of the 10 records"),
        ("[:0shard]", "none of the 10 records"),
        ("[10%:20shard]", "not understood.*one unit"),
    ],
)
def test_a_slice_that_does_not_fit_is_refused(tmp_path, subset, cause):
    with pytest.raises(tfs.ConfigError, match=cause):
        tfs.TFRecordStream(shards(tmp_path, [5, 5]), subset=subset)


def test_a_share_that_rounds_to_nothing_leaves_out_nothing(tmp_path):
    assert ids(tfs.TFRecordStream(shards(tmp_path, [5, 5]), subset="[:-1%]")) == list(range(10))


def test_a_subset_is_a_string(tmp_path):
    with pytest.raises(TypeError, match=r"subset must be a str.*\[:95%\]"):
        tfs.IndexedDataset(shards(tmp_path, [5]), subset=slice(2))
