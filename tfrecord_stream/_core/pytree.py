"""Tells torch's pytree of a container, without importing torch. Its module there is private."""

from __future__ import annotations

import sys
import threading
from typing import Any

from .warn import warn

_PYTREE = "torch.utils._pytree"
registered: set[type] = set()
_lock = threading.Lock()


def register(kind: type, *fields: str) -> None:
    """`kind` takes its `fields` as arguments. It does nothing until torch has been imported."""
    if not hasattr(sys.modules.get("torch"), "Tensor"):
        return
    with _lock:
        if kind not in registered:
            _register(kind, fields)
            registered.add(kind)


def _register(kind: type, fields: tuple[str, ...]) -> None:
    pytree: Any = sys.modules.get(_PYTREE)

    def flatten(node: Any) -> tuple[list[Any], None]:
        return [getattr(node, name) for name in fields], None

    def flatten_with_keys(node: Any) -> tuple[list[tuple[Any, Any]], None]:
        return [(pytree.GetAttrKey(name), getattr(node, name)) for name in fields], None

    try:
        pytree.register_pytree_node(
            kind,
            flatten,
            lambda values, _: kind(*values),
            serialized_type_name=f"{kind.__module__}.{kind.__name__}",
            flatten_with_keys_fn=flatten_with_keys,
        )
    except (AttributeError, TypeError):
        warn(
            f"With this release of torch, tree_map and torch.export do not see the tensors in a "
            f"{kind.__name__}. Call its to() yourself, or upgrade tfrecord-stream.",
            RuntimeWarning,
        )
