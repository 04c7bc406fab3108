"""Launchers that make no process group."""

import sys
import types
import warnings

import pytest

import tfrecord_stream as tfs
from tests.data import ID, ids, shards


def warned(action):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        return action(), [str(each.message) for each in caught]


@pytest.mark.parametrize(
    "loader", [iter, tfs.StreamLoader, lambda s: tfs.StreamLoader(s, num_workers=1)]
)
@pytest.mark.parametrize(
    ("rank", "size"),
    [
        ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
        ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
        ("PMI_RANK", "PMI_SIZE"),
    ],
)
def test_tasks_that_would_all_read_everything_are_warned(tmp_path, monkeypatch, rank, size, loader):
    monkeypatch.setenv(rank, "1")
    monkeypatch.setenv(size, "2")
    stream = tfs.TFRecordStream(shards(tmp_path, [4]), ID)
    assert warned(lambda: len(stream)) == (4, [])
    found, (message,) = warned(lambda: ids(loader(stream)))
    assert found == [0, 1, 2, 3]
    assert all(part in message for part in (rank, size, "rank=0, world_size=1"))


@pytest.mark.parametrize(
    ("variables", "options", "expected"),
    [
        ({"SLURM_NTASKS": "8", "SLURM_PROCID": "0"}, {}, [0, 1]),
        ({"SLURM_STEP_NUM_TASKS": "1"}, {}, [0, 1]),
        ({"SLURM_STEP_NUM_TASKS": "2"}, {"rank": 0, "world_size": 1}, [0, 1]),
        ({"SLURM_STEP_NUM_TASKS": "2", "RANK": "1", "WORLD_SIZE": "2"}, {}, [1]),
    ],
)
def test_one_task_or_known_ranks_give_no_warning(
    tmp_path, monkeypatch, variables, options, expected
):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    stream = tfs.TFRecordStream(shards(tmp_path, [2]), ID, **options)
    assert warned(lambda: ids(tfs.StreamLoader(stream))) == (expected, [])


@pytest.fixture
def xla(monkeypatch):
    """A stand-in, because each release of torch_xla runs only with its own release of torch."""
    runtime = types.SimpleNamespace(
        is_spmd=lambda: False,
        global_ordinal=lambda: 3,
        world_size=lambda: 4,
        process_index=lambda: 1,
        process_count=lambda: 2,
    )
    native = types.SimpleNamespace(_xla_runtime_is_initialized=lambda: True)
    package = types.SimpleNamespace(runtime=runtime, _XLAC=native)
    monkeypatch.setitem(sys.modules, "torch_xla", package)
    monkeypatch.setitem(sys.modules, "torch_xla.runtime", runtime)
    return package


def test_the_ranks_are_torch_xlas_once_it_runs(tmp_path, xla):
    stream = tfs.TFRecordStream(shards(tmp_path, [8]), ID)
    assert ids(stream) == ids(tfs.StreamLoader(stream, num_workers=2)) == [3, 7]
    xla.runtime.is_spmd = lambda: True
    assert ids(stream) == [1, 3, 5, 7]
    xla._XLAC._xla_runtime_is_initialized = lambda: False
    vars(xla.runtime).update(dict.fromkeys(vars(xla.runtime), pytest.fail))
    assert len(stream) == 8


def test_without_torch_xlas_private_name_there_is_a_warning(tmp_path, xla):
    del xla._XLAC._xla_runtime_is_initialized
    with pytest.warns(RuntimeWarning, match="Pass rank and world_size"):
        assert ids(tfs.TFRecordStream(shards(tmp_path, [2]), ID)) == [0, 1]
