"""What the commands share: their file arguments, their errors and their output."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import threading
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import click

from .._core.cluster import Cluster
from .._core.errors import TFRecordError
from .._core.system import escape_unprintable_output, printing
from .._core.threads import map_parallel
from .._storage.discovery.data_filter import DataFilter, LeftOut, holds_records
from .._storage.discovery.listing import listed, refuse, warn_of
from .._storage.discovery.mistakes import set_mistakes
from .._storage.discovery.paths import Found, discover, joined, looked_into, normalise
from .._storage.io.filesystem import FileSystem
from .._storage.io.info import FileInfo
from .._storage.io.names import shown

files_argument = click.argument("files", nargs=-1, required=True, type=click.Path(readable=False))
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")


def _as_filesystem(_: click.Context, __: click.Parameter, text: str) -> FileSystem:
    try:
        return FileSystem({**json.loads(text)})
    except (ValueError, TypeError):
        raise click.BadParameter("""Pass a JSON object, such as '{"anon": true}'.""") from None


storage_option = click.option(
    "--storage-options",
    "filesystem",
    metavar="JSON",
    default="{}",
    callback=_as_filesystem,
    help="Passed to fsspec for URLs.",
)

spark_option = click.option(
    "--spark",
    "master",
    metavar="MASTER",
    help="Do the work on this Spark cluster, such as yarn or spark://HOST:7077.",
)


def cluster_at(master: str | None) -> contextlib.AbstractContextManager[Cluster | None]:
    if master is None:
        return contextlib.nullcontext()
    from ..spark._cluster import connected

    return connected(master)


class Commands(click.Group):
    """Turns what a user can get wrong into a message without a traceback."""

    def main(self, *arguments: Any, **options: Any) -> Any:
        escape_unprintable_output()
        # click would expand globs on Windows, and also any $NAME or %NAME% in a URL or an option.
        return super().main(*arguments, windows_expand_args=False, **options)

    def invoke(self, ctx: click.Context) -> Any:
        with warnings.catch_warnings(), _unwinding_when_terminated():
            warnings.showwarning = lambda message, *_, **__: complain(f"Warning: {message}")
            try:
                return super().invoke(ctx)
            except BrokenPipeError:
                raise  # click ends quietly.
            except (TFRecordError, OSError, ImportError, ValueError) as error:
                raise click.ClickException(printable(describe(error))) from None


@contextlib.contextmanager
def _unwinding_when_terminated() -> Iterator[None]:
    """A scheduler's SIGTERM would otherwise leave unfinished shards on the disk."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return

    def interrupt(*_: object) -> None:
        raise KeyboardInterrupt

    previous = signal.signal(signal.SIGTERM, interrupt)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)


def describe(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}." if error.filename else error.strerror
    return str(error)


def data_specs(specs: Sequence[str]) -> tuple[list[str], list[LeftOut]]:
    """Makes `data/*` mean the same whether the shell expands it or this package does.

    A file that may be data stays, since the user may as well have typed it.
    """
    paths = {spec: normalise(spec) for spec in specs if os.path.exists(spec)}
    chooser = DataFilter(FileSystem())
    folders = chooser.add(dict.fromkeys(paths.values()))
    chooser.data(is_needed=False)
    left_out = [each for each in chooser.left_out if not each.may_be_data]
    siblings, chooser.left_out = Counter(map(os.path.dirname, paths.values())), left_out
    for folder in folders:
        if siblings[os.path.dirname(folder)] > 1:
            chooser.enters(folder)
    left_out = [looked_into(each, chooser.filesystem) for each in left_out]
    others = {path for each in left_out for path in each.paths}
    kept = [spec for spec in dict.fromkeys(specs) if paths.get(spec) not in others]
    if not others or not kept:
        return list(dict.fromkeys(specs)), []
    complain(f"Left out as not data: {listed(left_out)}")
    return kept, left_out


def find_files(specs: Sequence[str], filesystem: FileSystem) -> Found:
    """Each file once, in the order given."""
    kept, left_out = data_specs(specs)
    found = joined([Found([], left_out), *(discover(spec, filesystem) for spec in kept)])
    files = list({info.path: info for info in found.files}.values())
    # Several files may come from the shell's glob. One is taken to be meant.
    return found._replace(files=files, named=found.named if len(files) > 1 else ())


def list_files(specs: Sequence[str], filesystem: FileSystem, *, is_strict: bool) -> list[FileInfo]:
    """If it `is_strict`, shards that are missing or there twice are an error, as for a stream."""
    found = find_files(specs, filesystem)
    mistakes = set_mistakes(found, filesystem)
    if is_strict:
        refuse(mistakes)
    warn_of(found, mistakes, filesystem)
    return found.files


def examined(left_out: Sequence[LeftOut], filesystem: FileSystem) -> list[LeftOut]:
    """One for each path, in order. Unlike a stream, it looks into every doubtful file."""

    def examine(each: LeftOut) -> LeftOut:
        if each.is_guess and holds_records(each.paths[0], filesystem):
            return LeftOut(each.paths, "named like a side file, but holds records", True)
        return each

    singles = {path: each._replace(paths=[path]) for each in left_out for path in each.paths}
    threads = filesystem.source(min(singles, default="/")).parallel_lookups
    return map_parallel(examine, [singles[path] for path in sorted(singles)], threads)


def described_left_out(left_out: Sequence[LeftOut]) -> list[dict[str, Any]]:
    return [
        {"path": shown(path), "reason": each.reason, "may_be_data": each.may_be_data}
        for each in left_out
        for path in each.paths
    ]


def printable(text: str) -> str:
    """Escapes what could move the cursor or recolour a terminal. Line breaks stay."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def say(text: str) -> None:
    _print(printable(text))


def complain(text: str) -> None:
    click.echo(printable(text), err=True)


def say_json(document: object) -> None:
    _print(json.dumps(document, allow_nan=False))


def _print(line: str) -> None:
    with printing():
        click.echo(line)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 'es' if noun.endswith('x') else 's'}"


def size_text(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB", "TB"):
        if size < 999.95 or unit == "TB":
            break
        size /= 1000
    return f"{size:,.0f} B" if unit == "B" else f"{size:,.1f} {unit}"


def one_line(text: str) -> str:
    return printable(text).replace("\n", "\\n")
