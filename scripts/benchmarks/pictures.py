"""Other kinds of image than ImageNet's: PNGs at their stored size, and whole JPEGs resized."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from .workloads import BATCH, IMAGE, LABEL, SHARDS, Workload

SIZE = 224
# For each JPEG workload, the most that tf.data can shrink it while decoding and still have SIZE.
_RATIOS = {"photos": 8, "progressive": 2}
# The slower workloads have smaller batches, so that a turn stays short.
BATCHES = {"cifar": BATCH, "png": 64, "photos": 16, "progressive": 32}


def stream(work: Workload) -> Any:
    import tfrecord_stream as tfs
    from tfrecord_stream.vision import ImageDecoder

    size = SIZE if work.folder in _RATIOS else None
    rows = tfs.TFRecordStream(work.files, {LABEL: "int", IMAGE: "byte"}, shuffle=True)
    decoder = ImageDecoder(IMAGE, train=False, size=size, fit="stretch")
    return rows.map(decoder).batch(BATCHES[work.folder])


def tf_data(work: Workload, setting: int) -> Iterator[int]:
    """Its two settings decode images one by one, or in a loop over each batch."""
    import tensorflow as tf

    spec = {LABEL: tf.io.FixedLenFeature((), tf.int64), IMAGE: tf.io.FixedLenFeature((), tf.string)}
    auto, batch = tf.data.AUTOTUNE, BATCHES[work.folder]

    def decode(encoded: Any) -> Any:
        if work.folder not in _RATIOS:
            return tf.io.decode_png(encoded, 3)
        image = tf.io.decode_jpeg(encoded, 3, ratio=_RATIOS[work.folder])
        return tf.cast(tf.image.resize(image, (SIZE, SIZE)), tf.uint8)

    def decoded(record: dict[str, Any]) -> dict[str, Any]:
        return {**record, IMAGE: decode(record[IMAGE])}

    def all_decoded(rows: dict[str, Any]) -> dict[str, Any]:
        return {**rows, IMAGE: tf.map_fn(decode, rows[IMAGE], fn_output_signature=tf.uint8)}

    dataset = tf.data.Dataset.from_tensor_slices(work.files).shuffle(SHARDS).repeat()
    dataset = dataset.interleave(tf.data.TFRecordDataset, 4).shuffle(work.shuffle_buffer)
    # Parsing in batches is faster than one by one, even if they are taken apart again.
    dataset = dataset.batch(batch).map(lambda payloads: tf.io.parse_example(payloads, spec))
    if setting:
        dataset = dataset.map(all_decoded, auto)
    else:
        dataset = dataset.unbatch().map(decoded, auto).batch(batch)
    return (batch for _ in dataset.prefetch(auto))
