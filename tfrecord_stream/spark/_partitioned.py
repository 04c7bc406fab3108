"""What a write with the option partitionBy does to the folders that are there."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Mapping, Sequence
from typing import Any

from .._core.errors import ConfigError
from .._core.system import locked
from .._core.threads import map_parallel
from .._storage.discovery.partition_folders import folder_name
from .._storage.io.lease import leased
from .._storage.io.names import is_local, shown, split
from .._storage.metadata.manifest import INDEX_FOLDER, LOCK_FOLDER
from .._writing.claim import Conflict
from .._writing.forms import SchemaBuilder
from .._writing.job_folder import JobFolder, LeftShard
from .._writing.target import Target
from ._output import Output

MODES = ("dynamic", "static")


class PartitionedOutput:
    """An `Output` in each folder. All their schema files are kept equal, as readers require."""

    def __init__(
        self, root: Output, columns: Sequence[str], overwrite: bool, mode: str | None
    ) -> None:
        """`mode` is one of MODES, if the user has chosen."""
        self._root, self._columns, self._overwrite, self._mode = root, columns, overwrite, mode
        self._found: dict[str, dict[str, object]] = {}

    def check(self, types: SchemaBuilder) -> None:
        """Raises what `commit` would, as far as the types of the columns tell."""
        self._root.require_folder()
        old = self._old()
        self._root.refuse_others({path for each in old.values() for path in each.paths()})
        if self._overwrite:
            self._found = {folder: each.survey() for folder, each in old.items()}
        else:
            self._merged(list(old.values()), types)

    def commit(
        self, job: JobFolder, left: Mapping[str, list[LeftShard]], schema: SchemaBuilder
    ) -> None:
        """Whatever can be refused is, before the first folder changes."""
        shards = {folder: job.adopt(each) for folder, each in sorted(left.items())}
        with self._locked():
            old = self._old()
            others = {folder: each for folder, each in old.items() if folder not in shards}
            going = self._going(others)
            staying = {folder: each for folder, each in others.items() if folder not in going}
            if self._overwrite:
                self._require_unchanged({f: each for f, each in old.items() if f not in staying})
            merged = self._merged(list((staying if self._overwrite else old).values()), schema)
            for output in staying.values():
                output.restate(merged)
            for folder, own in shards.items():
                output, inner = self._root.inside(folder), copy.copy(job)
                inner.target = output.target
                with inner.publishing([output.name]) as publication:
                    output.stage(publication, own, merged)
            for folder in going:
                others[folder].remove()
                self._remove_empty(folder)

    def _going(self, others: Mapping[str, Output]) -> list[str]:
        """Spark does not pass on its session's setting, and guessing wrong would delete data."""
        if self._overwrite and others and not self._mode:
            first, more = shown(next(iter(others.values())).target.folder), len(others) - 1
            raise ConfigError(
                f"This job has no rows for {first}{f' and {more:,} more' * bool(more)}, and has "
                "changed nothing",
                remedy='Set option("partitionOverwriteMode", "dynamic") to keep such folders, or '
                '"static" to delete their shards',
                path=first,
            )
        return list(others) if self._overwrite and self._mode == "static" else []

    def _require_unchanged(self, outputs: Mapping[str, Output]) -> None:
        for folder, output in outputs.items():
            for path, state in output.survey().items():
                if self._found.get(folder, {}).get(path) != state:
                    raise Conflict(path, "another writer while this one was open")

    def _merged(self, outputs: list[Output], new: SchemaBuilder) -> SchemaBuilder:
        for output in outputs:
            new = output.merged(new)
        return new

    def _old(self) -> dict[str, Output]:
        """By their names below the root, the folders that hold shards of this dataset."""
        target, folders = self._root.target, [""]
        threads = target.filesystem.source(target.folder).parallel_lookups
        for column in self._columns:
            start = folder_name(column, None).partition("=")[0] + "="
            found = map_parallel(self._folders_in, folders, threads)
            pairs = zip(folders, found, strict=True)
            folders = [f"{a}{b}/" for a, names in pairs for b in names if b.startswith(start)]
        outputs = {each[:-1]: self._root.inside(each[:-1]) for each in sorted(folders)}
        paths = map_parallel(Output.paths, list(outputs.values()), threads)
        return {key: each for (key, each), own in zip(outputs.items(), paths, strict=True) if own}

    def _folders_in(self, folder: str) -> list[str]:
        target = self._root.target
        path = target.inside(folder).rstrip("/") or "/"
        try:
            listing = target.filesystem.children(path)
        except FileNotFoundError:
            return []
        source = target.filesystem.source(path)
        return [
            split(child)[1]
            for child, info in listing.items()
            if (info.is_folder if info else source.is_folder(child))
        ]

    def _remove_empty(self, folder: str) -> None:
        target = self._root.target
        while folder:
            target.filesystem.source(target.folder).remove_folder(target.inside(folder))
            folder = folder.rpartition("/")[0]

    def _locked(self) -> contextlib.AbstractContextManager[Any]:
        """Jobs that write other folders still change the same schema files."""
        target: Target = self._root.target
        if is_local(target.folder):
            return locked(target.folder)
        locks = target.inside(f"{INDEX_FOLDER}/{LOCK_FOLDER}")
        return leased(target.filesystem.source(locks), locks, self._root.name)
