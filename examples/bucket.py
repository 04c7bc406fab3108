"""Indexes shards in an S3 bucket, and reads them for two epochs through a disk cache.

The bucket is on a local stand-in for S3, so the program needs no account. Install that with
`pip install 'moto[server]'`, beside this package's extra `s3`.
"""

import json
import logging
import subprocess
import sys
import tempfile

import s3fs
from moto.server import ThreadedMotoServer

import tfrecord_stream as tfs

SHARDS, RECORDS_PER_SHARD = 4, 500
FILES = "s3://corpus/train-*"
FEATURES = {"id": "int", "tokens": tfs.Feature("int", (128,))}


class RequestCounter(logging.Handler):
    """Counts the downloads from shards in the stand-in's log."""

    downloads = 0

    def emit(self, record: logging.LogRecord) -> None:
        self.downloads += "GET /corpus/train-" in record.getMessage()


def upload_shards(storage_options: dict) -> None:
    """Bare TFRecord files, as another tool would leave them. ShardWriter would index them too."""
    s3fs.S3FileSystem(**storage_options).mkdir("corpus")
    for shard in range(SHARDS):
        url = f"s3://corpus/train-{shard:05}-of-{SHARDS:05}"
        with tfs.TFRecordWriter(url, storage_options=storage_options) as writer:
            for n in range(shard * RECORDS_PER_SHARD, (shard + 1) * RECORDS_PER_SHARD):
                writer.write({"id": n, "tokens": [n] * 128})


def index_shards(storage_options: dict) -> None:
    """The same as `tfrecord-stream index FILES` in a shell."""
    command = ["index", FILES, "--storage-options", json.dumps(storage_options)]
    subprocess.run([sys.executable, "-m", "tfrecord_stream", *command], check=True)


def read(storage_options: dict, cache: str, counter: RequestCounter) -> None:
    stream = tfs.TFRecordStream(
        FILES, FEATURES, batch_size=100, shuffle=True, storage_options=storage_options, cache=cache
    )
    loader = tfs.StreamLoader(stream)
    for epoch in range(2):
        counter.downloads = 0
        ids = {n for batch in loader for n in batch["id"].tolist()}
        print(f"Epoch {epoch}: {len(ids)} different records, {counter.downloads} downloads")


def main() -> None:
    logging.getLogger("werkzeug").addHandler(counter := RequestCounter())
    server = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    server.start()
    # With a real bucket, leave these out, and the client finds your usual credentials.
    endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    storage_options = {"endpoint_url": endpoint, "key": "example", "secret": "example"}
    try:
        upload_shards(storage_options)
        index_shards(storage_options)
        with tempfile.TemporaryDirectory() as cache:
            read(storage_options, cache, counter)
    finally:
        server.stop()


if __name__ == "__main__":
    main()
