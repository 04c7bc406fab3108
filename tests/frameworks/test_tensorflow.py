import sys

from tests.processes import python, run


def test_values_equal_tensorflows_and_it_reads_our_files(tmp_path):
    """The job imports TensorFlow first."""
    result = run([sys.executable, "-m", "tests.frameworks.tensorflow_job", tmp_path])
    assert result.stdout.splitlines() == ["none 300 equal", "gzip 300 equal", "zlib 300 equal"]


def test_tensorflow_can_be_imported_afterwards():
    source = """
        from tfrecord_stream.compat import example_pb2
        import tfrecord_stream._codec.portable, tensorflow as tf
        ours = example_pb2.Example(features={"feature": {"a": {"int64_list": {"value": [3]}}}})
        print(tf.train.Example.FromString(ours.SerializeToString()).features.feature["a"].int64_list)
        """
    assert python(source).stdout.strip() == "value: 3"
