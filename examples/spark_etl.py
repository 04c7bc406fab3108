"""Prepares training data with Spark: from TFRecord logs to shuffled shards that PyTorch reads.

It makes its own logs of page views, of which every tenth is a bot's. It needs the `spark` extra and
Java 17 or newer, and starts Spark on this machine.
"""

import os
import sys
import tempfile

import numpy as np
from pyspark.sql import SparkSession
from pyspark.sql import functions as F

import tfrecord_stream as tfs
import tfrecord_stream.spark

VIEWS, ITEMS, SHARDS = 20_000, 100, 4


def write_logs(prefix: str) -> None:
    rng, view = np.random.default_rng(0), np.arange(VIEWS)
    logs = {
        "view": view,
        "item": rng.integers(0, ITEMS, VIEWS),
        "seconds": rng.exponential(20, VIEWS).astype(np.float32),
        "agent": ["browser" if n % 10 else "bot" for n in view],
    }
    with tfs.ShardWriter(prefix) as writer:
        writer.write_batch(logs)


def prepare(spark: SparkSession, logs: str, out: str) -> None:
    views = (
        spark.read.format("tfrecord_stream")
        .schema("view long, item long, seconds float, agent string")
        .load(logs)
    )
    prices = spark.range(ITEMS).selectExpr("id AS item", "float(5 + id / 10) AS price")
    examples = (
        views.where("agent != 'bot'")
        .join(F.broadcast(prices), "item")
        .selectExpr("view", "item", "price", "bigint(seconds > 30) AS label")
    )
    # Each partition becomes a shard. A hash shuffles the rows in the same way on every run.
    shuffled = examples.repartition(SHARDS, "view").sortWithinPartitions(F.xxhash64("view"))
    shuffled.write.format("tfrecord_stream").mode("overwrite").save(out)


def main(folder: str) -> None:
    # Spark's tasks need a Python that has this package.
    os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    spark = SparkSession.builder.appName("spark_etl").getOrCreate()
    tfrecord_stream.spark.register(spark)
    write_logs(f"{folder}/logs/views")
    prepare(spark, f"{folder}/logs", f"{folder}/train")

    # Spark wrote a schema file and indexes, so the stream needs no list of features.
    stream = tfs.TFRecordStream(f"{folder}/train", batch_size=500, shuffle=True)
    batches = list(tfs.StreamLoader(stream))
    views = {view for batch in batches for view in batch["view"].tolist()}
    print(f"Read {len(views):,} of {VIEWS:,} views in {len(batches)} batches:")
    for name, column in batches[0].items():
        print(f"  {name}: {column.dtype} {tuple(column.shape)}")


if __name__ == "__main__":
    # On a cluster, use a bucket or a folder that every machine mounts.
    with tempfile.TemporaryDirectory() as scratch:
        main(scratch)
