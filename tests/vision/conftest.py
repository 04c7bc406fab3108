import os
from pathlib import Path

import pytest

VARIABLE = "TFRECORD_STREAM_BACKEND"


@pytest.fixture
def native(monkeypatch):
    monkeypatch.delenv(VARIABLE, raising=False)
    return pytest.importorskip(
        "tfrecord_stream.vision._native", reason="built without libjpeg-turbo", exc_type=ImportError
    )


@pytest.fixture
def native_png(native):
    if not native.LIBDEFLATE_VERSION:
        pytest.skip("built without libdeflate")
    return native


@pytest.fixture(params=["native", "pillow"])
def decoder_backend(request, monkeypatch):
    if request.param == "native":
        request.getfixturevalue("native")
    else:
        monkeypatch.setenv(VARIABLE, "python")
    return request.param


@pytest.fixture(scope="session")
def photos():
    folder = Path(os.environ.get("TFRECORD_STREAM_TESTDATA", ""), "photos")
    if "TFRECORD_STREAM_TESTDATA" not in os.environ or not folder.is_dir():
        pytest.skip("TFRECORD_STREAM_TESTDATA does not name a folder that holds photos/")
    return {path.name: path.read_bytes() for path in sorted(folder.glob("*.jp*g"))}
