"""The interpreter ends a daemon thread when it takes the GIL back, even in the middle of a call."""

from tests.processes import python

from .images import jpeg

PROGRAM = """
import pathlib, sys, threading, time
import numpy as np
from tfrecord_stream.vision import _native

class SlowToFree:
    def __del__(self, sleep=time.sleep):
        sleep(0.2)

def measure(jpegs, sizes):
    while True:
        _native.measure(jpegs, sizes)

jpegs = [pathlib.Path(sys.argv[1]).read_bytes()] * 1000
threading.Thread(target=measure, args=(jpegs, np.zeros((1000, 6), np.int64)), daemon=True).start()
sys.slow = SlowToFree()
time.sleep(0.1)
print("done")
"""


def test_a_thread_that_is_in_the_decoder_at_exit_does_not_abort_the_process(tmp_path):
    (path := tmp_path / "a.jpg").write_bytes(jpeg(64, 48))
    assert python(PROGRAM, path).stdout == "done\n"
