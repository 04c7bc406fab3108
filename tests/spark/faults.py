"""Code for executors, which makes each task fail once."""

import os

from pyspark import TaskContext

from tfrecord_stream.spark._cluster import _run_task


def die_once(folder):
    """Ends the Python worker without any cleaning up, as a lost machine would."""
    task = TaskContext.get()
    if task.attemptNumber() == 0:
        with open(f"{folder}/died-{task.taskAttemptId()}", "x"):
            os._exit(1)


def run_and_die_once(folder, *arguments):
    _run_task(*arguments)
    die_once(folder)


def always_raise(*_):
    raise RuntimeError("the disk is on fire")
