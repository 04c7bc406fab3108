"""Runs a measurement in a process of its own, so that no library disturbs another."""

from __future__ import annotations

import contextlib
import importlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import psutil

_MARK = "result "
Key = TypeVar("Key")


class Isolated:
    """A function's result, or each one of a generator in turn. Values travel as JSON."""

    def __init__(
        self,
        function: Callable[..., Any],
        *arguments: Any,
        import_from: str = "",
        python: str = sys.executable,
    ) -> None:
        self._python = python
        self._paths = filter(None, [import_from, os.environ.get("PYTHONPATH")])
        self._call = json.dumps([function.__module__, function.__name__, arguments])

    def __enter__(self) -> Isolated:
        self._errors = tempfile.TemporaryFile("w+")
        self._process = subprocess.Popen(
            [self._python, "-m", __spec__.name, self._call],
            env={
                "TF_CPP_MIN_LOG_LEVEL": "3",
                **os.environ,
                "PYTHONPATH": os.pathsep.join(self._paths),
            },
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            text=True,
        )
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self._process.communicate(timeout=10)
        except subprocess.TimeoutExpired:  # tf.data can take minutes to end.
            self._process.kill()
            self._process.wait()
        self._errors.close()

    def next(self) -> Any:
        assert self._process.stdin and self._process.stdout
        print(file=self._process.stdin, flush=True)
        for line in self._process.stdout:
            if line.startswith(_MARK):
                self._wait_until_idle()
                return json.loads(line.removeprefix(_MARK))
        self._errors.seek(0)
        raise RuntimeError(f"{self._call} failed:\n{self._errors.read()[-3000:]}")

    def _wait_until_idle(self) -> None:
        """Its prefetching must not run into the next measurement."""
        process, before = psutil.Process(self._process.pid), -1.0
        while True:
            family = [process, *process.children(recursive=True)]
            now = sum(sum(each.cpu_times()[:2]) for each in family)
            if now - before < 0.015:
                return
            before = now
            time.sleep(0.1)


def isolated(function: Callable[..., Any], *arguments: Any) -> Any:
    with Isolated(function, *arguments) as running:
        return running.next()


def take_turns(entrants: dict[Key, Isolated], rounds: int) -> dict[Key, list[Any]]:
    """Each one's results over rounds that go forwards and backwards, after one for warming up."""
    taken: dict[Key, list[Any]] = {each: [] for each in entrants}
    with contextlib.ExitStack() as stack:
        for process in entrants.values():
            stack.enter_context(process)
        for number in range(1 + rounds):
            for each in list(entrants)[:: -1 if number % 2 else 1]:
                taken[each].append(entrants[each].next())
    return {each: results[1:] for each, results in taken.items()}


def back_and_forth(measure: Callable[..., Any], settings: Sequence[Any]) -> Iterator[list[Any]]:
    """For settings that take turns within one process: each round's results, in their order."""
    while True:
        yield [measure(*each) for each in settings]
        yield [measure(*each) for each in settings[::-1]][::-1]


def peak_megabytes() -> float:
    """Linux's high-water marks of this process, and what its workers hold beyond that.

    getrusage would include the parent's from before the exec.
    """
    lines = Path("/proc/self/status").read_text().splitlines()
    own = next(int(line.split()[1]) for line in lines if line.startswith("VmHWM")) / 1024
    return own + sum(each.memory_full_info().uss for each in psutil.Process().children()) / 2**20


def spread(values: Sequence[float], form: str) -> str:
    """The median, and the range."""
    middle, least, most = (format(f(values), form) for f in (statistics.median, min, max))
    return f"{middle} ({least} to {most})"


def median_rate(rates: Sequence[float]) -> str:
    """To three digits."""
    return f"{float(f'{statistics.median(rates):.3g}'):,.0f}"


def ratios_of(rates: Sequence[float], others: Sequence[float]) -> list[float]:
    """Within each round."""
    return [rate / other for rate, other in zip(rates, others, strict=True)]


def ratio_spread(ratios: Sequence[float], form: str = ".1f") -> str:
    return spread(ratios, form).replace(" (", "x (")


def print_table(header: list[str], rows: list[list[str]]) -> None:
    for row in [header, ["---"] * len(header), *rows]:
        print("| " + " | ".join(row) + " |")
    print(flush=True)


def _results() -> Iterator[Any]:
    module, name, arguments = json.loads(sys.argv[1])
    result = getattr(importlib.import_module(module), name)(*arguments)
    yield from result if isinstance(result, Iterator) else [result]


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    results = _results()
    while sys.stdin.readline():
        print(_MARK + json.dumps(next(results)), flush=True)
