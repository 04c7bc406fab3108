"""Ranks that disagree raise, and right jobs never do."""

import itertools
import json
import os
import re
import time
from itertools import islice

import pytest
import torch.distributed as dist
from torch.utils.data import DataLoader
from tqdm import tqdm

import tfrecord_stream as tfs
from tests.data import ID, ids, shards
from tests.processes import ROOT, torchrun
from tests.ranks.group import launch, main

pytestmark = pytest.mark.timeout(300)
RANKS, RECORDS = 4, 160


def stream(folder, name="train", **options):
    files = folder / name if isinstance(name, str) else name
    return tfs.TFRecordStream(files, ID, **{"batch_size": 4, "shuffle": True, **options})


def loader(folder, name="train", workers=0, **options):
    return tfs.StreamLoader(stream(folder, name, **options), num_workers=workers)


def is_even(row):
    return row["id"] % 2 == 0


def extra_loop_on_rank_0(folder, rank, sets_epoch=False):
    shared = loader(folder)
    if not rank:
        list(shared)
    if sets_epoch:
        shared.set_epoch(0)
    return ids(tqdm(shared, disable=True) if not rank else shared)


def later_epochs_differ(folder, rank):
    shared = loader(folder)
    for epoch in range(3):
        shared.set_epoch(epoch + (epoch == 2 and rank == 3))
        list(shared)


def only_rank_0_loads(folder, rank):
    saved, resumed = loader(folder, stop="never"), loader(folder, stop="never")
    list(islice(saved, 3))
    if not rank:
        resumed.load_state_dict(saved.state_dict())
    list(islice(resumed, 3))


def other_loops_on_rank_0(folder, rank):
    shared = loader(folder, seed=min(rank, 1))
    if not rank:
        return ids(shared)
    return ids(shared)


def stock(folder, workers, context=None, **options):
    return DataLoader(
        stream(folder, **options), num_workers=workers, multiprocessing_context=context
    )


