"""Episodes become steps, as a plain NumPy reference makes them."""

import itertools
import pickle
import random
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import tfrecord_stream as tfs
from tests.data import example, flip, write
from tests.steps.documents import Job
from tests.vision.images import jpeg
from tfrecord_stream._storage.io import local
from tfrecord_stream._storage.io.open_files import OpenFiles
from tfrecord_stream.vision import ImageDecoder

FEATURES = {
    "id": "int",
    "name": "byte",
    "steps/number": tfs.Feature("int", (None,)),
    "steps/action": tfs.Feature("float", (None, 2)),
    "steps/observation/image": tfs.Feature("byte", (None,)),
    "steps/observation/state": tfs.Feature("int", (None, 3), dtype="int32"),
}
OFFSETS = {"steps/observation": [-1, 0], "steps/action": range(4), "steps/observation/state": [9]}
LENGTHS = [3, 0, 1, 12, 0, 5]


def episode(number, length, frame_bytes=2000):
    steps = number * 1000 + np.arange(length)
    return {
        "id": np.int64(number),
        "name": b"episode %d" % number,
        "steps/number": steps,
        "steps/action": np.stack([steps, -steps], axis=1).astype(np.float32),
        "steps/observation/image": [
            b"same start" * 9 + random.Random(int(n)).randbytes(frame_bytes) for n in steps
        ],
        "steps/observation/state": (steps[:, None] + [1, 2, 3]).astype(np.int32),
    }


def stored(record):
    kinds = {
        name: {"int": int, "float": float, "byte": bytes}[getattr(f, "type", f)]
        for name, f in FEATURES.items()
    }
    flat = {name: v.ravel().tolist() if hasattr(v, "ravel") else v for name, v in record.items()}
    return {name: values or kinds[name] for name, values in flat.items()}


def episodes(folder, lengths=LENGTHS, compression="none", files=2, **options):
    made = [episode(number, length, **options) for number, length in enumerate(lengths)]
    cuts = np.array_split(np.arange(len(made)), files)
    paths = [
        write(folder / f"{n}", [stored(made[i]) for i in cut], compression)
        for n, cut in enumerate(cuts)
    ]
    return paths, made


def reference(made, offsets):
    for each in made:
        length = len(each["steps/number"])
        for step in range(length):
            row = {"id": each["id"], "name": each["name"]}
            for name in [name for name in each if name.startswith("steps/")]:
                key = max((key for key in offsets if name.startswith(key)), key=len, default=None)
                if key is None:
                    row[name] = each[name][step]
                else:
                    wanted = step + np.array(offsets[key])
                    row[name] = [each[name][n] for n in np.clip(wanted, 0, length - 1)]
                    row[f"{key}_valid"] = (wanted >= 0) & (wanted < length)
            yield plain(row)


def plain(value):
    if isinstance(value, dict):
        return {name: plain(each) for name, each in value.items()}
    if isinstance(value, list | tfs.Ragged):
        return list(map(plain, value))
    return value.tolist() if hasattr(value, "tolist") else value


def rows_of(batches):
    return [
        dict(zip(b, row, strict=True))
        for b in map(plain, batches)
        for row in zip(*b.values(), strict=True)
    ]


def as_new_arrays(record):
    return {name: np.array(v) if isinstance(v, np.ndarray) else v for name, v in record.items()}


BEFORE = {
    "nothing": lambda stream: stream,
    "map": lambda stream: stream.map(as_new_arrays),
    "batched map": lambda stream: stream.map(dict, batched=True),
    "filter": lambda stream: stream.filter(len),
}


@pytest.mark.parametrize("before", BEFORE)
@pytest.mark.parametrize("offsets", [{}, OFFSETS], ids=["single", "windows"])
@pytest.mark.parametrize("compression", ["none", "gzip"])
def test_rows_and_masks_equal_the_reference(tmp_path, backend, before, offsets, compression):
    paths, made = episodes(tmp_path, compression=compression)
    stream = BEFORE[before](tfs.TFRecordStream(paths, FEATURES)).unroll("steps", offsets)
    expected = list(reference(made, offsets))
    assert plain(list(stream)) == rows_of(stream.batch(4)) == expected
    assert rows_of(stream.filter(len).map(dict).batch(4)) == expected
    assert len(stream) == sum(LENGTHS)


