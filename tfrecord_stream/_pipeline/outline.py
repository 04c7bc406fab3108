"""What is known of the features of some rows, to tell whether they can share a batch."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from .._core.errors import ConfigError
from .._core.ragged import Ragged, depth_of

# By name, each feature's "kind", "dtype" and "shape".
Outline = Mapping[str, Mapping[str, Any]]


def require_agreement(name: str, outline: Outline, other_name: str, other: Outline) -> None:
    found = [f"only {name!r} has {key!r}" for key in outline if key not in other]
    found += [f"only {other_name!r} has {key!r}" for key in other if key not in outline]
    found += [
        f"the {aspect} of {key!r} is {value} in {name!r} and {other[key][aspect]} in {other_name!r}"
        for key, aspects in outline.items()
        for aspect, value in aspects.items()
        if other.get(key, {}).get(aspect, value) != value
    ]
    if found:
        raise ConfigError(
            f"The features of the mixed streams disagree: {'; '.join(found)}",
            remedy="Give the streams the same features, or make them alike with a map on each",
        )


def outline_of_batch(batch: Any) -> Outline:
    outline: dict[str, Any] = {}
    for name, column in batch.items():
        depth = 0
        while isinstance(column, Ragged):
            column, depth = column.values, depth + 1
        outline[name] = {"kind": _kind(depth)}
        if isinstance(column, dict):
            outline.update(
                {f"{name}/{key}": each for key, each in outline_of_batch(column).items()}
            )
        elif len(column) and hasattr(column, "shape"):
            outline[name].update(dtype=str(column.dtype), shape=tuple(column.shape[1:]))
        elif len(column):
            outline[name].update(dtype="bytes")
    return outline


def outline_of_record(record: Any) -> Outline:
    """Shapes may still differ from row to row, for a later map to even out."""
    outline: dict[str, Any] = {}
    for name, value in record.items() if isinstance(record, Mapping) else ():
        outline[name] = {"kind": _kind(depth_of(value))}
        if isinstance(value, dict):
            outline.update(
                {f"{name}/{key}": each for key, each in outline_of_record(value).items()}
            )
        elif isinstance(value, np.ndarray | np.generic) and value.size:
            outline[name].update(dtype=str(value.dtype))
        elif isinstance(value, bytes):
            outline[name].update(dtype="bytes")
    return outline


def _kind(depth: int) -> str:
    return "dense" if not depth else "ragged" if depth == 1 else f"ragged in {depth} levels"
