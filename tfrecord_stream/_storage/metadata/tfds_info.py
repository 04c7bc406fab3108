"""dataset_info.json: the splits of a TFDS folder, their shards and their counts."""

from __future__ import annotations

import json
import re
from collections.abc import Set
from typing import Any, TypeAlias

from ..._core.errors import TFRecordError
from ..io.filesystem import FileSystem
from ..io.names import shown, source_type
from . import BAD_DOCUMENT

INFO_NAME = "dataset_info.json"
_TEMPLATE = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"
# TFDS 1.x numbers its shards with five digits.
_MOST_UNCOUNTED_SHARDS = 100_000
# TFDS wants a shard's number in every template.
_SHARD_NUMBER, _MOST_SUBFOLDERS = re.compile("[0-9]{5}"), 3
# For each split, the record count of each shard by name. TFDS 1.x mostly stores no counts.
Splits: TypeAlias = dict[str, dict[str, int | None]]


def read_splits(folder: str, filesystem: FileSystem) -> Splits | None:
    """None unless TFDS wrote the folder."""
    path = f"{folder}/{INFO_NAME}"
    return _splits_in(filesystem.read_if_present(path), path)


def dataset_folder(folder: str, names: Set[str], filesystem: FileSystem) -> str | None:
    """The one whose metadata lists all these shards. A file template may put them in subfolders."""
    if names <= set().union(*(read_splits(folder, filesystem) or {}).values()):
        return folder
    top, root = folder, source_type(folder).pattern_span(folder)[0]
    for _ in range(_MOST_SUBFOLDERS):
        if len(top := top.rpartition("/")[0]) < max(root, 1):
            break
        inside = {f"{folder[len(top) + 1 :]}/{name}" for name in names}
        if all(map(_SHARD_NUMBER.search, inside)) and inside <= _shards_above(top, filesystem):
            return top
    return None


def _shards_above(folder: str, filesystem: FileSystem) -> set[str]:
    """The user has not named this folder, and may have no right to it."""
    path = f"{folder}/{INFO_NAME}"
    try:
        splits = _splits_in(filesystem.source(path).read_if_present(path), path) or {}
    except ConnectionError:
        raise
    except (OSError, TFRecordError):
        return set()
    return set().union(*splits.values())


def _splits_in(text: bytes | None, path: str) -> Splits | None:
    if text is None:
        return None
    try:
        info = json.loads(text)
        # Hugging Face's datasets library writes a file of the same name.
        if not isinstance(info, dict) or not isinstance(info.get("splits"), list):
            return None
        file_format = info.get("fileFormat") or "tfrecord"
        if file_format != "tfrecord" and "tfrecord" not in info.get("alternativeFileFormats", ()):
            raise TFRecordError(
                f"{shown(path)} says that the shards are {file_format} files",
                remedy="Build the dataset with --file_format=tfrecord",
                path=shown(path),
            )
        splits: Splits = {}
        for split in info["splits"]:
            template, lengths = split.get("filepathTemplate") or _TEMPLATE, _lengths(split)
            splits[split["name"]] = {
                _shard(template, info["name"], split["name"], index, len(lengths)): length
                for index, length in enumerate(lengths)
            }
        return splits
    except BAD_DOCUMENT as error:
        raise TFRecordError(
            f"{shown(path)} is not valid TFDS metadata ({type(error).__name__}: {error})",
            remedy="Copy it again, or remove it",
            path=shown(path),
        ) from None


def _lengths(split: dict[str, Any]) -> list[int | None]:
    # Where both are there, numShards is only what the dataset's author asked for.
    if lengths := list(map(int, split.get("shardLengths", []))):
        if not all(0 <= length < 1 << 48 for length in lengths):
            raise ValueError("a shard's length is out of range")
        return [*lengths]
    # The total does not give them, since Beam fills the shards unevenly.
    if not 0 <= (shards := int(split.get("numShards", 0))) < _MOST_UNCOUNTED_SHARDS:
        raise ValueError("numShards is out of range")
    return [None] * shards


def _shard(template: str, dataset: str, split: str, index: int, count: int) -> str:
    width = max(5, len(str(count)))
    return template.format(
        DATASET=dataset,
        SPLIT=split,
        FILEFORMAT="tfrecord",
        SHARD_INDEX=f"{index:0{width}}",
        NUM_SHARDS=f"{count:0{width}}",
        SHARD_X_OF_Y=f"{index:0{width}}-of-{count:0{width}}",
    )
