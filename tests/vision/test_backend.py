import sys
import warnings

import pytest

from tfrecord_stream.vision import ImageDecoder, _backend, _pillow

from .conftest import VARIABLE
from .images import jpeg, run


@pytest.fixture
def missing_extension(monkeypatch):
    monkeypatch.delenv(VARIABLE, raising=False)
    monkeypatch.setitem(sys.modules, "tfrecord_stream.vision._native", None)
    _backend._load.cache_clear()
    _backend._warn_once.cache_clear()
    yield
    _backend._load.cache_clear()


def warnings_of_two_decoders():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for train in (True, False):
            assert run(ImageDecoder(train=train, size=8), [jpeg()]).shape == (1, 8, 8, 3)
    return caught


def test_without_the_extension_one_warning_says_what_to_install(missing_extension):
    (warning,) = warnings_of_two_decoders()
    assert "libjpeg-turbo" in str(warning.message) and warning.filename == __file__


def test_choosing_pillow_is_silent(missing_extension, monkeypatch):
    monkeypatch.setenv(VARIABLE, "python")
    assert warnings_of_two_decoders() == []


def test_demanding_a_missing_extension_fails(missing_extension, monkeypatch):
    monkeypatch.setenv(VARIABLE, "native")
    with pytest.raises(ImportError, match="libjpeg-turbo"):
        ImageDecoder(train=True)


def test_pillow_sees_jpegs_only_when_it_is_the_backend(decoder_backend, monkeypatch):
    seen, measure = [], _pillow.measure
    monkeypatch.setattr(_pillow, "measure", lambda data: seen.append(data) or measure(data))
    run(ImageDecoder(train=True, size=8), [jpeg()])
    assert len(seen) == (decoder_backend == "pillow")
