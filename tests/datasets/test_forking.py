"""A fork at any moment of another thread's pass leaves the stream usable in the child."""

import io
import os
import signal
import sys
import threading
from itertools import islice
from pathlib import Path
from queue import SimpleQueue

import pytest
from PIL import Image

import tfrecord_stream as tfs
from tests.data import ID, ids, shards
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


def fork_in_each_function(stream):
    """Forks while a thread of the first pass stands in a function that it is the first to enter."""
    parent, entered, pauses, forks = os.getpid(), set(), SimpleQueue(), 0

    def pause(frame, event, _):
        code = frame.f_code
        # Not in any library, since a fork itself waits for locks such as that of logging.
        is_watched = code.co_filename.startswith(tfs.__path__[0]) or code.co_name == "<module>"
        if event == "call" and is_watched and code not in entered and os.getpid() == parent:
            entered.add(code)
            pauses.put((code, resume := SimpleQueue()))
            resume.get()

    def read():
        sys.setprofile(pause)
        threading.setprofile(pause)
        try:
            list(islice(stream, 50))
        finally:
            sys.setprofile(None)
            pauses.put(None)

    threading.Thread(target=read, daemon=True).start()
    for code, resume in iter(pauses.get, None):
        if not (child := os.fork()):
            signal.alarm(30)
            os._exit(len(ids(islice(stream, 2))))
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 8, code
        resume.put(None)
        forks += 1
    return forks


@pytest.mark.timeout(400)
@pytest.mark.usefixtures("forked")
@pytest.mark.parametrize("kind", ["gzip", "mix", "images"])
def test_a_child_can_read_wherever_another_thread_stood_at_the_fork(tmp_path, kind):
    """In a process of its own, where nothing has been imported or worked out by other tests."""
    assert int(run([sys.executable, "-m", __name__, kind, tmp_path], timeout=390).stdout) > 150


if __name__ == "__main__":
    print(fork_in_each_function(stream_of(sys.argv[1], Path(sys.argv[2]))))
