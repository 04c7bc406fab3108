"""Writes that never leave a partial file under its final name."""

from __future__ import annotations

import contextlib
import os
import secrets


def temporary_name(path: str, suffix: str = "partial") -> str:
    """A hidden name beside `path`, which no glob of data files matches."""
    folder, name = os.path.split(path)
    return os.path.join(folder, f".{name[:100]}.{secrets.token_hex(6)}.{suffix}")


def write_atomically(path: str, data: bytes, *, is_durable: bool = True) -> None:
    temporary = temporary_name(path)
    try:
        with open(temporary, "xb") as file:
            file.write(data)
            if is_durable:
                file.flush()
                os.fsync(file.fileno())
        os.replace(temporary, path)
    except BaseException:
        with contextlib.suppress(OSError):
            os.unlink(temporary)
        raise
