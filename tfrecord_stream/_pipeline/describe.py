"""A pipeline in words, for `repr`. It touches no file."""

from __future__ import annotations

import dataclasses

from .._storage.index.catalog import Catalog
from .._storage.io.names import shown
from .messages import MessageFeatures
from .mix import Mix
from .options import Options
from .pipeline import Pipeline
from .source import Source

_MOST_FEATURES = 6


def describe(pipeline: Pipeline) -> str:
    source = pipeline.source
    head = _describe_mix(source) if isinstance(source, Mix) else _describe_source(source)
    return ".".join([head, *map(str, pipeline.steps)])


def _describe_mix(mix: Mix) -> str:
    streams = ", ".join(f"{name!r}: {describe(stream)}" for name, stream in mix.streams.items())
    weights = ", ".join(f"{name!r}: {weight:g}" for name, weight in mix.weights.items())
    parts = [f"{{{streams}}}", f"{{{weights}}}", *_changed(mix.options)]
    return f"mix({', '.join(parts)})"


def _describe_source(source: Source) -> str:
    parts = [
        describe_files(source.catalog),
        *[f"{len(source.groups)} sources"] * (len(source.groups) > 1),
    ]
    if isinstance(source.selection, MessageFeatures):
        parts.append(f"message={source.selection.message.name}")
    if isinstance(source.selection, dict | tuple | MessageFeatures):
        names = list(map(repr, source.selection))
        more = [f"... {len(names):,} in all"] * (len(names) > _MOST_FEATURES)
        parts.append(f"features=[{', '.join(names[:_MOST_FEATURES] + more)}]")
    elif source.selection == "raw":
        parts.append("features='raw'")
    return f"TFRecordStream({', '.join(parts + _changed(source.options))})"


def describe_files(catalog: Catalog) -> str:
    more = f" and {len(catalog) - 1:,} more" if len(catalog) > 1 else ""
    bounds = catalog.record_bounds
    records = "not counted" if bounds is None else f"{bounds[-1]:,} records"
    return f"{shown(catalog.info(0).path)!r}{more}, {records}"


def _changed(options: Options) -> list[str]:
    values = ((field, getattr(options, field.name)) for field in dataclasses.fields(options))
    return [f"{field.name}={value!r}" for field, value in values if value != field.default]
