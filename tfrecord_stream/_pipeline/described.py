"""What a schema file or TFDS's features.json says of features that the user has declared."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from .._core.cached import cached_property
from .._core.errors import FeatureError, TFRecordError
from .._core.features import Feature, gives_ids, is_deflated, nesting_of
from .._storage.index.catalog import Catalog
from .._storage.io.names import shown, split
from .._storage.metadata.schema import find_schema, schema_path
from .._storage.metadata.tfds_features import TfdsFeatures, find_features
from .._storage.records.sample import spread

# Among more sets of shards than this, only so many are looked at.
_LOCAL_SETS, _REMOTE_SETS = 64, 8


class Described:
    """It reads nothing until it is asked."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog

    def of(self, name: str, feature: Feature) -> list[Feature]:
        """The distinct descriptions of what it reads, since sets of shards may differ."""
        return list(self._by_key.get((feature.key or name, bool(feature.sequence)), ()))

    def require_dtypes(self, features: Mapping[str, Feature]) -> None:
        """Bytes fit nearly any dtype, so no record would show this mistake."""
        for name, feature in features.items():
            stored = self.raw_arrays(name, feature) if holds_raw_array(feature) else []
            for each in stored:
                if each.dtype != feature.dtype or is_deflated(each) != is_deflated(feature):
                    path, form = (
                        shown(self._catalog.info(0).path),
                        "compressed " * is_deflated(each),
                    )
                    raise FeatureError(
                        f"{path}: {name!r} is declared as the bytes of {feature.dtype} numbers, "
                        f"but was written as {form}{each.dtype}",
                        remedy=how_to_read(stored, feature),
                        path=path,
                    )

    def raw_arrays(self, name: str, feature: Feature) -> list[Feature]:
        """Those of `of` that are the bytes of an array, in a form that a user can declare."""
        return [e for e in self.of(name, feature) if holds_raw_array(e) and not nesting_of(e)]

    def for_decoder(self, key: str) -> list[dict[str, Any]]:
        """The arguments of `ImageDecoder` that suit a stored feature, for each folder."""
        return [each.for_decoder.get(key, {}) if each else {} for each in self._folders]

    @cached_property
    def _folders(self) -> list[TfdsFeatures | None]:
        """None for one that TFDS did not write."""
        paths = {split(path)[0]: path for path in self._catalog.paths()}
        found: list[TfdsFeatures | None] = []
        for path in self._sample(paths):
            found.append(None)
            with contextlib.suppress(TFRecordError, OSError):  # As in `_read`.
                found[-1] = find_features([path], self._catalog.filesystem)
        return found

    def _sample(self, paths: Mapping[Any, str]) -> list[str]:
        listed = list(paths.values())
        most = _REMOTE_SETS if self._catalog.is_remote else _LOCAL_SETS
        return [listed[n] for n in spread(len(listed), most)]

    @cached_property
    def _by_key(self) -> dict[tuple[str, bool], dict[Feature, None]]:
        paths = self._sample({schema_path(path): path for path in self._catalog.paths()})
        found = self._read(find_schema, paths)
        if not found:
            found = [each.parts | each.decodable for each in self._read(find_features, paths)]
        by_key: dict[tuple[str, bool], dict[Feature, None]] = {}
        for features in found:
            for name, each in features.items():
                by_key.setdefault((each.key or name, bool(each.sequence)), {})[each] = None
        return by_key

    def _read(self, find: Callable[..., Any], paths: list[str]) -> list[Any]:
        """Declared features are the remedy for descriptions that are broken or disagree."""
        with contextlib.suppress(TFRecordError, OSError):
            return list(filter(None, [find(paths, self._catalog.filesystem)]))
        return [each for path in paths if len(paths) > 1 for each in self._read(find, [path])]


def holds_raw_array(feature: Feature) -> bool:
    return feature.type == "byte" and feature.dtype is not None and not gives_ids(feature)


def how_to_read(stored: list[Feature], declared: Feature) -> str:
    if len({each.dtype for each in stored}) > 1:
        return "The files hold several dtypes, so give those of each a stream, and mix the streams"
    if is_deflated(stored[0]):
        return "Pass features as a list of names, so that features.json gives the types"
    right = dataclasses.replace(stored[0], key=declared.key)
    return f"Read it as tfs.{right!r}, and convert it in a map"
