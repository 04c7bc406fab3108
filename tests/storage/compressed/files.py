"""One content for all the tests of compressed files."""

import json
import random

import tfrecord_stream as tfs
from tests import data


def documents(count, seed=0):
    """Texts of any length, from a few hundred words."""
    rng = random.Random(seed)
    words = [rng.randbytes(rng.randint(1, 5)).hex().encode() for _ in range(500)]
    texts = (b" ".join(rng.choices(words, k=rng.randint(0, 150))) for _ in range(count))
    return [data.example({"id": n, "text": text}) for n, text in enumerate(texts)]


PAYLOADS = documents(12_000)


CONTENT = b"".join(map(data.frame, PAYLOADS))


def index_of(path):
    return path.parent / ".tfrecord-index" / f"{path.name}.idx"


def read_backwards(path, step=97, **options):
    """Each record is reached from a point, since no cursor lies before it."""
    dataset = tfs.IndexedDataset(path, "raw", **options)
    assert len(dataset) == len(PAYLOADS)
    numbers = range(len(PAYLOADS) - 1, -1, -step)
    assert [dataset[n] for n in numbers] == [PAYLOADS[n] for n in numbers]
    return len(numbers)


def without_points(path):
    """As earlier releases indexed it."""
    entry = {"bytes": path.stat().st_size, "records": len(PAYLOADS), "compression": "gzip"}
    entry["stamp"] = path.stat().st_mtime_ns
    manifest = {"format": "tfrecord-stream manifest", "version": 1, "files": {path.name: entry}}
    index_of(path).parent.mkdir()
    index_of(path).with_name("manifest.json").write_text(json.dumps(manifest))
    return path
