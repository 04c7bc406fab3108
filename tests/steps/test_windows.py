"""Lanes are alike, and windows fit whatever the steps make of them."""

import functools
import sys
from itertools import islice

import numpy as np
import pytest
import torch

import tfrecord_stream as tfs
from tests.data import ID, ids, shards
from tests.processes import python
from tests.steps.documents import through_json
from tests.storage.servers import WebServer

TOKENS = {"tokens": tfs.Feature("int", (None,))}
# The documents in each shard, and their length.
LAYOUTS = {
    "long documents in a quarter": [(400, 10)] * 24 + [(400, 100)] * 8,
    "one shard of books": [(400, 10)] * 31 + [(100, 4000)],
    "few short shards": [(12, 10)] * 24 + [(12, 100)] * 8,
}


def corpus(folder, layout, **options):
    """No token is there twice. Gives the pattern."""
    first = 1
    for number, (count, length) in enumerate(layout):
        with tfs.TFRecordWriter(folder / f"t-{number:03}", **options) as writer:
            tokens = np.arange(first, first := first + count * length)
            writer.write_batch({"tokens": tokens.reshape(count, length)})
    return f"{folder}/t-*"


def repeated(rows, count):
    """The share of the first tokens that are repeats."""
    found, batches = [], iter(rows.batch(1))
    while count > 0:
        tokens = next(batches)["tokens"]
        tokens = tokens.values if isinstance(tokens, tfs.Ragged) else tokens
        found.append(tokens[tokens > 0])
        count -= len(found[-1])
    return 1 - len(torch.cat(found).unique()) / sum(map(len, found))


def is_long(batch):
    return batch["tokens"].lengths > 10


def in_tens(row):
    return [{"tokens": part} for part in row["tokens"].reshape(-1, 10)]