NEAR = {"steps/observation": [-1, 0], "steps/action": range(3)}


def is_whole(row):
    return all(all(mask) for name, mask in row.items() if name.endswith("_valid"))


@pytest.mark.parametrize("before", BEFORE)
@pytest.mark.parametrize(
    "offsets", [{}, NEAR, OFFSETS, {"steps/action": [2]}, {"steps/action": [-4, -2]}]
)
def test_dropping_edges_leaves_the_rows_whose_masks_are_all_true(tmp_path, before, offsets):
    paths, made = episodes(tmp_path)
    source = BEFORE[before](tfs.TFRecordStream(paths, FEATURES))
    stream = source.unroll("steps", offsets, edges="drop")
    expected = list(filter(is_whole, reference(made, offsets)))
    assert len(stream) == len(expected) > 0
    assert plain(list(stream)) == rows_of(stream.batch(4)) == expected
    assert plain(list(pickle.loads(pickle.dumps(stream)))) == expected


@pytest.mark.parametrize("offsets", [[12], [-6, 6], [1 - 2**62, 2**62 - 1]])
def test_episodes_that_are_too_short_give_no_row(tmp_path, offsets):
    source = tfs.TFRecordStream(episodes(tmp_path)[0], FEATURES, shuffle=True)
    stream = source.unroll("steps", {"steps/action": offsets}, edges="drop")
    with pytest.warns(UserWarning):
        assert len(stream) == 0 and not list(stream)


def test_a_row_keeps_its_step_number_when_edges_are_dropped(tmp_path):
    def fail(row):
        raise KeyError(int(row["steps/number"]))

    source = tfs.TFRecordStream(episodes(tmp_path, [2, 9], files=1)[0], FEATURES)
    with pytest.raises(KeyError, match="1003") as raised:
        list(source.unroll("steps", {"steps/action": [-3]}, edges="drop").map(fail))
    told = str([raised.value.args, getattr(raised.value, "__notes__", "")])
    assert "record 1 at" in told and "step 3." in told


def test_a_filter_draws_the_same_for_a_row_whatever_the_edges(tmp_path):
    def kept(edges):
        source = tfs.TFRecordStream(paths, FEATURES, shuffle=True)
        rows = source.unroll("steps", NEAR, edges=edges).filter(lambda _, rng: rng.random() < 0.5)
        return {int(row["steps/number"]) for row in rows if is_whole(row)}

    paths, _ = episodes(tmp_path, [20] * 6)
    assert kept("drop") == kept("repeat") and 30 < len(kept("drop")) < 70


def test_streams_with_different_edges_can_be_mixed(tmp_path):
    source = tfs.TFRecordStream(episodes(tmp_path)[0], FEATURES)
    streams = {edges: source.unroll("steps", NEAR, edges=edges) for edges in ("repeat", "drop")}
    rows = rows_of(tfs.mix(streams, {"repeat": 1, "drop": 1}, source_key="from").batch(4))
    assert {(row["from"], is_whole(row)) for row in rows} == {(0, False), (0, True), (1, True)}


def test_a_state_with_dropped_edges_resumes_while_the_same_rows_are_dropped(tmp_path):
    paths, _ = episodes(tmp_path, [0, 2, 9, 14] * 10, files=4)

    def job(offsets, edges, ranks=2, state=None):
        def make(**own):
            options = {"shuffle": True, "shuffle_buffer": 3, "last_batch": "pad", **own}
            source = tfs.TFRecordStream(paths, FEATURES, **options)
            return source.unroll("steps", offsets, edges=edges).batch(3)

        return Job(make, ranks, state=state)

    def run(job, steps=None):
        return numbers(itertools.chain(*job.run(steps)))

    first = job(NEAR, "drop")
    seen, state = run(first, 20), first.states()[0]
    rest = run(job({"steps/action": [2, -1]}, "drop", 3, state))
    assert sorted(seen + rest) == sorted(run(job(NEAR, "drop")))
    for offsets, edges in (NEAR, "repeat"), ({"steps/action": [-1, 3]}, "drop"):
        with pytest.raises(tfs.ConfigError, match=r"drop=\(1, 2\)"):
            run(job(offsets, edges, 2, state))


