"""`ImageDecoder` alone, in images for each second of CPU time."""

from __future__ import annotations

import io
import os
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from .isolation import Isolated, print_table, spread, take_turns
from .workloads import BATCH, IMAGE, WORKLOADS

# Whether it trains, how Pillow saves the images again, and the environment.
_CASES: dict[str, tuple[bool, dict[str, Any], dict[str, str]]] = {
    "Training": (True, {}, {}),
    "Training, a different Huffman table in each image": (True, {"optimize": True}, {}),
    "Evaluation": (False, {}, {}),
    "Training, libjpeg-turbo's Huffman decoder": (True, {}, {"TFRECORD_STREAM_ENTROPY_HOOK": "0"}),
    "Training, progressive JPEGs": (True, {"progressive": True}, {}),
    "Training, Pillow backend": (True, {}, {"TFRECORD_STREAM_BACKEND": "python"}),
}


def _saved_again(encoded: bytes, options: dict[str, Any]) -> bytes:
    from PIL import Image

    Image.open(io.BytesIO(encoded)).save(file := io.BytesIO(), "JPEG", quality="keep", **options)
    return file.getvalue()


def turns(case: str) -> Iterator[float]:
    is_training, options, environment = _CASES[case]
    os.environ.update(environment)
    from tfrecord_stream.vision import ImageDecoder

    images = [record[IMAGE] for record in WORKLOADS["images"].make(BATCH)]
    batch = {"image": [_saved_again(each, options) for each in images] if options else images}
    decode, rng = ImageDecoder(train=is_training), np.random.default_rng(0)
    while True:
        started, count = time.process_time(), 0
        while (seconds := time.process_time() - started) < 0.7:
            count += len(decode(batch, rng)["image"])
        yield count / seconds


def report(rounds: int) -> None:
    rates = take_turns({case: Isolated(turns, case) for case in _CASES}, rounds)
    rows = [[case, spread(each, ",.0f")] for case, each in rates.items()]
    print_table(["`ImageDecoder` alone", "Images per second"], rows)
