"""The command `tfrecord-stream`. Nothing here imports torch."""

from __future__ import annotations

import click

from .. import __version__
from .common import Commands
from .convert import convert
from .head import head
from .index import index
from .inspect import inspect
from .verify import verify


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="tfrecord-stream")
def main() -> None:
    """Index, look at, check and make TFRecord files.

    FILES are files, folders, globs, name@N or URLs. Compression is detected from the content.
    """


for _command in (index, inspect, head, verify, convert):
    main.add_command(_command)
