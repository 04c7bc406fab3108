"""Finds the fields that a feature reads from a message, which are several if its key is a list."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from google.protobuf.descriptor import Descriptor

from .._codec.paths import Hop, is_repeated, route_of
from .._core.errors import ConfigError
from .._core.features import Feature, holds_strings, is_stack, members
from .fields import FieldColumn

_APART = "Give each path a Feature of its own"


class Routes(NamedTuple):
    # If it lies in an Example: the way there, and its key or keys inside.
    hops: list[Hop]
    key: str | tuple[str, ...] | None
    # Otherwise, the way to each field.
    fields: list[tuple[list[Hop], FieldColumn]]


def routes_of(message: Descriptor, name: str, given: str | Feature, limit: int) -> Routes:
    if isinstance(given, str) or not is_stack(given):
        feature = None if isinstance(given, str) else given
        hops, key = route_of(message, given if isinstance(given, str) else given.key or name)
        fields = [(hops, FieldColumn(name, hops, feature, limit))] if key is None else []
        return Routes(hops, key, fields)
    each = [routes_of(message, name, member, limit) for member in members(given)]
    first = each[0]
    for path, other in zip(given.key, each, strict=True):
        if _home(other) != _home(first):
            raise ConfigError(
                f"{name!r} stacks {given.key[0]!r} and {path!r}, which do not lie in the same "
                "Example or repeated field, so their values do not pair up",
                remedy=_APART,
            )
    if first.key is not None:
        return Routes(first.hops, tuple(str(other.key) for other in each), [])
    fields = [other.fields[0] for other in each]
    _require_one_tensor(name, given, [column for _, column in fields])
    return Routes(first.hops, None, fields)


def _home(routes: Routes) -> tuple[bool, list[str]]:
    """What has one value of it for each of its entries."""
    if routes.key is not None:
        return True, [hop.path for hop in routes.hops]
    levels = [hop.path for hop in routes.hops if is_repeated(hop.field) and hop.key is None]
    return False, levels[: len(levels) - routes.fields[0][1].takes_a_level]


def _require_one_tensor(name: str, feature: Feature, columns: Sequence[FieldColumn]) -> None:
    if holds_strings(feature) or None in feature.shape:
        raise ConfigError(
            f"{name!r} stacks fields of a message, which needs numbers of a fixed shape",
            remedy=_APART,
        )
    dtypes = sorted({str(column.leaf.dtype) for column in columns})
    if len(dtypes) > 1 and feature.dtype is None:
        raise ConfigError(
            f"{name!r} stacks fields of {' and '.join(dtypes)}", remedy="Give its Feature a dtype"
        )
