"""Each mistake gets an error with its place and remedy, and no row is lost in silence."""

import itertools
import json

import pytest
import torch

import tfrecord_stream as tfs
from tests.data import flip, ids, write
from tests.steps.documents import FEATURES, Job, all_rows, random_documents, write_documents


@pytest.fixture
def stream(tmp_path):
    paths, _ = write_documents(tmp_path, [[3, 2], [4, 9, 1]])
    return lambda **options: tfs.TFRecordStream(paths, FEATURES, **options)


@pytest.mark.parametrize(
    "mask", [lambda b: (b["id"] > 0)[1:], lambda b: b["id"], lambda b: True, lambda b: None]
)
def test_a_mask_must_have_one_bool_for_each_row(stream, mask):
    with pytest.raises(tfs.ConfigError, match=r"step 1, filter.*part-00000.*not a mask of 5 bools"):
        list(stream().filter(mask, batched=True))


def test_a_verdict_must_be_one_value(stream):
    with pytest.raises(tfs.ConfigError, match=r"record 0.*shape \(3,\).*any\(\)"):
        list(stream().filter(lambda row: row["tokens"] > 0))


@pytest.mark.parametrize("result", [None, {"id": 1}, 5])
def test_flat_map_must_give_rows(stream, result):
    with pytest.raises(tfs.ConfigError, match=r"flat_map.*record 0.*list of rows"):
        list(stream().flat_map(lambda row: result))


def fails_at_three(row):
    return 1 // int(row["id"] - 3)


def fails_while_yielding(row):
    yield {"id": fails_at_three(row)}


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize(
    ("step", "function"), [("filter", fails_at_three), ("flat_map", fails_while_yielding)]
)
def test_a_functions_exception_keeps_its_type_and_names_its_place(stream, workers, step, function):
    with pytest.raises(ZeroDivisionError, match=rf"step 1, {step}.*part-00001, record 1"):
        list(tfs.StreamLoader(getattr(stream(), step)(function), num_workers=workers))


TOO_LONG = {
    "pack": lambda stream: stream.pack("tokens", 8, split=False),
    "batch_by_length": lambda stream: stream.batch_by_length("tokens", max_tokens=8),
}


@pytest.mark.parametrize("step", TOO_LONG)
def test_a_row_that_is_too_long_is_named_or_skipped_with_a_warning(stream, step):
    with pytest.raises(tfs.FeatureError, match=rf"9 values.*{step}") as caught:
        list(TOO_LONG[step](stream()))
    assert (caught.value.path[-10:], caught.value.record) == ("part-00001", 1)
    skipping = TOO_LONG[step](stream(on_error="skip"))
    with pytest.warns(UserWarning, match="Skipped.*record 1"):
        assert sum(map(len, all_rows(skipping))) == 10
    assert skipping.skipped == 1


def test_packed_features_must_be_equally_long(tmp_path):
    path = write(tmp_path / "a", [{"x": [1], "y": [1]}, {"x": [1, 2], "y": [1]}])
    both = tfs.TFRecordStream(path, dict.fromkeys("xy", tfs.Feature("int", (None,))))
    with pytest.raises(tfs.FeatureError, match=r"record 1.*'x' has 2 values and 'y' has 1"):
        list(both.pack(["x", "y"], 4))


@pytest.mark.parametrize(
    ("name", "message"), [("token", "the keys 'id', 'tokens'"), ("id", "single")]
)
def test_the_feature_must_be_a_sequence(stream, name, message):
    for made in stream().pack(name, 4), stream().batch_by_length(name, max_tokens=9):
        with pytest.raises(tfs.FeatureError, match=message):
            list(made)


def test_only_map_may_follow_batching(stream):
    batched = (
        stream(batch_size=2),
        stream().batch(2),
        stream().batch_by_length("tokens", max_tokens=9),
    )
    steps = [
        ("filter", len),
        ("flat_map", list),
        ("pack", "tokens", 4),
        ("unroll", "tokens"),
        ("batch", 2),
    ]
    for each, (step, *arguments) in itertools.product(batched, steps):
        with pytest.raises(tfs.ConfigError, match=rf"{step}.* comes after batching"):
            getattr(each, step)(*arguments)


def test_mixed_streams_must_agree_at_once_or_when_their_rows_show_it(stream, tmp_path):
    def mixed(other):
        return tfs.mix({"a": stream(), "b": other}, {"a": 1, "b": 1})

    narrow = {**FEATURES, "id": tfs.Feature("int", dtype="int32")}
    with pytest.raises(tfs.ConfigError, match="dtype of 'id' is int64 in 'a' and int32 in 'b'"):
        mixed(tfs.TFRecordStream(tmp_path, narrow))
    with pytest.raises(tfs.ConfigError, match="only 'a' has 'tokens'"):
        mixed(tfs.TFRecordStream(tmp_path, {"id": "int"}))
    for size in (None, 1, 4):
        late = mixed(stream().map(lambda row: {"id": row["id"], "words": row["tokens"][:1]}))
        with pytest.raises(tfs.ConfigError, match="only 'b' has 'words'"):
            list(late.batch(size) if size else late)
    with pytest.raises(tfs.ConfigError, match=r"'tokens' is (dense|ragged) in"):
        list(
            mixed(stream().map(lambda r: {**r, "tokens": r["tokens"][:1]}, dense="tokens")).batch(4)
        )


