"""Lets the workers of one pass divide work of which each needs all the results."""

from __future__ import annotations

import hashlib
import json
import shutil
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from filelock import FileLock

from ..._storage.io.atomic import write_atomically


def shared_among(
    folder: Path, worker: int, workers: int, work: Mapping[str, Callable[[], Any]]
) -> dict[str, Any]:
    """The results as JSON holds them. Each worker starts with another piece.

    One waits only for a piece that another is working on, and takes it over if that one dies.
    """
    names, found = list(work), {}
    folder = folder.with_suffix(f".{hashlib.sha256(repr(names).encode()).hexdigest()[:16]}")
    folder.mkdir(parents=True, exist_ok=True)
    first = worker * len(names) // workers
    for number in [*range(first, len(names)), *range(first)]:
        result = folder / f"{number}.json"
        with FileLock(folder / f"{number}.lock"):
            if not result.exists():
                text = json.dumps(work[names[number]]())
                write_atomically(str(result), text.encode(), is_durable=False)
        found[names[number]] = json.loads(result.read_bytes())
    (folder / f"{worker}.done").touch()
    if len(list(folder.glob("*.done"))) == workers:
        shutil.rmtree(folder, ignore_errors=True)
    return found
