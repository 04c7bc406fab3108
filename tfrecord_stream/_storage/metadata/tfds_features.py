"""features.json: the shapes and dtypes of a TFDS folder's features, under their stored keys."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np

from ..._core.errors import FeatureError
from ..._core.features import Feature, deflated
from ..io.filesystem import FileSystem
from ..io.names import shown

_Shape: TypeAlias = tuple[int | None, ...]
# A class that is not known here has its name in place of a Feature.
_Leaves: TypeAlias = Iterator[tuple[str, Feature | str]]

# The classes of the older form, and the fields that stand for them in the newer.
_KINDS = {
    "FeaturesDict": "featuresDict",
    "Sequence": "sequence",
    "Dataset": "sequence",
    "Tensor": "tensor",
    "Scalar": "tensor",
    "ClassLabel": "classLabel",
    "Image": "image",
    "LabeledImage": "image",
    "Video": "video",
    "Audio": "audio",
    "BBoxFeature": "boundingBox",
    "Text": "text",
    "Translation": "translation",
    "TranslationVariableLanguages": "translation",
}


def read_features(folder: str, filesystem: FileSystem) -> dict[str, Feature | str]:
    path = f"{folder}/features.json"
    text = filesystem.read_if_present(path)
    if text is None:
        raise FeatureError(
            f"{shown(path)} does not exist",
            remedy="Copy it too, or pass features={...}",
            path=shown(path),
        )
    try:
        return dict(sorted(_leaves(json.loads(text), "", ())))
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise FeatureError(
            f"{shown(path)} is not valid TFDS metadata ({type(error).__name__}: {error})",
            remedy="Copy it again, or pass features={...}",
            path=shown(path),
        ) from None


def _leaves(node: dict[str, Any], key: str, lengths: _Shape) -> _Leaves:
    """`lengths` has one entry for each Sequence around the node."""
    name, kind, content = _open(node)
    if kind == "featuresDict":
        is_proto = "pythonClassName" in node or "proto_cls" in node
        for child_key, child in (content.get("features", {}) if is_proto else content).items():
            yield from _leaves(child, f"{key}/{child_key}" if key else child_key, lengths)
    elif kind == "sequence":
        yield from _leaves(content["feature"], key, (*lengths, _size(content.get("length"))))
    elif kind == "translation":
        is_variable = content.get("variableLanguagesPerExample") or name.endswith("Languages")
        for part in ("language", "translation") if is_variable else content["languages"]:
            inner = (*lengths, None) if is_variable else lengths
            yield from _stored(f"{key}/{part}" if key else part, inner, (), "string")
    elif kind == "video":
        yield from _stored(key, (*lengths, _shape(content)[0]), (), "string")
    elif kind == "text" and content.get("use_encoder"):
        yield from _stored(key, lengths, (None,), "int64")
    elif kind in ("image", "text") or content.get("lazyDecode") or content.get("lazy_decode"):
        yield from _stored(key, lengths, (), "string")
    elif kind == "classLabel":
        yield from _stored(key, lengths, (), "int64")
    elif kind == "boundingBox":
        yield from _stored(key, lengths, (4,), "float32")
    elif kind in ("tensor", "audio"):
        yield from _tensor(key, lengths, content)
    else:
        yield key, name


def _open(node: dict[str, Any]) -> tuple[str, str | None, dict[str, Any]]:
    """A node's class name, its kind and its settings, in either form."""
    name = (node.get("pythonClassName") or node["type"]).rpartition(".")[2]
    kind = next((kind for kind in _KINDS.values() if kind in node), None)
    content = node[kind] if kind else node.get("content", node.get("jsonFeature", {}).get("json"))
    content = json.loads(content) if isinstance(content, str) else content
    return name, kind or _KINDS.get(name), content or {}


def _tensor(key: str, lengths: _Shape, content: dict[str, Any]) -> _Leaves:
    shape, dtype = _shape(content), content.get("dtype", "int64").removeprefix("tf.")
    encoding = content.get("encoding") or "none"
    if encoding == "none":
        yield from _stored(key, lengths, shape, dtype, bool(content.get("optional")))
        return
    if shape.count(None) > 1:
        yield from _stored(f"{key}/shape", lengths, (len(shape),), "int64")
        key, shape = f"{key}/value", (None,)
    if len(lengths) > 1 or (lengths and None in shape):
        yield from _stored(key, lengths, (), "string")  # Each step has a size of its own.
    else:
        array = Feature("byte", (*lengths, *shape), dtype="int16" if dtype == "bfloat16" else dtype)
        yield key, deflated(array) if encoding == "zlib" else array


def _stored(
    key: str, lengths: _Shape, shape: _Shape, dtype: str, optional: bool = False
) -> _Leaves:
    if len(lengths) > 1:
        for level in range(len(lengths) - 1):
            yield f"{key}/ragged_row_lengths_{level}", Feature("int", (None,))
        key, lengths = f"{key}/ragged_flat_values", (None,)
    shape = (*lengths, *shape)
    if shape.count(None) > 1:  # The lengths are not stored, so only the flat values can be given.
        shape = (None,)
    optional = optional and None not in shape
    if dtype in ("string", "object", "str_"):
        yield key, Feature("byte", shape, default=b"" if optional else None)
    elif "float" in dtype:
        cast = "float32" if dtype == "bfloat16" else dtype
        lowest = max(float(np.finfo(cast).min), float(np.finfo(np.float32).min))
        yield key, Feature("float", shape, dtype=cast, default=lowest if optional else None)
    else:
        least = 0 if dtype == "bool" else int(np.iinfo(dtype).min)
        yield key, Feature("int", shape, dtype=dtype, default=least if optional else None)


def _shape(content: dict[str, Any]) -> _Shape:
    shape = content.get("shape") or ()
    return tuple(map(_size, shape.get("dimensions", ()) if isinstance(shape, dict) else shape))


def _size(size: int | str | None) -> int | None:
    return None if size is None or int(size) <= 0 else int(size)