def test_unknown_edges_are_refused_at_once(tmp_path):
    with pytest.raises(ValueError, match=r"edges.*repeat.*drop"):
        tfs.TFRecordStream(episodes(tmp_path)[0], FEATURES).unroll("steps", edges="pad")


def test_windows_are_dense_and_keep_their_types(tmp_path):
    stream = tfs.TFRecordStream(episodes(tmp_path)[0], FEATURES).unroll("steps", OFFSETS)
    for batches in (
        stream.batch(5),
        stream.map(dict).batch(5),
        torch.utils.data.DataLoader(stream, 5),
    ):
        batch = next(iter(batches))
        found = {n: (tuple(v.shape), v.dtype) for n, v in batch.items() if torch.is_tensor(v)}
        assert found == {
            "id": ((5,), torch.int64),
            "steps/number": ((5,), torch.int64),
            "steps/action": ((5, 4, 2), torch.float32),
            "steps/action_valid": ((5, 4), torch.bool),
            "steps/observation_valid": ((5, 2), torch.bool),
            "steps/observation/state": ((5, 1, 3), torch.int32),
            "steps/observation/state_valid": ((5, 1), torch.bool),
        }


@pytest.mark.parametrize("before", BEFORE)
def test_a_sequence_example_may_have_steps_of_different_lengths(tmp_path, before):
    words = [[[1], [2, 3], [4]], [], [[5, 6]]]
    records = [example({"id": n}, {"words": w, "x": [0.5] * len(w)}) for n, w in enumerate(words)]
    features = {
        "id": "int",
        "words": tfs.Feature("int", (None,), sequence=True),
        "x": tfs.Feature("float", sequence=True),
    }
    source = BEFORE[before](tfs.TFRecordStream(write(tmp_path / "a", records), features))
    (batch,) = source.unroll(["words", "x"]).batch(9)
    assert plain(batch) == {"id": [0, 0, 0, 2], "words": [[1], [2, 3], [4], [5, 6]], "x": [0.5] * 4}
    pairs = source.unroll(["words", "x"], {"words": [0, 1]})
    expected = [[[1], [2, 3]], [[2, 3], [4]], [[4], [4]], [[5, 6], [5, 6]]]
    assert (
        [plain(row["words"]) for row in pairs]
        == plain(next(iter(pairs.batch(9)))["words"])
        == expected
    )


def test_a_map_may_nest_features_reorder_frames_and_make_its_own(tmp_path):
    def reshaped(record):
        frames = record["steps/observation/image"]
        steps = {"back": frames[::-1], "new": [frame[::-1] for frame in frames]}
        return {
            "task": {"name": "text"},
            "steps": {**steps, "wide": np.ones((len(frames), record["id"] + 1))},
        }

    paths, made = episodes(tmp_path)
    rows = list(tfs.TFRecordStream(paths, FEATURES).map(reshaped).unroll("steps"))
    frames = [each["steps/observation/image"] for each in made]
    assert [row["steps"]["back"] for row in rows] == [f for own in frames for f in own[::-1]]
    assert [row["steps"]["new"] for row in rows] == [f[::-1] for own in frames for f in own]
    assert [len(row["steps"]["wide"]) for row in rows] == np.repeat(
        np.arange(6) + 1, LENGTHS
    ).tolist()
    assert rows[0]["task"] == {"name": "text"}


def test_a_real_rlds_dataset_gives_its_steps(corpus):
    source = tfs.tfds(corpus / "octo-models__octo", "train")
    whole = list(source)
    steps = source.unroll("steps", {"steps/observation": [-1, 0], "steps/action": range(3)})
    (batch,) = steps.map(ImageDecoder("steps/observation/image_0", train=False, size=32)).batch(250)
    assert batch["steps/observation/image_0"].shape == (250, 2, 3, 32, 32)
    actions = np.concatenate([each["steps/action"] for each in whole])
    assert np.array_equal(batch["steps/action"][:, 0], actions)
    assert torch.equal(batch["steps/observation_valid"][:, 0], ~batch["steps/is_first"])


def numbers(items):
    return [n for item in items for n in item["steps/number"][item[tfs.VALID]].tolist()]


