"""Writes datasets with tensorflow-datasets, and saves what it reads back from them.

It runs in a process of its own, since TensorFlow does not survive the forks of other tests.
"""

import contextlib
import functools
import pickle
import sys
from pathlib import Path

import numpy as np
import tensorflow as tf
import tensorflow_datasets as tfds
from tensorflow_datasets.core.utils import gcs_utils

from tests.tfds import cases

F = tfds.features
IN_ORDER = tfds.ReadConfig(interleave_cycle_length=1, try_autocache=False)
RANDOM = np.random.default_rng(0)


def numpy_dtype(case):
    return np.dtype(tf.as_dtype(case.dtype).as_numpy_dtype)


def feature_of(case):
    kind, shape, _, encoding, optional = case
    dtype = numpy_dtype(case)
    if kind == "Audio":
        audio = F.Audio(shape=shape, dtype=dtype, encoding=encoding, sample_rate=8000)
        # What Audio does with the samples of a file, once pydub has loaded them.
        audio.encode_example = functools.partial(F.Tensor.encode_example, audio)
        return audio
    return {
        "Tensor": lambda: F.Tensor(shape=shape, dtype=dtype, encoding=encoding, optional=optional),
        "Scalar": lambda: F.Scalar(dtype, optional=optional),
        "Text": lambda: F.Text(optional=optional),
        "ClassLabel": lambda: F.ClassLabel(names=["a", "b", "c"]),
        "BBoxFeature": F.BBoxFeature,
        "Image": lambda: F.Image(shape=shape, dtype=dtype, encoding_format=encoding),
        "LabeledImage": lambda: F.LabeledImage(labels=256, shape=shape),
        "Video": lambda: F.Video(shape, encoding_format=encoding),
        "Translation": lambda: F.Translation(["de", "en"]),
        "TranslationVariableLanguages": lambda: F.TranslationVariableLanguages(["de", "en"]),
    }[kind]()


def value_of(case, length):
    """`length` is that of the first variable dimension."""
    is_picture = case.encoding in ("png", "jpeg")
    lengths = iter(range(length or is_picture, 99))
    shape, dtype = [size or next(lengths) for size in case.shape], numpy_dtype(case)
    if case.kind == "ClassLabel":
        return np.int64(length % 3 - 1)
    if case.kind == "BBoxFeature":
        return np.sort(RANDOM.random(4, np.float32))
    if case.kind.startswith("Translation"):
        return {"de": f"süß {length}", "en": "x" if not shape else [*"abc"[:length]]}
    if case.encoding == "jpeg":  # Decoders agree exactly on one shade of grey.
        return np.full(shape, RANDOM.integers(256), dtype)
    if case.dtype == "string":
        words = [RANDOM.bytes(RANDOM.integers(3)) + b"\0" for _ in range(int(np.prod(shape)))]
        return np.array(words, object).reshape(shape)[()]
    if case.dtype in cases.INTEGERS:
        return RANDOM.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, True)
    values = RANDOM.standard_normal(shape).astype(np.float32 if case.encoding == "none" else float)
    return np.asarray(
        values > 0 if dtype.kind == "b" else values * (1j if dtype.kind == "c" else 1), dtype
    )


def surrounded(features, around):
    for level in reversed(around):
        length = level if level == 2 else None
        features = {"steps": (F.Dataset if level == "Dataset" else F.Sequence)(features, length)}
    return F.FeaturesDict(features)


def record_of(chosen, around, number, group, position=0):
    length, is_even = (number + position) % 4, group in ("filled", "lost")
    if around:
        steps = range(2 if around[0] == 2 else max(length, is_even))
        inner = (record_of(chosen, around[1:], number, group, position + n + 1) for n in steps)
        return {"steps": list(inner)}
    record = {}
    for case in chosen:
        may_differ = not is_even and case.encoding in ("bytes", "zlib", "png")
        value = value_of(case, length if may_differ else number % 3 + 1)
        record[str(case)] = None if case.optional and number % 2 else value
    return record


def as_written(record, chosen):
    """What reading should give, in the form of `leaves`."""
    if "steps" in record:
        return {"steps": [as_written(step, chosen) for step in record["steps"]]}
    for case in chosen:
        value = record[str(case)]
        if case.kind == "TranslationVariableLanguages":
            languages = [b"de"] + [b"en"] * len(value["en"])
            texts = [text.encode() for text in (value["de"], *value["en"])]
            record[str(case)] = {"language": languages, "translation": texts}
        elif case.kind == "Translation":
            record[str(case)] = {language: text.encode() for language, text in value.items()}
        elif value is None:
            record[str(case)] = np.full(case.shape, np.finfo(case.dtype).min)
    return record


