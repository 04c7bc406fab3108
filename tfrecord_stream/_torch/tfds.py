"""`tfds`."""

from __future__ import annotations

from typing import Any

from .._core.errors import ConfigError, FeatureError, Verbatim
from .._core.features import Features, select
from .._core.system import shell_word
from .._pipeline.source import COUNT_REMEDY
from .._storage.discovery.listing import ChosenFiles, Path
from .._storage.discovery.paths import expand, normalise
from .._storage.index.catalog import Catalog
from .._storage.io.filesystem import FileSystem
from .._storage.io.names import shown
from .._storage.io.names import split as split_path
from .._storage.metadata.tfds_features import FEATURES_NAME, read_features
from .._storage.metadata.tfds_info import INFO_NAME, Splits, read_splits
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
            dict of types, as for `TFRecordStream`, replaces those of `features.json`. A folder
            from before TFDS 4 has no such file, and needs a dict.
        **options: Any other arguments of `TFRecordStream`, such as `batch_size` and `shuffle`.
    """
    filesystem = FileSystem(options.get("storage_options"))
    found, splits = _find(normalise(folder).rstrip("/"), filesystem)

    def count(names: list[str]) -> list[int]:
        infos = [info for name in names for info in expand(f"{found}/{name}", filesystem)]
        counting = {name: options[name] for name in ("count", "index") if name in options}
        catalog = Catalog(infos, filesystem, **counting)
        if catalog.record_bounds is None:
            raise ConfigError("A slice needs record counts", remedy=COUNT_REMEDY)
        return list(map(int, catalog.counts()))

    shards, subset = choose_shards(splits, split, options.pop("subset", None), found, count)
    paths = ChosenFiles(f"{found}/{name}" for name in shards)
    selection = select(features)
    if selection is None or isinstance(selection, tuple):
        if (described := read_features(found, filesystem)) is None:
            raise FeatureError(
                f"{shown(found)}/{FEATURES_NAME} does not exist",
                remedy=Verbatim(
                    "If the dataset has one, copy it too. TFDS wrote none before version 4, so "
                    "otherwise pass the features={...} that this prints: "
                    f"tfrecord-stream inspect --all {shell_word(shown(found))}"
                ),
                path=f"{shown(found)}/{FEATURES_NAME}",
            )
        features = described.choose(selection)
    return TFRecordStream(paths, features, subset=subset, **options)


def _find(folder: str, filesystem: FileSystem) -> tuple[str, Splits]:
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
