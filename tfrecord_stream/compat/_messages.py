"""Values out of protobuf messages that the user has parsed, of this package or of TensorFlow."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from .._codec.interface import Values
from .._core.errors import Refusal
from ._description import Described, Description, types_of, unknown_type

_TYPE_OF_FIELD = {"bytes_list": "byte", "float_list": "float", "int64_list": "int"}
_ANYTHING = Description(None)


def process_feature(
    feature: Any, typename: str | None, typename_mapping: Mapping[str, str], key: str
) -> Any:
    """The value of one `Feature` message, as the loaders give it.

    Args:
        feature: The message.
        typename: The type that it must have, or None.
        typename_mapping: From type names to the fields of `Feature`: {"int": "int64_list", ...}.
        key: Its name, for error messages.
    """
    try:
        return _ANYTHING.value(key, _type(key, typename, typename_mapping), _stored(feature))
    except Refusal as refusal:
        raise _error(refusal) from None


def extract_feature_dict(
    features: Any, description: Described, typename_mapping: Mapping[str, str]
) -> dict[str, Any]:
    """The described values of a `Features` or `FeatureLists` message. See `process_feature`."""
    kind = getattr(getattr(features, "DESCRIPTOR", None), "name", None)
    if kind not in ("Features", "FeatureLists"):
        raise TypeError(
            f"features must be a Features or FeatureLists message, not {type(features).__name__}. "
            "Pass an Example's .features, or a SequenceExample's .context or .feature_lists."
        )
    types = {key: _type(key, name, typename_mapping) for key, name in types_of(description).items()}
    entries = features.feature if kind == "Features" else features.feature_list
    # The others are there only to be named in an error.
    others: dict[str, Any] = dict.fromkeys(entries)
    wanted = [(key, entries[key]) for key in entries if not types or key in types]
    try:
        if kind == "Features":
            return Description(types).features(others | {k: _stored(each) for k, each in wanted})
        lists = {key: [_stored(step) for step in steps.feature] for key, steps in wanted}
        return Description(types).feature_lists(others | lists)
    except Refusal as refusal:
        raise _error(refusal) from None


def _type(key: str, name: str | None, mapping: Mapping[str, str]) -> str | None:
    if name is None:
        return None
    if mapping.get(name) not in _TYPE_OF_FIELD:
        raise unknown_type(key, name, mapping)
    return _TYPE_OF_FIELD[mapping[name]]


def _stored(feature: Any) -> Values | None:
    match feature.WhichOneof("kind"):
        case "bytes_list":
            return list(feature.bytes_list.value)
        case "float_list":
            return np.array(feature.float_list.value, dtype=np.float32)
        case "int64_list":
            return np.array(feature.int64_list.value, dtype=np.int64)
    return None


def _error(refusal: Refusal) -> Exception:
    refusal.cause = refusal.cause[0].upper() + refusal.cause[1:]
    return refusal.error()
