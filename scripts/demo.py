"""Streams TFRecord files through a DataLoader with 4 workers.

Without files, it writes 8 ImageNet-format shards and runs the image pipeline on them.
"""

from __future__ import annotations

import argparse
import sys
import time
import warnings
from pathlib import Path
from typing import Any

import torch
from photographs import photographs
from PIL import Image
from torch.utils.data import DataLoader
from tqdm import tqdm

import tfrecord_stream as tfs
from tfrecord_stream.vision import imagenet

OUT = Path(__file__).resolve().parent.parent / "build" / "demo"
WORKERS = 4


def write_imagenet_shards() -> str:
    views = photographs(256, quality=92)
    with tfs.ShardWriter(OUT / "train", max_records=512, overwrite=True) as writer:
        for index in range(8 * 512):
            label, encoded = views[index % len(views)]
            writer.write({"image/encoded": encoded, "image/class/label": label + 1})
    print(f"Wrote {len(writer.paths)} ImageNet-format shards to {OUT}")
    return str(OUT / "train@8")


def describe(value: Any) -> str:
    if isinstance(value, list):
        return f"{len(value)} x {describe(value[0])}" if value else "empty"
    if isinstance(value, bytes):
        return f"{len(value):,} bytes"
    return f"{str(value.dtype).removeprefix('torch.')} {tuple(value.shape)}"


def summarise_batch(batch: dict[str, torch.Tensor]) -> tuple[int, dict[str, str]]:
    return len(batch["label"]), {name: describe(value) for name, value in batch.items()}


def summarise_records(records: list[dict[str, Any]]) -> tuple[int, dict[str, str]]:
    """Runs in the workers, since records of unknown shapes cannot be stacked."""
    latest = {name: value for record in reversed(records) for name, value in record.items()}
    return len(records), {name: describe(value) for name, value in latest.items()}


def report(summaries: Any, total: int | None) -> None:
    features: dict[str, str] = {}
    records, started = 0, time.perf_counter()
    with tqdm(total=total, unit=" records", leave=False) as bar:
        for count, described in summaries:
            features, records = {**described, **features}, records + count
            bar.update(count)
    seconds = time.perf_counter() - started
    names = {name: name if name.isprintable() else repr(name) for name in features}
    width = max(map(len, names.values()), default=0)
    print("Features:" if features else "No features.")
    for name in sorted(features):
        print(f"  {names[name]:<{width}}  {features[name]}")
    print(
        f"{records:,} records in {seconds:.2f} s: {records / seconds:,.0f} records/s "
        f"({WORKERS} workers, {tfs.backend()} reader)"
    )


def show_images() -> None:
    stream = imagenet(write_imagenet_shards(), train=True, batch_size=32)
    loader = tfs.StreamLoader(stream, num_workers=WORKERS)
    report(map(summarise_batch, loader), 32 * len(loader))
    images = next(iter(loader))["image"]
    sheet = images.reshape(4, 8, 3, 224, 224).permute(0, 3, 1, 4, 2).reshape(4 * 224, 8 * 224, 3)
    Image.fromarray(sheet.numpy()).save(OUT / "contact-sheet.png")
    print(f"One batch is in {OUT / 'contact-sheet.png'}")


def show_files(files: list[str]) -> None:
    stream = tfs.TFRecordStream(files)
    try:
        total = len(stream)
    except TypeError:
        total = None
    report(DataLoader(stream, 256, num_workers=WORKERS, collate_fn=summarise_records), total)


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/demo", description=__doc__)
    parser.add_argument("files", nargs="*", help="files, globs, folders, name@N or URLs")
    files = parser.parse_args().files
    warnings.filterwarnings("ignore", "This DataLoader will create")
    warnings.formatwarning = lambda message, *_: f"Warning: {message}\n"  # type: ignore[assignment]
    try:
        show_files(files) if files else show_images()
    except (tfs.TFRecordError, OSError) as error:
        sys.exit(str(error).strip().splitlines()[-1])  # A worker's error starts with its traceback.


if __name__ == "__main__":
    main()
