from itertools import islice

import pytest
from torchdata.stateful_dataloader import StatefulDataLoader

import tfrecord_stream as tfs
from tests.data import ID, batches, mixture

pytestmark = pytest.mark.filterwarnings("ignore:'set_vital' is deprecated")


def make(files, workers, loader_batch=None, **options):
    stream = tfs.TFRecordStream(files, ID, shuffle=True, **{"batch_size": 4, **options})
    return StatefulDataLoader(stream, batch_size=loader_batch, num_workers=workers)


@pytest.mark.parametrize("workers", [0, 3])
@pytest.mark.parametrize("options", [{}, {"count": False}, {"batch_size": None, "loader_batch": 4}])
def test_it_resumes_in_the_saved_epoch_and_goes_on(tmp_path, workers, options):
    files = mixture(tmp_path, "gzip")
    running, whole, states = make(files, workers, **options), [], []
    running.dataset.set_epoch(3)
    for batch in running:
        whole += batches([batch])
        states.append(running.state_dict())
    running.dataset.set_epoch(4)
    following = batches(running)
    for done in (1, 8, len(whole) - 1):
        resumed = make(files, workers, **options)
        resumed.load_state_dict(states[done - 1])
        assert batches(resumed) == whole[done:]
    resumed.dataset.set_epoch(4)
    assert batches(resumed) == following != whole


@pytest.mark.parametrize("workers", [0, 2])
def test_an_endless_stream_continues_after_the_resumed_pass(tmp_path, workers):
    files, options = mixture(tmp_path), {"stop": "never", "steps_per_epoch": 5}
    running = make(files, workers, **options)
    whole = [batch for _ in range(4) for batch in batches(running)]
    running.dataset.set_epoch(2)
    assert batches(islice(running, 2)) == whole[10:12]
    resumed = make(files, workers, **options)
    resumed.load_state_dict(running.state_dict())
    assert batches(resumed) + batches(resumed) == whole[12:]


def test_another_batch_size_is_refused_with_the_remedy(tmp_path):
    files = mixture(tmp_path)
    running, other = make(files, 0), make(files, 0, batch_size=5)
    next(iter(running))
    other.load_state_dict(running.state_dict())
    with pytest.raises(ValueError, match=r"batch_size=4.*batch_size=5.*tfs\.StreamLoader"):
        list(other)


@pytest.mark.parametrize("workers", [0, 2])
def test_a_state_from_the_end_of_an_epoch_leads_into_the_next(tmp_path, workers):
    files = mixture(tmp_path)
    running, resumed = make(files, workers), make(files, workers)
    first = batches(running)
    resumed.load_state_dict(running.state_dict())
    for each in (running, resumed):
        each.dataset.set_epoch(1)
    assert batches(resumed) == batches(running) != first
