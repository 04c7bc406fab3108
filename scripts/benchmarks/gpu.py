"""Batches on their way to a GPU, and the training script's model as it is fed in several ways."""

from __future__ import annotations

import os
import statistics
import time
from collections.abc import Iterable, Iterator
from itertools import repeat
from typing import Any

from .isolation import (
    Isolated,
    back_and_forth,
    isolated,
    median_rate,
    print_table,
    ratio_spread,
    ratios_of,
    take_turns,
)
from .readers import make_stream, tfrecord_loader
from .speed import rate_of
from .workloads import BATCH, WORKLOADS

_DEVICE = "cuda"
_WORKERS = 4
_WAYS: dict[str, dict[str, Any]] = {
    "plain": {},
    "pin_memory": {"pin_memory": True},
    "device": {"device": _DEVICE},
}
_SETTINGS = [(workers, way) for workers in (0, _WORKERS) for way in _WAYS]
# The seconds of a step that leaves the loader time to get ahead.
_PAUSES = {"tabular": 0.002, "tokens": 0.002, "imagenet": 0.03}


def _batches(workload: str, workers: int, way: str) -> Iterator[Any]:
    import tfrecord_stream as tfs

    stream = make_stream(WORKLOADS[workload], stop="never")
    return iter(tfs.StreamLoader(stream, num_workers=workers, **_WAYS[way]))


def _sent(batches: Iterable[Any]) -> Iterator[int]:
    for batch in batches:
        for column in batch.values():
            column.to(_DEVICE, non_blocking=True)
        yield BATCH


def _finished_rate(sizes: Iterator[int], seconds: float) -> float:
    """It counts what the GPU has done, and not what was queued for it."""
    import torch

    device = torch.get_device_module(_DEVICE)
    rate_of(sizes, seconds / 2, 8)  # What was prefetched before does not count.
    device.synchronize()
    rows, started = 0, time.perf_counter()
    while time.perf_counter() - started < seconds:
        rows += next(sizes)
    device.synchronize()
    return rows / (time.perf_counter() - started)


def _held_up(sizes: Iterator[int], pause: float) -> float:
    """The seconds that a slower loop spends on getting and sending each batch."""
    seconds = []
    for _ in range(16):
        time.sleep(pause)
        started = time.perf_counter()
        next(sizes)
        seconds.append(time.perf_counter() - started)
    return statistics.mean(seconds[4:])


def copies(workload: str) -> Iterator[list[tuple[float, float]]]:
    def measure(workers: int, way: str) -> tuple[float, float]:
        sizes = _sent(_batches(workload, workers, way))
        next(sizes)
        return _finished_rate(sizes, 0.5), _held_up(sizes, _PAUSES[workload])

    yield [measure(0, "pin_memory")]
    yield from back_and_forth(measure, _SETTINGS)


def _feeds() -> dict[str, Iterable[Any]]:
    cores = len(os.sched_getaffinity(0))
    peer = tfrecord_loader("tfrecord", WORKLOADS["imagenet"], cores, pin_memory=True)
    held = {name: each.to(_DEVICE) for name, each in next(_batches("imagenet", 0, "plain")).items()}
    return {
        "One batch that stays on the GPU": repeat(held),
        **{
            f"StreamLoader, {workers} workers, {way}": _batches("imagenet", workers, way)
            for workers, way in _SETTINGS
        },
        f"`tfrecord` and OpenCV, {cores} workers, pin_memory=True": (
            {"image": batch["image"].permute(0, 3, 1, 2), "label": batch["label"][:, 0].long()}
            for batch in peer
        ),
    }


def training(rounds: int) -> dict[str, list[float]]:
    """The steps of scripts/train_imagenet.py, on one rank."""
    import torch
    from train_imagenet import predict, resnet18

    device = torch.device(_DEVICE)
    model = resnet18(64, 1000)
    model.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9, weight_decay=1e-4)

    def steps(batches: Iterable[Any]) -> Iterator[int]:
        for batch in batches:
            optimizer.zero_grad()
            loss = torch.nn.functional.cross_entropy(*predict(model, batch, device))
            torch.autograd.backward(loss)
            optimizer.step()
            yield BATCH

    running = {name: steps(batches) for name, batches in _feeds().items()}
    rates: dict[str, list[float]] = {name: [] for name in running}
    for number in range(1 + rounds):
        for name in list(running)[:: -1 if number % 2 else 1]:
            rates[name].append(_finished_rate(running[name], 1.5))
            time.sleep(0.3)  # Its prefetching must not run into the next turn.
    return {name: own[1:] for name, own in rates.items()}


def report(rounds: int) -> None:
    os.environ["OMP_NUM_THREADS"] = "1"  # As under torchrun.
    os.environ["OPENCV_FOR_THREADS_NUM"] = "1"  # The peer's workers fill the cores already.
    rows = []
    for name in _PAUSES:
        WORKLOADS[name].write()
        cells = []
        for taken in zip(*take_turns({0: Isolated(copies, name)}, rounds)[0], strict=True):
            rates, seconds = zip(*taken, strict=True)
            cells.append(f"{median_rate(rates)}, {statistics.median(seconds) * 1000:.2f} ms")
        rows.append([name, *cells])
    header = [f"{workers} workers, {way}" for workers, way in _SETTINGS]
    print_table(["Rows/s, and the loop's time for a batch", *header], rows)
    trained = isolated(training, rounds)
    held = next(iter(trained.values()))
    rows = [
        [n, median_rate(own), ratio_spread(ratios_of(own, held), ".2f")]
        for n, own in trained.items()
    ]
    print_table(["Fed by", "Images/s", "Ratio to the first"], rows)
