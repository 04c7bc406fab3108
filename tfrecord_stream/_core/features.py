"""`Feature`, and the forms that the `features` argument takes."""

from __future__ import annotations

import copy
import math
import numbers
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, fields, replace
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from .casts import cast, holds
from .checks import whole_number
from .vocabulary import checked_default, checked_vocabulary

VALID = "__valid__"
"""With `last_batch="pad"`, `batch[VALID]` is a bool tensor that is false for the padding rows."""
ValueType: TypeAlias = Literal["int", "float", "byte"]
_TYPES = ("int", "float", "byte")


@dataclass(frozen=True, eq=False, repr=False)
class Feature:
    """Describes one feature, which is a named value in each record: its type and its shape.

    A record stores only a flat list of values under each name, so the shape has to come from you.
    For a single value, the string `"int"`, `"float"` or `"byte"` will do in place of a `Feature`.

    ```python
    features = {"label": "int", "boxes": tfs.Feature("float", (None, 4))}
    ```

    Args:
        type: What the record stores: `"int"` (int64), `"float"` (float32) or `"byte"` (byte
            strings). `"tensor"` reads what `tf.io.serialize_tensor` wrote.
        shape: The shape in one record, or in one time step if `sequence` is true. One size may be
            None, for any length, and a batch then holds a `Ragged`. A `"tensor"` of numbers may
            have several.
        default: The value for a record that lacks the feature. A single value fills the shape.
            Without one, such a record is an error, or an empty row if the length may vary.
        dtype: For numbers, the type to convert them to, such as `"int32"`. A value that it cannot
            hold is an error. For `"byte"`, it says that the bytes are the memory of an array of
            this type and of `shape`. For `"tensor"`, it is the type that was written. There
            `"bfloat16"` is read as float32, and strings need none.
        key: The name in the records, if you want another name in your batches. A list of names
            stacks those features along a new first axis, which for feature lists is that of each
            time step. The other arguments then describe each of them, but with a fixed shape,
            `default` may also be a list with one for each.
        sequence: Whether this is a feature list of a `SequenceExample`, which has a value for each
            time step.
        hash_buckets: Turns each string of a `"byte"` feature into an int64 id below this number,
            the same id that `tf.strings.to_hash_bucket_fast` gives.
        vocabulary: A list of strings. It turns each string into its position in this list. An
            unknown string gets one of `hash_buckets` further ids if that is given, or else
            `default`. With neither, it is an error.
    """

    type: ValueType | Literal["tensor"]
    shape: Sequence[int | None] = ()
    _: KW_ONLY
    default: Any = None
    dtype: Any = None
    key: Any = None
    sequence: bool = False
    hash_buckets: int | None = None
    vocabulary: Sequence[str | bytes] | None = None
    # Not fields: only TFDS's metadata and schemas set them.
    _is_deflated = False
    _nesting = None
    _shape_if_present = None
    _is_text = False

    def __post_init__(self) -> None:
        if self.type not in (*_TYPES, "tensor"):
            raise ValueError(
                f'The type {self.type!r} is unknown. Use "int", "float", "byte" or "tensor".'
            )
        object.__setattr__(self, "key", _checked_key(self.key))
        is_tensor = self.type == "tensor"
        dtype = _tensor_dtype(self.dtype) if is_tensor else _checked_dtype(self.dtype)
        object.__setattr__(
            self, "shape", _checked_shape(self.shape, is_tensor and dtype is not None)
        )
        object.__setattr__(self, "dtype", dtype)
        if gives_ids(self):
            self._check_ids()
        if is_stack(self):
            _checked_shape((len(members(self)), *self.shape), may_nest=True)
        elif default_values(self) and not isinstance(self.default, str | bytes):
            self._check_default()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Feature) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())

    def __repr__(self) -> str:
        parts = [repr(self.type), *([repr(self.shape)] if self.shape else [])]
        for option in fields(self)[2:]:
            if (value := getattr(self, option.name)) is not option.default:
                shown = repr(str(value) if option.name == "dtype" else value)
                if option.name == "key" and is_stack(self):
                    shown = repr(list(value))
                if option.name == "vocabulary" and len(value) > 20:
                    shown = f"<{len(value):,} strings>"
                parts.append(f"{option.name}={shown}")
        return f"Feature({', '.join(parts)})"

    def _identity(self) -> tuple[object, ...]:
        # As text, one NaN equals another.
        default = repr(list(map(default_values, members(self))))
        described = self.type, self.shape, str(self.dtype), self.key, bool(self.sequence)
        ids = gives_ids(self) and (self.hash_buckets, self.vocabulary, repr(self.default))
        return *described, default, is_deflated(self), self._nesting, ids

    def _check_default(self) -> None:
        stored = [np.dtype(np.float32)] * (self.type == "float")
        for dtype in *stored, array_dtype(self):
            if dtype is not None and not holds(dtype, self.default):
                raise ValueError(
                    f"The default {self.default!r} does not fit {dtype}. Pass one that does, or "
                    "another dtype."
                )

    def _check_ids(self) -> None:
        if self.type != "byte":
            raise ValueError(
                f'hash_buckets and vocabulary are for strings, and the type is "{self.type}". '
                'Use "byte" if the records hold strings. Integers need no hash: leave these out, '
                "and take them modulo the table's size in a map."
            )
        if self.dtype is not None and self.dtype.kind not in "iu":
            raise ValueError(f'Ids are whole numbers, not {self.dtype}. Use a dtype like "int32".')
        buckets, words = self.hash_buckets, self.vocabulary
        buckets = None if buckets is None else whole_number("hash_buckets", buckets, 1)
        words = None if words is None else checked_vocabulary(words)
        count, dtype = (buckets or 0) + len(words or ()), self.dtype or np.dtype(np.int64)
        if count - 1 > min(np.iinfo(dtype).max, np.iinfo(np.int64).max):
            raise ValueError(f"{dtype} cannot hold {count:,} ids. Use fewer, or a wider dtype.")
        object.__setattr__(self, "hash_buckets", buckets)
        object.__setattr__(self, "vocabulary", words)
        object.__setattr__(self, "default", checked_default(self.default, words, buckets))


