"""Shows the features of a schema file."""

from __future__ import annotations

import json
from collections.abc import Mapping

from .._core.errors import FeatureError
from .._core.features import Feature
from .._storage.io.filesystem import FileSystem
from .._storage.io.info import FileInfo
from .._storage.metadata.schema import encode_schema, find_schema
from .common import complain


def schema_of(infos: list[FileInfo], filesystem: FileSystem) -> dict[str, Feature] | None:
    """The data can be looked at without one, so a bad schema only warns."""
    try:
        return find_schema([info.path for info in infos], filesystem)
    except FeatureError as error:
        complain(f"Warning: {error}")
        return None


def type_text(feature: Feature) -> str:
    """What a reader gets, such as "float64 (None, 3)"."""
    stored = {"int": "int64", "float": "float32"}.get(feature.type, "bytes")
    name = stored if feature.dtype is None else feature.dtype
    return f"{name} {feature.shape}" + " in each step" * feature.sequence


def described(features: Mapping[str, Feature] | None) -> object:
    return json.loads(encode_schema(features))["features"] if features else None


def features_block(features: Mapping[str, Feature]) -> str:
    lines = [f"    {name!r}: tfs.{feature!r}," for name, feature in features.items()]
    return "\n".join(["features={", *lines, "}"])
