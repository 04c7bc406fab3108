"""Index files."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from . import tfrecord2idx
    from .tfrecord2idx import create_index

__all__ = ["create_index", "tfrecord2idx"]

if not TYPE_CHECKING:
    # `python -m` warns if the module that it runs was imported with its package.
    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        module = importlib.import_module(".tfrecord2idx", __name__)
        return module if name == "tfrecord2idx" else getattr(module, name)

    def __dir__() -> list[str]:
        return __all__