# Pickles then name the public module, which never moves.
Feature.__module__ = "tfrecord_stream"

Features: TypeAlias = Mapping[str, str | Feature] | Sequence[str] | Literal["raw"] | None
# The same after checking: typed features, distinct names, payloads, or everything.
Selection: TypeAlias = dict[str, Feature] | tuple[str, ...] | Literal["raw"] | None


def select(features: Features) -> Selection:
    if features is None:
        return None
    if isinstance(features, str):
        if features != "raw":
            raise ValueError(
                f'features={features!r} is not "raw". For one name, pass [{features!r}].'
            )
        return "raw"
    features = features if isinstance(features, Mapping) else tuple(features)
    if not features:
        raise ValueError("features is empty. Name at least one, or pass None to read them all.")
    if wrong := [name for name in features if not isinstance(name, str) or name == VALID]:
        raise TypeError(f"{wrong[0]!r} cannot name a feature. Use a str, with Feature(key=...).")
    if not isinstance(features, Mapping):
        return tuple(dict.fromkeys(features))
    typed = {}
    for name, spec in features.items():
        if not isinstance(spec, Feature) and spec not in _TYPES:
            raise ValueError(
                f'features[{name!r}] is {spec!r}. Use "int", "float", "byte" or a tfs.Feature.'
            )
        typed[name] = spec if isinstance(spec, Feature) else Feature(spec)  # type: ignore[arg-type]
    return typed


def deflated(feature: Feature) -> Feature:
    """The same array, stored as TFDS can store one: each value compressed with zlib."""
    copied = replace(feature)
    object.__setattr__(copied, "_is_deflated", True)
    return copied


def is_deflated(feature: Feature) -> bool:
    return feature._is_deflated


