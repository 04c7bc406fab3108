"""Gives the values of a message's field the type and the shape that its Feature asks for."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._codec.features import ids_of
from .._codec.messages import Leaf, dtype_of
from .._codec.paths import Hop, is_map, is_repeated
from .._codec.strings import Strings
from .._core.arrays import Ints, bounds_of, ints
from .._core.casts import holds
from .._core.errors import ConfigError, Fault, FeatureError, Remedy, RowFaults
from .._core.features import Feature, as_given, default_values, gives_ids
from .columns import Shapes
from .shaping import Shaped, owners
from .tensors import TensorColumn


class FieldColumn:
    """A Feature's shape is that of the last repeated field on the path, or of what bytes hold."""

    def __init__(self, name: str, hops: Sequence[Hop], feature: Feature | None, limit: int) -> None:
        field, self._path = hops[-1].field, hops[-1].path
        self._name, self._feature, self._limit = name, feature, limit
        dtype, self.takes_a_level, self._is_raw = dtype_of(field), False, False
        default = None if is_repeated(field) or field.message_type else field.default_value
        if feature:
            self._require_type(feature, dtype)
            self._is_raw = feature.type == "byte" and not (
                feature.dtype is None or gives_ids(feature)
            )
            self.takes_a_level = (
                bool(feature.shape) and not self._is_raw and feature.type != "tensor"
            )
            if self.takes_a_level and not any(is_repeated(h.field) and h.key is None for h in hops):
                raise self._refusal(f"has the shape {feature.shape}, and is one value", "its shape")
            default = self._default(feature, dtype, hops, default)
        if dtype is None:
            stored = default.encode() if isinstance(default, str) else default or b""
        else:
            stored = np.array(0 if default is None else default, dtype).tobytes()
        self.leaf = Leaf(dtype, stored, ids_of(feature) if feature else None)
        self._tensors = feature and feature.type == "tensor" and TensorColumn(name, feature, limit)

    def cells(self, given: Any, level: Ints | None) -> tuple[Any, Shapes | None]:
        """One for each value or, if it `takes_a_level`, for each row of that, the last one."""
        values = self._values(given, level)
        if not (feature := self._feature):
            return values, None
        bounds = None
        if self._tensors:
            shaped = self._tensors.shaped((values, None, None))
            return shaped.batched(), shaped.shapes()
        width = math.prod(filter(None, feature.shape))
        if self._is_raw:
            strings = values if isinstance(values, Strings) else Strings.of(values)
            values, bounds = strings.buffer, strings.offsets
            self._require_sizes(bounds, width * feature.dtype.itemsize, "bytes")
            values = values if values.flags.writeable else values.copy()
        elif self.takes_a_level:
            assert level is not None
            values, bounds = self._filled(values, level, width)
            self._require_sizes(bounds, width, "values")
        flat = values, bounds if None in feature.shape else None, None
        shaped = Shaped(self._name, as_given(feature), flat, self._limit)
        return shaped.batched(), shaped.shapes()

    def _values(self, given: Any, level: Ints | None) -> Any:
        if self.leaf.dtype is not None:
            return given.view(self.leaf.dtype)
        if not self.leaf.ids:
            return Strings(*given) if isinstance(given, tuple) else given
        ids, unknown = given
        if len(unknown):
            cause = f"{self._path!r} holds a string that is not in its vocabulary"
            fault = Fault(FeatureError, cause, "Give its Feature a default or hash_buckets")
            cells = owners(level, unknown) if self.takes_a_level else unknown
            raise RowFaults(dict.fromkeys(cells.tolist(), fault))
        return ids.view(np.int64)

    def _filled(self, values: Any, bounds: Ints, width: int) -> tuple[Any, Ints]:
        """A default stands in for an empty row of a fixed shape."""
        feature, lengths = self._feature, np.diff(bounds)
        assert feature
        if feature.default is None or None in feature.shape or not isinstance(values, np.ndarray):
            return values, bounds
        empty = np.flatnonzero(lengths == 0)
        default = feature.default
        if self.leaf.ids and isinstance(default, bytes):
            default = self.leaf.ids.find(default)
        fill = np.broadcast_to(np.array(default, values.dtype).ravel(), width)
        filled = np.insert(values, bounds[empty].repeat(width), np.tile(fill, len(empty)))
        return filled, bounds_of(np.where(lengths, lengths, width))

    def _require_sizes(self, bounds: Ints, width: int, unit: str) -> None:
        assert self._feature
        shape, sizes = self._feature.shape, np.diff(bounds)
        wrong = ints(np.flatnonzero(sizes % width if None in shape else sizes != width))
        remedy = "Correct its Feature's shape, or use None for a size that varies", Remedy.SKIP
        faults = {}
        for cell in wrong.tolist():
            cause = f"{self._path!r} has {sizes[cell]:,} {unit}, which do not fit the shape {shape}"
            faults[cell] = Fault(FeatureError, cause, remedy)
        if faults:
            raise RowFaults(faults)

    def _require_type(self, feature: Feature, dtype: np.dtype[Any] | None) -> None:
        kind = "byte" if dtype is None else "float" if dtype.kind == "f" else "int"
        if feature.type.replace("tensor", "byte") != kind:
            raise ConfigError(
                f'{self._name!r} is declared as "{feature.type}", and the field {self._path!r} '
                f"holds {dtype or 'bytes'}",
                remedy=f'Use "{kind}", with a dtype if you want to convert it',
            )
        if feature.sequence:
            raise self._refusal("is no feature list of a SequenceExample", "sequence=True")

    def _default(self, feature: Feature, dtype: Any, hops: Sequence[Hop], declared: Any) -> Any:
        """What an absent field gives."""
        is_list, hides_zero = is_repeated(hops[-1].field), _hides_zero(hops)
        given, has_rows = feature.default, self.takes_a_level and None not in feature.shape
        if (
            given is None
            or feature.type == "tensor"
            or (gives_ids(feature) and (hides_zero or not isinstance(given, bytes)))
        ):
            return declared
        if gives_ids(feature) or self._is_raw:
            return (default_values(feature) or [declared])[0]
        if (is_list and not has_rows) or (dtype is None and feature.shape):
            raise self._refusal("is repeated, so that it is never absent", "its default")
        if dtype is not None and not holds(dtype, given):
            raise self._refusal(f"is {dtype}, which cannot hold {given!r}", "that default")
        if hides_zero and not has_rows and not np.ndim(given) and given:
            raise self._refusal("does not tell an absent value from zero or empty", "its default")
        return declared if np.ndim(given) or hides_zero else given

    def _refusal(self, cause: str, option: str) -> ConfigError:
        return ConfigError(f"The field {self._path!r} {cause}", remedy=f"Leave out {option}")


def _hides_zero(hops: Sequence[Hop]) -> bool:
    """Whether writers may leave the last field out if it is zero, as in proto3 and in maps."""
    if len(hops) > 1 and is_map(hops[-2].field):
        return hops[-2].key is None  # The walker knows whether an entry is there.
    return not hops[-1].field.has_presence
