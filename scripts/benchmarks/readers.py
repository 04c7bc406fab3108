"""Each loader under test, as an endless iterator of batches. Each imports only its own library."""

from __future__ import annotations

import functools
import importlib
import itertools
import math
import random
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from . import documents, episodes, pictures, recipes
from .workloads import BATCH, CORES, IMAGE, LABEL, SHARDS, Workload

_PIPELINES = {"documents": documents, "episodes": episodes}
_PIPELINES |= dict.fromkeys(pictures.BATCHES, pictures)
# An iterator of the number of records in each batch that was delivered.
Sizes = Iterator[int]


def _epochs(loader: Iterable[Any], work: Workload, set_epoch: Callable[[int], Any] = id) -> Sizes:
    key = "label" if work.decodes else next(iter(work.features), None)
    for epoch in itertools.count():
        set_epoch(epoch)
        for batch in loader:
            yield len(batch[key] if key else next(iter(batch.values())))


def features_of(work: Workload) -> dict[str, Any]:
    import tfrecord_stream as tfs

    ids = {"byte": {"hash_buckets": work.hash_buckets}} if work.hash_buckets else {}
    return {
        name: tfs.Feature(kind, () if size == 1 else (size,), **ids.get(kind, {}))
        for name, (kind, size) in work.features.items()
    }


def make_stream(work: Workload, **options: Any) -> Any:
    import tfrecord_stream as tfs
    from tfrecord_stream.vision import imagenet

    if work.folder in _PIPELINES:
        return _PIPELINES[work.folder].stream(work, **options)
    if work.recipe:
        return recipes.stream(work)
    if work.decodes:
        return imagenet(work.files, train=True, batch_size=BATCH, **options)
    return tfs.TFRecordStream(
        work.files, features_of(work), batch_size=BATCH, shuffle=True, **options
    )


def stream_loader(work: Workload, workers: int, **options: Any) -> Sizes:
    import tfrecord_stream as tfs

    loader = tfs.StreamLoader(
        make_stream(work, **options), num_workers=workers, persistent_workers=workers > 0
    )
    return _epochs(loader, work)


def data_loader(work: Workload, workers: int) -> Sizes:
    from torch.utils.data import DataLoader

    stream = make_stream(work)
    loader = DataLoader(stream, None, num_workers=workers, persistent_workers=workers > 0)
    return _epochs(loader, work, stream.set_epoch)


def _crop_with_opencv(record: dict[str, Any]) -> dict[str, Any]:
    import cv2

    image = cv2.imdecode(np.frombuffer(record[IMAGE], np.uint8), cv2.IMREAD_COLOR_RGB)
    height, width = image.shape[:2]
    for _ in range(10):
        area = height * width * random.uniform(0.08, 1)
        ratio = math.exp(random.uniform(math.log(3 / 4), math.log(4 / 3)))
        across, down = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
        if across <= width and down <= height:
            left, top = random.randint(0, width - across), random.randint(0, height - down)
            image = image[top : top + down, left : left + across]
            break
    image = cv2.resize(image, (224, 224))
    return {"image": cv2.flip(image, 1) if random.random() < 0.5 else image, "label": record[LABEL]}


def tfrecord_loader(package: str, work: Workload, workers: int, **options: Any) -> Iterable[Any]:
    from torch.utils.data import DataLoader

    is_plain = work.compression == "none"
    dataset = importlib.import_module(f"{package}.torch.dataset").MultiTFRecordDataset(
        work.files[0].replace("train-00000", "train-{}"),
        work.indexes[0].replace("train-00000", "train-{}") if is_plain else None,
        {f"{n:05}": 1 / SHARDS for n in range(SHARDS)},
        {name: kind for name, (kind, _) in work.features.items()},
        shuffle_queue_size=work.shuffle_buffer,
        transform=_crop_with_opencv if work.decodes else None,
        compression_type=None if is_plain else work.compression,
    )
    return DataLoader(dataset, BATCH, num_workers=workers, **options)


def _tfrecord_api(package: str, work: Workload, workers: int) -> Sizes:
    return _epochs(tfrecord_loader(package, work, workers), work)


def tf_records(work: Workload, readers: int) -> Any:
    """The shuffled payloads, without end."""
    import tensorflow as tf

    compression = "" if work.compression == "none" else work.compression.upper()
    dataset = tf.data.Dataset.from_tensor_slices(work.files).shuffle(SHARDS).repeat()
    return dataset.interleave(
        lambda file: tf.data.TFRecordDataset(file, compression),
        4,
        num_parallel_calls=readers or None,
    ).shuffle(work.shuffle_buffer)


