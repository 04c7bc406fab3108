"""URLs, through fsspec. A file in this folder that subclasses `RemoteSource` adds a protocol."""

import importlib
import pkgutil

from .base import RemoteSource
from .cache import CacheSpec

__all__ = ["CacheSpec", "RemoteSource"]

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
