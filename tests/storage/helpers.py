"""Publishes indexes without the package's own indexer, and reads files to their end."""

import itertools
import json
import os
import subprocess
import sys
import textwrap
import warnings
from pathlib import Path

import tfrecord_stream as tfs
from tests.data import frame

ROOT = Path(__file__).parents[2]
# Of different lengths, one of them empty.
PAYLOADS = [b"first", b"", b"the third one", b"4th", b"and the last"]


def bounds(payloads):
    return [0, *itertools.accumulate(len(frame(payload)) for payload in payloads)]


def index_text(payloads):
    return "".join(f"{a} {b - a}\n" for a, b in itertools.pairwise(bounds(payloads)))


def add_to_manifest(path, records, compression="none", folder=None):
    path = Path(path)
    manifest = Path(folder or path.parent / ".tfrecord-index") / "manifest.json"
    manifest.parent.mkdir(parents=True, exist_ok=True)
    empty = {"format": "tfrecord-stream manifest", "version": 1, "files": {}}
    document = json.loads(manifest.read_text()) if manifest.exists() else empty
    entry = {"bytes": path.stat().st_size, "records": records, "compression": compression}
    document["files"][path.name] = {**entry, "stamp": 0}
    manifest.write_text(json.dumps(document))
    return manifest


def describe_as_tfds(folder, **splits):
    """The shards are named d-<split>.tfrecord-00000-of-0000N."""
    listed = [{"name": name, "shardLengths": list(map(str, n))} for name, n in splits.items()]
    Path(folder, "dataset_info.json").write_text(json.dumps({"name": "d", "splits": listed}))


def publish(path, payloads, way, compression="none"):
    """Prepares one way of knowing a file's count, and gives the stream's arguments for it."""
    path = Path(path)
    if way == "index":
        Path(f"{path}.idx").write_text(index_text(payloads))
    if way in ("manifest", "manifest and index"):
        folder = add_to_manifest(path, len(payloads), compression).parent
        if way == "manifest and index":
            (folder / f"{path.name}.idx").write_text(index_text(payloads))
    if way == "tfds":
        describe_as_tfds(path.parent, train=[len(payloads)])
    return {"count": way != "uncounted"}


# A name that suits every way.
NAME = "d-train.tfrecord-00000-of-00001"
PLAIN_WAYS = ["scan", "uncounted", "index", "manifest", "manifest and index", "tfds"]
COMPRESSED_WAYS = ["scan", "uncounted", "manifest"]
KINDS = [("none", way) for way in PLAIN_WAYS] + [
    (compression, way) for compression in ("gzip", "zlib") for way in COMPRESSED_WAYS
]


def raw(files, **options):
    return list(tfs.TFRecordStream(files, "raw", **options))


def outcome(files, **options):
    """The payloads that came, the number skipped, and the error that ended the pass, if any."""
    got, stream = [], None
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            stream = tfs.TFRecordStream(files, "raw", **{"threads": 0, **options})
            for payload in stream:
                got.append(payload)
        except tfs.TFRecordError as error:
            return got, stream.skipped if stream else 0, error
    return got, stream.skipped, None


def run_python(script, *arguments):
    """What the script prints. It must end well, and write nothing to stderr."""
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(script), *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=100,
        cwd=ROOT,
        env={**os.environ, "OPENBLAS_NUM_THREADS": "1"},
        check=False,
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout
