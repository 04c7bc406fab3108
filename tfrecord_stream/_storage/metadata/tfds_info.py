"""dataset_info.json: the splits of a TFDS folder, their shards and their counts."""

from __future__ import annotations

import json

from ..._core.errors import TFRecordError
from ..io.filesystem import FileSystem
from ..io.names import shown
from . import BAD_DOCUMENT

INFO_NAME = "dataset_info.json"
_TEMPLATE = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"


def read_splits(folder: str, filesystem: FileSystem) -> dict[str, dict[str, int]] | None:
    """For each split, the record count of each shard by name. None unless TFDS wrote the folder."""
    path = f"{folder}/{INFO_NAME}"
    text = filesystem.read_if_present(path)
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
        splits = {}
        for split in info["splits"]:
            template, lengths = (
                split.get("filepathTemplate") or _TEMPLATE,
                split.get("shardLengths", []),
            )
            splits[split["name"]] = {
                _shard(template, info["name"], split["name"], index, len(lengths)): int(length)
                for index, length in enumerate(lengths)
            }
        if not all(0 <= n < 1 << 48 for shards in splits.values() for n in shards.values()):
            raise ValueError("a shard's length is out of range")
        return splits
    except BAD_DOCUMENT as error:
        raise TFRecordError(
            f"{shown(path)} is not valid TFDS metadata ({type(error).__name__}: {error})",
            remedy="Copy it again, or remove it",
            path=shown(path),
        ) from None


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
