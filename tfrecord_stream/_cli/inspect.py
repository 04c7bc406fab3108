"""`tfrecord-stream inspect`."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import click

from .._codec import codec
from .._codec.inference import Observed, Survey
from .._codec.interface import HEADER_SIZE
from .._core.errors import StaleIndexError
from .._core.progress import progress_bar
from .._core.threads import map_parallel
from .._pipeline.checked import plain_catalog, read_checked
from .._storage.discovery.listing import warn_of
from .._storage.discovery.mistakes import set_mistakes
from .._storage.index.catalog import Catalog
from .._storage.index.indexing import NO_LIMIT
from .._storage.io.filesystem import FileSystem
from .._storage.io.info import FileInfo
from .._storage.io.names import shown
from .._storage.io.open_files import OpenFiles
from .._storage.records.refs import RecordRefs
from .._storage.records.sample import sample_frames, spread
from .common import (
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
    storage_option,
)
from .features import described, features_block, schema_of, type_text
from .messages import PathSurvey, message_option, parsed
from .stacks import suggested_stacks

_MOST_FILES_LISTED = 10
# Going through a message in Python takes about a second for each 4 MB.
_MESSAGE_BYTES = 16 << 20


@click.command(short_help="Describe files and their features.")
@files_argument
@click.option(
    "--all", "reads_all", is_flag=True, help="Read every record, not the first of a few files."
)
@message_option
@storage_option
@json_option
def inspect(
    files: tuple[str, ...], reads_all: bool, message: Any, filesystem: FileSystem, as_json: bool
) -> None:
    """Print the size, record count and compression of FILES, and the features that they hold.

    It lists what a folder or glob leaves out, and why.

    It ends with a features={...} block to paste into TFRecordStream. Shapes and presence come
    from a sample, unless you pass --all. With --message, it lists the paths that have a value.

    \b
    Example:
      tfrecord-stream inspect 'data/train-*'
    """
    found = find_files(files, filesystem)
    left_out = examined(found.left_out, filesystem)
    warn_of(found._replace(left_out=left_out), set_mistakes(found, filesystem), filesystem)
    report = _report(found.files, filesystem, reads_all, message)
    report["left_out"] = described_left_out(left_out)
    if as_json:
        say_json(report)
    else:
        last = _paths_text(report) if message else _features_text(report)
        say("\n".join([*_files_text(report), *_left_out_text(report), "", *last]))


def _report(
    infos: list[FileInfo], filesystem: FileSystem, reads_all: bool, message: Any
) -> dict[str, Any]:
    catalog = plain_catalog(infos, filesystem)
    try:
        if not reads_all:
            catalog = Catalog(infos, filesystem, max_record_bytes=NO_LIMIT)
    except StaleIndexError as error:
        complain(f"Warning: {error}")
    numbers = range(len(infos))
    counts = [None if catalog.record_bounds is None else catalog.records(n) for n in numbers]
    survey, paths, unread = Survey(), PathSurvey(message), Counter[str]()
    with contextlib.closing(OpenFiles(filesystem)) as open_files:
        compressions = map_parallel(
            lambda file: catalog.compression(file, open_files),
            numbers,
            filesystem.parallel_files(infos),
        )
        if reads_all:
            parts = _everything(catalog, open_files, counts)
        else:
            parts = iter([sample_frames(catalog, records_per_file=256, files=16)])
        for frames in parts:
            _add_messages(frames, paths, unread, reads_all) if message else _add(
                frames, survey, unread
            )
    if unread["damaged"]:
        complain(f"Warning: {counted(unread['damaged'], 'damaged record')}. Run `verify`.")
    schema = None if message else schema_of(infos, filesystem)
    block = survey.features_block() if survey.features() else None
    return {
        "files": [
            {"path": shown(info.path), "bytes": info.size, "records": count, "compression": kind}
            for info, count, kind in zip(infos, counts, compressions, strict=True)
        ],
        "bytes": int(catalog.sizes.sum()),
        "records": None if None in counts else sum(count or 0 for count in counts),
        "sampled": {
            "examples": survey.records,
            "other": unread["other"],
            "damaged": unread["damaged"],
        },
        "features": [_feature(observed, schema) for observed in survey.features()],
        "schema": described(schema),
        "stacks": [
            {"name": name, "keys": list(each.key), "python": f"tfs.{each!r}"}
            for name, each in suggested_stacks(survey, schema).items()
        ],
        "python": features_block(schema) if schema else block or 'features="raw"',
    } | (_of_messages(paths) if message else {})


def _of_messages(survey: PathSurvey) -> dict[str, Any]:
    found = {"name": survey.message.DESCRIPTOR.full_name, "records": survey.records}
    return {"message": found, "paths": survey.paths(), "python": survey.features_block()}


def _add_messages(
    frames: RecordRefs, survey: PathSurvey, unread: Counter[str], reads_all: bool
) -> None:
    damaged = set(codec().bad_frames(frames.buffers, frames.table))
    most = (
        len(frames) if reads_all else max(1, len(frames) * _MESSAGE_BYTES // max(1, frames.size()))
    )
    for row in spread(len(frames), most):
        found = (
            None if row in damaged else parsed(survey.message, frames.bytes_of(row)[HEADER_SIZE:-4])
        )
        if found is None:
            unread["damaged" if row in damaged else "other"] += 1
        else:
            survey.add(found)


def _everything(
    catalog: Catalog, open_files: OpenFiles, counts: list[int | None]
) -> Iterator[RecordRefs]:
    """Fills in `counts` on the way."""
    with progress_bar("Reading", int(catalog.sizes.sum())) as bar:
        for file in range(len(catalog)):
            records = 0
            for block, frames, _ in read_checked(catalog, file, open_files, bar):
                records += block.records
                yield frames
            counts[file] = records


def _add(frames: RecordRefs, survey: Survey, unread: Counter[str]) -> None:
    records, bad_rows = codec().records(frames.buffers, frames.table, None)
    if bad_rows:
        damaged = len(codec().bad_frames(frames.buffers, frames.table))
        unread.update(damaged=damaged, other=len(bad_rows) - damaged)
        good = frames.table[sorted(set(range(len(frames))) - set(bad_rows))]
        records = codec().records(frames.buffers, good, None)[0]
    for record in records:
        survey.add(record)


def _feature(observed: Observed, schema: dict[str, Any] | None) -> dict[str, Any]:
    declared = [
        type_text(feature)
        for name, feature in (schema or {}).items()
        if (feature.key or name, feature.sequence) == (observed.key, observed.sequence)
    ]
    return {
        "name": observed.key,
        "types": sorted(observed.types),
        "tensor": observed.tensor and dict(zip(("dtype", "shape"), observed.tensor, strict=True)),
        "sequence": observed.sequence,
        "min_values": min(observed.lengths, default=0),
        "max_values": max(observed.lengths, default=0),
        "present": observed.present,
        "read_as": declared[0] if declared else None,
    }


def _files_text(report: dict[str, Any]) -> list[str]:
    files, records = report["files"], report["records"]
    kinds = Counter(file["compression"] for file in files)
    compression = ", ".join(
        kind if len(kinds) == 1 else f"{kind} in {number:,}" for kind, number in kinds.items()
    )
    count = "not counted (run `index`, or pass --all)" if records is None else f"{records:,}"
    average = f", {size_text(report['bytes'] / records)} a record" if records else ""
    rows = [
        (f["path"], size_text(f["bytes"]), _number(f["records"]), f["compression"])
        for f in files[:_MOST_FILES_LISTED]
    ]
    return [
        f"Files:        {len(files):,}",
        f"Records:      {count}",
        f"Size:         {size_text(report['bytes'])}{average}",
        f"Compression:  {compression}",
        "",
        *_table(("file", "size", "records", "compression"), rows),
        *[f"and {len(files) - len(rows):,} more"] * (len(files) > len(rows)),
    ]


def _left_out_text(report: dict[str, Any]) -> list[str]:
    """A few for each reason, so that many indexes do not crowd out the rest."""
    by_reason: dict[str, list[str]] = {}
    for each in report["left_out"]:
        by_reason.setdefault(each["reason"], []).append(each["path"])
    rows = []
    for reason, paths in by_reason.items():
        rows += [(path, reason) for path in paths[:_MOST_FILES_LISTED]]
        if more := len(paths[_MOST_FILES_LISTED:]):
            rows.append((f"and {more:,} more", reason))
    return ["", *_table(("left out", "why"), rows)] if rows else []


def _features_text(report: dict[str, Any]) -> list[str]:
    examples, others = report["sampled"]["examples"], report["sampled"]["other"]
    lines = []
    if others:
        verb = "is" if others == 1 else "are"
        lines += [f"{counted(others, 'record')} of those read {verb} no Example.", ""]
    if not examples and not others:
        return ["There is no record to look at."]
    if report["features"]:
        extent = "all" if examples == report["records"] else "a sample of"
        headings = ["feature", "type", "shape", "present", *["read as"] * bool(report["schema"])]
        rows = [_feature_row(each, examples)[: len(headings)] for each in report["features"]]
        lines += [f"In {extent} {counted(examples, 'record')}:", *_table(headings, rows), ""]
    lines += _stacks_text(report["stacks"])
    if report["schema"]:
        lines.append("The schema file makes this the default:")
    return [*lines, report["python"]]


def _stacks_text(stacks: list[dict[str, Any]]) -> list[str]:
    if not stacks:
        return []
    count = sum(len(each["keys"]) for each in stacks)
    return [
        f"A wide table can be read as a few tensors. These lines can replace {count:,} of those",
        "below. Take any label out of their keys, and check that any default suits your data.",
        *(f"    {each['name']!r}: {each['python']}," for each in stacks),
        "",
    ]


def _paths_text(report: dict[str, Any]) -> list[str]:
    records, others = report["message"]["records"], report["sampled"]["other"]
    name, verb = report["message"]["name"], "is" if others == 1 else "are"
    lines = [f"{counted(others, 'record')} of those read {verb} no {name}.", ""] * bool(others)
    if not report["paths"]:
        return [*lines, "No field has a value."]
    rows = [
        (each["path"], each["type"], str(each["levels"]), _presence(each["present"], records))
        for each in report["paths"]
    ]
    extent = "all" if records == report["records"] else "a sample of"
    table = _table(("path", "type", "ragged levels", "present"), rows)
    return [*lines, f"In {extent} {counted(records, 'record')}:", *table, "", report["python"]]


def _presence(present: int, records: int) -> str:
    return "always" if present == records else f"{present:,} of {records:,}"


def _feature_row(feature: dict[str, Any], records: int) -> tuple[str, ...]:
    least, most = feature["min_values"], feature["max_values"]
    sizes = [f"{least} to {most}" if least < most else str(most)] * ((least, most) != (1, 1))
    types = ", ".join(feature["types"]) or "-"
    if tensor := feature["tensor"]:
        types, sizes = f"tensor of {tensor['dtype'] or 'strings'}", list(map(str, tensor["shape"]))
    shape = ["steps"] * feature["sequence"] + sizes
    return (
        feature["name"],
        types,
        f"({', '.join(shape)}{',' * (len(shape) == 1)})",
        _presence(feature["present"], records),
        feature["read_as"] or "-",
    )


def _number(number: int | None) -> str:
    return "-" if number is None else f"{number:,}"


def _table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
    cells = [[one_line(cell) for cell in row] for row in (headings, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
