"""A pipeline in words, for `repr`. It touches no file."""

from __future__ import annotations

import dataclasses
from typing import Any

from .._storage.index.catalog import Catalog
from .._storage.io.names import shown
from .options import Options
from .pipeline import Pipeline

_MOST_FEATURES = 6


def describe(pipeline: Pipeline[Any]) -> str:
    source = pipeline.source
    parts = [
        describe_files(source.catalog),
        *[f"{len(source.groups)} sources"] * (len(source.groups) > 1),
    ]
    if isinstance(source.selection, dict | tuple):
        names = list(map(repr, source.selection))
        more = [f"... {len(names):,} in all"] * (len(names) > _MOST_FEATURES)
        parts.append(f"features=[{', '.join(names[:_MOST_FEATURES] + more)}]")
    elif source.selection == "raw":
        parts.append("features='raw'")
    head = f"TFRecordStream({', '.join(parts + _changed(pipeline.options))})"
    return ".".join([head, *map(str, pipeline.steps)])


def describe_files(catalog: Catalog) -> str:
    more = f" and {len(catalog) - 1:,} more" if len(catalog) > 1 else ""
    bounds = catalog.record_bounds
    records = "not counted" if bounds is None else f"{bounds[-1]:,} records"
    return f"{shown(catalog.info(0).path)!r}{more}, {records}"


def _changed(options: Options) -> list[str]:
    values = ((field, getattr(options, field.name)) for field in dataclasses.fields(options))
    return [f"{field.name}={value!r}" for field, value in values if value != field.default]
