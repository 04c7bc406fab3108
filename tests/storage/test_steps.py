"""Steps that change the number of rows, on remote files."""

import itertools
from pathlib import Path

import pytest

import tfrecord_stream as tfs
from tests.steps.documents import FEATURES, Job, random_documents


@pytest.mark.usefixtures("forked")
@pytest.mark.parametrize("compression", ["none", "gzip"])
@pytest.mark.parametrize("is_counted", [False, True])
def test_remote_rows_come_once_across_a_resume(store, tmp_path, tune, compression, is_counted):
    paths, documents = random_documents(tmp_path / "local", [30, 0, 45], compression=compression)
    urls = [store.put(Path(path).name, Path(path).read_bytes()) for path in paths]
    tune(cheap_scan_bytes=1 << 30 if is_counted else -1)

    def make(**ranks):
        options = {"shuffle": True, "shuffle_buffer": 8, "storage_options": store.options}
        source = tfs.TFRecordStream(urls, FEATURES, last_batch="pad", **options, **ranks)
        return source.filter(lambda row: row["id"] % 3).pack("tokens", 16).batch(2)

    job = Job(make, 3, workers=1)
    rows = job.rows(2) + Job(make, 2, state=job.states()[1]).rows()
    expected = [token for n, tokens in documents.items() if n % 3 for token in tokens]
    assert sorted(itertools.chain(*rows)) == expected
