"""Reads with TensorFlow what `write_batch` wrote. It runs in a process of its own."""

import os
import sys

import numpy as np
import pyarrow as pa
import tensorflow as tf

import tfrecord_stream as tfs

ROWS, RNG = 600, np.random.default_rng(0)
COLUMNS = {
    "id": (RNG.integers(-(2**63), 2**63, ROWS) >> RNG.integers(0, 64, ROWS)).tolist(),
    "flag": [n % 2 == 0 for n in range(ROWS)],
    "score": [None if n % 7 == 0 else n / 4 for n in range(ROWS)],
    "city": [None if n % 5 == 0 else "é".encode() * (n % 3) for n in range(ROWS)],
    # Enough for several threads, in both encoding and deflating.
    "blob": [RNG.bytes(size) for size in RNG.integers(0, 9000, ROWS)],
    "tokens": [list(range(-1, n % 200 - 1)) for n in range(ROWS)],
    "pair": [[n, 0.5] for n in range(ROWS)],
    "double": RNG.random(ROWS).tolist(),
    "turns": [[[b"a"] * step for step in range(n % 4)] for n in range(ROWS)],
}
TYPES = {
    "score": pa.float32(),
    "city": pa.dictionary(pa.int8(), pa.binary()),
    "pair": pa.list_(pa.float32(), 2),
}
CONTEXT = {
    "id": tf.io.FixedLenFeature((), tf.int64),
    "flag": tf.io.FixedLenFeature((), tf.int64),
    "score": tf.io.RaggedFeature(tf.float32),
    "city": tf.io.RaggedFeature(tf.string),
    "blob": tf.io.FixedLenFeature((), tf.string),
    "tokens": tf.io.RaggedFeature(tf.int64),
    "pair": tf.io.FixedLenFeature((2,), tf.float32),
    "double": tf.io.FixedLenFeature((), tf.string),
}


def read(paths, compression):
    (payloads,) = tf.data.TFRecordDataset(paths, compression).batch(2 * ROWS)
    _, lists, _ = tf.io.parse_sequence_example(
        payloads, CONTEXT, {"turns": tf.io.RaggedFeature(tf.string)}
    )
    found = tf.io.parse_example(payloads, CONTEXT) | lists
    found["double"] = tf.io.decode_raw(found["double"], tf.float64)[:, 0]
    found = {
        key: each.to_list() if isinstance(each, tf.RaggedTensor) else each.numpy().tolist()
        for key, each in found.items()
    }
    return found | {
        key: [row[0] if row else None for row in found[key]] for key in ("score", "city")
    }


def main(folder):
    table = pa.table({name: pa.array(rows, TYPES.get(name)) for name, rows in COLUMNS.items()})
    for backend in ("native", "python"):
        os.environ["TFRECORD_STREAM_BACKEND"] = backend
        for compression in ("", "GZIP", "ZLIB"):
            prefix = f"{folder}/{backend}{compression}"
            with tfs.ShardWriter(prefix, compression=compression, max_records=500) as writer:
                writer.write_batch(table)
            print(read(writer.paths, compression) == COLUMNS)


if __name__ == "__main__":
    main(sys.argv[1])
