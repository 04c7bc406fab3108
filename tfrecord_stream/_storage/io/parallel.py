"""How many files to work on at once."""

from __future__ import annotations

from ..._core.platform import usable_cores
from .info import FileInfo
from .names import is_url


def threads_for(infos: list[FileInfo]) -> int:
    """How many of these files to read at once."""
    return 16 if any(is_url(info.path) for info in infos) else min(usable_cores(), 16)
