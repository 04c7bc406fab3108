"""torch.distributed.checkpoint, which loads only the keys that a fresh state has."""

import json
import re
import sys
import warnings
from itertools import chain, islice
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torchdata.stateful_dataloader import StatefulDataLoader

import tfrecord_stream as tfs
from tests.data import ID, batches, ids, shards
from tests.processes import ROOT, torchrun
from tests.release import stored, stored_steps
from tests.start_methods import preload

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is", "ignore:'set_vital'")


def through_dcp(saved, loader, folder):
    dcp.save({"loader": saved}, checkpoint_id=folder)
    dcp.load({"loader": loader}, checkpoint_id=folder)
    return loader


def write_data(folder):
    for number, name in enumerate("abcd"):
        shards(folder / name, [150, 90], "gzip" if name == "b" else "none", first=1000 * number)


def is_kept(row):
    return row["id"] % 7 > 0


def as_pair(row):
    return {"id": [row["id"]] * 2}


def unchanged(row):
    return row


def source(folder, name, **options):
    return tfs.TFRecordStream(
        folder / name, ID, **{"shuffle": True, "shuffle_buffer": 8, **options}
    )


def plain(folder, size=4, **options):
    return source(folder, "a", **options).batch(size)


def filtered(folder, size=4, then=unchanged, **options):
    return source(folder, "b", **options).filter(is_kept).map(then).batch(size)


def mixed(folder, weights, stop="never", is_packed=False, **options):
    streams = {name: source(folder, name, stop=stop).filter(is_kept) for name in weights}
    rows = tfs.mix(streams, weights, **options)
    return (rows.map(as_pair, ragged="id").pack("id", 2) if is_packed else rows).batch(4)


def weighing(*weights, **options):
    return [{"weights": each, **options} for each in weights]


EVEN, TILTED = {"a": 1, "b": 1}, {"a": 1, "b": 5}
# Each change that docs/checkpoints.md allows, as the options of three jobs in a row.
CHANGES = {
    "workers and threads": (plain, [{}, {"workers": 2}, {"threads": 0}]),
    "batch size": (plain, [{}, {"size": 3}, {"size": 5}]),
    "lanes and window": (plain, [{}, {"lanes": 5}, {"shuffle_buffer": 30}]),
    "a subset": (plain, [{"subset": "[10%:]"}] * 3),
    "steps, workers": (filtered, [{}, {"workers": 1}, {}]),
    "steps, batch size and map": (filtered, [{}, {"size": 3}, {"then": dict}]),
    "steps, no counts": (filtered, [{"stop": "never", "count": False}] * 3),
    "weights": (mixed, weighing(EVEN, TILTED, EVEN)),
    "weights, finite": (mixed, weighing(EVEN, TILTED, EVEN, stop="all")),
    "weights before pack": (mixed, weighing(EVEN, TILTED, TILTED, is_packed=True)),
    "a stream is added": (mixed, weighing(EVEN, {**EVEN, "c": 2}, {**EVEN, "c": 1, "d": 1})),
    "a stream leaves and returns": (mixed, weighing({**EVEN, "c": 1}, {"a": 1, "c": 1}, EVEN)),
}


def loader_of(make, folder, workers=0, **options):
    return tfs.StreamLoader(make(folder, **options), num_workers=workers)


def job(folder, number):
    """Goes on from the job before, both through DCP and from rank 0's own state."""
    dist.init_process_group("gloo")
    seen, rank = {}, dist.get_rank()
    for name, (make, options) in CHANGES.items():
        loader, direct = (loader_of(make, folder, **options[number]) for _ in range(2))
        if number:
            dcp.load({"loader": loader}, checkpoint_id=folder / f"{name}-{number - 1}")
            direct.load_state_dict(torch.load(folder / f"{name}-{number - 1}.pt"))
        seen[name] = batches(islice(loader, 5))
        assert seen[name] == batches(islice(direct, 5)), name
        dcp.save({"loader": loader}, checkpoint_id=folder / f"{name}-{number}")
        if not rank:
            torch.save(loader.state_dict(), folder / f"{name}-{number}.pt")
    (folder / f"seen-{number}-{rank}.json").write_text(json.dumps(seen))
    dist.barrier()
    dist.destroy_process_group()


@pytest.mark.timeout(400)
def test_every_allowed_change_goes_on_through_jobs_on_other_ranks(tmp_path):
    write_data(tmp_path)
    for number, ranks in enumerate([2, 3, 2]):
        torchrun(ranks, __name__, tmp_path, number, TFRECORD_STREAM_CACHE=str(tmp_path / "cache"))
    seen = [json.loads(path.read_text()) for path in tmp_path.glob("seen-*.json")]
    for name, (_, options) in CHANGES.items():
        found = [n for each in seen for n in chain(*each[name])]
        copies = 2 if options[0].get("is_packed") else 1
        assert len(found) == copies * len(set(found)) >= 100, name


def keys_of(state):
    return {
        (name, *inner)
        for name, value in state.items()
        for inner in (keys_of(value) if isinstance(value, dict) else [()])
    }


def test_the_keys_depend_on_neither_the_position_nor_the_streams_of_a_mix(tmp_path):
    write_data(tmp_path)
    keys = {plain: [], filtered: [], mixed: []}
    for make, options in CHANGES.values():
        for each in options * ("subset" not in options[0]):
            loader = loader_of(make, tmp_path, **{**each, "workers": 0})
            for steps in (0, 12):
                list(islice(loader, steps))
                state = loader.state_dict()
                assert (state["step"], state["epoch"]) == (steps, 0)
                assert not any(isinstance(value, list) for value in state.values())
                keys[make].append(keys_of(state))
    for found in keys[plain], keys[filtered] + keys[mixed]:
        assert all(each == found[0] for each in found)