@pytest.mark.usefixtures("forked")
@pytest.mark.parametrize("shuffle", [False, True, "global"])
@pytest.mark.parametrize("seed", range(4))
def test_each_step_comes_once_across_resumes_on_other_ranks(tmp_path, tune, shuffle, seed):
    rng = random.Random(seed)
    tune(window_bytes=rng.choice([20_000, 1 << 20]))
    compression = rng.choice(["none", "gzip"]) if shuffle != "global" else "none"
    paths, made = episodes(tmp_path, [rng.choice([0, 1, 9, 14]) for _ in range(40)], compression, 5)

    def make(**ranks):
        source = tfs.TFRecordStream(paths, FEATURES, shuffle=shuffle, last_batch="pad", **ranks)
        return source.filter(lambda each: each["id"] % 10).unroll("steps", OFFSETS).batch(3)

    def run(job, steps=None):
        return list(map(numbers, zip(*job.run(steps), strict=True)))

    workers = 2 * (seed == 0)
    whole, seen = list(itertools.chain(*run(Job(make, 3, workers)))), []
    job = Job(make, 3, workers)
    assert sorted(whole) == [n for each in made if each["id"] % 10 for n in each["steps/number"]]
    for ranks, uses_list in (2, False), (4, True):
        seen += run(job, 4)
        job = Job(make, ranks, state=job.states() if uses_list else job.states()[-1])
    for step in seen + run(job):  # Which rank gets which of a step's rows may differ.
        assert sorted(step) == sorted(whole[: len(step)])
        whole = whole[len(step) :]
    assert not whole


def test_a_pickled_iterator_reads_its_frames_anew(tmp_path):
    stream = tfs.TFRecordStream(episodes(tmp_path)[0], FEATURES, shuffle=True).unroll(
        "steps", OFFSETS
    )
    head = list(itertools.islice(iterator := iter(stream), 7))
    stream.set_epoch(0)
    assert plain(head + list(pickle.loads(pickle.dumps(iterator)))) == plain(list(stream))


def test_mixed_datasets_are_weighted_by_steps_and_have_their_own_keys(tmp_path):
    def dataset(name, length):
        path = write(tmp_path / name, [{name: list(range(length))}] * 4)
        source = tfs.TFRecordStream(path, {name: tfs.Feature("int", (None,))}, stop="never")
        return source.unroll(name).map(lambda step: {"value": step[name]})

    mixed = tfs.mix(
        {"a": dataset("a", 2), "b": dataset("b", 50)}, {"a": 3, "b": 1}, source_key="from"
    )
    assert abs(int(next(iter(mixed.batch(400)))["from"].sum()) - 100) <= 1


@pytest.mark.parametrize("options", [{"shuffle_buffer": 60}, {}])
def test_a_window_mixes_many_episodes_and_holds_none_of_their_frames(tmp_path, tune, options):
    tune(window_bytes=2 << 20)
    paths, _ = episodes(tmp_path, [20] * 60, files=3, frame_bytes=20_000)  # 24 MB.
    source = tfs.TFRecordStream(paths, FEATURES, shuffle=True, threads=0, **options)
    batches = iter(source.unroll("steps", OFFSETS).batch(30))
    tracemalloc.start()
    try:
        batch = next(batches)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert len(set(batch["id"].tolist())) > 18 and peak < 5 << 20


def test_a_batch_from_several_lanes_does_not_copy_their_windows(tmp_path, tune):
    tune(task_records=8)
    with tfs.TFRecordWriter(tmp_path / "a") as writer:
        writer.write_batch({"x": np.ones((40, 200 * 64), np.float32)})  # 2 MB.
    features = {"x": tfs.Feature("float", (None, 64))}
    source = tfs.TFRecordStream(tmp_path / "a", features, shuffle=True, lanes=4, threads=0)
    batches = iter(source.unroll("x").batch(2))
    list(itertools.islice(batches, 8))
    tracemalloc.start()
    try:
        list(itertools.islice(batches, 16))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 200_000


