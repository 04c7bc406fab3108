"""The documents workload: filter, pack and batch token sequences."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from .isolation import isolated, print_table
from .workloads import SHARDS, WORKLOADS, Workload

SHORTEST, LENGTH, BATCH = 32, 2048, 16


def _documents(work: Workload, **options: Any) -> Any:
    import tfrecord_stream as tfs

    features = {"tokens": tfs.Feature("int", (None,))}
    options = {"shuffle": True, "shuffle_buffer": work.shuffle_buffer, **options}
    documents = tfs.TFRecordStream(work.files, features, **options)
    return documents.filter(lambda batch: batch["tokens"].lengths >= SHORTEST, batched=True)


def stream(work: Workload, **options: Any) -> Any:
    return _documents(work, **{"stop": "never", **options}).pack("tokens", LENGTH).batch(BATCH)


def tf_data(work: Workload, readers: int) -> Iterator[int]:
    import tensorflow as tf

    spec = {"tokens": tf.io.RaggedFeature(tf.int64, row_splits_dtype=tf.int64)}

    def flatten(payloads: Any) -> dict[str, Any]:
        tokens = tf.io.parse_example(payloads, spec)["tokens"]
        tokens = tf.ragged.boolean_mask(tokens, tokens.row_lengths() >= SHORTEST)
        positions = tf.ragged.range(tokens.row_lengths())
        return {"tokens": tokens.flat_values, "position_ids": positions.flat_values}

    def to_rows(flat: dict[str, Any]) -> dict[str, Any]:
        rows = {name: tf.reshape(values, (BATCH, LENGTH)) for name, values in flat.items()}
        starts = tf.cast(rows["position_ids"] == 0, tf.int64)
        return {**rows, "segment_ids": tf.cumsum(starts, axis=1)}

    auto = tf.data.AUTOTUNE
    dataset = tf.data.Dataset.from_tensor_slices(work.files).shuffle(SHARDS).repeat()
    dataset = dataset.interleave(tf.data.TFRecordDataset, 4, num_parallel_calls=readers or None)
    dataset = dataset.shuffle(work.shuffle_buffer).batch(256).map(flatten, auto)
    dataset = dataset.rebatch(BATCH * LENGTH, drop_remainder=True).map(to_rows, auto)
    return (BATCH for _ in dataset.prefetch(auto))


def fills() -> list[float]:
    """The part of each kind of batch that is no padding, over one epoch."""
    documents, shares = _documents(WORKLOADS["documents"]), []
    for options in {}, {"split": False, "too_long": "truncate"}:
        batches = documents.pack("tokens", LENGTH, **options).batch(BATCH)
        real = [(int(b["segment_ids"].count_nonzero()), b["segment_ids"].numel()) for b in batches]
        shares.append(np.divide(*np.sum(real, axis=0)))
    by_length = documents.batch_by_length("tokens", max_tokens=BATCH * LENGTH)
    lengths = [batch["tokens"].lengths for batch in by_length]
    real = [(int(each.sum()), len(each) * int(each.max())) for each in lengths]
    return [*shares, np.divide(*np.sum(real, axis=0))]


def report() -> None:
    WORKLOADS["documents"].write()
    kinds = ["pack", "pack, split=False", "batch_by_length"]
    shares = [f"{share:.2%}" for share in isolated(fills)]
    print_table(["Step", "Full"], [list(row) for row in zip(kinds, shares, strict=True)])
