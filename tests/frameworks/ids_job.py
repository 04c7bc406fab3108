"""Compares ids with TensorFlow's, for random, all-zero and all-0xff strings of each length."""

import os
import random
import sys

import tensorflow as tf

import tfrecord_stream as tfs
from tests.data import write

rng = random.Random(0)
strings = [each for n in range(1001) for each in (rng.randbytes(n), bytes(n), b"\xff" * n)]
path = write(f"{sys.argv[1]}/strings", [{"x": each} for each in strings])
words = list(dict.fromkeys(rng.sample(strings, 500)))
keys = tf.lookup.KeyValueTensorInitializer(words, tf.range(len(words), dtype=tf.int64))
# Together, the two sizes pin all 64 bits of the hash.
cases = [
    ({"hash_buckets": 2**63 - 1}, tf.strings.to_hash_bucket_fast(strings, 2**63 - 1)),
    ({"hash_buckets": 1000}, tf.strings.to_hash_bucket_fast(strings, 1000)),
    (
        {"vocabulary": words, "default": -1},
        tf.lookup.StaticHashTable(keys, -1)[tf.constant(strings)],
    ),
    (
        {"vocabulary": words, "hash_buckets": 9},
        tf.lookup.StaticVocabularyTable(keys, 9)[tf.constant(strings)],
    ),
]
features = {str(n): tfs.Feature("byte", key="x", **options) for n, (options, _) in enumerate(cases)}
for backend in ("native", "python"):
    os.environ["TFRECORD_STREAM_BACKEND"] = backend
    (batch,) = tfs.TFRecordStream(path, features, batch_size=len(strings))
    for found, (options, expected) in zip(batch.values(), cases, strict=True):
        assert found.tolist() == expected.numpy().tolist(), list(options)
    print(f"{backend}: {len(batch)} x {len(strings)} equal")