def sometimes_absent(feature: Feature, shape: Sequence[int | None] | None) -> Feature:
    """The same feature, variable only because some records lack it. The others have `shape`."""
    copied = copy.copy(feature)
    object.__setattr__(
        copied, "_shape_if_present", shape if shape is None else _checked_shape(shape)
    )
    return copied


def as_text(feature: Feature, is_text: bool = True) -> Feature:
    """The same strings, all written from `str`. Only tables tell them from other bytes."""
    copied = copy.copy(feature)
    object.__setattr__(copied, "_is_text", is_text and holds_strings(feature))
    return copied


def is_text(feature: Feature) -> bool:
    return feature._is_text


def shape_if_present(feature: Feature) -> tuple[int | None, ...] | None:
    return feature._shape_if_present


class Nesting(NamedTuple):
    """How TFDS stored a feature that no single column can describe."""

    # How many of the leading dimensions are Sequences. The others are those of each tensor.
    sequences: int
    # "none" for a flat list of values. With "bytes" or "zlib", a tensor is one byte string.
    encoding: str
    # Such bytes are widened to the feature's float32, since NumPy has no bfloat16.
    is_bfloat16: bool = False


def nested(feature: Feature, shape: tuple[int | None, ...], nesting: Nesting) -> Feature:
    """The same values in a shape that may have any number of variable dimensions."""
    copied = replace(feature)
    object.__setattr__(copied, "shape", shape)
    object.__setattr__(copied, "_nesting", tuple(nesting))  # Pickles name no private class.
    return copied


def nesting_of(feature: Feature) -> Nesting | None:
    return feature._nesting and Nesting(*feature._nesting)


def gives_ids(feature: Feature) -> bool:
    return feature.hash_buckets is not None or feature.vocabulary is not None


def is_stack(feature: Feature) -> bool:
    return isinstance(feature.key, tuple)


def members(feature: Feature) -> list[Feature]:
    """One for each stored feature that it reads."""
    if not is_stack(feature):
        return [feature]
    keys, default = feature.key, feature.default
    is_for_each = np.asarray(default, object).shape == (len(keys), *feature.shape)
    if feature.type == "tensor" and (is_for_each or feature.sequence):
        raise ValueError(
            "Serialized tensors cannot be stacked as feature lists, or with a default for each "
            "key. Give each key a Feature of its own."
        )
    defaults = list(default) if is_for_each else [default] * len(keys)
    return [_member(feature, *each) for each in zip(keys, defaults, strict=True)]


def _member(stack: Feature, key: str, default: Any) -> Feature:
    if not gives_ids(stack):
        return replace(stack, key=key, default=default)
    copied = copy.copy(stack)  # A large vocabulary is slow to check again.
    object.__setattr__(copied, "key", key)
    return copied


def unstacked(features: Mapping[str, Feature]) -> dict[str, Feature]:
    """With the members of each stack in its place, under names that suit a message."""
    return {
        f"{name}[{each.key}]" if is_stack(feature) else name: each
        for name, feature in features.items()
        for each in members(feature)
    }


def as_given(feature: Feature) -> Feature:
    """What its values are like once they are parsed. Ids are like any integers."""
    if is_stack(feature):
        whole = copy.copy(as_given(members(feature)[0]))
        object.__setattr__(whole, "shape", (len(feature.key), *feature.shape))
        object.__setattr__(whole, "key", None)
        return whole
    if not gives_ids(feature):
        return feature
    return Feature("int", feature.shape, dtype=feature.dtype, sequence=feature.sequence)


def holds_strings(feature: Feature) -> bool:
    return feature.type in ("byte", "tensor") and feature.dtype is None and not gives_ids(feature)


def array_dtype(feature: Feature) -> Any:
    """Its dtype as NumPy holds it."""
    return np.dtype(np.float32) if isinstance(feature.dtype, str) else feature.dtype


