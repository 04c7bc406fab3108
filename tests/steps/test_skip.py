"""`loader.skip`, `record_key`, and what a long way back to a position says."""

import logging
import warnings
from functools import partial
from itertools import chain, islice

import numpy as np
import pytest

import tfrecord_stream as tfs
from tests.data import ID, batches, shards, write
from tests.steps.documents import FEATURES, SPAN, Job, all_rows, random_documents


def is_kept(row):
    return row["id"] % 5 > 0


@pytest.fixture
def make(tmp_path):
    shards(tmp_path / "plain", [30, 23])
    shards(tmp_path / "gzip", [30, 3, 20], "gzip")

    def make(kind, workers=0, **options):
        name = "gzip" if options.get("count") is False else "plain"
        rows = tfs.TFRecordStream(tmp_path / name, ID, shuffle=True, shuffle_buffer=8, **options)
        rows = rows.filter(is_kept) if kind == "filtered" else rows
        return tfs.StreamLoader(rows.batch(4), num_workers=workers)

    return make


def through_epochs(loader, count):
    return batches(islice(chain.from_iterable(loader for _ in range(count)), count))


@pytest.mark.parametrize("kind", ["plain", "filtered"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"rank": 1, "world_size": 3},
        {"count": False, "lanes": 3},
        {"count": False, "last_batch": "drop"},
        {"stop": "never"},
        {"stop": "never", "steps_per_epoch": 5},
    ],
    ids=str,
)
def test_skipping_is_like_taking_the_steps(make, kind, options):
    whole = through_epochs(make(kind, **options), 45)
    for count in range(32):
        (loader := make(kind, **options)).skip(count)
        (resumed := make(kind, **options)).load_state_dict(loader.state_dict())
        loader.set_epoch(loader.state_dict()["epoch"])
        assert through_epochs(loader, 8) == through_epochs(resumed, 8) == whole[count:][:8], count


@pytest.mark.parametrize("workers", [0, 2])
def test_it_can_be_called_inside_the_loop(make, workers):
    first, second = (batches(each) for each in [make("filtered", workers)] * 2)
    loader, seen = make("filtered", workers), []
    for epoch in range(2):
        seen.append([])
        for batch in loader:
            seen[epoch].append(batch["id"].tolist())
            if (epoch, len(seen[epoch])) == (0, 1):
                loader.skip(1), loader.skip(2)
            if (epoch, len(seen[epoch])) == (0, 4):
                loader.skip(len(first) - 7 + 2)
    assert seen == [[first[0], *first[4:7]], second[2:]]


@pytest.mark.parametrize("count", [16, 28, 31])
def test_a_loop_that_sets_its_epochs_keeps_a_skip_across_them(make, count):
    whole, loader, seen = through_epochs(make("plain"), 42), make("plain"), []
    loader.skip(count)
    for epoch in range(3):
        loader.set_epoch(epoch)
        seen += batches(loader)
    assert seen == whole[count:]


def test_one_batch_after_a_skip_is_no_look(make):
    whole = through_epochs(make("plain", stop="never"), 9)
    items = iter(loader := make("plain", stop="never"))
    next(items), loader.skip(2), next(items)
    del items
    assert through_epochs(loader, 2) == whole[4:6]


def test_the_later_steps_do_not_run(tmp_path):
    shards(tmp_path, [400])
    mapped = []
    rows = tfs.TFRecordStream(tmp_path, ID, threads=0).filter(is_kept)
    loader = tfs.StreamLoader(rows.map(lambda row: mapped.append(row["id"]) or row).batch(4))
    loader.skip(78)
    assert batches(loader) == [[391, 392, 393, 394], [396, 397, 398, 399]]
    assert len(mapped) == 8
    with pytest.raises(ValueError, match="n must"):
        loader.skip(-1)


@pytest.mark.parametrize("features", [ID, None, ["id"]])
@pytest.mark.parametrize(
    "options",
    [{}, {"shuffle": True}, {"shuffle": "global"}, {"subset": "[5:40]+[-3:]", "shuffle": True}],
    ids=str,
)
@pytest.mark.parametrize("padding", [0, 40_000])
def test_a_records_key_finds_it_in_an_indexed_dataset(
    tmp_path, backend, features, options, padding
):
    shards(tmp_path, [20, 0, 27], first=500, padding=padding)
    dataset = tfs.IndexedDataset(tmp_path, features, subset=options.get("subset"))
    make = partial(tfs.TFRecordStream, tmp_path, features, record_key="number", **options)
    rows = [row for rank in range(2) for row in make(rank=rank, world_size=2, last_batch="drop")]
    assert len({row["number"] for row in rows}) >= len(dataset) - 1
    assert all(type(row["number"]) is np.int64 for row in rows)
    assert all(dataset[row["number"]]["id"] == row["id"] for row in rows)


