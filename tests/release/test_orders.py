"""Deep, wide orders give the rows that releases gave: fresh, and after their stored states."""

import base64
import os
import pickle

import pytest

from tests.storage.helpers import add_to_manifest

from .orders import cases, data, jobs, stored

pytestmark = pytest.mark.filterwarnings(
    "ignore:This epoch repeats",
    "ignore:'set_vital'",
    "ignore:.* has 0 bytes",
    "ignore:.* not come in file order",
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("orders")
    assert data.lay_out(folder) == stored.read("data.json")["sha256"], "The test's data differs"
    return folder


@pytest.fixture(scope="module")
def folder_without_points(tmp_path_factory):
    """Its compressed files have the manifest that releases wrote, which holds only their counts."""
    data.lay_out(folder := tmp_path_factory.mktemp("counts"))
    for name in "gzip", "heavy":
        paths = sorted(folder.glob(f"{name}-*"))
        for path, records in zip(paths, data.DATASETS[name][0], strict=True):
            add_to_manifest(path, records, "gzip")
    return folder


def require_same(found, digests):
    expected = digests.split()
    wrong = [step for step, (a, b) in enumerate(zip(found, expected, strict=False)) if a != b]
    assert not wrong, f"Step {wrong[0]} is the first of {len(wrong)} in {len(found)} that differ"
    assert len(found) == len(expected) > 0


@pytest.mark.parametrize("case", cases.FRESH_PLAIN)
def test_a_plain_stream_gives_each_rank_the_released_batches(folder_without_points, tune, case):
    """With seek points, compressed files are ordered as uncompressed ones are."""
    tune(cheap_scan_bytes=0, point_bytes=1)
    stream, job = cases.FRESH_PLAIN[case]
    require_same(
        jobs.fresh(stream, folder_without_points, job), stored.read("fresh-plain.json")[case]
    )


@pytest.mark.parametrize("case", cases.FRESH_WITH_STEPS)
def test_a_stream_with_steps_gives_each_rank_the_released_batches(folder, case):
    stream, job = cases.FRESH_WITH_STEPS[case]
    require_same(
        jobs.fresh(stream, folder, job),
        stored.read("fresh-with-steps.json", stored.WITH_STEPS)[case],
    )


@pytest.mark.parametrize("case", cases.RESUMES, ids=list(cases.RESUMES))
def test_each_step_after_a_stored_state_has_the_released_rows(folder, case):
    name, future = cases.RESUMES[case]
    states = stored.read("states.json.gz")[name]
    found = jobs.resumed(cases.SAVED[name].stream, folder, states, future)
    require_same(found, stored.read("resumes.json")[case])


@pytest.mark.parametrize("stream", cases.STATEFUL)
def test_each_step_after_a_state_of_torchdata_has_the_released_rows(folder, stream):
    (job, steps), saved = cases.STATEFUL[stream], stored.read("torchdata.json.gz")[stream]
    loaders = list(job.stateful_loaders(stream, folder, saved["states"]))
    require_same(jobs.continued(loaders, steps), saved["following"])


@pytest.mark.skipif(not os.path.isdir(stored.HERE), reason=f"The pickles need {stored.HERE}")
@pytest.mark.parametrize("kind", ["iterators", "loaders"])
@pytest.mark.parametrize("stream", cases.PICKLED)
def test_each_step_after_a_stored_pickle_has_the_released_rows(folder, monkeypatch, stream, kind):
    (_, steps), saved = cases.PICKLED[stream], stored.read("pickles.json.gz")[stream]
    monkeypatch.chdir(folder)
    loaded = pickle.loads(base64.b64decode(saved[kind]))
    require_same(jobs.continued(loaded, steps), saved["following"])


def test_no_stored_order_has_lost_its_case():
    for file, table in {
        "fresh-plain.json": cases.FRESH_PLAIN,
        "states.json.gz": cases.SAVED,
        "resumes.json": cases.RESUMES,
        "torchdata.json.gz": cases.STATEFUL,
        "pickles.json.gz": cases.PICKLED,
    }.items():
        assert stored.read(file).keys() == table.keys()
    with_steps = stored.read("fresh-with-steps.json", stored.WITH_STEPS)
    assert with_steps.keys() == cases.FRESH_WITH_STEPS.keys()