def test_a_mix_refuses_what_it_cannot_honour(stream):
    for streams, weights, options, message in [
        ({"a": stream(batch_size=2)}, {"a": 1}, {}, "makes batches"),
        ({"a": stream(last_batch="drop")}, {"a": 1}, {}, "Pass it to tfs.mix"),
        ({"a": stream()}, {"b": 1}, {}, "names"),
        ({"a": stream()}, {"a": -1}, {}, "0 or more"),
        ({"a": stream()}, {"a": 0}, {}, "above 0"),
        ({"a": stream()}, {"a": 1}, {"stop": "never"}, "to its streams"),
        ({"a": stream()}, {"a": 1}, {"shuffle": True}, "does not take shuffle"),
        ([stream()], [1], {}, "dict of names"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            tfs.mix(streams, weights, **options)


@pytest.mark.parametrize("change", [-1, 1])
@pytest.mark.parametrize("ranks", [1, 2])
def test_a_function_that_gives_other_counts_than_in_the_dry_run_raises(tmp_path, change, ranks):
    paths, limit = random_documents(tmp_path, [40, 40])[0], [50]

    def make(**options):
        source = tfs.TFRecordStream(paths, FEATURES, shuffle=True, shuffle_buffer=8, **options)
        return source.filter(lambda row: row["id"] < limit[0]).batch(2)

    job = Job(make, ranks)
    assert [len(loader) for loader in job.loaders] == [-(-25 // ranks)] * ranks
    limit[0] += change
    with pytest.raises(tfs.ConfigError, match=r"filter.*rows would be lost or repeated.*rng"):
        job.run()


def test_a_function_that_has_changed_since_the_state_raises(tmp_path):
    paths, _ = random_documents(tmp_path, [80])

    def make(modulus):
        source = tfs.TFRecordStream(paths, FEATURES, shuffle=True, stop="never")
        return tfs.StreamLoader(source.filter(lambda row: row["id"] % modulus))

    saved, changed = make(2), make(5)
    next(iter(saved))
    changed.load_state_dict(saved.state_dict())
    with pytest.raises(tfs.ConfigError, match="lost or repeated"):
        next(iter(changed))


@pytest.mark.usefixtures("forked")
@pytest.mark.parametrize("options", [{}, {"shuffle": True, "lanes": 3}, {"count": False}])
@pytest.mark.parametrize("workers", [0, 2])
def test_an_endless_stream_that_gives_nothing_raises(stream, options, workers):
    barren = stream(stop="never", **options).filter(lambda row: False).batch(2)
    with pytest.raises(tfs.ConfigError, match="nothing to give"):
        next(iter(tfs.StreamLoader(barren, num_workers=workers)))


def test_an_endless_mix_names_the_stream_that_gives_nothing(stream):
    streams = {"good": stream(stop="never"), "bad": stream(stop="never").flat_map(lambda row: [])}
    with pytest.raises(tfs.ConfigError, match=r"'bad'.*nothing to give"):
        list(itertools.islice(tfs.mix(streams, {"good": 1, "bad": 1}), 9))
    with pytest.raises(tfs.ConfigError, match="nothing to give"):
        next(iter(tfs.mix({"a": stream(stop="never")}, {"a": 1}).filter(lambda row: False)))


def test_one_rare_row_is_enough_for_an_endless_stream(tmp_path):
    paths, _ = random_documents(tmp_path, [50, 50])
    source = tfs.TFRecordStream(paths, FEATURES, shuffle=True, shuffle_buffer=4, stop="never")
    assert ids(itertools.islice(source.filter(lambda row: row["id"] == 7), 5)) == [7] * 5


def test_damage_is_raised_or_skipped_once_with_equal_steps(tmp_path):
    paths, _ = write_documents(tmp_path, [[3] * 9, [3] * 8])
    flip(paths[1], -6)

    def make(**options):
        source = tfs.TFRecordStream(paths, FEATURES, last_batch="pad", **options)
        return source.filter(
            lambda batch: torch.ones(len(batch["id"]), dtype=bool), batched=True
        ).batch(3)

    with pytest.raises(tfs.CorruptRecordError, match="part-00001, record 7"):
        list(make())
    job = Job(lambda **ranks: make(on_error="skip", **ranks), 2)
    with pytest.warns(UserWarning, match="Skipped.*record 7"):
        assert sorted(row[0] // 1000 for row in job.rows()) == list(range(16))
    assert sum(loader.dataset.skipped for loader in job.loaders) == 1


def test_a_state_of_other_steps_is_refused(stream):
    def state(made):
        loader = tfs.StreamLoader(made)
        next(iter(loader))
        return loader.state_dict()

    packed = state(stream().pack("tokens", 4))
    for other, message in [
        (stream().pack("tokens", 5), "length=4.*length=5"),
        (stream().filter(len).pack("tokens", 4), "steps that decide"),
        (stream(seed=1).pack("tokens", 4), "seed"),
        (stream(), "saved stream has steps .* this one has none"),
        (tfs.mix({"a": stream().pack("tokens", 4)}, {"a": 1}), "the source"),
    ]:
        with pytest.raises(tfs.ConfigError, match=message):
            tfs.StreamLoader(other).load_state_dict(packed)
    loader = tfs.StreamLoader(stream().pack("tokens", 4))
    for given, message in [
        (state(stream()), "saved stream has no steps .* this one has some"),
        ([packed, loader.state_dict()], "differ in"),
        ({**packed, "run": packed["run"][:-1]}, "damaged"),
        ({**packed, "run": json.dumps({**json.loads(packed["run"]), "used": []})}, "damaged"),
    ]:
        with pytest.raises(tfs.ConfigError, match=message):
            loader.load_state_dict(given)
