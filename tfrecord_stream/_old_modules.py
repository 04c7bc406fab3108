"""Lets pickle import the private modules that unversioned pickles name, and that are gone."""

from __future__ import annotations

import importlib
import importlib.machinery
import sys
from types import ModuleType

_GONE = {
    f"{__package__}.{name}"
    for name in (
        *("_errors", "_features", "_ragged", "_order.deal", "_order.layout", "_reading"),
        *("_reading.checkpoint", "_reading.engine", "_reading.options", "_reading.plan"),
        *("_storage.catalog", "_storage.filesystem", "_storage.remote", "vision._imagenet"),
        *("_torch.board", "_torch.feed", "_torch.iterator", "_torch.passes", "_torch.progress"),
        *("_torch.ranks", "_torch.stream", "_torch.transforms"),
    )
}


class _Finder:
    """Python asks it last, so it costs other imports nothing."""

    def find_spec(self, name: str, *_: object) -> importlib.machinery.ModuleSpec | None:
        if name not in _GONE:
            return None
        return importlib.machinery.ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: object) -> None:
        pass

    def exec_module(self, module: ModuleType) -> None:
        vars(module).update(importlib.import_module("._migration", __package__).OLD_NAMES)


def install() -> None:
    sys.meta_path.append(_Finder())
