"""TFRecords into other shards. Payloads are checked and copied, and get their folders' values."""

from __future__ import annotations

import contextlib
import functools
import re
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from .._codec.frames import frame
from .._codec.interface import HEADER_SIZE
from .._core.arrays import bounds_of
from .._core.errors import ConfigError, FeatureError, with_remedy
from .._core.features import Feature
from .._core.progress import progress_bar
from .._core.warn import warn
from .._pipeline.checked import plain_catalog, read_checked
from .._pipeline.folder_features import as_example, inferred
from .._storage.discovery.file_names import DATA_SUFFIX
from .._storage.discovery.listing import TableFiles, list_sources
from .._storage.discovery.partition_folders import columns_in, table_root, values_in
from .._storage.index.catalog import Catalog
from .._storage.io.filesystem import FileSystem
from .._storage.io.info import FileInfo
from .._storage.io.names import shown, split
from .._storage.io.open_files import OpenFiles
from .._storage.metadata.schema import find_schema
from .._storage.metadata.tfds_info import read_splits
from .._storage.records.sample import sample_frames, sample_records
from .._writing.shard_set import ShardCutter
from .job import Destination, Made, Written
from .spread import Spread

_ENDING = re.compile(rf"([-_.]\d+(-of-\d+)?)?(\.({DATA_SUFFIX}|gz|zlib))*\Z")


def convert_records(specs: Sequence[str], destination: Destination) -> list[Written]:
    filesystem = destination.target.filesystem
    (infos,), _ = list_sources(TableFiles(specs), filesystem)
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
    added, additions = _folder_features(specs, plain_catalog(infos, filesystem))
    features = features and features | added
    pairs = zip(infos, additions, strict=True)
    copies = [functools.partial(_copy, info, addition, filesystem) for info, addition in pairs]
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


def _folder_features(
    specs: Sequence[str], catalog: Catalog
) -> tuple[dict[str, Feature], list[bytes]]:
    """Those of folders such as day=3, and for each file an Example with its values."""
    paths = catalog.paths()
    values = values_in(paths, table_root(specs, paths))
    features = inferred(columns_in(values), catalog)
    # To another message, an Example's bytes would add a field that means something else.
    if features and len(frames := sample_frames(catalog, 4)):
        records = sample_records(catalog, 4)
        if len(records) < len(frames) or not any(map(any, records)):
            raise ConfigError(
                f"The records from {shown(paths[0])} on are not all Examples, so "
                f"{next(iter(features))!r} of their folders' names cannot be added to them",
                remedy="Convert each of those folders by itself",
                path=shown(paths[0]),
            )
    types = {name: each.type for name, each in features.items()}
    return features, [as_example(own, types) for own in values]


def _copy(
    info: FileInfo, addition: bytes, filesystem: FileSystem, shards: ShardCutter, bar: Any = None
) -> None:
    with contextlib.closing(OpenFiles(filesystem)) as open_files:
        for block, _, errors in read_checked(plain_catalog([info], filesystem), 0, open_files, bar):
            if errors:
                raise errors[min(errors)]
            if not addition:
                shards.add_many(block.buffer, block.bounds)
                continue
            buffer, spans = bytes(block.buffer[: block.bounds[-1]]), pairwise(block.bounds.tolist())
            frames = [frame(_merged(buffer[a + HEADER_SIZE : b - 4], addition)) for a, b in spans]
            shards.add_many(b"".join(frames), bounds_of(list(map(len, frames))))


def _merged(payload: bytes, addition: bytes) -> bytes:
    """Into one field of features, as writers make it. Of two with one name, the later counts."""
    if payload[:1] != addition[:1]:
        return payload + addition
    (size, start), (more, first) = _field_size(payload), _field_size(addition)
    head, total = bytearray(payload[:1]), size + more
    while total > 0x7F:
        head.append(total & 0x7F | 0x80)
        total >>= 7
    head.append(total)
    end = start + size
    return b"".join((head, payload[start:end], addition[first:], payload[end:]))


def _field_size(message: bytes) -> tuple[int, int]:
    """That of its first field, and where the field's content starts."""
    size = place = 0
    for place, byte in enumerate(message[1:11]):
        size |= (byte & 0x7F) << 7 * place
        if byte < 0x80:
            break
    return size, place + 2
