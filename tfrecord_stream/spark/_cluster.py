"""Runs the commands' per-file functions as Spark jobs."""

from __future__ import annotations

import contextlib
import functools
import os
import re
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

from py4j.protocol import Py4JJavaError
from pyspark import SparkConf, SparkContext
from pyspark.accumulators import AddingAccumulatorParam
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from .._core.errors import ConfigError, Refusal, TFRecordError
from .._core.warn import warn
from ._tasks import packed, task_bytes

_T = TypeVar("_T")
_R = TypeVar("_R")
# Another attempt would end in the same way. After any other error, Spark tries again.
_FINAL = (TFRecordError, ValueError, Refusal)
# Once a process has a session, PySpark turns some of the first kind into the second.
_SPARK_ERRORS = (Py4JJavaError, PySparkException)
_ERROR_LINE = re.compile(r"^[\w.]*(?:Error|Exception): .*", re.MULTILINE)


class _Report(NamedTuple):
    """Of one item."""

    number: int
    result: Any
    error: Exception | None
    warnings: list[str]


class SparkCluster:
    """A `Cluster`."""

    def __init__(self, context: Any) -> None:
        self._context = context

    def map(
        self,
        work: Callable[[_T], _R],
        items: Sequence[_T],
        sizes: Sequence[int],
        done: Callable[[int, _R], object],
    ) -> list[_R]:
        if not items:
            return []
        runs = packed(sizes, task_bytes(sizes, self._context.defaultParallelism))
        tasks = [[(number, items[number]) for number in run] for run in runs]
        # Unlike `collect`, an accumulator delivers while the job runs, so an interrupted job keeps
        # what it did. In an action, Spark applies the update of one successful attempt at a task.
        inbox = _Inbox(done, self._context.cancelAllJobs)
        reports = self._context.accumulator(inbox, AddingAccumulatorParam([]))
        try:
            job = self._context.parallelize(tasks, len(tasks))
            job.foreach(functools.partial(_run_task, work, reports))
        except _SPARK_ERRORS as error:
            if not inbox.has_failed:
                raise TFRecordError(
                    f"The Spark job failed: {_cause(error)}",
                    remedy="Check that each executor has this release of tfrecord-stream, and sees "
                    "the files under the same names",
                ) from None
        ordered = [inbox.reports[number] for number in range(inbox.in_order)]
        for message in dict.fromkeys(text for each in ordered for text in each.warnings):
            warn(message)
        if ordered and (failure := ordered[-1].error):
            raise failure
        if len(ordered) < len(items):
            problem = f"Spark delivered only {len(inbox.reports):,} of {len(items):,} results"
            raise TFRecordError(problem, remedy="Look into its log, and run the command again")
        return [each.result for each in ordered]


class _Inbox:
    """The driver's side of the accumulator. A thread of Spark's adds to it."""

    def __init__(self, done: Callable[[int, Any], object], cancel: Callable[[], None]) -> None:
        self._done, self._cancel = done, cancel
        self.reports: dict[int, _Report] = {}
        # How many of the first items have come, up to and with the earliest that failed.
        self.in_order, self.has_failed = 0, False

    def __iadd__(self, reports: list[_Report]) -> _Inbox:
        for report in reports:
            if self.reports.setdefault(report.number, report) is report and not report.error:
                self._done(report.number, report.result)
        while self.in_order in self.reports and not self.has_failed:
            self.has_failed = self.reports[self.in_order].error is not None
            self.in_order += 1
            if self.has_failed:
                self._cancel()
        return self


def _run_task(work: Callable[[_T], object], reports: Any, task: list[tuple[int, _T]]) -> None:
    made = []
    for number, item in task:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", UserWarning)
            try:
                result, error = work(item), None
            except _FINAL as failure:
                result, error = None, failure
        made.append(_Report(number, result, error, [str(each.message) for each in caught]))
        if error:
            break
    reports.add(made)


@contextlib.contextmanager
def connected(master: str) -> Iterator[SparkCluster]:
    """A session that this process already has is used, and left running."""
    if session := SparkSession.getActiveSession():
        yield SparkCluster(session.sparkContext)
        return
    if master.startswith("local"):
        # Spark would take the first python3 on the PATH, which need not have this package.
        os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    settings = SparkConf().setMaster(master).setAppName("tfrecord-stream")
    try:
        context = SparkContext(conf=settings.set("spark.ui.showConsoleProgress", "false"))
    except _SPARK_ERRORS as error:
        raise ConfigError(
            f"Spark did not start with the master {master!r}: {_cause(error)}",
            remedy="Check that Java 17 or newer is installed, and pass a master such as "
            "'local[*]', yarn or spark://HOST:7077",
        ) from None
    with context:
        yield SparkCluster(context)


def _cause(error: Exception) -> str:
    """One line, from a Java error that may quote a Python traceback."""
    text = error.java_exception.toString() if isinstance(error, Py4JJavaError) else str(error)
    lines = _ERROR_LINE.findall(text.partition("\n\tat ")[0]) or text.splitlines()[:1]
    return str(lines[-1]).rstrip(".")
