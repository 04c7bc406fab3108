"""Tells an HDF5 file's layout where only one reading is likely, and otherwise asks."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import h5py

from .._core.errors import ConfigError, Verbatim
from .._core.system import shell_word
from .._storage.discovery.paths import natural_key
from .hdf5_groups import is_group, names_in
from .hdf5_layouts import RecordSet, by_group, by_row, by_split, chosen_datasets, is_fuel
from .hdf5_values import datasets_in, member, place_of
from .job import abridged

_MOST_LISTED = 20


def find_tables(root: Any, layout: str | None, wanted: Sequence[str]) -> list[RecordSet]:
    if not len(root):
        raise ConfigError(
            f"{place_of(root)} is empty", remedy="Check the file", path=root.file.filename
        )
    layout = layout or _guess(root, wanted)
    if layout == "groups":
        return by_group(root, wanted)
    if layout == "fuel":
        if not is_fuel(root):
            raise _unclear(root, "it lacks Fuel's attribute 'split'")
        return by_split(root, wanted)
    if not _are_aligned(chosen_datasets(root, wanted)):
        raise _unclear(root, "its datasets do not have one length")
    return by_row(root, wanted)


def _guess(root: Any, wanted: Sequence[str]) -> str:
    if is_fuel(root):
        return "fuel"
    if wanted and all(isinstance(root.get(name), h5py.Dataset) for name in wanted):
        return "rows"
    names = names_in(root)
    patterns = {re.sub(r"\d+", "0", name) for name in names}
    are_numbered = len(patterns) == 1 and "0" in next(iter(patterns))
    are_groups = [is_group(root, name) for name in names]
    if are_numbered and all(are_groups) and (len(root) > 1 or patterns == {"0"}):
        return "groups"
    if any(are_groups):
        raise _unclear(root, "its groups may be records, splits or parts of a row")
    if are_numbered and len(root) > 1:
        raise _unclear(root, "each dataset may be a record or a column")
    return "rows"


def _are_aligned(datasets: dict[str, Any]) -> bool:
    return len(lengths := _lengths(datasets)) == 1 and None not in lengths


def _lengths(datasets: dict[str, Any]) -> dict[int | None, list[str]]:
    lengths: dict[int | None, list[str]] = {}
    for name, dataset in datasets.items():
        lengths.setdefault(dataset.shape[0] if dataset.shape else None, []).append(name)
    return lengths


def _unclear(root: Any, reason: str) -> ConfigError:
    names = sorted(root, key=natural_key)
    shown = {name: member(root, name) for name in names[:_MOST_LISTED]}
    lines = [f"{place_of(root)}: the layout is unclear, since {reason}. It holds:"]
    lines += [f"  {name}{_summary(node)}" for name, node in shown.items()]
    lines += [f"  and {len(names) - len(shown):,} more"] * (len(names) > len(shown))
    datasets = {name: node for name, node in shown.items() if isinstance(node, h5py.Dataset)}
    groups = [name for name, node in shown.items() if isinstance(node, h5py.Group)]
    options = {
        " ".join(f"--dataset {shell_word(name)}" for name in aligned): f"{length:,} rows as records"
        for length, aligned in _lengths(datasets).items()
        if length is not None and len(aligned) < len(shown)
    }
    if not groups and _are_aligned(datasets) and len(datasets) == len(shown):
        options["--layout rows"] = "a record for each row of all datasets"
    if groups:
        inside = shell_word(f"{root.name}/{groups[0]}".lstrip("/"))
        options[f"--group {inside}"] = "only what that group holds"
        if len(root) <= _MOST_LISTED and _are_aligned(datasets_in(root)):
            options["--layout rows"] = "a record for each row of all datasets, at any depth"
    options["--layout groups"] = f"a record for each {'group' if groups else 'dataset'}"
    choices = (f"  {option}  ({what})" for option, what in options.items())
    remedy = Verbatim("\n".join(["Pass one of:", *choices]))
    return ConfigError("\n".join(lines), remedy=remedy, path=root.file.filename)


def _summary(node: Any) -> str:
    if isinstance(node, h5py.Group):
        return f"/  {abridged(list(node))}"
    if not isinstance(node, h5py.Dataset):
        return "  a named type"
    if h5py.check_string_dtype(node.dtype):
        return f"  {node.shape} strings"
    element = h5py.check_vlen_dtype(node.dtype)
    return f"  {node.shape} {node.dtype if element is None else f'variable-length {element}'}"
