import itertools
import subprocess
import sys
import threading
import zlib

import numpy as np
import pytest

import tfrecord_stream as tfs
from tests import data
from tfrecord_stream._storage.framing.sniff import WINDOW_BITS
from tfrecord_stream._writing import deflate
from tfrecord_stream._writing.batch import CheckedBatch

BLOCK = deflate._BLOCK_BYTES
# It repeats at a distance, so it is small only if each block knows the one before.
CONTENT = np.random.default_rng(0).bytes(20_000) * 120


def deflated(compression, content, step):
    deflater = deflate.Deflater(compression)
    parts = [deflater.compress(content[n : n + step]) for n in range(0, len(content), step)]
    return b"".join(parts) + deflater.flush()


@pytest.mark.parametrize("compression", ["gzip", "zlib"])
@pytest.mark.parametrize("size", [0, 1, BLOCK - 1, BLOCK, BLOCK + 1, 12 * BLOCK, len(CONTENT)])
def test_any_threads_and_writes_give_one_and_the_same_stream(monkeypatch, compression, size):
    content, results = CONTENT[:size], set()
    for cores, step in (1, 10_000), (3, BLOCK), (8, 1 << 30):
        monkeypatch.setattr(deflate, "core_share", lambda cores=cores: cores)
        results.add(deflated(compression, content, step))
    (result,) = results
    inflater = zlib.decompressobj(WINDOW_BITS[compression])
    assert inflater.decompress(result) == content
    assert inflater.eof and not inflater.unused_data
    assert len(result) < 1.05 * len(zlib.compress(content)) + 20


@pytest.mark.parametrize("compression", ["none", "gzip"])
def test_a_large_batch_uses_threads_and_leaves_none(tmp_path, monkeypatch, compression):
    started, start, before = [], threading.Thread.start, threading.enumerate()
    add, pieces, barrier = CheckedBatch._add, itertools.count(), threading.Barrier(3, timeout=20)

    def meeting(encode):
        def piece(*rows):
            # A thread that is done before the next piece comes would take that one too.
            if next(pieces) < 3:
                barrier.wait()
            return encode(*rows)

        return piece

    monkeypatch.setattr(
        CheckedBatch, "_add", lambda self, work, *sizes: add(self, meeting(work), *sizes)
    )
    monkeypatch.setattr(deflate, "core_share", lambda: 3)
    monkeypatch.setattr(threading.Thread, "start", lambda self: started.append(self) or start(self))
    with tfs.ShardWriter(tmp_path / "a", compression=compression) as writer:
        writer.write_batch({"id": range(500), "pad": [CONTENT[:20_000]] * 500})
        assert len(started) > 3 if compression == "gzip" else len(started) == 3
        assert set(threading.enumerate()) <= set(before)
    assert data.ids(tfs.TFRecordStream(writer.paths, data.ID)) == list(range(500))


def test_a_compressed_file_can_be_closed_at_exit(tmp_path):
    program = (
        "import atexit, sys, tfrecord_stream as tfs\nwriter = tfs.TFRecordWriter(sys.argv[1])\n"
        "atexit.register(writer.close)\nwriter.write(bytes(400_000))"
    )
    subprocess.run([sys.executable, "-c", program, tmp_path / "a.gz"], check=True)
    assert list(tfs.TFRecordStream(tmp_path / "a.gz", "raw")) == [bytes(400_000)]
