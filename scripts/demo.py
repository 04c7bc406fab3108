"""Streams TFRecord files through a StreamLoader without workers, as docs/tuning.md advises.

Without files, it writes 8 ImageNet-format shards and runs the image pipeline on them.
"""

from __future__ import annotations

import argparse
import sys
import time
import warnings
from pathlib import Path
from typing import Any

from photographs import photographs
from PIL import Image
from tqdm import tqdm

import tfrecord_stream as tfs
from tfrecord_stream.vision import RandAugment, RandomErasing, imagenet

OUT = Path(__file__).resolve().parent.parent / "build" / "demo"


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


def report(loader: tfs.StreamLoader, unit: str) -> None:
    """Reads one epoch, and prints each feature as it first appeared."""
    features: dict[str, str] = {}
    started = time.perf_counter()
    for item in tqdm(loader, unit=f" {unit}", leave=False):
        if not item.keys() <= features.keys():
            features = {name: describe(value) for name, value in item.items()} | features
    records = loader.stats()["rows"]
    seconds = time.perf_counter() - started
    names = {name: name if name.isprintable() else repr(name) for name in features}
    width = max(map(len, names.values()), default=0)
    print("Features:" if features else "No features.")
    for name in sorted(features):
        print(f"  {names[name]:<{width}}  {features[name]}")
    print(
        f"{records:,} records in {seconds:.2f} s: {records / seconds:,.0f} records/s "
        f"(num_workers={loader.num_workers}, {tfs.backend()} reader)"
    )


def show_images() -> None:
    files, augment = write_imagenet_shards(), [RandAugment(), RandomErasing(p=0.25)]
    try:
        stream = imagenet(files, train=True, batch_size=32, augment=augment)
    except ImportError as error:
        print(f"{error}\nThe images are only cropped and flipped.")
        stream = imagenet(files, train=True, batch_size=32)
    report(loader := tfs.StreamLoader(stream), "batches")
    images = next(iter(loader))["image"]
    sheet = images.reshape(4, 8, 3, 224, 224).permute(0, 3, 1, 4, 2).reshape(4 * 224, 8 * 224, 3)
    Image.fromarray(sheet.numpy()).save(OUT / "contact-sheet.png")
    print(f"One batch is in {OUT / 'contact-sheet.png'}")


def show_files(files: list[str]) -> None:
    """Record by record, since values of unknown shapes cannot be stacked into batches."""
    report(tfs.StreamLoader(tfs.TFRecordStream(files)), "records")
    print("Batches are faster. `tfrecord-stream inspect FILES` prints the features that they need.")


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/demo", description=__doc__)
    parser.add_argument("files", nargs="*", help="files, globs, folders, name@N or URLs")
    files = parser.parse_args().files
    warnings.formatwarning = lambda message, *_: f"Warning: {message}\n"  # type: ignore[assignment]
    try:
        show_files(files) if files else show_images()
    except (tfs.TFRecordError, OSError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
