"""The episodes workload: filter robot episodes, unroll them into windows, and decode."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .isolation import isolated, peak_megabytes
from .workloads import CAMERAS, ROOT, SHARDS, WORKLOADS, Workload

HISTORY, HORIZON, SIZE, BATCH = 2, 8, 224, 64
_MEAN_STEPS, _SUCCESSES = 100, 0.9


def _steps(files: list[str], steps: int, **options: Any) -> Any:
    import tfrecord_stream as tfs

    features = {
        "success": tfs.Feature("int", dtype="bool"),
        "steps/action": tfs.Feature("float", (None, 7)),
        **dict.fromkeys(CAMERAS, tfs.Feature("byte", (None,))),
    }
    window = round(steps / _MEAN_STEPS / _SUCCESSES)
    options = {"shuffle": True, "shuffle_buffer": window, "stop": "never", **options}
    episodes = tfs.TFRecordStream(files, features, **options)
    offsets = {"steps/observation": range(1 - HISTORY, 1), "steps/action": range(HORIZON)}
    return episodes.filter(lambda batch: batch["success"], batched=True).unroll("steps", offsets)


def stream(work: Workload, **options: Any) -> Any:
    from tfrecord_stream.vision import ImageDecoder

    decoder = ImageDecoder(CAMERAS, train=False, size=SIZE, fit="stretch")
    return _steps(work.files, work.shuffle_buffer, **options).map(decoder).batch(BATCH)


def tf_data(work: Workload, readers: int) -> Iterator[int]:
    import tensorflow as tf

    spec = {
        "success": tf.io.FixedLenFeature((), tf.int64),
        "steps/action": tf.io.FixedLenSequenceFeature((7,), tf.float32, allow_missing=True),
        **dict.fromkeys(CAMERAS, tf.io.FixedLenSequenceFeature((), tf.string, allow_missing=True)),
    }

    def to_steps(episode: dict[str, Any]) -> Any:
        length, steps = tf.shape(episode["steps/action"])[0], {}
        for key, names, offsets in [
            ("steps/observation", CAMERAS, tf.range(1 - HISTORY, 1)),
            ("steps/action", ["steps/action"], tf.range(HORIZON)),
        ]:
            wanted = tf.range(length)[:, None] + offsets
            nearest = tf.clip_by_value(wanted, 0, length - 1)
            steps |= {name: tf.gather(episode[name], nearest) for name in names}
            steps[f"{key}_valid"] = wanted == nearest
        return tf.data.Dataset.from_tensor_slices(steps)

    def decode(step: dict[str, Any]) -> dict[str, Any]:
        for name in CAMERAS:
            frames = tf.stack([tf.io.decode_jpeg(step[name][n], 3) for n in range(HISTORY)])
            step[name] = tf.cast(tf.image.resize(frames, (SIZE, SIZE)), tf.uint8)
        return step

    auto = tf.data.AUTOTUNE
    dataset = tf.data.Dataset.from_tensor_slices(work.files).shuffle(SHARDS).repeat()
    dataset = dataset.interleave(tf.data.TFRecordDataset, 4, num_parallel_calls=readers or None)
    dataset = dataset.map(lambda payload: tf.io.parse_single_example(payload, spec))
    dataset = dataset.filter(lambda episode: episode["success"] > 0).flat_map(to_steps)
    dataset = dataset.shuffle(work.shuffle_buffer).map(decode, auto).batch(BATCH)
    return (BATCH for _ in dataset.prefetch(auto))


def window(steps: int) -> list[float]:
    """Seconds to the first batch, and the peak memory on the way into the second window."""
    import tfrecord_stream as tfs

    folder = ROOT / "episode-links"
    folder.mkdir(exist_ok=True)
    for number, file in enumerate(WORKLOADS["episodes"].files * 20):
        if not (link := folder / f"train-{number:05}").exists():
            os.link(file, link)
    rows = _steps(sorted(map(str, Path(folder).glob("train-*"))), steps, count=True)
    before, started = peak_megabytes(), time.perf_counter()
    batches = iter(tfs.StreamLoader(rows.batch(BATCH)))
    next(batches)
    seconds = time.perf_counter() - started
    for _ in range(steps * 11 // 10 // BATCH):
        next(batches)
    return [seconds, peak_megabytes() - before, peak_megabytes()]


def report() -> None:
    WORKLOADS["episodes"].write()
    seconds, beyond, total = isolated(window, 250_000)
    print(
        f"A window of 250,000 steps: the first batch in {seconds:.1f} s, and {beyond:.0f} MB "
        f"beyond the imports ({total:.0f} in all).\n"
    )
