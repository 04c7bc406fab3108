import sys

from tests.processes import python, run


def test_values_equal_tensorflows_and_it_reads_our_files(tmp_path):
    """The job imports TensorFlow first."""
    result = run([sys.executable, "-m", "tests.frameworks.tensorflow_job", tmp_path])
    assert result.stdout.splitlines() == ["none 300 equal", "gzip 300 equal", "zlib 300 equal"]


def test_tensorflow_reads_across_our_seek_points_and_we_enter_its_files(tmp_path):
    source = """
        import os, random, sys, tensorflow as tf, tfrecord_stream as tfs
        os.chdir(sys.argv[1])
        rng = random.Random(0)
        payloads = [rng.randbytes(rng.randrange(900)).hex().encode() for _ in range(4000)]
        for kind in "GZIP", "ZLIB":
            with tfs.TFRecordWriter(f"ours-{kind}", compression=kind.lower()) as ours:
                with tf.io.TFRecordWriter(kind, kind) as theirs:
                    for payload in payloads:
                        ours.write(payload), theirs.write(payload)
            read = tf.data.TFRecordDataset(f"ours-{kind}", kind).as_numpy_iterator()
            print(list(read) == payloads)
            dataset = tfs.IndexedDataset(kind, "raw")
            print([dataset[n] for n in range(3999, -1, -50)] == payloads[::-50])
        """
    assert python(source, tmp_path).stdout.split() == ["True"] * 4


def test_serialized_tensors_of_every_dtype_equal_tensorflows(tmp_path):
    result = run([sys.executable, "-m", "tests.frameworks.tensor_job", tmp_path])
    assert result.stdout.splitlines() == ["12 records of 127 tensors equal"] * 2


def test_ids_equal_tensorflows_for_every_length_up_to_1000(tmp_path):
    result = run([sys.executable, "-m", "tests.frameworks.ids_job", tmp_path])
    assert result.stdout.splitlines() == ["native: 4 x 3003 equal", "python: 4 x 3003 equal"]


def test_tensorflow_can_be_imported_afterwards(tmp_path):
    source = """
        from tfrecord_stream.compat import example_pb2
        import tfrecord_stream._codec.portable, tensorflow as tf
        ours = example_pb2.Example(features={"feature": {"a": {"int64_list": {"value": [3]}}}})
        print(tf.train.Example.FromString(ours.SerializeToString()).features.feature["a"].int64_list)
        import os, sys, tfrecord_stream.compat as tfrecord
        with tf.io.TFRecordWriter(sys.argv[1]) as writer:
            writer.write(ours.SerializeToString())
        for os.environ["TFRECORD_STREAM_BACKEND"] in ("native", "python"):
            print(next(tfrecord.tfrecord_loader(sys.argv[1], None))["a"])
        """
    assert python(source, tmp_path / "data").stdout.split() == ["value:", "3", "[3]", "[3]"]
