"""What the commands share: their file arguments, their errors and their output."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import threading
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import click

from .._convert.job import abridged
from .._core.errors import TFRecordError
from .._storage.discovery.paths import expand, is_metadata
from .._storage.io.filesystem import FileSystem
from .._storage.io.info import FileInfo

files_argument = click.argument("files", nargs=-1, required=True, type=click.Path(readable=False))
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")


class Commands(click.Group):
    """Turns what a user can get wrong into a message without a traceback."""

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


def data_specs(specs: Sequence[str]) -> list[str]:
    """Makes `data/*` mean the same whether the shell expands it or this package does."""
    names = {spec: os.path.basename(spec) for spec in specs}
    others = {spec for spec, name in names.items() if name.startswith("_") or is_metadata(name)}
    if not others or len(others) == len(names):
        return list(names)
    complain(f"Left out as not data: {abridged(sorted(others))}")
    return [spec for spec in names if spec not in others]


def list_files(specs: Sequence[str], filesystem: FileSystem) -> list[FileInfo]:
    """Each file once, in the order given."""
    found = (info for spec in data_specs(specs) for info in expand(spec, filesystem))
    return list({info.path: info for info in found}.values())


def printable(text: str) -> str:
    """Escapes what could move the cursor or recolour a terminal. Line breaks stay."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def say(text: str) -> None:
    click.echo(printable(text))


def complain(text: str) -> None:
    click.echo(printable(text), err=True)


def say_json(document: object) -> None:
    click.echo(json.dumps(document, allow_nan=False))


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
