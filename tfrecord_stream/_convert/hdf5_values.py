"""Finds the datasets of an HDF5 file, and reads them in blocks of bounded size."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import h5py
import numpy as np

from .._core.arrays import Ints
from .._core.errors import ConfigError

_BLOCK_BYTES = 4 << 20
# A chunk is inflated whole for each block that touches it, so blocks follow chunks up to this.
_LARGEST_BLOCK = 256 << 20
_MOST_ROWS = 4096


def place_of(node: Any) -> str:
    return f"{node.file.filename}, {node.name}".removesuffix(", /")


def member(group: Any, name: str) -> Any:
    try:
        return group[name]
    except KeyError:
        is_link = group.get(name, getlink=True) is not None
        raise ConfigError(
            f"{place_of(group)}: {name!r} is a link to nothing, or is damaged"
            if is_link
            else f"{place_of(group)} has no member {name!r}",
            remedy="Restore its target" if is_link else "Check the name",
            path=group.file.filename,
        ) from None


def datasets_in(group: Any) -> dict[str, Any]:
    return {name: node for name, node in nodes_in(group) if isinstance(node, h5py.Dataset)}


def nodes_in(group: Any, above: tuple[Any, ...] = ()) -> Iterator[tuple[str, Any]]:
    """With their relative paths. Unlike h5py's `visit`, this follows soft and external links."""
    for name in group:
        node = member(group, name)
        if not isinstance(node, h5py.Group):
            yield name, node
        elif node not in (*above, group):  # Links may form a loop.
            yield name, node
            for path, inner in nodes_in(node, (*above, group)):
                yield f"{name}/{path}", inner


def read(dataset: Any, selection: Any = ()) -> Any:
    try:
        return dataset[selection]
    except (OSError, TypeError) as error:
        raise ConfigError(
            f"{place_of(dataset)} cannot be read ({error})",
            remedy="Copy the file again if it is damaged; if a plug-in compressed it, set "
            "HDF5_PLUGIN_PATH",
            path=dataset.file.filename,
        ) from None


def rows_of(dataset: Any, rows: range | Ints) -> Iterator[Any]:
    row_bytes = max(1, dataset.dtype.itemsize * dataset.size // max(1, len(dataset)))
    step = max(1, min(_BLOCK_BYTES // row_bytes, _MOST_ROWS))
    if dataset.chunks:
        whole_chunks = -(-step // dataset.chunks[0]) * dataset.chunks[0]
        step = max(1, min(whole_chunks, _LARGEST_BLOCK // row_bytes))
    is_variable = dataset.dtype.hasobject
    start, step = 0, 1 if is_variable else step
    while start < len(rows):
        chosen = rows[start : start + step]
        if isinstance(chosen, range):
            block = read(dataset, slice(chosen.start, chosen.stop))
        else:  # h5py takes only rising indices.
            rising, order = np.unique(chosen, return_inverse=True)
            block = read(dataset, rising)[order]
        start += step
        if is_variable:  # Only what was read tells how large the rows are.
            step = max(1, min(step * _BLOCK_BYTES // _bytes_in(block), 2 * step, 256))
        yield from block


def _bytes_in(value: Any) -> int:
    if not isinstance(value, np.ndarray):
        return len(value) if isinstance(value, bytes) else 8
    if value.dtype.names:
        return sum(_bytes_in(value[name]) for name in value.dtype.names)
    return 1 + value.nbytes + (sum(map(_bytes_in, value.flat)) if value.dtype.hasobject else 0)