def test_steps_workers_and_mixes_carry_it(tmp_path):
    shards(tmp_path / "a", [20, 27], "gzip")
    shards(tmp_path / "b", [9, 5], first=1000)
    make = partial(tfs.TFRecordStream, features=ID, shuffle=True, record_key="number")
    streams = {"a": make(tmp_path / "a").filter(is_kept), "b": make(tmp_path / "b")}
    mixed = tfs.mix(streams, {"a": 1, "b": 1}, source_key="source").batch(8)
    found = list(tfs.StreamLoader(mixed, num_workers=2))
    assert sum(len(batch["id"]) for batch in found) == 37 + 14
    assert all((batch["number"] + 1000 * batch["source"]).equal(batch["id"]) for batch in found)


@pytest.mark.parametrize(
    "before", [lambda s: s, lambda s: s.map(dict), lambda s: s.filter(is_kept)]
)
@pytest.mark.parametrize("split", [True, False])
def test_pack_repeats_a_single_number_for_each_value(tmp_path, backend, tune, before, split):
    random_documents(tmp_path, [40, 30])
    tune(window_bytes=1 << 11)
    stream = before(tfs.TFRecordStream(tmp_path, FEATURES, shuffle=True, record_key="number"))
    options = {"split": split, "separator": {"tokens": -7, "id": 0}, "pad": {"number": -1}}
    for row in stream.pack(["number", "tokens", "id"], 32, **options):
        documents = row["tokens"] // SPAN
        for place in np.flatnonzero(row["tokens"] == -7):
            documents[place] = documents[place - 1] if place else row["number"][0]
        is_real = row["segment_ids"] > 0
        assert row["number"].tolist() == np.where(is_real, documents, -1).tolist()
        assert row["id"].tolist() == (documents * is_real).tolist()
    with pytest.raises(tfs.FeatureError, match="needs a sequence, and 'number' is a single value"):
        list(stream.pack(["number", "id"], 8))


@pytest.mark.parametrize("before", [lambda s: s, lambda s: s.map(dict)])
def test_a_key_that_is_added_later_shows_the_records_of_a_saved_order(tmp_path, tune, before):
    random_documents(tmp_path, [400, 300])
    tune(window_bytes=1 << 13)

    def make(names, key=None, **options):
        own = {"shuffle": True, "stop": "never", "record_key": key}
        stream = before(tfs.TFRecordStream(tmp_path, FEATURES, **own, **options))
        return stream.pack(names, 16, separator=-1).batch(2)

    (training := Job(partial(make, "tokens"), 2)).run(20)
    search = Job(partial(make, ["tokens", "number"], "number"), 2, state=training.states())
    for loader in search.loaders:
        loader.skip(50)
    for found, trained in zip(search.run(3), training.run(53), strict=True):
        assert all_rows(found) == all_rows(trained[50:])
        is_token = found[0]["tokens"] > 0
        assert found[0]["number"][is_token].equal(found[0]["tokens"][is_token] // SPAN)


def test_a_key_that_cannot_be_added_is_refused(tmp_path):
    make = partial(tfs.TFRecordStream, write(tmp_path / "a", [{"id": 1}], "gzip"))
    for features, options, message in [
        (ID, {"record_key": "id"}, "one of the stream's features. Choose another name"),
        (None, {"record_key": "id"}, "record 0.*one of its features. Choose another name"),
        ("raw", {"record_key": "n"}, "only bytes"),
        (ID, {"record_key": "n", "count": False}, "needs record counts.*count=True"),
        (ID, {"record_key": True}, "name of a new feature"),
    ]:
        with pytest.raises((tfs.TFRecordError, TypeError), match=message):
            list(make(features, **options))


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("filtered", {}, r"run filter\(is_kept\) again.*lane 1.*take about.*process group"),
        ("plain", {"count": False}, "read the files again.*take about.*tfrecord-stream index"),
    ],
)
def test_a_long_replay_is_announced_and_shows_progress(make, tune, caplog, kind, options, message):
    ranks = partial(make, kind, stop="never", world_size=2, **options)
    list(islice(first := ranks(rank=0), 50))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        (short := ranks(rank=1)).load_state_dict(first.state_dict())
        expected = through_epochs(short, 2)
    tune(long_replay_seconds=0)
    (long := ranks(rank=1)).load_state_dict(first.state_dict())
    with caplog.at_level(logging.WARNING), pytest.warns(UserWarning, match=message) as warned:
        assert through_epochs(long, 2) == expected
    assert len(warned) == 1 and "% of the way to the position" in caplog.text