def tf_data(work: Workload, readers: int) -> Sizes:
    import tensorflow as tf

    if work.folder in _PIPELINES:
        return _PIPELINES[work.folder].tf_data(work, readers)
    types = {"int": tf.int64, "float": tf.float32, "byte": tf.string}
    spec = {
        name: tf.io.FixedLenFeature(() if size == 1 else (size,), types[kind])
        for name, (kind, size) in work.features.items()
    }

    def parse(payloads: Any) -> dict[str, Any]:
        batch = tf.io.parse_example(payloads, spec)
        for name, column in batch.items():
            if work.hash_buckets and column.dtype == tf.string:
                batch[name] = tf.strings.to_hash_bucket_fast(column, work.hash_buckets)
        return batch

    def crop(payload: Any) -> dict[str, Any]:
        record = tf.io.parse_single_example(payload, spec)
        begin, size, _ = tf.image.sample_distorted_bounding_box(
            tf.io.extract_jpeg_shape(record[IMAGE]),
            tf.zeros([0, 0, 4]),
            area_range=(0.08, 1.0),
            min_object_covered=0,
            use_image_if_no_bounding_boxes=True,
        )
        window = tf.concat([begin[:2], size[:2]], 0)
        image = tf.image.resize(tf.io.decode_and_crop_jpeg(record[IMAGE], window, 3), (224, 224))
        image = tf.image.random_flip_left_right(tf.cast(image, tf.uint8))
        return {"image": image, "label": record[LABEL]}

    auto, dataset = tf.data.AUTOTUNE, tf_records(work, readers)
    if work.decodes:
        dataset = dataset.map(crop, auto).batch(BATCH)
    else:
        dataset = dataset.batch(BATCH).map(parse, auto)
    return (BATCH for _ in dataset.prefetch(auto))


def dali(work: Workload, _: int) -> Sizes:
    from nvidia.dali import fn, pipeline_def
    from nvidia.dali import tfrecord as tfrec

    if work.recipe:
        return recipes.dali(work)
    types = {"int": (tfrec.int64, 0), "float": (tfrec.float32, 0.0), "byte": (tfrec.string, "")}
    spec = {
        name: tfrec.FixedLenFeature([] if size == 1 else [size], *types[kind])
        for name, (kind, size) in work.features.items()
    }

    @pipeline_def(batch_size=BATCH, num_threads=CORES, device_id=None)  # type: ignore[misc]
    def define() -> tuple[Any, ...]:
        record = fn.readers.tfrecord(
            path=work.files,
            index_path=work.indexes,
            features=spec,
            random_shuffle=True,
            initial_fill=work.shuffle_buffer,
        )
        if not work.decodes:
            return tuple(record.values())
        image = fn.decoders.image_random_crop(record[IMAGE], device="cpu")
        image = fn.resize(image, resize_x=224, resize_y=224)
        return fn.flip(image, horizontal=fn.random.coin_flip()), record[LABEL]

    pipeline = define()
    pipeline.build()
    return (len(pipeline.run()[0]) for _ in itertools.count())


def _sampled(dataset: Any, work: Workload, workers: int) -> Sizes:
    from torch.utils.data import DataLoader

    options = {"num_workers": workers, "persistent_workers": workers > 0}
    return _epochs(DataLoader(dataset, BATCH, shuffle=True, **options), work)


def indexed(work: Workload, workers: int) -> Sizes:
    import tfrecord_stream as tfs

    return _sampled(tfs.IndexedDataset(work.files, features_of(work)), work, workers)


class _Hdf5Rows:
    """One contiguous dataset, opened once in each worker: h5py's fastest layout for this."""

    def __init__(self, path: Path, rows: int) -> None:
        self._path, self._rows = path, rows

    @functools.cached_property
    def _dataset(self) -> Any:
        import h5py

        return h5py.File(self._path, "r")["row"]

    def __len__(self) -> int:
        return self._rows

    def __getitem__(self, index: int) -> dict[str, Any]:
        return {"row": self._dataset[index]}


def h5py_rows(work: Workload, workers: int) -> Sizes:
    import h5py

    path = Path(work.files[0]).with_name("_rows.h5")
    if not path.exists():
        with h5py.File(path, "w") as file:
            file["row"] = np.stack([record["row"] for record in work.make(work.records)])
    return _sampled(_Hdf5Rows(path, work.records), work, workers)


READERS: dict[str, Callable[[Workload, int], Sizes]] = {
    "StreamLoader": stream_loader,
    "DataLoader": data_loader,
    "transform": functools.partial(stream_loader, transform=lambda record: {**record}),
    "compat": functools.partial(_tfrecord_api, "tfrecord_stream.compat"),
    "tfrecord": functools.partial(_tfrecord_api, "tfrecord"),
    "tf.data": tf_data,
    "DALI": dali,
    "Pillow": recipes.pillow,
    "IndexedDataset": indexed,
    "h5py": h5py_rows,
}