STEPS = {
    "pack": lambda stream: stream.pack("tokens", 128),
    "filter": lambda stream: stream.filter(is_long, batched=True),
    "flat_map": lambda stream: stream.flat_map(in_tens).pack("tokens", 100),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("steps", STEPS)
@pytest.mark.parametrize(("lanes", "shuffle"), [(7, True), (32, True), (32, False)])
def test_no_token_comes_twice_in_the_first_half(tmp_path, layout, steps, lanes, shuffle):
    files, options = corpus(tmp_path, LAYOUTS[layout]), {"stop": "never", "shuffle": shuffle}
    rows = STEPS[steps](tfs.TFRecordStream(files, TOKENS, **options))
    tokens = sum(n * length for n, length in LAYOUTS[layout] if length > 10 or steps != "filter")
    assert repeated(tfs.mix({"only": rows}, {"only": 1}, lanes=lanes), tokens // 2) < 0.01


@pytest.mark.parametrize("count", [True, False])
def test_compressed_shards_are_divided_by_their_bytes_for_pack(tmp_path, count):
    layout = LAYOUTS["long documents in a quarter"]
    files = corpus(tmp_path, layout, compression="gzip")
    stream = tfs.TFRecordStream(files, TOKENS, shuffle=True, stop="never", lanes=32, count=count)
    assert repeated(stream.pack("tokens", 128), sum(map(np.prod, layout)) // 2) < 0.01


@pytest.mark.parametrize("count", [True, False])
@pytest.mark.parametrize("seed", range(3))
def test_neighbouring_compressed_shards_go_to_different_lanes(tmp_path, count, seed):
    files = corpus(tmp_path, [(100, 10)] * 24 + [(100, 11)] * 8, compression="gzip")
    options = {"shuffle": True, "stop": "never", "lanes": 8, "count": count, "seed": seed}
    rows = tfs.TFRecordStream(files, TOKENS, **options).filter(is_long, batched=True)
    assert repeated(rows, 8 * 100 * 11 * 9 // 10) == 0


def test_steps_after_a_mix_do_not_mingle_the_cycles_of_its_heavier_stream(tmp_path):
    files = corpus(tmp_path, [(600, 20)] * 4)
    web = tfs.TFRecordStream(files, TOKENS, shuffle=True, stop="never")
    other = web.map(lambda row: {"tokens": -row["tokens"]})
    mixed = tfs.mix({"web": web, "other": other}, {"web": 4, "other": 1}, lanes=4)
    assert repeated(mixed.pack("tokens", 20), 4 * 600 * 20 // 2) == 0


def test_sorted_shards_mix_as_well_on_many_lanes_as_on_one(tmp_path):
    files = shards(tmp_path, [512] * 64)

    def classes(lanes):
        stream = tfs.TFRecordStream(files, ID, shuffle=True, lanes=lanes)
        batches = stream.filter(lambda batch: batch["id"] >= 0, batched=True).batch(256)
        return np.mean([len((batch["id"] // 256).unique()) for batch in batches])

    assert classes(32) >= classes(1) > 105


def test_all_the_lanes_of_a_remote_pass_download_the_data_about_once(tmp_path):
    with tfs.ShardWriter(tmp_path / "t", max_records=1500) as writer:
        writer.write_batch({"tokens": np.arange(1, 600_001).reshape(-1, 100)})
    server, size = WebServer(tmp_path), sum(path.stat().st_size for path in tmp_path.glob("t-*"))
    try:
        for most in 1.1, 1.01:  # The second stream finds the indexes in the cache.
            stream = tfs.TFRecordStream(f"{server.root}/t@4", TOKENS, shuffle=True).filter(len)
            server.forget()
            assert sum(1 for _ in tfs.mix({"a": stream}, {"a": 1}, lanes=8, count=False)) == 6000
            assert 1 <= server.sent / size < most
    finally:
        server.stop()


MEMORY = """
    import sys, numpy as np, torch, tfrecord_stream as tfs
    from itertools import islice
    from types import SimpleNamespace

    def unwrap(row):
        return vars(row["o"])

    def megabytes(key):
        return next(int(l.split()[1]) for l in open("/proc/self/status") if l.startswith(key)) >> 10

    def records(**more):
        return tfs.TFRecordStream(sys.argv[1], {"id": "int", **more}, shuffle=True, stop="never")

    def wide(row):
        return {"id": row["id"], "x": np.ones(50_000, "f4")}

    def wide_batch(batch):
        return {"x": torch.ones(len(batch["id"]), 50_000)}

    def narrow(batch):
        return {"x": batch["x"][:, :5]}

    def both(stream):
        return tfs.mix({"a": stream, "b": stream}, {"a": 1, "b": 3})

    stream, before = eval(sys.argv[2]), megabytes("VmRSS")
    for _ in islice(stream if "by_length" in sys.argv[2] else stream.batch(32), 150):
        pass
    print(megabytes("VmHWM") - before)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="It reads /proc")
@pytest.mark.parametrize(
    "stream",
    [
        "records().flat_map(lambda row: ({**row, 'k': k} for k in range(1000)))",
        "records().flat_map(lambda row: [wide(row) for _ in range(20)])",
        "records().map(wide).filter(len)",
        "records().map(wide).flat_map(lambda row: [{'x': row['x'][:5]}])",
        "records().map(lambda row: {'x': wide(row)['x'][:500]}).filter(len)",
        "records().flat_map(lambda row: [{'x': x[:9]} for x in wide(row)['x'].reshape(2, -1)])",
        "records().map(lambda row: {'o': SimpleNamespace(**wide(row))}).filter(len).map(unwrap)",
        "records().map(wide).pack('x', 4096)",
        "records().map(wide).unroll('x')",
        "records().map(wide).batch_by_length('x', max_tokens=500_000)",
        "records().map(wide_batch, batched=True).filter(len)",
        "records().map(wide_batch, batched=True).map(narrow, batched=True).filter(len)",
        "records(e=tfs.Feature('float', (50_000,), default=0)).filter(len)",
        "both(records(e=tfs.Feature('float', (50_000,), default=0))).filter(len)",
        "both(records().map(wide)).filter(len)",
        "both(records().map(wide).filter(len)).filter(len)",
    ],
)
def test_memory_is_bounded_by_what_the_steps_give(tmp_path, stream):
    (path,) = shards(tmp_path, [30_000])  # A whole window of these rows would take 6 GB.
    assert int(python(MEMORY, path, stream).stdout) < 640


def texts(path, count=4000):
    with tfs.TFRecordWriter(path) as writer:
        writer.write_batch({"text": ["word " * 440] * count})
    return functools.partial(tfs.TFRecordStream, path, {"text": "byte"}, shuffle=True, stop="never")


@pytest.mark.parametrize(
    "finish",
    [
        lambda rows: rows.pack("tokens", 4096).batch(8),
        lambda rows: rows.pack("tokens", 4096, split=False).batch(8),
        lambda rows: rows.filter(len).batch(8),
        lambda rows: rows.flat_map(lambda row: [row]).batch(8),
        lambda rows: rows.batch_by_length("tokens", max_tokens=4096),
    ],
    ids=["pack", "whole", "filter", "flat_map", "by length"],
)
def test_little_is_tokenised_for_the_first_batch(tmp_path, finish):
    def tokenise(row):
        sizes.append(len(row["text"]))
        return {"tokens": np.zeros(len(row["text"]) // 4, np.int32)}

    sizes, stream = [], texts(tmp_path / "text", 30_000)(threads=0)
    next(iter(finish(stream.map(tokenise, ragged="tokens"))))
    assert sum(sizes) < 20e6


def test_a_stream_of_a_mix_gets_room_by_its_weight(tmp_path, tune):
    def tokenise(name, row):
        calls[name] += 1
        return {"tokens": np.zeros(100, np.int32)}

    tune(window_bytes=32 << 20)
    weights, make = {"heavy": 9, "light": 1}, texts(tmp_path / "text")
    calls = dict.fromkeys(weights, 0)
    streams = {
        name: make().map(functools.partial(tokenise, name), ragged="tokens").pack("tokens", 100)
        for name in weights
    }
    next(iter(tfs.mix(streams, weights, threads=0).batch(20)))
    assert calls["heavy"] > 3 * calls["light"] > 0


@pytest.mark.parametrize("split", [True, False])
def test_padding_does_not_grow_with_the_number_of_streams(tmp_path, tune, split):
    tune(window_bytes=1 << 20)  # A stream's window then holds less than one row.
    files = corpus(tmp_path, [(1500, 37), (1500, 150)])
    rows = tfs.TFRecordStream(files, TOKENS, shuffle=True, stop="never")
    streams = {str(n): rows.pack("tokens", 4096, split=split) for n in range(40)}
    batches = islice(tfs.mix(streams, dict.fromkeys(streams, 1)).batch(40), 80)
    assert torch.cat([batch["segment_ids"] == 0 for batch in batches]).float().mean() < 0.03


@pytest.mark.parametrize("split", [True, False])
@pytest.mark.parametrize("window_bytes", [2000, 50_000])
def test_pack_carries_its_remainder_on_and_loses_nothing(tmp_path, tune, split, window_bytes):
    tune(window_bytes=window_bytes)
    files = corpus(tmp_path, [(200, 7), (90, 30), (3, 0), (4, 64), *[(2, 900)] * split])
    rows = tfs.TFRecordStream(files, TOKENS, shuffle=True).pack("tokens", 64, split=split)
    tokens = np.concatenate([row["tokens"] for row in rows])
    assert sorted(tokens[tokens > 0]) == list(range(1, 4357 + 1800 * split))
    assert (tokens == 0).mean() < 0.1


def test_a_map_between_unroll_and_filter_leaves_the_shuffle_alone(tmp_path, tune):
    tune(window_bytes=1 << 20)
    random = np.random.default_rng(0)
    with tfs.ShardWriter(tmp_path / "t") as writer:
        for n in range(100):
            writer.write({"id": n, "steps/image": [random.bytes(5000) for _ in range(20)]})
    features = {"id": "int", "steps/image": tfs.Feature("byte", (None,))}
    rows = tfs.TFRecordStream(tmp_path, features, shuffle=True).unroll("steps")
    plain, mapped = (next(iter(s.filter(len).batch(256)))["id"] for s in (rows, rows.map(dict)))
    assert mapped.tolist() == plain.tolist()
    assert len(plain.unique()) > 80


def test_streams_over_the_same_files_shuffle_independently_and_by_the_seed(tmp_path):
    stream = tfs.TFRecordStream(shards(tmp_path, [1000] * 4), ID, shuffle=True)
    inner = tfs.mix({"a": stream}, {"a": 1})

    def first(seed):
        streams = {"a": stream, "b": stream, "c": inner, "d": inner}
        mixed = tfs.mix(streams, dict.fromkeys(streams, 1), seed=seed)
        return set(next(iter(mixed.batch(64)))["id"].tolist())

    assert first(1) == first(1)
    assert len(first(1)) > 60
    assert len(first(1) & first(2)) < 8


def test_a_small_stream_does_not_shorten_the_sort_of_its_mix(tmp_path):
    (tmp_path / "few").mkdir()
    files = {"many": corpus(tmp_path, [(4000, 10)]), "few": corpus(tmp_path / "few", [(8, 10)])}
    streams = {
        n: tfs.TFRecordStream(f, TOKENS, shuffle=True, stop="never") for n, f in files.items()
    }
    mixed = tfs.mix(streams, {"many": 9, "few": 1}, lanes=8)
    batches = islice(mixed.batch_by_length("tokens", max_tokens=1000), 50)
    assert np.mean([len(batch["tokens"]) for batch in batches]) > 85


@pytest.mark.parametrize("has_map", [False, True])
def test_a_stream_with_a_map_can_join_a_mix_in_the_middle_of_a_window(tmp_path, has_map):
    def loader(**streams):
        mixed = tfs.mix(streams, dict.fromkeys(streams, 1))
        kept = mixed.filter(lambda batch, rng: rng.random(len(batch["id"])) < 0.5, batched=True)
        return tfs.StreamLoader(kept.batch(10))

    plain = tfs.TFRecordStream(shards(tmp_path, [6000]), ID, shuffle=True, stop="never")
    first = plain.map(dict) if has_map else plain
    whole = ids(islice(loader(a=first), 200))
    before = ids(islice(saved := loader(a=first), 100))
    grown = loader(a=first, b=plain.map(dict).map(dict, parallel=True))
    grown.load_state_dict(through_json(saved.state_dict()))
    assert before + ids(islice(grown, 100)) == whole


def copies(size, row):
    return [{"id": 5 * row["id"] + n, "x": np.zeros(size, np.uint8)} for n in range(5)]


@pytest.mark.parametrize("threads", [0, 2])
def test_a_resume_inside_a_window_goes_on_or_says_that_its_rows_have_changed(
    tmp_path, tune, threads
):
    def loader(size):
        stream = tfs.TFRecordStream(files, ID, shuffle=True, stop="never", threads=threads)
        return tfs.StreamLoader(stream.flat_map(functools.partial(copies, size)).batch(10))

    tune(window_bytes=1 << 20)
    files = shards(tmp_path, [600])
    whole, before = ids(islice(loader(2000), 300)), ids(islice(saved := loader(2000), 130))
    assert sorted(whole) == list(range(3000))
    (same := loader(2000)).load_state_dict(state := through_json(saved.state_dict()))
    assert before + ids(islice(same, 170)) == whole
    (other := loader(20)).load_state_dict(state)
    with pytest.raises(tfs.ConfigError, match="rows of other sizes"):
        next(iter(other))