def leaves(value, key=""):
    """Each feature's value as nested lists, by its path."""
    if isinstance(value, dict):
        parts = (leaves(each, f"{key}/{name}".lstrip("/")) for name, each in value.items())
        return {path: leaf for part in parts for path, leaf in part.items()}
    if isinstance(value, tf.data.Dataset) or (isinstance(value, list) and key.endswith("steps")):
        steps = [leaves(step, key) for step in value]
        paths = {path for step in steps for path in step}
        return {path: [step.get(path, []) for step in steps] for path in paths}
    if isinstance(value, tf.RaggedTensor):
        return {key: value.to_list()}
    return {key: value if isinstance(value, bytes | list) else np.asarray(value).tolist()}


def write(folder, features, splits, per_shard=3):
    folder.mkdir()
    identity = tfds.core.DatasetIdentity("toy", tfds.core.Version("1.0.0"), str(folder), "toy")
    info = tfds.core.DatasetInfo(builder=identity, features=features)
    writer = tfds.core.SequentialWriter(info, per_shard)
    writer.initialize_splits(list(splits))
    writer.add_examples(splits)
    writer.close_all()


def build_features(folder, chosen, around, group):
    features = surrounded({str(case): feature_of(case) for case in chosen}, around)
    records = [record_of(chosen, around, number, group) for number in range(cases.RECORDS)]
    write(folder, features, {"train": records})
    if group == "written":
        return [leaves(as_written(record, chosen)) for record in records]
    shards = sorted(map(str, folder.glob("*.tfrecord*")))
    # With the features that wrote it: those in features.json forget that a Text is optional.
    return list(map(leaves, tf.data.TFRecordDataset(shards).map(features.deserialize_example)))


def build_lost(folder, chosen, around, group):
    """Gives those that TFDS reads after all."""
    features = surrounded({str(case): feature_of(case) for case in chosen}, around)
    write(folder, features, {"train": [record_of(chosen, around, 1, group)]})
    read = []
    for case in chosen:
        alone = surrounded({str(case): feature_of(case)}, around)
        payload = alone.serialize_example(record_of([case], around, 1, group))
        with contextlib.suppress(NotImplementedError, TypeError, ValueError, tf.errors.OpError):
            read.append(alone.deserialize_example(payload))
    return read


class Sliced(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("1.0.0")
    pkg_dir_path = tfds.core.Path(__file__).parent

    def _info(self):
        return self.dataset_info_from_configs(features=F.FeaturesDict({"id": np.int64}))

    def _split_generators(self, _):
        sizes = enumerate(cases.SPLITS.items(), 1)
        return {name: self._generate_examples(1000 * n, size) for n, (name, size) in sizes}

    def _generate_examples(self, first, size):
        return ((n, {"id": n}) for n in range(first, first + size))


def build_slices(folder):
    config = tfds.download.DownloadConfig(try_download_gcs=False, num_shards=4)
    builder = Sliced(data_dir=folder)
    builder.download_and_prepare(download_config=config)
    builder, found = tfds.builder_from_directory(builder.data_dir), {}
    for split in cases.SLICES + cases.EMPTY_SLICES + cases.BAD_SLICES:
        try:
            records = builder.as_dataset(split=split or " ", read_config=IN_ORDER)
            found[split] = [int(record["id"]) for record in records]
        except (ValueError, TypeError, NotImplementedError):
            found[split] = None
    return found


def build_oddities(folder):
    """Features that are not arrays of their own, and the forms of features.json."""
    encoder = tfds.deprecated.text.ByteTextEncoder()
    features = F.FeaturesDict(
        {
            "sound": F.Audio(file_format="wav", lazy_decode=True),
            "tokens": F.Text(encoder=encoder),
            "a/b": {"c": np.int8, "none": {}},
            "rows": F.Sequence(F.Sequence(np.int32)),
            "grid": F.Tensor(shape=(None, None), dtype=np.uint8, encoding="zlib"),
            "lost": F.Audio(file_format="wav", lazy_decode=True, encoding="zlib"),
            "tiny": F.Tensor(shape=(), dtype=tf.dtypes.experimental.float8_e5m2, encoding="bytes"),
        }
    )
    (sound := folder.with_suffix(".wav")).write_bytes(b"RIFF")
    record = {
        "sound": sound,
        "tokens": "ab",
        "a/b": {"c": 1, "none": {}},
        "rows": [[1, 2], [], [3]],
    }
    record |= {"grid": [[1], [2]], "lost": sound, "tiny": 1.0}
    write(folder, features, {"train": [record]})
    return features.to_json()


def main(root):
    # Otherwise a builder asks Google's bucket for the dataset's metadata.
    gcs_utils._is_gcs_disabled = True
    # Optimising the many small graphs takes longer than running them.
    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": True})
    tfds.disable_progress_bar()
    results = {"slices": build_slices(root / "slices"), "json": build_oddities(root / "oddities")}
    for place, (around, _) in cases.PLACES.items():
        for group in ("read", "filled", "written", "lost"):
            if chosen := cases.chosen(place, group):
                build = build_lost if group == "lost" else build_features
                results[place, group] = build(root / f"{place}-{group}", chosen, around, group)
    (root / "results.pickle").write_bytes(pickle.dumps(results))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
