"""`message=`: the features of any protobuf message, named by their paths."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool
from google.protobuf.descriptor import Descriptor

from .._codec import codec
from .._codec.inference import describe_keys, type_of
from .._codec.messages import native
from .._codec.paths import descriptor_of, route_of
from .._core.cached import cached_property
from .._core.errors import ConfigError
from .._core.features import VALID, Feature, Features, is_stack, unstacked
from .._core.warn import warn
from .._storage.index.catalog import Catalog
from .._storage.records.refs import RecordRefs
from .._storage.records.sample import sample_frames
from .message_decoder import MessageDecoder, examples_in
from .tables.columns import Columns

_TYPES = ("int", "float", "byte")


class MessageFeatures:
    """What a `Source` takes as its selection. Thread-safe."""

    # Pickles name it, so it has a place that never moves.
    __module__ = "tfrecord_stream"

    def __init__(self, message: Descriptor, features: dict[str, str | Feature]) -> None:
        """Each is a path, or a Feature with one as its key. Those in an Example are Features."""
        self.message, self.features = message, features

    @classmethod
    def of(
        cls,
        message: Any,
        features: Features,
        sample: Callable[[], RecordRefs],
        checks_names: bool = False,
    ) -> MessageFeatures:
        """The `sample` gives the types that only an Example's records know."""
        native("message=")
        described = descriptor_of(message)
        named = _named(described, features)
        stacks = {n: e for n, e in named.items() if isinstance(e, Feature) and is_stack(e)}
        single = {n: e for n, e in named.items() if n not in stacks} | unstacked(stacks)
        routes = {
            name: route_of(described, each if isinstance(each, str) else each.key or name)
            for name, each in single.items()
        }
        seen: dict[str, dict[tuple[str, bool], Any]] = {}
        for name, (hops, key) in routes.items():
            feature = single[name]
            if key is None or not (isinstance(feature, str) or checks_names):
                continue
            if (path := hops[-1].path if hops else "") not in seen:
                seen[path] = _types_in(examples_in(described, hops, sample()))
            if isinstance(feature, str):
                named[name] = _inferred(feature, key, seen[path])
            elif (
                seen[path]
                and feature.default is None
                and (None in feature.shape or feature.sequence)
            ):
                _warn_if_absent(name, key, feature, seen[path])
        return cls(described, named)

    @classmethod
    def in_files(cls, message: Any, features: Features, catalog: Catalog) -> MessageFeatures:
        chosen = cls.of(message, features, lambda: sample_frames(catalog, 4, 4), True)
        chosen.decoder(catalog.max_record_bytes)  # Refuses a Feature that does not fit its field.
        return chosen

    def __call__(self, catalog: Catalog, frames: RecordRefs) -> Columns:
        return self.decoder(catalog.max_record_bytes)(frames, catalog)

    def __iter__(self) -> Iterator[str]:
        return iter(self.features)

    def __getstate__(self) -> dict[str, Any]:
        """A descriptor does not pickle, and its class may have been made at run time."""
        files = dict[str, bytes]()

        def add(file: Any) -> None:
            if file.name not in files:
                for each in file.dependencies:
                    add(each)
                files[file.name] = file.serialized_pb

        add(self.message.file)
        return {
            "files": [*files.values()],
            "name": self.message.full_name,
            "features": self.features,
        }

    def __setstate__(self, plain: dict[str, Any]) -> None:
        self._pool = pool = descriptor_pool.DescriptorPool()
        for file in plain["files"]:
            pool.Add(descriptor_pb2.FileDescriptorProto.FromString(file))
        self.message, self.features = pool.FindMessageTypeByName(plain["name"]), plain["features"]

    def decoder(self, limit: int) -> MessageDecoder:
        """`limit` is the most bytes that one record's tensors may take."""
        if limit not in self._decoders:
            self._decoders[limit] = MessageDecoder(self.message, self.features, limit)
        return self._decoders[limit]

    @cached_property
    def _decoders(self) -> dict[int, MessageDecoder]:
        return {}


def _named(message: Descriptor, features: Features) -> dict[str, str | Feature]:
    if not features or isinstance(features, str):
        raise ConfigError(
            f"With message=, features must name paths in a {message.name}, and not be "
            f"{features!r}. Its fields are {', '.join(message.fields_by_name)}",
            remedy="Pass a list. `tfrecord-stream inspect --message MODULE:CLASS` prints one",
        )
    given = features if isinstance(features, Mapping) else {path: path for path in features}
    named: dict[str, str | Feature] = {}
    for name, each in given.items():
        if not isinstance(name, str) or name == VALID or not isinstance(each, str | Feature):
            raise TypeError(f"features has {name!r}: {each!r}. Use a path, or a tfs.Feature.")
        if each in _TYPES and each not in (name, *message.fields_by_name):
            each = Feature(each)  # type: ignore[arg-type]
        is_keyless = isinstance(each, Feature) and each.key is None
        named[name] = dataclasses.replace(each, key=name) if is_keyless else each  # type: ignore[type-var]
    return named


def _types_in(examples: RecordRefs) -> dict[tuple[str, bool], Any]:
    """By name, and by whether it is a feature list."""
    types: dict[tuple[str, bool], Any] = {}
    for row in range(min(len(examples), 1024)):
        for features, lists in codec().records(
            examples.buffers, examples.table[row : row + 1], None
        )[0]:
            cells = [((key, False), values) for key, values in features.items()]
            cells += [((key, True), step) for key, steps in lists.items() for step in steps[:1]]
            types |= {key: type_of(values) for key, values in cells if values is not None}
    return types


def _inferred(path: str, key: str, types: Mapping[tuple[str, bool], Any]) -> Feature:
    """An Example holds a list under each name, which is one more level."""
    for is_list in False, True:
        if (key, is_list) in types:
            return Feature(types[key, is_list], (None,), key=path, sequence=is_list)
    raise ConfigError(
        f"The path {path!r} has no known type, as none of the first Examples has the feature "
        f"{key!r}. They have {describe_keys([name for name, _ in types])}",
        remedy=(
            "Correct the name",
            f'if it is rare, pass tfs.Feature("int", (None,), key={path!r})',
        ),
    )


def _warn_if_absent(
    name: str, key: str, feature: Feature, types: Mapping[tuple[str, bool], Any]
) -> None:
    if (key, bool(feature.sequence)) not in types:
        warn(
            f"The rows of {name!r} will be empty: none of the first Examples has the feature"
            f"{' list' * bool(feature.sequence)} {key!r}. They have "
            f"{describe_keys([own for own, _ in types])}. Correct the name or, if it is rare, pass "
            "default=[]."
        )