PICKS = {
    "reversed": lambda frames: frames[::-1],
    "random": lambda frames: random.Random(0).choices(frames, k=len(frames)),
    "last": lambda frames: frames[-1:] * len(frames),
    "subsampled": lambda frames: [frames[n - n % 5] for n in range(len(frames))],
    "some made": lambda frames: [f if n % 50 else f[::-1] for n, f in enumerate(frames)],
    "all made": lambda frames: [frame[::-1] for frame in frames],
}


def with_goals(tmp_path, pick, sequence=False, count=1):
    frames = episode(0, 200, 10_000)["steps/observation/image"]
    record = example({}, {"image": frames}) if sequence else {"image": frames}
    feature = tfs.Feature("byte", sequence=True) if sequence else tfs.Feature("byte", (None,))
    path = write(tmp_path / "a", [record] * count)
    source = tfs.TFRecordStream(path, {"image": feature}, threads=0, shuffle=count > 1)
    goals = source.map(lambda each: {**each, "goal": pick(each["image"])})
    return goals.unroll(["image", "goal"]), frames


@pytest.mark.parametrize("pick", PICKS)
def test_picking_goal_frames_does_not_search_the_episode_for_each(tmp_path, monkeypatch, pick):
    searched, read = [], OpenFiles.read

    class Searched(bytes):
        def find(self, wanted, start=0):
            found = super().find(wanted, start)
            searched.append((found if found >= 0 else len(self)) - start)
            return found

    monkeypatch.setattr(OpenFiles, "read", lambda *args, **kw: Searched(read(*args, **kw)))
    rows, frames = with_goals(tmp_path, PICKS[pick])
    assert [row["goal"] for row in rows] == PICKS[pick](frames)
    assert sum(searched) < 3 * sum(map(len, frames))


@pytest.mark.parametrize("sequence", [False, True])
@pytest.mark.parametrize("pick", [name for name in PICKS if name != "all made"])
def test_picked_frames_are_not_held(tmp_path, tune, pick, sequence):
    tune(task_records=1)
    rows, frames = with_goals(tmp_path, PICKS[pick], sequence, 8)  # 16 MB.
    tracemalloc.start()
    try:
        first = next(iterator := iter(rows))
        held = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert held < 1.5e6
    pairs = {(row["image"], row["goal"]) for row in (first, *iterator)}
    assert pairs == set(zip(frames, PICKS[pick](frames), strict=True))


@pytest.mark.parametrize("kind", ["none", "gzip", "mix"])
def test_steps_of_long_episodes_are_prefetched_by_their_own_size(tmp_path, tune, kind):
    """A batch has 160 KB of frames, so seven fit. One episode has 2 MB."""
    tune(prefetch_bytes=1 << 20, most_growth=1)
    paths, _ = episodes(tmp_path, [200] * 2, kind.replace("mix", "none"), frame_bytes=10_000)
    arrived, go_on = threading.Semaphore(0), threading.Event()

    def wait(batch):
        if batch["steps/number"].max() >= 100:
            arrived.release()
            go_on.wait(60)
        return {"id": batch["id"]}

    rows = tfs.TFRecordStream(paths, FEATURES, **({} if kind == "mix" else {"threads": 16}))
    rows = rows.unroll("steps", OFFSETS)
    if kind == "mix":
        rows = tfs.mix({"a": rows, "b": rows}, {"a": 1, "b": 1}, threads=16)
    with ThreadPoolExecutor(1) as loop:
        batches = loop.submit(list, rows.batch(8).map(wait, batched=True, parallel=True))
        ahead = sum(arrived.acquire(timeout=10 if n < 7 else 0.3) for n in range(8))
        go_on.set()
    assert (ahead, len(batches.result())) == (7, 100 if kind == "mix" else 50)


@pytest.mark.parametrize("compression", ["none", "gzip"])
def test_rows_that_show_one_frame_share_it(tmp_path, compression):
    source = tfs.TFRecordStream(episodes(tmp_path, [9], compression, 1)[0], FEATURES)
    (batch,) = source.unroll("steps", {"steps/observation": range(-3, 1)}).batch(9)
    assert len({id(frame) for row in batch["steps/observation/image"] for frame in row}) == 9


