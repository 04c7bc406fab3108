"""Chooses between the C++ decoder and Pillow."""

from __future__ import annotations

import functools
import importlib
import os
from types import ModuleType

from .._codec import BACKEND_VARIABLE
from .._core.warn import warn
from ._self_check import hook_agrees

_PROBLEM = "tfrecord_stream's native image decoder is not available"
_REMEDY = (
    "Install a C++17 compiler, and the headers of libjpeg-turbo 2.0 or newer and of libdeflate "
    "(apt install libjpeg-dev libdeflate-dev, dnf install libjpeg-turbo-devel libdeflate-devel, "
    "brew install jpeg-turbo libdeflate or conda install libjpeg-turbo libdeflate), then install "
    "this package again with pip's --force-reinstall --no-deps --no-cache-dir"
)
HOOK_VARIABLE = "TFRECORD_STREAM_ENTROPY_HOOK"


def native() -> ModuleType | None:
    """The extension, or None if Pillow is to decode everything."""
    if os.environ.get(BACKEND_VARIABLE) == "python":
        return None
    loaded = _load()
    return None if isinstance(loaded, str) else loaded


def augmenter() -> ModuleType:
    """The extension, without which nothing is augmented."""
    if extension := native():
        return extension
    if os.environ.get(BACKEND_VARIABLE) == "python":
        raise ImportError(f"augment= needs the native image decoder. Unset {BACKEND_VARIABLE}.")
    raise ImportError(f"{_PROBLEM} ({_load()}), and augment= needs it. {_REMEDY}.")


def uses_hook() -> bool:
    """Whether the extension is to put its own Huffman decoder in the place of libjpeg-turbo's."""
    return _wants_hook() and (extension := native()) is not None and hook_agrees(extension)


def report_problems() -> None:
    """Apart from `native`, so that each worker does not repeat what its parent has said."""
    forced = os.environ.get(BACKEND_VARIABLE)
    if forced == "python":
        return
    if isinstance(reason := _load(), str):
        if forced == "native":
            raise ImportError(
                f"{_PROBLEM} ({reason}), but {BACKEND_VARIABLE} demands it. {_REMEDY}."
            )
        _warn_once(
            f"{_PROBLEM} ({reason}), so Pillow is used, which is several times slower. {_REMEDY}."
        )
    elif _wants_hook() and not uses_hook():
        _warn_once(
            "tfrecord_stream's Huffman decoder gave other pixels than this libjpeg-turbo's, so "
            "libjpeg-turbo's is used, which is slower. Build this package again against the "
            f"libjpeg-turbo that it runs with, or set {HOOK_VARIABLE}=0 to accept this."
        )


def _wants_hook() -> bool:
    value = os.environ.get(HOOK_VARIABLE, "")
    if value not in ("", "0", "1"):
        raise ValueError(f'{HOOK_VARIABLE} is {value!r}. Set it to "0" or "1", or unset it.')
    return value != "0"


@functools.cache
def _load() -> ModuleType | str:
    """The extension, or why it cannot be imported."""
    try:
        return importlib.import_module("._native", __package__)
    except ImportError as error:
        return str(error)


@functools.cache
def _warn_once(message: str) -> None:
    warn(message, RuntimeWarning)
