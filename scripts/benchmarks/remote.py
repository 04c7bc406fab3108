"""Whole passes over a slow server, beside a plain download; and over a warm cache."""

from __future__ import annotations

import http.client
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from . import slow_server
from .isolation import isolated, print_table, spread
from .readers import features_of
from .workloads import BATCH, ROOT, WORKLOADS

_REQUESTS = 16
# A workload, the stream's arguments, and the MB/s of a connection.
_CASES: list[tuple[str, dict[str, Any], int]] = [
    *((name, {"shuffle": True}, 8) for name in ("tabular", "tokens", "images")),
    ("images", {"shuffle": False}, 8),
    ("tabular", {"shuffle": True, "count": False}, 8),
    *(("gzip", {"shuffle": True}, rate) for rate in (8, 2)),
]


def _download(port: int, paths: list[str]) -> None:
    """One request for each shard, which is the least that can fetch them."""

    def fetch(path: str) -> None:
        connection = http.client.HTTPConnection("127.0.0.1", port)
        connection.request("GET", path)
        reply = connection.getresponse()
        while reply.read(1 << 20):
            pass

    with ThreadPoolExecutor(_REQUESTS) as pool:
        list(pool.map(fetch, paths))


def _paired(peer: Callable[[], object], ours: Callable[[], object], rounds: int) -> list[float]:
    """Our speed as a part of the peer's, in each round after the first."""
    ratios = []
    for number in range(1 + rounds):
        seconds = {}
        for side in [peer, ours][:: -1 if number % 2 else 1]:
            started = time.perf_counter()
            side()
            seconds[side] = time.perf_counter() - started
        ratios.append(seconds[peer] / seconds[ours])
    return ratios[1:]


def measure(name: str, options: dict[str, Any], port: int, rounds: int) -> list[list[float]]:
    import tfrecord_stream as tfs

    work = WORKLOADS[name]
    paths = [path.removeprefix(str(ROOT)) for path in work.files]
    urls = [f"http://127.0.0.1:{port}{path}" for path in paths]

    def loader(files: list[str], **more: Any) -> Any:
        stream = tfs.TFRecordStream(files, features_of(work), batch_size=BATCH, **options, **more)
        return tfs.StreamLoader(stream)

    def passes(batches: Any, count: int = 1) -> None:
        for _ in range(count):
            assert sum(len(next(iter(batch.values()))) for batch in batches) == work.records

    remote = loader(urls)
    cold = _paired(lambda: _download(port, paths), lambda: passes(remote), rounds)
    with tempfile.TemporaryDirectory(dir=ROOT) as cache:
        local, cached = loader(work.files), loader(urls, cache=cache)
        return [cold, _paired(lambda: passes(local, 3), lambda: passes(cached, 3), rounds)]


def report(rounds: int) -> None:
    os.environ["no_proxy"], rows = "127.0.0.1", []
    for name, options, rate in _CASES:
        WORKLOADS[name].write()
        command = [sys.executable, slow_server.__file__, str(ROOT), str(rate)]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
            try:
                assert server.stdout
                ratios = isolated(measure, name, options, int(server.stdout.readline()), rounds)
            finally:
                server.kill()
        arguments = ", ".join(f"{key}={value}" for key, value in options.items())
        rows.append([name, f"`{arguments}`", str(rate), *(spread(each, ".0%") for each in ratios)])
    kinds = ["No cache, against the download", "Warm cache, against local files"]
    print_table(["Workload", "Arguments", "MB/s", *kinds], rows)
