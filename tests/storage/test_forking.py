"""A fork at any moment of another thread's pass over URLs leaves the stream usable in the child."""

import json
import sys
from itertools import islice

import pytest

import tfrecord_stream as tfs
from tests.data import ID
from tests.forking import fork_in_each_function
from tests.processes import run

pytestmark = [pytest.mark.timeout(400), pytest.mark.parametrize("kind", ["gzip", "cached"])]


def in_new_process(check, kind, store, folder):
    """The files have counts, so creating the stream reads no record."""
    compression = "gzip" if kind == "gzip" else "none"
    with tfs.ShardWriter(folder / "local/a", max_records=100, compression=compression) as writer:
        writer.write_batch({"id": range(200)})
    for file in filter(lambda each: each.is_file(), (folder / "local").rglob("*")):
        store.put(f"data/{file.relative_to(folder / 'local').as_posix()}", file.read_bytes())
    arguments = {"files": f"{store.root}/data/a-*", "storage_options": store.options}
    if kind == "cached":  # It keeps nothing, so that every child has to lock and fetch its blocks.
        arguments |= {"cache": str(folder / "blocks"), "cache_bytes": 1}
    command = [sys.executable, "-m", __name__, check.__name__, json.dumps(arguments)]
    return json.loads(run(command, timeout=390).stdout)


def imports_of_a_pass(stream):
    before = set(sys.modules)
    list(islice(stream, 50))
    return sorted(sys.modules.keys() - before)


@pytest.mark.usefixtures("forked")
def test_a_child_can_read_wherever_another_thread_stood_at_the_fork(web, tmp_path, kind):
    assert in_new_process(fork_in_each_function, kind, web, tmp_path) > 150


def test_a_pass_imports_nothing_that_a_child_would_wait_for(store, tmp_path, kind):
    assert in_new_process(imports_of_a_pass, kind, store, tmp_path) == []


if __name__ == "__main__":
    options = {"batch_size": 4, "shuffle": True, "stop": "never", "threads": 2}
    stream = tfs.TFRecordStream(features=ID, **json.loads(sys.argv[2]), **options)
    print(json.dumps(globals()[sys.argv[1]](stream)))
