"""Spark's column types, and the features that they correspond to."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import Any

import pyarrow as pa
from pyspark.sql import types

from .._core.errors import ConfigError
from .._core.features import Feature, ValueType

_VALUE_TYPES: dict[Any, ValueType] = {
    (types.BooleanType, types.IntegralType): "int",
    (types.FloatType, types.DoubleType): "float",
    (types.StringType, types.BinaryType): "byte",
}
# Spark has no unsigned or half-precision numbers, so those get the next type that holds them.
_OF_ARROW = {
    pa.bool_(): types.BooleanType(),
    pa.int8(): types.ByteType(),
    **dict.fromkeys([pa.uint8(), pa.int16()], types.ShortType()),
    **dict.fromkeys([pa.uint16(), pa.int32()], types.IntegerType()),
    **dict.fromkeys([pa.uint32(), pa.int64()], types.LongType()),
    pa.uint64(): types.DecimalType(20, 0),
    **dict.fromkeys([pa.float16(), pa.float32()], types.FloatType()),
    pa.float64(): types.DoubleType(),
    pa.large_string(): types.StringType(),
    pa.large_binary(): types.BinaryType(),
}


def spark_type(kind: pa.DataType) -> Any:
    if isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
        return types.ArrayType(spark_type(kind.value_type))
    return _OF_ARROW[kind]


def feature_for(field: Any, stored: Feature | None) -> Feature:
    """How to read a column of the user's schema. `stored` is what the schema file says of it."""
    kind, depth = field.dataType, 0
    while isinstance(kind, types.ArrayType):
        kind, depth = kind.elementType, depth + 1
    value_type = _value_type(kind)
    can_be_cast = value_type or isinstance(kind, types.DecimalType)
    if can_be_cast and stored and depth == len(stored.shape) + stored.sequence:
        return stored
    if not value_type or depth > 2:
        raise ConfigError(
            f"The column {field.name!r} cannot be read as {field.dataType.simpleString()}",
            remedy="Use numbers, strings or binary, or arrays of them. A struct's fields are "
            "columns such as `user/age`",
        )
    return Feature(value_type, (None,) if depth else (), sequence=depth == 2)


def matching(name: str, names: Collection[str]) -> str | None:
    """The one that Spark would take this name for, since it pays no regard to case."""
    alike = [name] if name in names else sorted(e for e in names if e.lower() == name.lower())
    if len(alike) > 1:
        problem = f"The column {name!r} may be {' or '.join(map(repr, alike))}"
        raise ConfigError(problem, remedy="Spell it as one of them")
    return alike[0] if alike else None


def refuse_unwritable(schema: Any) -> None:
    leaves = [leaf for field in schema for leaf in _leaves(field.name, field.dataType)]
    for name, kind in leaves:
        if not _value_type(kind) and not isinstance(kind, types.NullType):
            raise ConfigError(
                f"The column {name!r} holds {kind.simpleString()}, which a record cannot",
                remedy="Convert it to numbers or strings, as cast(), unix_date() and unix_micros() "
                "do, or drop it",
            )


def _value_type(kind: Any) -> ValueType | None:
    return next((name for kinds, name in _VALUE_TYPES.items() if isinstance(kind, kinds)), None)


def _leaves(name: str, kind: Any) -> Iterator[tuple[str, Any]]:
    """Named as `write_batch` names them."""
    if isinstance(kind, types.UserDefinedType):
        yield from _leaves(name, kind.sqlType())
    elif isinstance(kind, types.ArrayType):
        yield from _leaves(name, kind.elementType)
    elif isinstance(kind, types.MapType):
        yield from _leaves(f"{name}/key", kind.keyType)
        yield from _leaves(f"{name}/value", kind.valueType)
    elif isinstance(kind, types.StructType):
        for field in kind:
            yield from _leaves(f"{name}/{field.name}", field.dataType)
    else:
        yield name, kind