@pytest.mark.parametrize("on_error", ["raise", "skip"])
def test_a_frame_that_rots_after_its_record_was_read_is_caught(
    tmp_path, monkeypatch, tune, on_error
):
    tune(task_records=1)
    (path,), made = episodes(tmp_path, [6], files=1)
    rows = iter(tfs.TFRecordStream(path, FEATURES, threads=0, on_error=on_error).unroll("steps"))
    next(rows)
    # A disk's own damage changes neither a file's size nor its times.
    monkeypatch.setattr(local, "_require_unchanged", lambda *_: None)
    flip(path, (tmp_path / "0").read_bytes().index(made[0]["steps/observation/image"][4]) + 500)
    message = r"record 0 at byte 0, step 4: the value of 'steps/observation/image'.*has changed"
    if on_error == "raise":
        with pytest.raises(tfs.CorruptRecordError, match=message):
            list(rows)
    else:
        with pytest.warns(UserWarning, match=message):
            assert [row["steps/number"] for row in rows] == [1, 2, 3, 5]


@pytest.mark.parametrize("before", BEFORE)
def test_unequal_lengths_name_the_record_and_step_and_can_be_skipped(tmp_path, before):
    made = [episode(number, 3) for number in range(3)]
    made[1]["steps/action"] = made[1]["steps/action"][:2]
    path = write(tmp_path / "a", map(stored, made))

    def steps(**options):
        return BEFORE[before](tfs.TFRecordStream(path, FEATURES, **options)).unroll("steps")

    with pytest.raises(tfs.FeatureError, match=r"a, record 1 .*no step 2 in 'steps/action'"):
        list(steps())
    with pytest.warns(UserWarning, match="Skipped"):
        assert [row["id"] for row in steps(on_error="skip")] == [0, 0, 0, 2, 2, 2]
    assert len(steps(on_error="skip")) == 6


@pytest.mark.parametrize("before", BEFORE)
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["step"], "named 'step'.*the row has the keys 'id'"),
        ([["steps", "other"]], "named 'other'"),
        (["steps", {"steps/act": [0]}], "named 'steps/act'.*the group has"),
        (["steps", {"id": [0]}], "named 'id'.*the group has"),
        ([["steps", "id"]], "'id' is no such list"),
        (["name"], "'name' is no such list"),
    ],
)
def test_a_wrong_name_is_refused_with_those_that_exist(tmp_path, before, arguments, message):
    source = BEFORE[before](tfs.TFRecordStream(episodes(tmp_path)[0], FEATURES))
    with pytest.raises(tfs.FeatureError, match=f"0, record 0 .*{message}"):
        list(source.unroll(*arguments))


def test_an_episode_without_the_group_can_be_skipped(tmp_path):
    path = write(tmp_path / "a", [{"steps/x": [1, 2]}, {"other": 1}, {"steps/x": [3]}])
    with pytest.warns(UserWarning, match="Skipped.*record 1.*'other'"):
        assert [
            r["steps/x"] for r in tfs.TFRecordStream(path, on_error="skip").unroll("steps")
        ] == [1, 2, 3]


@pytest.mark.parametrize("offsets", [[0], {"a": []}, {"a": 1}, {"a": [0.5]}, {1: [0]}, {"a": "01"}])
def test_bad_offsets_are_refused_at_once(tmp_path, offsets):
    with pytest.raises((TypeError, ValueError), match="offsets"):
        tfs.TFRecordStream(episodes(tmp_path)[0], FEATURES).unroll("steps", offsets)


def test_a_broken_frame_names_its_step_and_can_be_skipped(tmp_path):
    frames = [jpeg(seed=seed) for seed in range(4)]
    frames[2] = frames[2][:1500]
    path = write(tmp_path / "a", [{"image": frames, "number": [0, 1, 2, 3]}])
    features = {"image": tfs.Feature("byte", (None,)), "number": tfs.Feature("int", (None,))}

    def steps(**options):
        rows = tfs.TFRecordStream(path, features, **options).unroll(
            list(features), {"image": [-1, 0]}
        )
        return list(rows.map(ImageDecoder(train=False, size=16)).batch(4))

    with pytest.raises(
        tfs.CorruptRecordError, match=r"record 0 at byte 0, step 2: frame 1 of 'image'"
    ):
        steps()
    with pytest.warns(UserWarning, match="Skipped"):
        assert steps(on_error="skip")[0]["number"].tolist() == [0, 1]
