"""What a write does to the shards that its folder already holds."""

from __future__ import annotations

import contextlib
import datetime
import re
import secrets

from .._core.errors import ConfigError, Refusal
from .._core.features import Feature, is_text, shape_if_present
from .._storage.discovery.paths import expand
from .._storage.io.names import SHARD_NAME, shard_name, shown, split
from .._storage.metadata.manifest import INDEX_FOLDER, MANIFEST_NAME, read_manifest, update_manifest
from .._storage.metadata.schema import encode_schema, find_schema, schema_path
from .._writing.claim import Claim
from .._writing.forms import SchemaBuilder
from .._writing.shard_set import SET_NAME, Shard, shards_among, stage_removal, stage_set
from .._writing.target import AnyPublication, Target
from .._writing.values import FLOAT32, INT64, Form

_DEFAULT_NAME = "part"
_STAMP = r"-[0-9]{8}T[0-9]{16}"


class Output:
    """A shard's name holds the size of its set, so an append adds a set: NAME-STAMP.

    All the sets of one name are one dataset. Each has a schema file, and they are kept equal.
    """

    def __init__(self, target: Target, name: str | None, overwrite: bool) -> None:
        self.target, self._overwrite = target, overwrite
        self.name, self._owns_folder = name or _DEFAULT_NAME, name is None
        self._claim: Claim | None = None
        if name is not None and not SET_NAME.fullmatch(name):
            remedy = "Choose one that does not start with . or _, and has no / * ? or ["
            raise ConfigError(f"The option name is {name!r}", remedy=remedy)

    def inside(self, folder: str) -> Output:
        """That of a partition's folder."""
        target = Target(self.target.inside(folder), self.target.filesystem)
        return Output(target, self.name, self._overwrite)

    def check(self, types: SchemaBuilder) -> None:
        """Raises what `stage` would, as far as the types of the columns tell."""
        self.require_folder()
        sets = self._sets()
        self.refuse_others(set(_paths(sets)))
        self._merged(self._staying(sets), types)
        if self._overwrite:
            self._claim = Claim(self.target, _paths(sets))

    def require_folder(self) -> None:
        folder = self.target.folder
        if (info := self.target.filesystem.info(folder)) and not info.is_folder:
            remedy = "Pass save() a folder for the shards"
            raise ConfigError(f"{shown(folder)} is a file", remedy=remedy, path=shown(folder))

    def paths(self) -> list[str]:
        return _paths(self._sets())

    def survey(self) -> dict[str, object]:
        return self.target.survey(self.paths())

    def merged(self, new: SchemaBuilder) -> SchemaBuilder:
        """With all the records that are there now."""
        return self._merged(self._sets(), new)

    def restate(self, schema: SchemaBuilder) -> None:
        """Changes only the schema files, to one that has been `merged` with them."""
        content, filesystem = encode_schema(schema.features()), self.target.filesystem
        for path in (schema_path(paths[0]) for paths in self._sets().values()):
            if filesystem.read_if_present(path) != content:
                filesystem.source(path).write(path, content)

    def remove(self) -> None:
        """The shards and their side files. The first to go leaves a gap that readers notice."""
        sets, filesystem = self._sets(), self.target.filesystem
        source, indexes = filesystem.source(self.target.folder), self.target.inside(INDEX_FOLDER)
        names = [split(path)[1] for path in _paths(sets)]
        for path in *_paths(sets), *(schema_path(paths[0]) for paths in sets.values()):
            source.remove(path)
        for name in (filesystem.names(indexes) or set()) & {f"{name}.idx" for name in names}:
            source.remove(f"{indexes}/{name}")
        if read_manifest(indexes, filesystem).keys() - names:
            update_manifest(indexes, dict.fromkeys(names), filesystem)
        else:
            source.remove(f"{indexes}/{MANIFEST_NAME}")
            source.remove_folder(indexes)

    def keeps_records(self) -> bool:
        return bool(self._staying(self._sets()))

    def stage(self, publication: AnyPublication, shards: list[Shard], new: SchemaBuilder) -> None:
        sets, filesystem = self._sets(), self.target.filesystem
        staying = self._staying(sets)
        firsts = [paths[0] for paths in staying.values()]
        features = self._merged(staying, new).features()
        name = self.name if self._overwrite else self._stamped()
        prefix = self.target.inside(name)
        if self._claim:
            self._claim.redeem(publication, _paths(sets), shard_name(prefix, 0, len(shards)))
        if going := sets.keys() - staying.keys() - {name}:
            old = [path for each in sorted(going) for path in sets[each]]
            old += [schema_path(sets[each][0]) for each in sorted(going)]
            stage_removal(publication, self.target, old, going)
        paths = stage_set(publication, prefix, self.target, shards, None, None)
        content = encode_schema(features)
        publication.add_side_file(schema_path(paths[0]), content)
        for path in map(schema_path, firsts):
            if filesystem.read_if_present(path) != content:
                publication.add_side_file(path, content)

    def _stamped(self) -> str:
        """It sorts after earlier ones, and jobs that commit at the same time do not collide."""
        now = datetime.datetime.now(datetime.timezone.utc)
        return f"{self.name}-{now:%Y%m%dT%H%M%S%f}{secrets.randbelow(10_000):04}"

    def _sets(self) -> dict[str, list[str]]:
        """The paths of the shards of this dataset, by the name of their set."""
        folder, is_ours = self.target.folder, re.compile(f"{re.escape(self.name)}({_STAMP})?")
        names = self.target.filesystem.names(folder) or set()
        bases = {found[1] for found in map(SHARD_NAME.fullmatch, names) if found}
        sets: dict[str, list[str]] = {}
        for base, name in shards_among(names, set(filter(is_ours.fullmatch, bases))):
            sets.setdefault(base, []).append(self.target.inside(name))
        return sets

    def _staying(self, sets: dict[str, list[str]]) -> dict[str, list[str]]:
        """A set without records goes too, or its schema would call every feature optional."""
        if self._overwrite:
            return {}
        entries = read_manifest(self.target.inside(INDEX_FOLDER), self.target.filesystem)
        empty = {self.target.inside(name) for name, entry in entries.items() if not entry.records}
        return {base: paths for base, paths in sets.items() if not empty.issuperset(paths)}

    def refuse_others(self, ours: set[str]) -> None:
        """Spark's own formats would delete them. Left there, they would be read with the new."""
        found = []
        with contextlib.suppress(FileNotFoundError):
            found = expand(self.target.folder, self.target.filesystem) if self._owns_folder else []
        if others := [shown(info.path) for info in found if info.path not in ours]:
            raise ConfigError(
                f"{others[0]}{f' and {len(others) - 1:,} more' * (len(others) > 1)} would be read "
                "together with the new shards",
                remedy=(
                    "Choose an empty folder",
                    'set option("name", NAME) to write the shards NAME-* and leave the rest alone',
                ),
                path=others[0],
            )

    def _merged(self, sets: dict[str, list[str]], new: SchemaBuilder) -> SchemaBuilder:
        merged = SchemaBuilder()
        for first, *_ in sets.values():
            if not (features := find_schema([first], self.target.filesystem)):
                raise Refusal(
                    f"{shown(first)} has no schema file, so nothing can be appended to its set",
                    'Write elsewhere, or set another option("name", NAME)',
                )
            merged.merge(_builder_of(features))
        for key, is_sequence in new.known.keys() - merged.known.keys():
            if (key, not is_sequence) in merged.known:
                problem = f"{key!r} is an array of arrays in only some of the records"
                raise Refusal(problem, "Give it one type in all of them")
        merged.merge(new)
        return merged


def _paths(sets: dict[str, list[str]]) -> list[str]:
    return [path for paths in sets.values() for path in paths]


def _builder_of(features: dict[str, Feature]) -> SchemaBuilder:
    """The reverse of its `features`."""
    forms: dict[tuple[str, bool], Form] = {}
    for name, feature in features.items():
        if feature.type == "tensor":
            raise Refusal(f"{name!r} is a serialised tensor in the old shards", "Write elsewhere")
        implied = {"int": INT64, "float": FLOAT32, "byte": None}[feature.type]
        dtype = implied if feature.dtype is None else feature.dtype.str
        present = shape_if_present(feature)
        shape = tuple(feature.shape) if present is None else present
        form = Form(feature.type, dtype, shape, is_text(feature), present is not None)
        forms[feature.key or name, feature.sequence] = form
    return SchemaBuilder.of(forms)
