"""Forks at every moment of another thread's pass, and has the child read."""

import contextlib
import os
import signal
import sys
import threading
from itertools import islice
from queue import SimpleQueue

import psutil

import tfrecord_stream as tfs
from tests.data import ids


def fork_in_each_function(stream):
    """Forks while a thread of the first pass stands in a function that it is the first to enter.

    The stream must give batches of four. Run it in a process of its own, where nothing has been
    imported or worked out by other tests.
    """
    parent, entered, pauses, children = os.getpid(), set(), SimpleQueue(), {}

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
        if not (pid := os.fork()):
            signal.alarm(300)
            os._exit(len(ids(islice(stream, 2))))
        children[child := psutil.Process(pid)] = code
        # It may rightly wait for a block of the disk cache that the paused thread is fetching.
        with contextlib.suppress(psutil.TimeoutExpired):
            child.wait(0.25)
        resume.put(None)
    _, stuck = psutil.wait_procs(children, 30)
    for child in stuck:
        child.kill()
    failed = [(code, child.wait()) for child, code in children.items() if child.wait() != 8]
    assert not failed, failed
    return len(children)
