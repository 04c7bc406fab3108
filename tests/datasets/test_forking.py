"""A fork at any moment of another thread's pass leaves the stream usable in the child."""

import io
import sys
from pathlib import Path

import pytest
from PIL import Image

import tfrecord_stream as tfs
from tests.data import ID, shards
from tests.forking import fork_in_each_function
from tests.processes import run
from tfrecord_stream.vision import ImageDecoder


def stream_of(kind, folder):
    def source(name, compression, **options):
        files = shards(folder / name, [100] * 3, compression)
        return tfs.TFRecordStream(files, ID, shuffle=True, stop="never", **options)

    if kind == "images":
        with tfs.ShardWriter(folder / "images") as writer:
            for number, suffix in enumerate(["JPEG", "PNG", "WEBP"] * 4):
                Image.new("RGB", (32, 32)).save(file := io.BytesIO(), suffix)
                writer.write({"id": number, "image": file.getvalue()})
        stream = tfs.TFRecordStream(writer.paths, stop="never", threads=2)
        return stream.map(ImageDecoder("image", train=True, size=8)).batch(4)
    if kind != "mix":
        return source("a", kind, threads=2).batch(4)
    streams = {"a": source("a", "none"), "b": source("b", "gzip").filter(lambda row, rng: True)}
    return tfs.mix(streams, {"a": 1, "b": 2}, threads=2).batch(4)


@pytest.mark.timeout(400)
@pytest.mark.usefixtures("forked")
@pytest.mark.parametrize("kind", ["gzip", "mix", "images"])
def test_a_child_can_read_wherever_another_thread_stood_at_the_fork(tmp_path, kind):
    assert int(run([sys.executable, "-m", __name__, kind, tmp_path], timeout=390).stdout) > 150


if __name__ == "__main__":
    print(fork_in_each_function(stream_of(sys.argv[1], Path(sys.argv[2]))))
