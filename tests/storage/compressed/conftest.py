import gzip

import pytest

from tests.cli.running import run
from tfrecord_stream._storage.io.open_files import OpenFiles

from .files import CONTENT

SPACING = 128 << 10


@pytest.fixture(autouse=True)
def close_points(tune):
    tune(point_bytes=SPACING)


@pytest.fixture
def fetched(monkeypatch):
    """The sizes of all reads of data files."""
    sizes, read = [], OpenFiles.read

    def counting(self, info, offset, size, coming=None):
        sizes.append(len(data := read(self, info, offset, size, coming)))
        return data

    monkeypatch.setattr(OpenFiles, "read", counting)
    return sizes


@pytest.fixture
def path(tmp_path):
    (path := tmp_path / "data" / "a.gz").parent.mkdir()
    path.write_bytes(gzip.compress(CONTENT, 1, mtime=0))
    return path


@pytest.fixture
def indexed(path):
    assert run("index", path).exit_code == 0
    return path