def default_values(feature: Feature) -> list[Any] | None:
    """The default as it would be stored: a flat list of ints, floats or byte strings."""
    default, elements = feature.default, math.prod(size or 1 for size in feature.shape)
    if default is None:
        return None
    if gives_ids(feature) and isinstance(default, int | bytes):
        # There it stands for unknown strings, of which an absent feature has none.
        is_for_unknown = None in feature.shape and not feature.hash_buckets
        return None if is_for_unknown else [default] * elements
    try:
        if feature.type == "int" or gives_ids(feature):
            values = _spread(np.asarray(default), feature, elements)
            if values.dtype.kind not in "biuf" or (values != np.rint(values)).any():
                raise ValueError("it is not a whole number")
            return list(np.array(list(map(int, values.tolist())), np.int64).tolist())
        if feature.type == "float":
            return list(_spread(_as_floats(default), feature, elements).tolist())
        if feature.dtype is not None:
            read = np.frombuffer if isinstance(default, bytes) else np.asarray
            return [_spread(read(default, array_dtype(feature)), feature, elements).tobytes()]
        strings = _spread(np.asarray(default, object), feature, elements).tolist()
        if not all(isinstance(each, str | bytes) for each in strings):
            raise TypeError("it is no string")
        return [each.encode() if isinstance(each, str) else each for each in strings]
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(
            f'The default {default!r} does not fit a "{feature.type}" feature of shape '
            f"{feature.shape}: {error}. Pass one value of that type, or all of them."
        ) from None


def _checked_key(key: Any) -> str | tuple[str, ...] | None:
    if isinstance(key, str | None):
        return key
    if isinstance(key, set | frozenset):
        raise TypeError("key is a set, whose order differs between runs. Pass sorted(key).")
    keys = tuple(key) if isinstance(key, Iterable) and not isinstance(key, bytes) else (key,)
    if not all(isinstance(each, str) for each in keys):
        raise TypeError(f"key must be a str or a list of those, not {key!r}.")
    if not keys:
        raise ValueError("key is an empty list. Name at least one stored feature.")
    return tuple(map(str, keys))


def _checked_shape(shape: Any, may_nest: bool = False) -> tuple[int | None, ...]:
    sizes = (shape,) if shape is None or isinstance(shape, numbers.Integral) else tuple(shape)
    are_valid = all(n is None or (isinstance(n, numbers.Integral) and int(n) > 0) for n in sizes)
    are_valid = are_valid and (may_nest or sizes.count(None) <= 1)
    if not are_valid or math.prod(int(n or 1) for n in sizes) >= 1 << 28:
        raise ValueError(
            f"The shape {shape!r} is not valid. Use positive sizes, of fewer than 2**28 values in "
            "all, and at most one None for a variable length."
        )
    return tuple(None if size is None else int(size) for size in sizes)


def _checked_dtype(dtype: Any) -> np.dtype[Any] | None:
    if dtype is None:
        return None
    name = str(dtype).removeprefix("torch.") if str(dtype).startswith("torch.") else dtype
    try:
        checked: np.dtype[Any] = np.dtype(name)
        if checked.kind in "biufc":
            return checked
    except TypeError:
        pass
    raise ValueError(
        f'The dtype {dtype!r} is not a NumPy number type, such as "float16" or "uint8". '
        "For bfloat16, leave it out and call .to(torch.bfloat16) on the tensor. If bytes hold "
        'bfloat16, read "int16" and call .view(torch.bfloat16).'
    )


def _tensor_dtype(dtype: Any) -> np.dtype[Any] | str | None:
    """It takes TensorFlow's and torch's dtypes too."""
    name = getattr(dtype, "name", None) or getattr(dtype, "__name__", None) or dtype
    name = str(name).removeprefix("torch.")
    if name in ("None", "string", "str", "bytes", "object"):
        return None
    if name == "bfloat16":
        return name
    checked = _checked_dtype(name)
    return None if checked is None else checked.newbyteorder("=")


def _as_floats(values: Any) -> Any:
    return cast(np.asarray(values, np.float64), np.dtype(np.float32))


def _spread(values: Any, feature: Feature, elements: int) -> Any:
    if values.ndim == 0:
        return np.repeat(values, elements)
    if values.size % elements or (None not in feature.shape and values.size != elements):
        raise ValueError(f"it has {values.size} values")
    return values.ravel()
