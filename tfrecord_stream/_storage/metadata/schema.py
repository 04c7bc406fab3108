"""Schema files, which record the shapes and dtypes that Example protos leave out."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from ..._core.errors import FeatureError
from ..._core.features import Feature, as_text, is_text, shape_if_present, sometimes_absent
from ..io.filesystem import FileSystem
from ..io.names import SHARD_NAME, shown, split
from . import BAD_DOCUMENT, convert_entries, require_version

_FORMAT = "tfrecord-stream schema"
_VERSION = 1


class _Described(msgspec.Struct, forbid_unknown_fields=True):
    """The arguments of a Feature, which checks their values."""

    type: str
    shape: tuple[int | None, ...] | int | None = ()
    dtype: str | None = None
    key: str | None = None
    sequence: bool = False
    # No writer sets these, but a user may add them.
    default: Any = msgspec.UNSET
    hash_buckets: Any = msgspec.UNSET
    vocabulary: Any = msgspec.UNSET


class _Schema(msgspec.Struct):
    features: dict[str, Any]
    # For a feature that varies only because some records lack it, the shape in the others.
    optional: dict[str, tuple[int | None, ...] | None] = {}
    # The features that were written from `str`.
    text: frozenset[str] = frozenset()


def schema_path(data_path: str) -> str:
    """data/train-00000-of-00008 -> data/train.schema.json, which the glob train-* does not meet."""
    folder, name = split(data_path)
    shard = SHARD_NAME.fullmatch(name)
    return f"{folder}/{shard[1] if shard else name}.schema.json"


def encode_schema(features: Mapping[str, Feature]) -> bytes:
    described = {
        name: msgspec.to_builtins(
            _Described(
                f.type, tuple(f.shape), None if f.dtype is None else str(f.dtype), f.key, f.sequence
            )
        )
        for name, f in features.items()
    }
    lines = ",\n".join(f"  {json.dumps(name)}: {json.dumps(d)}" for name, d in described.items())
    shapes = {n: s for n, f in features.items() if (s := shape_if_present(f)) is not None}
    notes = {"optional": shapes, "text": [n for n, each in features.items() if is_text(each)]}
    end = "".join(f', "{key}": {json.dumps(note)}' for key, note in notes.items() if note)
    start = f'"format": "{_FORMAT}", "version": {_VERSION}'
    return f'{{{start}, "features": {{\n{lines}\n}}{end}}}\n'.encode()


def find_schema(data_paths: Iterable[str], filesystem: FileSystem) -> dict[str, Feature] | None:
    """The schema that all the files share, or None if none has one."""
    listings: dict[str, set[str] | None] = {}
    schemas: dict[str, dict[str, Feature] | None] = {}
    for path in dict.fromkeys(map(schema_path, data_paths)):
        folder, name = split(path)
        if folder not in listings:
            listings[folder] = filesystem.names(folder)
        names = listings[folder]
        schemas[path] = _read(path, filesystem) if names is None or name in names else None
        if names is None and schemas[path] is None:
            listings[folder] = set()  # Do not ask a web server once for each file.
    (first_path, first), *others = schemas.items()
    for path, schema in others:
        if schema != first:
            found, other = (first_path, path) if first else (path, first_path)
            problem = "differs from it" if first and schema else "is missing"
            raise FeatureError(
                f"{shown(found)} describes some of the files, but {shown(other)} {problem}",
                remedy="Pass features={...} to say how all of them are read",
                path=shown(other),
            )
        for name, feature in (schema or {}).items():
            if first and shape_if_present(feature) != shape_if_present(first[name]):
                first[name] = sometimes_absent(first[name], None)  # Its length varies after all.
            if first and not is_text(feature):
                first[name] = as_text(first[name], False)
    return first


def _read(path: str, filesystem: FileSystem) -> dict[str, Feature] | None:
    text = filesystem.read_if_present(path)
    if text is None:
        return None
    try:
        document = json.loads(text)
        if not isinstance(document, dict) or document.get("format") != _FORMAT:
            return None  # Another tool's file.
        require_version(document["version"], _VERSION, path, FeatureError)
        schema = msgspec.convert(document, _Schema)
        described = convert_entries(schema.features, _Described)
        features = {name: Feature(**msgspec.to_builtins(each)) for name, each in described.items()}
        for name in features.keys() & schema.optional:
            features[name] = sometimes_absent(features[name], schema.optional[name])
        for name in features.keys() & schema.text:
            features[name] = as_text(features[name])
        return features or None
    except BAD_DOCUMENT as error:
        raise FeatureError(
            f"{shown(path)} is not a valid schema ({type(error).__name__}: {error})",
            remedy="Restore it, or pass features={...}",
            path=shown(path),
        ) from None
