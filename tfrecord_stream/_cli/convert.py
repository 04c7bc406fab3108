"""`tfrecord-stream convert`."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterator

import click

from .._convert.images import convert_images
from .._convert.job import Destination, Written
from .._convert.records import convert_records
from .._convert.sources import classify
from .._core.errors import placed
from .._core.extras import install_command
from .._storage.io.filesystem import FileSystem
from .._storage.io.names import shown
from .._writing.arguments import checked_compression
from .._writing.shard_set import DEFAULT_SHARD_BYTES, SET_NAME
from .._writing.target import Target, writable_path
from .common import (
    cluster_at,
    counted,
    data_specs,
    json_option,
    say,
    say_json,
    size_text,
    spark_option,
    storage_option,
)
from .features import described, type_text


def _parse_size(_: click.Context, __: click.Parameter, text: str | None) -> int | None:
    if text is None:
        return None
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?(?:([kmgt])(i?))?b?", text.strip().lower())
    unit = (1024 if match[3] else 1000) ** " kmgt".index(match[2] or " ") if match else 0
    if not match or float(match[1]) * unit < 1000:
        raise click.BadParameter(f"{text!r} is no size of 1kB or more, such as 100MB or 1GiB.")
    return int(float(match[1]) * unit)


@click.command(short_help="Make shards from HDF5, Parquet, folders of images or TFRecords.")
@click.argument("paths", metavar="SOURCE... OUT_FOLDER", nargs=-1, type=click.Path(readable=False))
@click.option("--name", help="The start of the shards' names. The default follows from SOURCE.")
@click.option(
    "--shard-size",
    metavar="SIZE",
    callback=_parse_size,
    help="The most bytes in a shard, before compression.  "
    "[default: 256MiB, unless --shard-records is given]",
)
@click.option(
    "--shard-records", metavar="N", type=click.IntRange(1), help="The most records in a shard."
)
@click.option(
    "--compression",
    type=click.Choice(["none", "gzip", "zlib"], case_sensitive=False),
    default="none",
    show_default=True,
    help="Of the new shards.",
)
@click.option("--overwrite", is_flag=True, help="Replace all shards of that name.")
@click.option(
    "--layout",
    type=click.Choice(["groups", "rows", "fuel"]),
    help="HDF5: a record is a group, a row of each dataset, or an example in Fuel's splits.",
)
@click.option("--group", metavar="PATH", help="HDF5: look only inside this group.")
@click.option(
    "--dataset", metavar="NAME", multiple=True, help="HDF5: take this dataset. Repeat it for more."
)
@click.option(
    "--column", metavar="NAME", multiple=True, help="Parquet: take this column. Repeat it for more."
)
@click.option(
    "--seed", metavar="N", type=click.IntRange(0), help="Images: decides the order.  [default: 0]"
)
@spark_option
@storage_option
@json_option
def convert(
    paths: tuple[str, ...],
    name: str | None,
    shard_size: int | None,
    shard_records: int | None,
    compression: str,
    overwrite: bool,
    layout: str | None,
    group: str | None,
    dataset: tuple[str, ...],
    column: tuple[str, ...],
    seed: int | None,
    master: str | None,
    filesystem: FileSystem,
    as_json: bool,
) -> None:
    """Write SOURCE into OUT_FOLDER as shards, with their indexes and a schema.

    \b
    SOURCE is one of:
      an HDF5 file               copied bit for bit
      Parquet files              a record for each row, in order
      a folder of class folders  shuffled, in the ImageNet layout
      TFRecord files             resharded or recompressed, in order

    \b
    Examples:
      tfrecord-stream convert train.h5 shards/
      tfrecord-stream convert clicks.parquet shards/
      tfrecord-stream convert imagenet/train shards/
      tfrecord-stream convert 'parts/*.gz' shards/ --shard-size 100MB
    """
    if len(paths) < 2 or os.path.isfile(paths[-1]):
        raise click.UsageError("Name the source, and then the folder to write into.")
    *source, out_folder = paths
    if name is not None and not SET_NAME.fullmatch(name):
        raise click.BadParameter(
            f"{name!r} must not start with . or _, or contain / * ? or [.", param_hint="--name"
        )
    specs, _ = data_specs(source)
    kind, path = classify(specs, filesystem)
    for option, value in {"layout": layout, "group": group, "dataset": dataset}.items():
        if value and kind != "hdf5":
            raise click.UsageError(f"--{option} applies only to HDF5 files.")
    if column and kind != "parquet":
        raise click.UsageError("--column applies only to Parquet files.")
    if seed is not None and kind != "images":
        raise click.UsageError("--seed applies only to images. Other records keep their order.")
    target = Target(writable_path(out_folder, filesystem).rstrip("/") or "/", filesystem)
    with cluster_at(master) as cluster:
        destination = Destination(
            target,
            name,
            shard_size or (None if shard_records else DEFAULT_SHARD_BYTES),
            shard_records,
            checked_compression(compression),
            overwrite,
            cluster,
        )
        if kind == "hdf5":
            with _needing("hdf5", path):
                from .._convert.hdf5 import convert_hdf5
            written = convert_hdf5(path, destination, layout, group, dataset)
        elif kind == "parquet":
            with _needing("arrow", path):
                from .._convert.parquet import convert_parquet
            written = convert_parquet(specs, destination, column)
        elif kind == "images":
            written = convert_images(path, destination, seed or 0)
        else:
            written = convert_records(specs, destination)
    if as_json:
        say_json({"source": kind, "sets": list(map(_described, written))})
    else:
        for each in written:
            _summarise(each)


@contextlib.contextmanager
def _needing(extra: str, path: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        remedy = install_command(extra)
        message = f"Converting {shown(path)} needs: {remedy} ({error})"
        raise placed(ImportError(message), remedy=remedy, path=shown(path)) from None


def _files(written: Written) -> str:
    return f"{shown(written.prefix)}@{len(written.paths)}"


def _described(written: Written) -> dict[str, object]:
    return {
        "files": _files(written),
        "paths": list(map(shown, written.paths)),
        "records": written.records,
        "bytes": written.size,
        "schema": described(written.features),
    }


def _summarise(written: Written) -> None:
    size, files = size_text(written.size), _files(written)
    shards = counted(len(written.paths), "shard")
    say(f"Wrote {counted(written.records, 'record')} into {shards}, {size}.")
    for name, feature in (written.features or {}).items():
        say(f"  {name}: {type_text(feature)}")
    say(f"Read them with tfs.TFRecordStream({files!r}{', batch_size=32' * bool(written.features)})")