def in_pairs(folder, rank, **options):
    return ids(loader(folder, rank=rank // 2, world_size=2, **options))


# Each with what the error must say.
WRONG = {
    "seed": (lambda f, r: ids(loader(f, seed=42 + r)), r"seed \(4\d on rank.*same seed"),
    "seed, in other loops": (other_loops_on_rank_0, "seed"),
    "seed, stock": (lambda f, r: ids(stock(f, 0, seed=r)), "seed"),
    "seed, stock workers": (lambda f, r: ids(stock(f, 1, seed=r)), "seed"),
    "seed, before a dry run": (
        lambda f, r: len(stream(f, seed=r, batch_size=None).filter(is_even)),
        "seed",
    ),
    "workers": (lambda f, r: ids(loader(f, workers=2 * (r == 1))), "lanes.*same num_workers"),
    "workers, stock": (lambda f, r: ids(stock(f, 2 * (r == 1))), "lanes.*same num_workers"),
    "workers, spawned": (
        lambda f, r: ids(stock(f, 2, "spawn") if r == 1 else stock(f, 0)),
        "lanes",
    ),
    "files": (
        lambda f, r: ids(loader(f, sorted((f / "train").glob("part-*[0-9]"))[r::RANKS])),
        r"files \(2 from 'part-0000\d' on.*every rank all the files",
    ),
    "batch size": (lambda f, r: ids(loader(f, batch_size=4 + r % 2)), r"batch size \([45] on"),
    "an extra loop": (extra_loop_on_rank_0, r"epoch \([01] on rank.*set_epoch"),
    "a later epoch": (later_epochs_differ, r"epoch \([23] on rank"),
    "only rank 0 loads": (only_rank_0_loads, "was loaded.*state on every rank"),
    "seed, tensor parallel": (lambda f, r: in_pairs(f, r, seed=r), "seed"),
    "seed of the data rank": (lambda f, r: in_pairs(f, r, seed=r // 2), "seed"),
}


def training_and_validation(folder, rank):
    training, validation = (loader(folder, name) for name in ("train", "validation"))
    for _ in range(3):
        seen = ids(training)
        list(validation)
    return seen


def loaders_of_rank_0(folder, rank):
    for epoch in range(2):
        if not rank:
            list(loader(folder, "validation", seed=epoch))
            list(loader(folder, "validation", rank=0, world_size=1))
        seen = ids(loader(folder))
    return seen


def looks_on_one_rank(folder, rank):
    shared = loader(folder, workers=1)
    if rank == 2:
        next(iter(shared)), len(shared), shared.state_dict()
    return ids(shared)


def other_speeds(folder, rank):
    shared = loader(folder)
    for _ in range(4):
        time.sleep(0.2 * rank)
        seen = ids(shared)
    return seen


def made_in_another_order(folder, rank):
    names = ["train", "validation"][:: 1 if rank % 2 else -1]
    loaders = {name: loader(folder, name) for name in names}
    seen = {name: ids(loaders[name]) for name in sorted(names)}
    return seen["train"]


def a_retry_on_one_rank(folder, rank):
    calls = itertools.count()

    def flaky(batch):
        assert (rank, next(calls)) not in [(1, 3), (2, 10)]
        return batch

    shared = loader(folder, batch_transform=flaky)
    for _ in range(3):
        seen = []
        for _ in range(2):
            try:
                for batch in shared:
                    seen += batch["id"].tolist()
                break
            except AssertionError:
                shared.load_state_dict(shared.state_dict())
    return seen


def validation_on_rank_0_in_the_same_loop(folder, rank):
    seen = {}
    for epoch in range(3):
        for name in ("train", "validation")[: 1 + (not rank)]:
            own = {"rank": 0, "world_size": 1} if name == "validation" and epoch else {}
            seen[name] = ids(loader(folder, name, seed=epoch, **own))
    return seen["train"]


def a_generator_that_is_advanced_from_two_lines(folder, rank):
    def cycle(shared):
        while True:
            yield from shared

    batches, seen = cycle(loader(folder)), []
    for step in range(30):
        if not rank and step < 11:
            seen.append(next(batches))
            continue
        seen.append(next(batches))
    return ids(seen[20:])


def teams_with_other_thresholds(folder, rank):
    least = 50 * (rank % 2)
    rows = stream(folder, batch_size=None, rank=rank // 2, world_size=2)
    seen = ids(tfs.StreamLoader(rows.filter(lambda row: row["id"] >= least).batch(5)))
    return [] if least else seen


def an_ensemble(folder, rank):
    seen = in_pairs(folder, rank, seed=rank % 2)
    return seen if rank % 2 else []


# Each gives all of "train" over the ranks.
RIGHT = {
    "training and validation": training_and_validation,
    "loaders of rank 0": loaders_of_rank_0,
    "looks on one rank": looks_on_one_rank,
    "set_epoch after an extra loop": lambda f, r: extra_loop_on_rank_0(f, r, sets_epoch=True),
    "other speeds": other_speeds,
    "made in another order": made_in_another_order,
    "tensor parallel": lambda f, r: in_pairs(f, r) * (r % 2),
    "an ensemble": an_ensemble,
    "teams with other thresholds": teams_with_other_thresholds,
    "a retry on one rank": a_retry_on_one_rank,
    "validation in the same loop": validation_on_rank_0_in_the_same_loop,
    "a generator": a_generator_that_is_advanced_from_two_lines,
    "fixed lanes": lambda f, r: ids(loader(f, workers=r % 2 * 2, lanes=8)),
    "file order": lambda f, r: ids(loader(f, workers=r % 2, shuffle=False, seed=r)),
    "files divided by hand": lambda f, r: ids(
        loader(f, sorted((f / "train").glob("part-*[0-9]"))[r::RANKS], rank=0, world_size=1)
    ),
    "stock workers": lambda f, r: [ids(each) for each in [stock(f, 1)] * 2][1],
}


def job(folder):
    rank, found = dist.get_rank(), {}
    for name, case in {**{name: each[0] for name, each in WRONG.items()}, **RIGHT}.items():
        try:
            found[name] = case(folder, rank)
        except tfs.ConfigError as error:
            found[name] = str(error)
        dist.barrier()
    return found


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("agreement")
    shards(folder / "train", [RECORDS // 8] * 8)
    shards(folder / "validation", [30], first=1000)
    return launch(RANKS, __name__, folder, timeout=280)


@pytest.mark.parametrize("name", WRONG)
def test_ranks_that_disagree_raise_with_the_difference_and_the_remedy(results, name):
    errors = [rank[name] for rank in results if isinstance(rank[name], str)]
    assert errors
    for error in errors:
        assert re.search(f"ranks disagree.*{WRONG[name][1]}", error), error


@pytest.mark.parametrize("name", RIGHT)
def test_right_jobs_do_not(results, name):
    assert not [rank[name] for rank in results if isinstance(rank[name], str)]
    assert sorted(n for rank in results for n in rank[name]) == list(range(RECORDS))


RESTARTING = """
import json, os, sys, time
from pathlib import Path
import torch.distributed as dist
import torch.testing._internal.distributed.fake_pg
from tests.ranks.test_agreement import ids, loader

folder, attempt = Path(sys.argv[1]), int(os.environ["TORCHELASTIC_RESTART_COUNT"])
# Like NCCL, and unlike gloo, this backend starts without reading what the last attempt has left.
store, rank, ranks = next(dist.rendezvous("env://"))
dist.init_process_group("fake", store=store, rank=rank, world_size=ranks)
def wait_for(name):
    while not (folder / name).exists():
        time.sleep(0.01)
if (attempt, rank) == (0, 1):  # It dies before it has left any note.
    wait_for("0-0")
    os._exit(1)
if attempt and rank != attempt % 2:  # Each rank comes first once.
    wait_for(f"{attempt}-{1 - rank}")
shared = loader(folder, seed=attempt)
shared.set_epoch(attempt)
(folder / f"{attempt}-{rank}").write_text(json.dumps(ids(shared)))
wait_for(f"{attempt}-{1 - rank}")
os._exit(attempt < 2)
"""


def test_torchruns_restarts_forget_the_notes_of_the_last_attempt(tmp_path):
    shards(tmp_path / "train", [RECORDS])
    (tmp_path / "job.py").write_text(RESTARTING)
    torchrun(
        2,
        "job",
        tmp_path,
        restarts=2,
        timeout=280,
        PYTHONPATH=os.pathsep.join(map(str, [tmp_path, ROOT])),
    )
    for attempt in (1, 2):
        seen = [json.loads((tmp_path / f"{attempt}-{rank}").read_text()) for rank in range(2)]
        assert sorted(seen[0] + seen[1]) == list(range(RECORDS))


if __name__ == "__main__":
    main(job)
