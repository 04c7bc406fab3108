"""Weights, ends and changes of a mix."""

import itertools
import warnings
from collections import Counter

import pytest

import tfrecord_stream as tfs
from tests.data import ID, ids, shards
from tests.processes import python
from tests.steps.documents import FEATURES, Job, random_documents, write_documents

FIRST = {"a": 0, "b": 1000, "c": 2000}


@pytest.fixture
def source(tmp_path):
    def make(name, count=90, **options):
        if not (folder := tmp_path / name).exists():
            write_documents(
                folder, [[2] * (count // 2), [2] * (count - count // 2)], first=FIRST[name]
            )
        return tfs.TFRecordStream(folder, FEATURES, **options)

    return make


def names_of(rows):
    return ["abc"[row[0] // 1_000_000] for row in rows]


def test_weights_are_shares_of_tokens_however_long_the_documents(tmp_path):
    weights = {"short": 0.6, "middle": 0.3, "long": 0.1}
    streams = {}
    for name, longest in zip(weights, (8, 40, 400), strict=True):
        paths, _ = random_documents(tmp_path / name, [100, 100], longest)
        streams[name] = tfs.TFRecordStream(paths, FEATURES, shuffle=True, stop="never").pack(
            "tokens", 32
        )
    tokens = Counter()
    for batch in tfs.mix(streams, weights, source_key="source", steps_per_epoch=100).batch(10):
        for index, segments in zip(batch["source"].tolist(), batch["segment_ids"], strict=True):
            tokens[index] += int((segments > 0).sum())
    assert [tokens[n] / tokens.total() for n in range(3)] == pytest.approx(
        [0.6, 0.3, 0.1], abs=0.015
    )


@pytest.mark.parametrize("ranks", [1, 3])
def test_all_gives_every_row_and_first_ends_with_the_shortest(source, ranks):
    def rows(stop, weights):
        def make(**options):
            streams = {"a": source("a"), "b": source("b", 12), "c": source("c")}
            return tfs.mix(streams, weights, stop=stop, last_batch="pad", **options).batch(2)

        found = Job(make, ranks).rows()
        assert len(set(found)) == len(found)
        return Counter(names_of(found))

    assert rows("all", {"a": 1, "b": 5, "c": 0}) == {"a": 90, "b": 12}
    first = rows("first", {"a": 2, "b": 1, "c": 1})
    assert (
        first["b"] == 12 and abs(first["a"] - 24) <= 2 * ranks and abs(first["c"] - 12) <= 2 * ranks
    )


def test_an_endless_stream_can_accompany_a_finite_one(source):
    mixed = tfs.mix(
        {"a": source("a"), "b": source("b", 6, stop="never")}, {"a": 1, "b": 1}, stop="first"
    )
    found = ids(mixed)
    assert [n for n in found if n < 1000] == list(range(90))
    assert len(mixed) == len(found) == pytest.approx(180, abs=2)


def test_mixes_nest_and_each_stream_keeps_its_own_map(source):
    def tagged(name):
        return source(name).map(lambda row: {"id": row["id"], "tag": FIRST[name]})

    inner = tfs.mix({"a": tagged("a"), "b": tagged("b")}, {"a": 1, "b": 1})
    outer = tfs.mix({"ab": inner, "c": tagged("c")}, {"ab": 1, "c": 1}, source_key="from")
    batches = list(outer.batch(16))
    assert sorted(ids(batches)) == [first + n for first in FIRST.values() for n in range(90)]
    for batch in batches:
        assert (batch["tag"] == batch["id"] // 1000 * 1000).all()
        assert (batch["from"] == batch["id"] // 2000).all()


CHANGES = [
    {"a": 1, "b": 1},
    {"a": 1, "b": 7},
    {"a": 1, "b": 1, "c": 2},
    {"c": 1, "a": 1},
    {"b": 3, "c": 1, "a": 1},
]


@pytest.mark.parametrize("has_steps", [False, True])
@pytest.mark.parametrize("stop", ["all", "never"])
@pytest.mark.parametrize("uses_list", [False, True])
def test_each_stream_goes_on_under_other_weights_and_neighbours(source, has_steps, stop, uses_list):
    def maker(weights):
        def make(**ranks):
            options = {"shuffle": True, "shuffle_buffer": 8, "stop": stop}
            streams = {name: source(name, 400, **options) for name in weights}
            if has_steps:
                streams = {n: s.filter(lambda row: row["id"] % 4) for n, s in streams.items()}
            return tfs.mix(streams, weights, last_batch="pad", **ranks).batch(4)

        return make

    state, seen = None, []
    for weights, ranks in zip(CHANGES, [2, 3, 1, 2, 3], strict=True):
        job = Job(maker(weights), ranks, state=state)
        rows = job.rows(24 // ranks)
        shares = {name: 96 * weight / sum(weights.values()) for name, weight in weights.items()}
        assert Counter(names_of(rows)) == pytest.approx(shares, abs=4)
        seen, state = seen + rows, job.states() if uses_list else job.states()[-1]
    if stop == "all":
        seen += Job(maker(CHANGES[-1]), 2, state=state).rows()
        assert len(seen) == 3 * (300 if has_steps else 400)
    assert len(set(seen)) == len(seen)


def test_steps_after_the_mix_finish_their_window_under_new_weights(source, tune):
    tune(window_bytes=4000)

    def maker(weights):
        def make(**ranks):
            mixed = tfs.mix({n: source(n) for n in weights}, weights, last_batch="pad", **ranks)
            return mixed.pack("tokens", 6).batch(2)

        return make

    job = Job(maker({"a": 1, "b": 1}), 2)
    rows, state = job.rows(3), job.states()[0]
    rows += Job(maker({"a": 1, "b": 9, "c": 1}), 3, state=state).rows()
    tokens = list(itertools.chain(*rows))
    assert len(tokens) == len(set(tokens)) == 3 * 180
    with pytest.raises(tfs.ConfigError, match=r"without the stream 'b'.*weight 0"):
        Job(maker({"a": 1}), 1, state=state)


def is_english(row):
    return row["id"] == "en"


@pytest.mark.parametrize("count", ["auto", False])
@pytest.mark.parametrize("lanes", [1, 3])
@pytest.mark.parametrize("is_packed", [False, True])
def test_a_stream_that_gives_nothing_warns(source, count, lanes, is_packed):
    def rows(keeps, weight=1):
        streams = {"a": source("a"), "b": source("b").filter(keeps)}
        mixed = tfs.mix(streams, {"a": 1000, "b": weight}, count=count, lanes=lanes)
        return len(list(tfs.StreamLoader(mixed.pack("tokens", 2) if is_packed else mixed)))

    with pytest.warns(UserWarning, match="'b' gives no row.*filter.*weight 0") as caught:
        assert rows(is_english) == 90
    assert len(caught) == 1
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert rows(is_english, weight=0) == 90
        assert rows(lambda row: row["id"] == 1089) == 91


def test_many_streams_share_one_limit_of_open_files(tmp_path):
    for number in range(30):
        shards(tmp_path / str(number), [2] * 20, first=40 * number)
    source = f"""
        import os, resource, sys, tfrecord_stream as tfs
        resource.setrlimit(resource.RLIMIT_NOFILE, (200, 200))
        names = list(map(str, range(30)))
        os.chdir(sys.argv[1])
        streams = {{name: tfs.TFRecordStream(name, {ID}, shuffle=True) for name in names}}
        print(len({{int(row["id"]) for row in tfs.mix(streams, dict.fromkeys(names, 1))}}))
    """
    assert python(source, tmp_path).stdout == "1200\n"
