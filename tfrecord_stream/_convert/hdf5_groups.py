"""Reads many small groups through h5py's low-level API.

A Group or Dataset object takes several times as long to make as its few values take to read, so
they are made only for unusual values, and for errors.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import h5py
import numpy as np
from h5py import h5a, h5d, h5g, h5o, h5s, h5t

from .hdf5_values import member, read

# HDF5 ties dimension scales to datasets with these.
BOOKKEEPING = {"CLASS", "NAME", "DIMENSION_LIST", "DIMENSION_LABELS", "REFERENCE_LIST"}


def names_in(group: Any) -> list[str]:
    return list(map(_text, _links(group.id)))


def is_group(root: Any, name: str) -> bool:
    try:
        return bool(h5g.get_objinfo(root.id, _raw(name)).type == h5g.GROUP)
    except (KeyError, OSError, RuntimeError):
        return isinstance(member(root, name), h5py.Group)


class GroupReader:
    """Not thread-safe. Unlike h5py's `visit`, it follows soft and external links."""

    def __init__(self, root: Any, wanted: Sequence[str]) -> None:
        self._root, self._wanted = root.id, set(wanted)
        # For each key, the type that it last had in the file and, if plain, in NumPy and in memory.
        self._types: dict[str, tuple[Any, Any, Any]] = {}

    def values(self, name: str) -> list[tuple[str, Any]]:
        """A record's datasets and attributes. A dataset by itself is called "data"."""
        record = _open(self._root, _raw(name))
        return list(self._values(record, "" if isinstance(record, h5g.GroupID) else "data", ()))

    def _values(self, node: Any, path: str, above: tuple[Any, ...]) -> Iterator[tuple[str, Any]]:
        if isinstance(node, h5d.DatasetID) and self._takes(path):
            value = self._numbers(path, node, h5s.ALL, h5s.ALL)
            yield path, read(h5py.Dataset(node)) if value is None else value
        for index in range(h5a.get_num_attrs(node)):
            attribute = h5a.open(node, index=index)
            name = _text(attribute.name)
            if name not in BOOKKEEPING and self._takes(key := f"{path}.{name}" if path else name):
                value = self._numbers(key, attribute)
                yield key, h5py.HLObject(node).attrs[attribute.name] if value is None else value
        if isinstance(node, h5g.GroupID):
            inside = (*above, node)
            for link in _links(node):
                child = _open(node, link)
                if not isinstance(child, h5g.GroupID) or child not in inside:  # Links may loop.
                    name = _text(link)
                    yield from self._values(child, f"{path}/{name}" if path else name, inside)

    def _takes(self, key: str) -> bool:
        return not self._wanted or key in self._wanted

    def _numbers(self, key: str, node: Any, *spaces: Any) -> Any:
        """A dataset's or an attribute's plain numbers, or None to leave it to h5py."""
        with contextlib.suppress(OSError, TypeError):
            stored, known = node.get_type(), self._types.get(key)
            if known is None or not stored.equal(known[0]):
                dtype = stored.dtype
                in_memory = h5t.py_create(dtype) if dtype.kind in "biufc" else None
                known = self._types[key] = stored.copy(), dtype, in_memory
            _, dtype, in_memory = known
            if in_memory is not None and (shape := node.shape) is not None and all(shape):
                array = np.zeros(shape, dtype)
                node.read(*spaces, array, in_memory)
                return array if shape else array[()]
        return None


def _links(group: Any) -> list[bytes]:
    names: list[bytes] = []
    group.links.iterate(names.append)
    return names


def _open(group: Any, name: bytes) -> Any:
    try:
        return h5o.open(group, name)
    except KeyError:
        return member(h5py.Group(group), _text(name)).id


def _text(name: bytes) -> str:
    return name.decode(errors="surrogateescape")


def _raw(name: str) -> bytes:
    return name.encode(errors="surrogateescape")
