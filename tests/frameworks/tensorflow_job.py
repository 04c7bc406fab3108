"""Compares values with TensorFlow's, in both directions. It runs in a process of its own."""

import sys
from pathlib import Path

import numpy as np
import tensorflow as tf

import tfrecord_stream as tfs

FEATURES = {
    "label": tfs.Feature("int"),
    "matrix": tfs.Feature("float", (2, 3)),
    "name": tfs.Feature("byte"),
    "maybe": tfs.Feature("int", (2,), default=-7),
    "tokens": tfs.Feature("int", (None,)),
    "words": tfs.Feature("byte", (None,)),
    "steps": tfs.Feature("float", (2,), sequence=True),
    "uneven": tfs.Feature("int", (None,), sequence=True),
}
CONTEXT = {
    "label": tf.io.FixedLenFeature((), tf.int64),
    "matrix": tf.io.FixedLenFeature((2, 3), tf.float32),
    "name": tf.io.FixedLenFeature((), tf.string),
    "maybe": tf.io.FixedLenFeature((2,), tf.int64, default_value=[-7, -7]),
    "tokens": tf.io.RaggedFeature(tf.int64),
    "words": tf.io.RaggedFeature(tf.string),
}
LISTS = {"steps": tf.io.RaggedFeature(tf.float32), "uneven": tf.io.RaggedFeature(tf.int64)}


def random_example(rng):
    def ints(count):
        values = rng.integers(-(2**63), 2**63 - 1, count) >> rng.integers(0, 64, count)
        return tf.train.Feature(int64_list={"value": np.abs(values) if count % 2 else values})

    def floats(count):
        values = rng.standard_normal(count) * 10.0 ** rng.integers(-40, 30, count)
        return tf.train.Feature(float_list={"value": values})

    def strings(count):
        values = [rng.bytes(rng.integers(0, 3000)) + b"\0" for _ in range(count)]
        return tf.train.Feature(bytes_list={"value": values})

    context = {"label": ints(1), "matrix": floats(6), "name": strings(1)}
    context |= {"tokens": ints(rng.integers(200)), "words": strings(rng.integers(3))}
    context |= {"maybe": ints(2)} if rng.random() < 0.5 else {}
    lists = {
        "steps": {"feature": [floats(2) for _ in range(rng.integers(4))]},
        "uneven": {"feature": [ints(rng.integers(4)) for _ in range(rng.integers(4))]},
    }
    return tf.train.SequenceExample(
        context={"feature": context}, feature_lists={"feature_list": lists}
    )


def plain(value):
    if isinstance(value, tf.RaggedTensor):
        return value.to_list()
    if isinstance(value, tf.Tensor):
        return value.numpy().tolist()
    if isinstance(value, bytes):
        return value
    return value.tolist() if hasattr(value, "tolist") else [plain(each) for each in value]


def read_with_tensorflow(path, compression):
    (payloads,) = tf.data.TFRecordDataset(str(path), compression).batch(1000)
    context, lists, _ = tf.io.parse_sequence_example(payloads, CONTEXT, LISTS)
    as_examples = tf.io.parse_example(payloads, CONTEXT)
    assert all(plain(as_examples[key]) == plain(context[key]) for key in CONTEXT)
    return {key: plain(value) for key, value in {**context, **lists}.items()}


def main(folder):
    rng = np.random.default_rng(0)
    for theirs, ours in [("", "none"), ("GZIP", "gzip"), ("ZLIB", "zlib")]:
        path, copy = folder / f"theirs-{ours}", folder / f"ours-{ours}"
        with tf.io.TFRecordWriter(str(path), theirs) as writer:
            for _ in range(300):
                writer.write(random_example(rng).SerializeToString())
        expected = read_with_tensorflow(path, theirs)
        (batch,) = tfs.TFRecordStream(path, FEATURES, batch_size=1000)
        assert {key: plain(value) for key, value in batch.items()} == expected

        with tfs.TFRecordWriter(copy, compression=ours) as writer:
            for record in tfs.TFRecordStream(path, FEATURES):
                lists = {key: list(record.pop(key)) for key in LISTS}
                writer.write(record, lists)
        assert read_with_tensorflow(copy, theirs) == expected
        print(ours, len(expected["label"]), "equal")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
