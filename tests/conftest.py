import contextlib
import os
import sys
from pathlib import Path, WindowsPath

import pytest

from tests.start_methods import fork_server, forked  # noqa: F401
from tfrecord_stream._core.tuning import tuned

# No client may look for a cloud's metadata, or go through a proxy, here or in a subprocess.
os.environ.update(GCSFS_NO_TELEMETRY="1", NO_GCE_CHECK="true", AWS_EC2_METADATA_DISABLED="true")
os.environ.update(no_proxy="127.0.0.1", HF_HUB_DISABLE_TELEMETRY="1")

if sys.platform == "win32":

    class _SlashedPath(WindowsPath):
        """The package is given backslashes, and a test expects the slashes that it answers with."""

        def __fspath__(self):
            return str(self).replace("/", "\\")

        def __str__(self):
            return super().__str__().replace("\\", "/")

    _mktemp = pytest.TempPathFactory.mktemp
    pytest.TempPathFactory.mktemp = lambda *args, **options: _SlashedPath(_mktemp(*args, **options))


@pytest.fixture(autouse=True)
def isolated_environment(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("TFRECORD_STREAM_CACHE", str(tmp_path_factory.mktemp("cache")))
    launchers = ("RANK", "WORLD_SIZE", "LOCAL_", "MASTER_", "SLURM_", "OMPI_", "PMI_")
    for name in [name for name in os.environ if name.startswith(launchers)]:
        monkeypatch.delenv(name)


@pytest.fixture
def tune():
    """Passes tuning constants to the datasets that the test creates from then on."""
    with contextlib.ExitStack() as stack:
        yield lambda **changes: stack.enter_context(tuned(**changes))


@pytest.fixture(params=["native", "python"])
def backend(request, monkeypatch):
    """Runs a test on each backend. It fails, and does not skip, if the core was not built."""
    monkeypatch.setenv("TFRECORD_STREAM_BACKEND", request.param)
    return request.param


@pytest.fixture(scope="session")
def corpus():
    folder = os.environ.get("TFRECORD_STREAM_TESTDATA")
    if not folder:
        pytest.skip("TFRECORD_STREAM_TESTDATA does not name the folder of public test data")
    return Path(folder).resolve() / "corpus"
