"""Files that are replaced by others of the same size and modification time."""

import os
import pickle
import shutil
import time

import pytest

import tfrecord_stream as tfs
from tests.data import write
from tests.storage.helpers import KINDS, NAME, PAYLOADS, publish, run_python

OTHERS = [payload.upper() for payload in PAYLOADS]


def dated(path, payloads, compression="none"):
    write(path, payloads, compression)
    os.utime(path, (0, 0))
    time.sleep(0.01)  # The kernel's clock for files ticks this slowly.
    return path


def remove_and_copy(new, path):
    os.unlink(path)
    shutil.copy2(new, path)


WAYS = [os.replace, shutil.copy2, remove_and_copy]


@pytest.mark.parametrize("replace", WAYS)
@pytest.mark.parametrize(("compression", "way"), KINDS)
def test_a_replaced_file_is_an_error(tmp_path, compression, way, replace):
    path = dated(tmp_path / NAME, PAYLOADS, compression)
    options = publish(path, PAYLOADS, way, compression)
    stream = tfs.TFRecordStream(path, "raw", on_error="skip", **options)
    replace(dated(tmp_path / ".new", PAYLOADS, compression), path)
    with pytest.raises(tfs.StaleIndexError, match="it was replaced") as raised:
        list(stream)
    assert raised.value.path == str(path)


def test_an_open_file_that_is_overwritten_is_an_error(tmp_path, backend):
    dataset = tfs.IndexedDataset(path := dated(tmp_path / NAME, PAYLOADS), "raw")
    assert dataset[0] == PAYLOADS[0]
    shutil.copy2(dated(tmp_path / ".new", OTHERS), path)
    with pytest.raises(tfs.StaleIndexError, match="it was replaced"):
        dataset[2]


def test_spawned_workers_notice_it_too(tmp_path):
    stream = tfs.TFRecordStream(path := dated(tmp_path / NAME, PAYLOADS), "raw")
    os.replace(dated(tmp_path / ".new", OTHERS), path)
    with pytest.raises(tfs.StaleIndexError, match="it was replaced"):
        list(tfs.StreamLoader(stream, num_workers=1, multiprocessing_context="spawn"))


@pytest.mark.parametrize(
    "change",
    [
        lambda path: os.chmod(path, 0o400),
        lambda path: os.link(path, f"{path}.link"),
        lambda path: os.rename(path, f"{path}.old"),
    ],
)
def test_a_new_mode_link_or_name_is_no_replacement(tmp_path, change):
    dataset = tfs.IndexedDataset(path := dated(tmp_path / NAME, PAYLOADS), "raw")
    assert dataset[0] == PAYLOADS[0]
    change(path)
    assert list(dataset) == PAYLOADS


def test_a_later_run_may_unpickle_a_stream_over_a_copy(tmp_path):
    stream = tfs.TFRecordStream(path := dated(tmp_path / NAME, PAYLOADS), "raw")
    (tmp_path / ".pickle").write_bytes(pickle.dumps(stream))
    os.replace(dated(tmp_path / ".new", PAYLOADS), path)
    script = "import pickle, sys; print(list(pickle.load(open(sys.argv[1], 'rb'))))"
    assert run_python(script, tmp_path / ".pickle") == f"{PAYLOADS}\n"
