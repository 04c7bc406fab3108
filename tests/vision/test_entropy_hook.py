"""The hook's switch, and its check against libjpeg-turbo's own Huffman decoder."""

import types
import warnings

import numpy as np
import pytest

from tfrecord_stream.vision import ImageDecoder, _backend
from tfrecord_stream.vision._backend import HOOK_VARIABLE

from .images import faults, jpeg, run


@pytest.fixture(autouse=True)
def fresh(native, monkeypatch):
    monkeypatch.delenv(HOOK_VARIABLE, raising=False)
    _backend._warn_once.cache_clear()


def centre():
    return ImageDecoder(train=False, size=32, resize=120)


def with_faulty_hook(native, monkeypatch, fault):
    """Stands in for a library that the hook does not fit. Returns a list of the hooked calls."""
    extension, calls = types.ModuleType("faulty"), []

    def decode(jpegs, axes, flips, pixels, *, hook, **options):
        causes = native.decode(jpegs, axes, flips, pixels, hook=hook, **options)
        if hook:
            calls.append(jpegs)
            if fault == "refuses":
                return {0: "its compressed data is damaged"}
            pixels[-1, -1, -1, -1] ^= 1
        return causes

    extension.measure, extension.decode = native.measure, decode
    extension.LIBDEFLATE_VERSION = native.LIBDEFLATE_VERSION
    monkeypatch.setattr(_backend, "_load", lambda: extension)
    return calls


@pytest.mark.filterwarnings("error")
def test_the_hook_passes_its_check_and_is_used_until_it_is_switched_off(monkeypatch):
    # Only the hook jumps over the first row of blocks, so only it can miss that they are gone.
    whole = jpeg(restart_marker_rows=1)
    scan = whole.index(b"\xff\xda") + 14
    holed = whole[:scan] + whole[whole.index(b"\xff\xd0", scan) :]
    expected = run(centre(), [whole])
    np.testing.assert_array_equal(run(centre(), [holed]), expected)

    monkeypatch.setenv(HOOK_VARIABLE, "0")
    assert list(faults(centre(), [holed])) == [0]
    np.testing.assert_array_equal(run(centre(), [whole]), expected)


@pytest.mark.parametrize("fault", ["refuses", "changes a pixel"])
def test_a_hook_that_fails_its_check_is_left_out_with_one_warning(native, monkeypatch, fault):
    expected = run(centre(), [jpeg()])
    calls = with_faulty_hook(native, monkeypatch, fault)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(2):
            np.testing.assert_array_equal(run(centre(), [jpeg()]), expected)
    (warning,) = caught
    assert f"{HOOK_VARIABLE}=0" in str(warning.message) and warning.filename == __file__
    assert len(calls) == 1


@pytest.mark.filterwarnings("error")
def test_switched_off_the_hook_is_not_even_checked(native, monkeypatch):
    calls = with_faulty_hook(native, monkeypatch, "refuses")
    monkeypatch.setenv(HOOK_VARIABLE, "0")
    assert run(centre(), [jpeg()]).shape == (1, 32, 32, 3)
    assert calls == []


def test_another_value_of_the_switch_is_refused(monkeypatch):
    monkeypatch.setenv(HOOK_VARIABLE, "off")
    with pytest.raises(ValueError, match=f'{HOOK_VARIABLE} is \'off\'. Set it to "0" or "1"'):
        centre()
