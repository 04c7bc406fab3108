"""Compiles a `Feature` into what the parser needs to know of it."""

from __future__ import annotations

import math

from .._core.features import Feature, default_values, is_deflated
from . import example_pb2
from .interface import Column

_LISTS = {"int": "int64_list", "float": "float_list", "byte": "bytes_list"}


def column_of(name: str, feature: Feature) -> Column:
    key = name if feature.key is None else feature.key
    if is_deflated(feature):
        return Column(key, "byte", variable=True)
    if feature.type == "tensor":
        is_optional = feature.default is not None or None in feature.shape
        return Column(key, "byte", bool(feature.sequence), variable=is_optional, is_tensor=True)
    is_joined = feature.type == "byte" and feature.dtype is not None
    elements = math.prod(size for size in feature.shape if size is not None)
    return Column(
        key=key,
        type=feature.type,
        sequence=bool(feature.sequence),
        joined=is_joined,
        variable=None in feature.shape,
        width=elements * feature.dtype.itemsize if is_joined else elements,
        fallback=_fallback(feature),
    )


def _fallback(feature: Feature) -> bytes | None:
    if (values := default_values(feature)) is None:
        return None
    message = example_pb2.Feature()
    getattr(message, _LISTS[feature.type]).value.extend(values)
    return bytes(message.SerializeToString())