def test_a_filtered_stream_does_not_run_its_past_again(tmp_path):
    write_data(tmp_path)
    calls = []

    def make():
        rows = source(tmp_path, "a", stop="never", threads=0)
        return tfs.StreamLoader(rows.filter(lambda row: calls.append(1) or is_kept(row)).batch(4))

    whole = batches(islice(make(), 201))
    list(islice(saved := make(), 200))
    loader = through_dcp(saved, make(), tmp_path / "saved")
    calls.clear()
    assert batches(islice(loader, 1)) == whole[200:] and 0 < len(calls) <= 3 * 8


@pytest.mark.parametrize(
    ("saved", "now", "message"),
    [
        ((plain, {}), (plain, {"seed": 1}), "seed"),
        ((plain, {"subset": "[10%:]"}), (plain, {}), "differ: the subset"),
        ((plain, {"subset": "[10%:]"}), (plain, {"subset": "[20%:]"}), "differ: the subset"),
        ((plain, {}), (filtered, {}), "has no steps that change"),
        ((filtered, {"subset": "[10%:]"}), (filtered, {}), "differ: the subset"),
        ((filtered, {}), (mixed, {"weights": EVEN}), "the source"),
    ],
)
def test_a_state_of_another_stream_is_refused_and_the_remedy_works(tmp_path, saved, now, message):
    write_data(tmp_path)
    saved, loader = (loader_of(make, tmp_path, **options) for make, options in (saved, now))
    seen = ids(islice(saved, 3))
    with pytest.raises(tfs.ConfigError, match=rf'{message}.*resume="unseen"'):
        through_dcp(saved, loader, tmp_path / "saved")
    loader = tfs.StreamLoader(loader.dataset, resume="unseen")
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        if message.startswith("has no steps"):
            loader.load_state_dict(saved.state_dict())
        else:
            through_dcp(saved, loader, tmp_path / "saved")
    is_afresh = any("starts afresh" in str(each.message) for each in warned)
    assert is_afresh == (message != "seed")
    following = ids(islice(loader, 50))
    assert len(following) > 150
    assert is_afresh or not set(seen) & set(following)


@pytest.mark.parametrize("workers", [0, 2])
def test_torchdatas_loader_goes_on_too(tmp_path, workers):
    write_data(tmp_path)
    saved, loader, whole = (
        StatefulDataLoader(filtered(tmp_path), None, num_workers=workers) for _ in range(3)
    )
    head = ids(islice(saved, 9))
    assert head + ids(through_dcp(saved, loader, tmp_path / "saved")) == ids(whole)


@pytest.mark.parametrize("name", stored.STATES)
def test_a_checkpoint_of_version_1_loads_directly(tmp_path, name):
    saved = json.loads((stored.STORED / "states.json").read_text())[name]
    files, options = stored.arguments(name)
    loader = tfs.StreamLoader(tfs.TFRecordStream(files, **options))
    assert ids(through_dcp(saved["state"], loader, tmp_path)) == saved["following"]


def test_a_checkpoint_of_version_1_with_a_subset_loads_directly(tmp_path):
    write_data(tmp_path)
    saved, loader, whole = (loader_of(plain, tmp_path, subset="[10%:]") for _ in range(3))
    head, state = ids(islice(saved, 3)), saved.state_dict()
    state["dataset"]["weights"] = state["dataset"]["weights"][:16]  # As 0.1.0 wrote it.
    assert head + ids(through_dcp(state, loader, tmp_path / "saved")) == ids(whole)


@pytest.mark.filterwarnings("ignore:This epoch repeats")
@pytest.mark.parametrize("name", stored_steps.PIPELINES)
def test_a_checkpoint_of_version_3_loads_directly(tmp_path, name):
    saved, following = stored_steps.stored(3, name)
    loader = tfs.StreamLoader(stored_steps.PIPELINES[name](rank=1, world_size=2))
    state = through_dcp(saved, loader, tmp_path).state_dict()
    assert stored_steps.following(name, state) == following


def migration_in(remedy):
    """The function in the section of the manual that the remedy names."""
    title, page = re.search(r'"(.*)" in .* (docs/\w+\.md)', remedy).groups()
    section = (ROOT / page).read_text("utf-8").split(f"\n## {title}\n")[1]
    exec(section.split("```python\n")[1].partition("```")[0], names := {})
    return names["state_of_version_2"]


@pytest.mark.filterwarnings("ignore:This epoch repeats")
@pytest.mark.parametrize("name", stored_steps.PIPELINES)
def test_a_checkpoint_of_version_2_names_a_migration_that_works(tmp_path, name):
    saved, following = stored_steps.stored(2, name)
    loader = tfs.StreamLoader(stored_steps.PIPELINES[name](rank=1, world_size=2))
    with pytest.raises(tfs.ConfigError, match="part of a state of version 2") as raised:
        through_dcp(saved, loader, tmp_path / "saved")
    migrate = migration_in(raised.value.remedy)
    dcp.save({"app": {"data": saved, "w": torch.ones(2)}}, checkpoint_id=tmp_path / "app")
    for state in migrate(tmp_path / "saved"), migrate(tmp_path / "app", "app.data"):
        assert stored_steps.following(name, state) == following


if __name__ == "__main__":
    preload()
    job(Path(sys.argv[1]), int(sys.argv[2]))
