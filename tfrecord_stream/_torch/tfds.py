"""`tfds`."""

from __future__ import annotations

from typing import Any

from .._core.errors import ConfigError, FeatureError
from .._core.features import Features, select
from .._storage.discovery.listing import Path
from .._storage.discovery.paths import expand, normalise
from .._storage.io.filesystem import FileSystem
from .._storage.io.names import shown
from .._storage.io.names import split as split_path
from .._storage.metadata.tfds_features import FEATURES_NAME, read_features
from .._storage.metadata.tfds_info import INFO_NAME, read_splits
from .._storage.metadata.tfds_splits import choose_shards
from .record_stream import TFRecordStream


def tfds(folder: Path, split: str, *, features: Features = None, **options: Any) -> TFRecordStream:
    """Returns a stream over a dataset that TensorFlow Datasets (TFDS) has prepared.

    The types and shapes come from the folder's `features.json`. Nested features are named by their
    path, as in `"steps/action"`. Images stay encoded, until you `map` an `ImageDecoder`.

    Args:
        folder: The path or URL of the folder that holds `dataset_info.json`, or of a folder above
            it that holds only this dataset.
        split: A split's name, a slice such as `"train[:95%]"`, several of those joined with `+`,
            or `"all"`.
        features: A list of the features or groups of features to read. None reads all of them. A
            dict of types, as for `TFRecordStream`, replaces those of `features.json`.
        **options: Any other arguments of `TFRecordStream`, such as `batch_size` and `shuffle`.
    """
    filesystem = FileSystem(options.get("storage_options"))
    found, splits = _find(normalise(folder).rstrip("/"), filesystem)
    shards, subset = choose_shards(splits, split, options.pop("subset", None), found)
    selection = select(features)
    if selection is None or isinstance(selection, tuple):
        if (described := read_features(found, filesystem)) is None:
            raise FeatureError(
                f"{shown(found)}/{FEATURES_NAME} does not exist",
                remedy=("Copy it too", "pass features={...}"),
                path=f"{shown(found)}/{FEATURES_NAME}",
            )
        features = described.choose(selection)
    paths = [f"{found}/{name}" for name in shards]
    return TFRecordStream(paths, features, subset=subset, **options)


def _find(folder: str, filesystem: FileSystem) -> tuple[str, dict[str, dict[str, int]]]:
    if (splits := read_splits(folder, filesystem)) is not None:
        return folder, splits
    below = dict.fromkeys(split_path(info.path)[0] for info in expand(folder, filesystem))
    found = [(each, splits) for each in below if (splits := read_splits(each, filesystem))]
    if not found:
        raise FileNotFoundError(
            f"{shown(folder)} has no {INFO_NAME} written by TFDS. Name the dataset's folder, such "
            "as mnist/3.0.1, or read the files with TFRecordStream."
        )
    if len(found) > 1:
        listed = ", ".join(shown(each) for each, _ in found)
        raise ConfigError(f"{shown(folder)} holds several datasets. Name one of these: {listed}.")
    return found[0]
