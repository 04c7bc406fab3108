"""`tfrecord-stream verify`."""

from __future__ import annotations

import sys

import click

from .._storage.discovery.mistakes import empty_shards, set_mistakes
from .._storage.discovery.paths import normalise
from .._storage.index.published import IndexMetadata
from .._storage.io.filesystem import FileSystem
from .._storage.io.names import shown
from .common import (
    cluster_at,
    complain,
    counted,
    described_left_out,
    examined,
    files_argument,
    find_files,
    json_option,
    one_line,
    say,
    say_json,
    size_text,
    spark_option,
    storage_option,
)
from .verification import Verdict, verify_files


@click.command(short_help="Check every checksum and index.")
@files_argument
@click.option("--index", metavar="FOLDER", help="Check the indexes that `index --out` wrote here.")
@spark_option
@storage_option
@json_option
def verify(
    files: tuple[str, ...],
    index: str | None,
    master: str | None,
    filesystem: FileSystem,
    as_json: bool,
) -> None:
    """Check both checksums of every record in FILES, and their indexes and manifests.

    Missing shards, two generations of shards and left-out files that may be data are faults too.
    Every fault is listed. If there is one, the exit status is 1.

    \b
    Example:
      tfrecord-stream verify data/
    """
    folder = normalise(index).rstrip("/") if index else None
    if folder and filesystem.names(folder) == set():
        raise click.BadParameter(f"{shown(folder)} is no folder of indexes.", param_hint="--index")
    found = find_files(files, filesystem)
    left_out = examined(found.left_out, filesystem)
    with cluster_at(master) as cluster:
        verdicts = verify_files(found.files, filesystem, folder, cluster)
    for message in empty_shards(found.files, filesystem):
        complain(f"Warning: {message}")
    general = [str(each.error) for each in set_mistakes(found, filesystem)]
    general += [
        f"{shown(each.paths[0])} is left out ({each.reason}), but may be data. Name it in full to "
        "check it, or move it away."
        for each in left_out
        if each.may_be_data
    ]
    faults = [*(fault.message for verdict in verdicts for fault in verdict.faults), *general]
    if as_json:
        document = {"ok": not faults, "files": list(map(_described, verdicts)), "faults": general}
        say_json({**document, "left_out": described_left_out(left_out)})
    else:
        for fault in faults[: len(faults) - len(general)]:
            say(one_line(fault))
        for fault in general:
            complain(f"Error: {one_line(fault)}")
        say(_summary(verdicts, len(general)))
    sys.exit(1 if faults else 0)


def _described(verdict: Verdict) -> dict[str, object]:
    return {
        "path": shown(verdict.info.path),
        "bytes": verdict.info.size,
        "records": verdict.records,
        "index": shown(verdict.published.index_path) or None,
        "faults": [fault._asdict() for fault in verdict.faults],
    }


def _summary(verdicts: list[Verdict], general: int) -> str:
    records = counted(sum(each.records for each in verdicts), "intact record")
    size = size_text(sum(each.info.size for each in verdicts))
    indexed = sum(each.published != IndexMetadata() for each in verdicts)
    faulty = counted(sum(bool(each.faults) for each in verdicts), "file")
    faults = sum(len(each.faults) for each in verdicts)
    results = [f"{counted(faults, 'fault')} in {faulty}"] * bool(faults)
    results += [f"{counted(general, 'fault')} in the choice of files"] * bool(general)
    result = ", ".join(results) or "no faults"
    files = counted(len(verdicts), "file")
    return f"Checked {files} ({size}, {indexed:,} with an index or count): {records}, {result}."
