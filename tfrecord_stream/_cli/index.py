"""`tfrecord-stream index`."""

from __future__ import annotations

import sys

import click

from .._storage.discovery.paths import normalise
from .._storage.index.index_file import INDEX_FOLDER
from .._storage.index.indexing import Outcome, index_files, index_folder
from .._storage.io.filesystem import FileSystem
from .._storage.io.names import is_local, shown
from .common import (
    cluster_at,
    complain,
    counted,
    files_argument,
    json_option,
    list_files,
    say,
    say_json,
    spark_option,
    storage_option,
)


@click.command(short_help="Write indexes, so that readers start at once.")
@files_argument
@click.option(
    "--out",
    metavar="FOLDER",
    type=click.Path(file_okay=False),
    help="Write into this folder, and read with index=FOLDER. Needed for read-only data.",
)
@click.option("--force", is_flag=True, help="Also rebuild what is up to date.")
@spark_option
@storage_option
@json_option
def index(
    files: tuple[str, ...],
    out: str | None,
    force: bool,
    master: str | None,
    filesystem: FileSystem,
    as_json: bool,
) -> None:
    """Record how many records FILES hold, and where each starts.

    Writes NAME.idx, which DALI reads too, and manifest.json into .tfrecord-index/ beside each
    file. A compressed file's index holds seek points. Files that have not changed are skipped.

    A file whose framing is damaged gets no index, and the exit status is 1. Payloads are not
    read; `verify` checks those.

    \b
    Examples:
      tfrecord-stream index data/
      tfrecord-stream index 's3://bucket/train-*'
    """
    out = normalise(out) if out else None
    infos = list_files(files, filesystem, is_strict=False)
    with cluster_at(master) as cluster:
        outcomes = index_files(infos, filesystem, out, force, cluster)
    failed = [each for each in outcomes if each.error]
    for each in failed:
        complain(f"Error: {each.error}")
    if as_json:
        say_json({"files": [_described(each, out) for each in outcomes]})
    else:
        _summarise(outcomes, out)
    sys.exit(1 if failed else 0)


def _described(outcome: Outcome, out: str | None) -> dict[str, object]:
    entry = outcome.entry
    return {
        "path": shown(outcome.info.path),
        "status": "failed" if outcome.error else "current" if outcome.was_current else "indexed",
        "records": entry and entry.records,
        "compression": entry and entry.compression,
        "folder": entry and shown(out or index_folder(outcome.info.path)),
        "error": outcome.error,
    }


def _summarise(outcomes: list[Outcome], out: str | None) -> None:
    good = [each for each in outcomes if each.entry]
    current = sum(each.was_current for each in good)
    parts = [f"Indexed {counted(len(good) - current, 'file')}"]
    parts += [f"{current:,} up to date"] * bool(current)
    parts += [f"{len(outcomes) - len(good):,} failed"] * (len(good) < len(outcomes))
    records = sum(each.entry.records for each in good if each.entry)
    say(f"{', '.join(parts)}: {counted(records, 'record')}.")
    folders = {shown(out or index_folder(each.info.path)) for each in good}
    if folders:
        place = folders.pop() if len(folders) == 1 else f"{INDEX_FOLDER}/ beside each file"
        say(f"The indexes are in {place}")
    if out and good:
        needs_upload = not all(is_local(each.info.path) for each in good)
        upload = f", or upload the folder as {INDEX_FOLDER}/ beside the data" * needs_upload
        say(f"Read with index={shown(out)!r}{upload}.")
