"""Code for executors, which makes each task fail once."""

import os

from pyspark import TaskContext

from tfrecord_stream.spark._cluster import _run_task
from tfrecord_stream.spark._reader import TableReader
from tfrecord_stream.spark._source import TFRecordSource
from tfrecord_stream.spark._writer import TableWriter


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


class DyingWriter(TableWriter):
    """Even tasks die amid their rows, and odd ones once their files are whole."""

    def write(self, iterator):
        def rows():
            for number, batch in enumerate(iterator):
                if number == 1 and TaskContext.get().partitionId() % 2 == 0:
                    die_once(self.deaths)
                yield batch

        output = super().write(rows())
        die_once(self.deaths)
        return output


class DyingReader(TableReader):
    def read(self, partition):
        for batch in super().read(partition):
            yield batch
            die_once(self.deaths)


class Dying(TFRecordSource):
    """The same format, whose tasks each die once."""

    def __init__(self, options):
        super().__init__(options.copy())
        self.deaths = self.options.pop("deaths")

    @classmethod
    def name(cls):
        return "dying"

    def writer(self, schema, overwrite):
        return self._dying(super().writer(schema, overwrite), DyingWriter)

    def reader(self, schema):
        return self._dying(super().reader(schema), DyingReader)

    def _dying(self, made, kind):
        made.__class__, made.deaths = kind, self.deaths
        return made
