"""Compiles a `Feature` into what the parser needs to know of it."""

from __future__ import annotations

import dataclasses
import math
from typing import Any

from .._core.features import (
    Feature,
    as_given,
    default_values,
    gives_ids,
    holds_strings,
    is_deflated,
    members,
)
from . import example_pb2
from .ids import Ids
from .interface import Column

_LISTS = {"int": "int64_list", "float": "float_list", "byte": "bytes_list"}


def columns_of(name: str, feature: Feature, nullable: bool = False) -> list[Column]:
    """One for each of its keys. The parser makes one column of them."""
    first, *others = (column_of(name, each, nullable) for each in members(feature))
    return [first, *(each._replace(stacked=True) for each in others)]


def column_of(name: str, feature: Feature, nullable: bool = False) -> Column:
    """A nullable column accepts an absent feature without a default, and reports it."""
    key = name if feature.key is None else feature.key
    if is_deflated(feature):
        return Column(key, "byte", variable=True)
    has_default = default_values(feature) is not None
    nullable = nullable and not has_default
    if feature.type == "tensor":
        is_optional = has_default or None in feature.shape or nullable
        is_sequence = bool(feature.sequence)
        return Column(
            key, "byte", is_sequence, variable=is_optional, is_tensor=True, nullable=nullable
        )
    is_joined = feature.type == "byte" and feature.dtype is not None and not gives_ids(feature)
    elements = math.prod(size for size in feature.shape if size is not None)
    ids, values = ids_of(feature), default_values(feature)
    if ids and values:
        values = [ids.find(each) if isinstance(each, bytes) else each for each in values]
    if nullable:
        values = default_values(with_placeholder(as_given(feature)))
    return Column(
        key=key,
        type=feature.type,
        sequence=bool(feature.sequence),
        joined=is_joined,
        variable=None in feature.shape,
        width=elements * feature.dtype.itemsize if is_joined else elements,
        fallback=None if values is None else _serialised(as_given(feature).type, values),
        ids=ids,
        nullable=nullable,
    )


def with_placeholder(feature: Feature) -> Feature:
    """The feature with some default, if it needs one to be absent."""
    if feature.default is not None or None in feature.shape:
        return feature
    return dataclasses.replace(feature, default=b"" if holds_strings(feature) else 0)


def ids_of(feature: Feature) -> Ids | None:
    if not gives_ids(feature):
        return None
    vocabulary: tuple[Any, ...] = tuple(feature.vocabulary or ())
    unknown = feature.default
    if feature.hash_buckets or not isinstance(unknown, bytes | int):
        return Ids(vocabulary, feature.hash_buckets or 0)
    return Ids(vocabulary, 0, vocabulary.index(unknown) if isinstance(unknown, bytes) else unknown)


def _serialised(kind: str, values: list[Any]) -> bytes:
    message = example_pb2.Feature()
    getattr(message, _LISTS[kind]).value.extend(values)
    return bytes(message.SerializeToString())
