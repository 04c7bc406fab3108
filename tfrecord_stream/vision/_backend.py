"""Chooses between the C++ decoder and Pillow."""

from __future__ import annotations

import functools
import importlib
import os
from types import ModuleType

from .._codec import BACKEND_VARIABLE
from .._core.warn import warn

_PROBLEM = "tfrecord_stream's native JPEG decoder is not available"
_REMEDY = (
    "Install a C++17 compiler and libjpeg-turbo's headers (apt install libjpeg-dev, dnf install "
    "libjpeg-turbo-devel, brew install jpeg-turbo or conda install libjpeg-turbo), then reinstall "
    "tfrecord-stream with --force-reinstall --no-deps --no-cache-dir"
)


def native() -> ModuleType | None:
    """The extension, or None if Pillow is to decode JPEGs."""
    if os.environ.get(BACKEND_VARIABLE) == "python":
        return None
    loaded = _load()
    return None if isinstance(loaded, str) else loaded


def report_if_missing() -> None:
    """Apart from `native`, so that each worker does not repeat what its parent has said."""
    forced = os.environ.get(BACKEND_VARIABLE)
    if forced != "python" and isinstance(reason := _load(), str):
        if forced == "native":
            raise ImportError(
                f"{_PROBLEM} ({reason}), but {BACKEND_VARIABLE} demands it. {_REMEDY}."
            )
        _warn_once(reason)


@functools.cache
def _load() -> ModuleType | str:
    """The extension, or why it cannot be imported."""
    try:
        return importlib.import_module("._native", __package__)
    except ImportError as error:
        return str(error)


@functools.cache
def _warn_once(reason: str) -> None:
    warn(
        f"{_PROBLEM} ({reason}), so Pillow is used, which is several times slower. {_REMEDY}.",
        RuntimeWarning,
    )
