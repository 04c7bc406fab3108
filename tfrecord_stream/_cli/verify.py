"""`tfrecord-stream verify`."""

from __future__ import annotations

import sys
from collections import Counter

import click

from .._storage.discovery.paths import normalise
from .._storage.index.published import IndexMetadata
from .._storage.io.filesystem import FileSystem
from .._storage.io.info import FileInfo
from .._storage.io.names import SHARD_NAME, shown, split
from .common import (
    complain,
    counted,
    files_argument,
    json_option,
    list_files,
    one_line,
    say,
    say_json,
    size_text,
)
from .verification import Verdict, verify_files


@click.command(short_help="Check every checksum and index.")
@files_argument
@click.option("--index", metavar="FOLDER", help="Check the indexes that `index --out` wrote here.")
@json_option
def verify(files: tuple[str, ...], index: str | None, as_json: bool) -> None:
    """Check both checksums of every record in FILES, and their indexes and manifests.

    Every fault is listed. If there is one, the exit status is 1.

    \b
    Example:
      tfrecord-stream verify data/
    """
    filesystem = FileSystem()
    folder = normalise(index).rstrip("/") if index else None
    if folder and filesystem.names(folder) == set():
        raise click.BadParameter(f"{shown(folder)} is no folder of indexes.", param_hint="--index")
    infos = list_files(files, filesystem)
    verdicts = verify_files(infos, filesystem, folder)
    _warn_of_missing_shards(infos, filesystem)
    faults = [fault for verdict in verdicts for fault in verdict.faults]
    if as_json:
        say_json({"ok": not faults, "files": list(map(_described, verdicts))})
    else:
        for fault in faults:
            say(one_line(fault.message))
        say(_summary(verdicts, len(faults)))
    sys.exit(1 if faults else 0)


def _described(verdict: Verdict) -> dict[str, object]:
    return {
        "path": shown(verdict.info.path),
        "bytes": verdict.info.size,
        "records": verdict.records,
        "index": shown(verdict.published.index_path) or None,
        "faults": [fault._asdict() for fault in verdict.faults],
    }


def _summary(verdicts: list[Verdict], faults: int) -> str:
    records = counted(sum(each.records for each in verdicts), "intact record")
    size = size_text(sum(each.info.size for each in verdicts))
    indexed = sum(each.published != IndexMetadata() for each in verdicts)
    faulty = counted(sum(bool(each.faults) for each in verdicts), "file")
    result = f"{counted(faults, 'fault')} in {faulty}" if faults else "no faults"
    files = counted(len(verdicts), "file")
    return f"Checked {files} ({size}, {indexed:,} with an index or count): {records}, {result}."


def _warn_of_missing_shards(infos: list[FileInfo], filesystem: FileSystem) -> None:
    """A part of a set may be all that was wanted, so this is no fault."""
    names: dict[str, list[str]] = {}
    for folder, name in (split(info.path) for info in infos):
        names.setdefault(folder, []).append(name)
    for folder, checked in names.items():
        present = Counter(map(_set_of, filesystem.names(folder) or ()))
        for key in dict.fromkeys(map(_set_of, checked)):
            if key and 0 < present[key] < key[1]:
                complain(
                    f"Warning: {shown(folder)} has only {present[key]:,} of the {key[1]:,} shards "
                    f"of {key[0]}."
                )


def _set_of(name: str) -> tuple[str, int, str | None] | None:
    match = SHARD_NAME.fullmatch(name)
    return (match[1], int(match[2]), match[3]) if match else None
