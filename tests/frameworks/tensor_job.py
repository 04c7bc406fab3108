"""Compares "tensor" features with `tf.io.parse_tensor`. It runs in a process of its own."""

import os
import sys

import numpy as np
import tensorflow as tf

import tfrecord_stream as tfs

NAMES = "bool uint8 int8 uint16 int16 uint32 int32 uint64 int64 float16 bfloat16 float32 float64"
DTYPES = list(map(tf.as_dtype, [*NAMES.split(), "complex64", "complex128", "string"]))
SHAPES = [(), (1,), (2, 3), (200,), (None,), (None, 2), (2, None), (None, None, 2)]


def random_array(rng, dtype, shape):
    """Of random bits, so with NaNs, subnormal numbers and both extremes."""
    shape = [rng.integers(4) if size is None else size for size in shape]
    count = int(np.prod(shape))
    if dtype == tf.string:
        strings = [rng.bytes(rng.integers(200)) + b"\0" for _ in range(count)]
        return np.array(strings, object).reshape(shape)
    if dtype == tf.bool:
        return rng.random(shape) < 0.5
    return np.frombuffer(rng.bytes(count * dtype.size), dtype.as_numpy_dtype).reshape(shape)


def as_a_list(rng, dtype, array):
    """A TensorProto that lists one value, which then fills its shape."""
    one = rng.integers(1, 200, ()).astype(array.dtype) if dtype != tf.string else b"filling"
    proto = tf.make_tensor_proto(one if array.size else array, dtype)
    proto.tensor_shape.CopyFrom(tf.TensorShape(array.shape).as_proto())
    return proto.SerializeToString()


def is_equal(ours, theirs):
    if theirs.dtype == tf.string:
        return (
            np.array(ours, object).ravel().tolist()
            == np.array(theirs.numpy(), object).ravel().tolist()
        )
    expected = theirs.numpy()
    if theirs.dtype == tf.bfloat16:
        expected = tf.cast(theirs, tf.float32).numpy()
    ours, expected = np.asarray(ours), np.asarray(expected)
    return all(getattr(ours, a) == getattr(expected, a) for a in ("dtype", "shape")) and (
        ours.tobytes() == expected.tobytes()
    )


def main(folder):
    rng, features, dtypes = np.random.default_rng(0), {}, {}
    for dtype in DTYPES:
        for shape in SHAPES[: -1 if dtype == tf.string else None]:
            features[name := f"{dtype.name}{shape}"] = tfs.Feature("tensor", shape, dtype=dtype)
            dtypes[name] = dtype
    stored = [{} for _ in range(12)]
    with tf.io.TFRecordWriter(f"{folder}/data") as writer:
        for number, record in enumerate(stored):
            for name, dtype in dtypes.items():
                array = random_array(rng, dtype, features[name].shape)
                record[name] = tf.io.serialize_tensor(tf.constant(array, dtype)).numpy()
                if number % 4 == 3:
                    record[name] = as_a_list(rng, dtype, array)
            lists = {name: {"bytes_list": {"value": [data]}} for name, data in record.items()}
            writer.write(tf.train.Example(features={"feature": lists}).SerializeToString())
    for os.environ["TFRECORD_STREAM_BACKEND"] in ("native", "python"):
        ours = list(tfs.TFRecordStream(f"{folder}/data", features))
        for record, strings in zip(ours, stored, strict=True):
            for name, dtype in dtypes.items():
                assert is_equal(record[name], tf.io.parse_tensor(strings[name], dtype)), name
        print(len(ours), "records of", len(features), "tensors equal")


if __name__ == "__main__":
    main(sys.argv[1])
