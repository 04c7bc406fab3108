"""Bytes to columns, on the C++ core or on its portable twin."""

from __future__ import annotations

import functools
import importlib
import os
from typing import Literal, cast

from .._core.warn import warn
from .interface import Codec

BACKEND_VARIABLE = "TFRECORD_STREAM_BACKEND"
INSTALL_REMEDY = (
    "Install a C++17 compiler, then install this package again with pip's "
    "--force-reinstall --no-deps --no-cache-dir"
)


def backend() -> Literal["native", "python"]:
    """Returns `"native"` if the C++ reader is in use, and otherwise `"python"`.

    The Python reader gives the same results much more slowly. It is used where the C++ one was not
    compiled. Set the environment variable `TFRECORD_STREAM_BACKEND` to either name to force it.
    """
    return _choose(os.environ.get(BACKEND_VARIABLE, ""))


def codec() -> Codec:
    return _load(backend())


@functools.cache
def _load(name: str) -> Codec:
    module = "._native" if name == "native" else ".portable"
    return cast(Codec, importlib.import_module(module, __name__))


@functools.cache
def _choose(forced: str) -> Literal["native", "python"]:
    if forced == "python":
        return "python"
    if forced not in ("", "native"):
        raise ValueError(
            f'{BACKEND_VARIABLE} is {forced!r}. Set it to "native" or "python", or unset it.'
        )
    try:
        _load("native")
    except ImportError as error:
        problem = f"tfrecord_stream's native reader is not available ({error})"
        remedy = INSTALL_REMEDY
        if forced:
            raise ImportError(f"{problem}, but {BACKEND_VARIABLE} demands it. {remedy}.") from error
        warn(
            f"{problem}, so the much slower Python reader is used. {remedy}, or set "
            f"{BACKEND_VARIABLE}=python to accept this.",
            RuntimeWarning,
        )
        return "python"
    return "native"
