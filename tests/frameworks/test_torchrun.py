"""Real torchrun jobs, on gloo over loopback."""

import json
from itertools import chain

import pytest

from tests.data import flip, shards
from tests.processes import torchrun
from tests.steps.documents import random_documents

UNEVEN = [31, 0, 2, 14]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ddp")
    shards(folder / "uneven", UNEVEN)
    shards(folder / "more", [20, 6], "gzip", first=sum(UNEVEN))
    shards(folder / "one gzip", [sum(UNEVEN)], "gzip")
    shards(folder / "nine", [4, 5])
    shards(folder / "seven", [7])
    damaged = shards(folder / "damaged", [1, 1, 6])
    flip(damaged[0], -1), flip(damaged[1], 0)
    return folder


def launch(ranks, job, folder, *arguments):
    for old in folder.glob("rank-*.json"):
        old.unlink()
    cache = str(folder / "cache")
    torchrun(
        ranks, "tests.frameworks.ddp_job", job, folder, *arguments, TFRECORD_STREAM_CACHE=cache
    )
    return [json.loads((folder / f"rank-{rank}.json").read_text()) for rank in range(ranks)]


@pytest.fixture(scope="module")
def split(folder):
    return launch(2, "splitting", folder)


@pytest.mark.parametrize("workers", range(4))
@pytest.mark.parametrize(("name", "records"), [("nine", 9), ("uneven", 47), ("one gzip", 47)])
def test_ddp_takes_equal_steps_and_sees_each_record_once(split, name, records, workers):
    first, second = (rank["seen"][f"{name}, {workers} workers"] for rank in split)
    assert len(first) == len(second)
    assert sorted(chain(*first, *second)) == list(range(records))
    assert split[0]["weights"] == split[1]["weights"]


def test_spawned_workers_of_a_stream_older_than_the_group_are_disjoint(split):
    assert sorted(n for rank in split for n in chain(*rank["seen"]["spawned"])) == list(range(47))


def test_the_reduced_metric_of_seven_records_is_exact(split):
    assert [rank["totals"] for rank in split] == [[sum(n * n for n in range(7)), 7]] * 2


def test_ranks_stay_in_step_when_a_whole_batch_is_skipped(split):
    assert [rank["seen"]["damaged"] for rank in split] == [[[2], [4, 5]], [[2, 3], [6, 7]]]
    assert [rank["skipped"] for rank in split] == [2, 0]


def test_processes_that_share_a_data_rank_get_the_same_batches(folder):
    first, first_twin, second, second_twin = launch(4, "pairs", folder)
    assert (first, second) == (first_twin, second_twin)
    assert sorted(chain(*first, *second)) == list(range(47))


def second_epoch(ranks):
    """The ids in their global order."""
    steps = zip(*(rank["seen"] for rank in ranks), strict=True)
    return [n for step in steps for epoch, batch in step if epoch == 1 for n in batch]


@pytest.fixture(scope="module")
def unbroken(folder):
    """The result of a whole run. A second run is then killed, and leaves its checkpoint."""
    result = launch(2, "training", folder, 2, "whole")
    with pytest.raises(AssertionError, match="SIGKILL"):
        launch(2, "training", folder, 2, "killed")
    assert sorted(second_epoch(result)) == list(range(73))
    return result


@pytest.mark.parametrize(("ranks", "workers"), [(2, 1), (1, 3), (3, 0)])
def test_a_killed_job_goes_on_from_its_checkpoint(folder, unbroken, ranks, workers):
    resumed = launch(ranks, "training", folder, workers, "resumed")
    found, expected = second_epoch(resumed), second_epoch(unbroken)[3 * 2 * 4 :]
    if ranks == 3:  # Each step keeps its rows, but they are dealt to the ranks by lane.
        found, expected = (
            [sorted(rows[first : first + 3 * 4]) for first in range(0, len(rows), 3 * 4)]
            for rows in (found, expected)
        )
    assert found == expected
    assert (resumed[0]["weights"] == unbroken[0]["weights"]) == (ranks == 2)


def test_a_killed_job_that_filters_packs_and_mixes_goes_on_with_fewer_ranks(tmp_path):
    documents = random_documents(tmp_path / "web", [60, 0, 45])[1]
    documents |= random_documents(tmp_path / "code", [50], first=500, compression="gzip")[1]
    with pytest.raises(AssertionError, match="SIGKILL"):
        launch(3, "packing", tmp_path, "killed")
    before = json.loads((tmp_path / "states.json").read_text())["seen"]
    after = launch(2, "packing", tmp_path, "one state")
    assert after == launch(2, "packing", tmp_path, "all states")
    expected = [token for number, tokens in documents.items() if number % 5 for token in tokens]
    assert sorted(chain(*chain(*before, *after))) == expected
