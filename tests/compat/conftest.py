import pytest

import tfrecord_stream.compat as tfrecord
from tests import data


@pytest.fixture(scope="session")
def original():
    import tfrecord as package

    return package


@pytest.fixture
def make_splits(tmp_path):
    """Writes files of consecutive ids, and returns their two patterns and equal splits."""

    def make(counts, compression="none", *, indexed=True):
        for path in data.shards(tmp_path, counts, compression):
            if indexed:
                tfrecord.tools.create_index(path, f"{path}.at")
        pattern = str(tmp_path / "part-{}")
        splits = {f"{number:05}": 1 for number in range(len(counts))}
        return pattern, f"{pattern}.at" if indexed else None, splits

    return make


@pytest.fixture
def make_file(make_splits):
    """Writes one file of consecutive ids, and returns its path and its index's."""

    def make(count, compression="none", *, indexed=True):
        pattern, index, _ = make_splits([count], compression, indexed=indexed)
        return pattern.format("00000"), index and index.format("00000")

    return make
