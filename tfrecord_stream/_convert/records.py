"""TFRecords into other shards. Payloads are checked and copied, never parsed."""

from __future__ import annotations

import contextlib
import functools
import re
from collections.abc import Sequence
from typing import Any

from .._core.errors import FeatureError, with_remedy
from .._core.progress import progress_bar
from .._core.warn import warn
from .._pipeline.checked import plain_catalog, read_checked
from .._storage.discovery.file_names import DATA_SUFFIX
from .._storage.discovery.listing import list_sources
from .._storage.io.filesystem import FileSystem
from .._storage.io.info import FileInfo
from .._storage.io.names import split
from .._storage.io.open_files import OpenFiles
from .._storage.metadata.schema import find_schema
from .._storage.metadata.tfds_info import read_splits
from .._writing.shard_set import ShardCutter
from .job import Destination, Made, Written
from .spread import Spread

_ENDING = re.compile(rf"([-_.]\d+(-of-\d+)?)?(\.({DATA_SUFFIX}|gz|zlib))*\Z")


def convert_records(specs: Sequence[str], destination: Destination) -> list[Written]:
    filesystem = destination.target.filesystem
    (infos,), _ = list_sources(specs, filesystem)
    try:
        features = find_schema([info.path for info in infos], filesystem)
    except FeatureError as error:
        raise with_remedy(error, "Convert only files that share a valid schema") from None
    if read_splits(split(infos[0].path)[0], filesystem):
        warn(
            "TFDS's metadata does not describe the new shards. Read them with features={...}.",
        )
    stems = {_ENDING.sub("", split(info.path)[1]) for info in infos}
    name = destination.name or (stems.pop() if len(stems) == 1 else "data")
    claim = destination.claim(name)
    copies = [functools.partial(_copy, info, filesystem) for info in infos]
    sizes = [info.size for info in infos]
    if destination.cluster:
        with Spread(destination.cluster, destination.target) as spread:
            made = spread.cut(spread.encode(copies, sizes)[0], *destination.cutting)
            return destination.publish([Made(name, made, features, claim)], {}, spread)
    with contextlib.ExitStack() as cleanup, progress_bar("Converting", sum(sizes)) as bar:
        shards = destination.open(name, cleanup)
        for copy in copies:
            copy(shards, bar)
        shards.finish_shard()
        return destination.publish([Made(name, shards.finished, features, claim)], {}, None)


def _copy(info: FileInfo, filesystem: FileSystem, shards: ShardCutter, bar: Any = None) -> None:
    with contextlib.closing(OpenFiles(filesystem)) as open_files:
        for block, _, errors in read_checked(plain_catalog([info], filesystem), 0, open_files, bar):
            if errors:
                raise errors[min(errors)]
            shards.add_many(block.buffer, block.bounds)
