"""Writes that never leave a partial file under its final name."""

from __future__ import annotations

import contextlib
import os

from ..._core.system import replace, temporary_name


def write_atomically(path: str, data: bytes, *, is_durable: bool = True) -> None:
    temporary = temporary_name(path)
    try:
        with open(temporary, "xb") as file:
            file.write(data)
            if is_durable:
                file.flush()
                os.fsync(file.fileno())
        replace(temporary, path)
    except BaseException:
        with contextlib.suppress(OSError):
            os.unlink(temporary)
        raise
