"""How TFDS stores a tensor, by its dtype, its encoding and the Sequences around it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ..._core.errors import Refusal
from ..._core.features import Feature, Nesting, ValueType, deflated, nested

Shape: TypeAlias = tuple[int | None, ...]

_TYPES: dict[str, ValueType] = {
    **dict.fromkeys(["string", "object", "str_"], "byte"),
    **dict.fromkeys(["bfloat16", "float16", "float32", "float64"], "float"),
    **{f"{sign}int{bits}": "int" for sign in ("", "u") for bits in (8, 16, 32, 64)},
    "bool": "int",
}
_ONLY_AS_BYTES = ("complex64", "complex128")


class Leaf(NamedTuple):
    """A feature that holds no other. By default it is one byte string, as an image is."""

    key: str = ""
    # One for each Sequence around it, from the outermost on.
    lengths: Shape = ()
    shape: Shape = ()
    dtype: str = "string"
    encoding: str = "none"
    is_optional: bool = False
    is_in_episode: bool = False
    # Why it cannot be read, where its class shows that.
    obstacle: str = ""
    # For an image or a box, the arguments of `ImageDecoder` that give what TFDS gives.
    for_decoder: dict[str, Any] | None = None

    def child(self, name: str) -> Leaf:
        return self._replace(key=f"{self.key}/{name}" if self.key else name)

    def in_sequence(self, length: int | None) -> Leaf:
        return self._replace(lengths=(*self.lengths, length))

    def feature(self) -> Feature:
        """What gives the value that tensorflow-datasets gives. Raises Refusal."""
        if obstacle := self._obstacle():
            raise Refusal(obstacle)
        # A Feature has no size of 0, but a variable dimension may be empty.
        shape = tuple(size or None for size in (*self.lengths, *self.shape))
        is_encoded, is_bfloat16 = self.encoding != "none", self.dtype == "bfloat16"
        stored = "byte" if is_encoded else _TYPES[self.dtype]
        dtype = (
            None if _TYPES.get(self.dtype) == "byte" else self.dtype.replace("bfloat16", "float32")
        )
        default = self._default() if self.is_optional and None not in shape else None
        if (
            len(self.lengths) > 1
            or shape.count(None) > 1
            or (is_encoded and (is_bfloat16 or (self.lengths and None in shape[1:])))
            or (self.encoding == "zlib" and default is not None)
        ):
            nesting = Nesting(len(self.lengths), self.encoding, is_bfloat16)
            return nested(Feature(stored, dtype=dtype, default=default), shape, nesting)
        feature = Feature(stored, shape, dtype=dtype, default=default)
        return deflated(feature) if self.encoding == "zlib" else feature

    def parts(self) -> Iterator[tuple[str, Feature]]:
        """The stored keys of a feature that has several."""
        if self.shape.count(None) > 1:
            sizes = Leaf(f"{self.key}/shape", self.lengths, (len(self.shape),), "int64")
            value = self._replace(key=f"{self.key}/value", shape=(None,))
            for part in (sizes, value.as_stored() if self.lengths else value):
                yield from dict(part.parts()).items() or [(part.key, part.feature())]
        elif len(self.lengths) > 1:
            for level in range(len(self.lengths) - 1):
                yield f"{self.key}/ragged_row_lengths_{level}", Feature("int", (None,))
            flat = self.as_stored()._replace(lengths=(None,))
            yield f"{self.key}/ragged_flat_values", flat.feature()

    def as_stored(self) -> Leaf:
        return self if self.encoding == "none" else Leaf(self.key, self.lengths)

    def _obstacle(self) -> str:
        if self.obstacle:
            return self.obstacle
        if self.encoding not in ("none", "bytes", "zlib"):
            return f"has the encoding {self.encoding!r}, which is not known here"
        is_encoded, stored = self.encoding != "none", _TYPES.get(self.dtype)
        if not (
            stored in ("int", "float") or self.dtype in _ONLY_AS_BYTES if is_encoded else stored
        ):
            return (
                f"has the dtype {self.dtype}, which cannot be read with encoding={self.encoding!r}"
            )
        unknown = self.shape.count(None) + self.shape.count(0)
        if is_encoded:
            is_lost = unknown > 1 and self.shape.count(None) < 2
        else:
            is_lost = unknown > (0 if len(self.lengths) > 1 or None in self.lengths else 1)
        if is_lost:
            return (
                f"has the shape {(*self.lengths, *self.shape)}, whose sizes TFDS does not store "
                f"with encoding={self.encoding!r}"
            )
        return ""

    def _default(self) -> Any:
        """The dtype's lowest value. In a list of float32, that of float64 is minus infinity."""
        stored = _TYPES.get(self.dtype)
        if stored == "byte":
            return b""
        if stored == "int":
            return 0 if self.dtype == "bool" else int(np.iinfo(self.dtype).min)
        if (self.dtype, self.encoding) == ("float64", "none"):
            return -np.inf
        return float(np.finfo(self.dtype.replace("bfloat16", "float32")).min)
