"""Lets the workers of one pass divide work of which each needs all the results."""

from __future__ import annotations

import hashlib
import json
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from filelock import FileLock

from ..._pipeline.sharing import Share, Work
from ..._storage.io.atomic import write_atomically


class AmongWorkers(Share):
    """One waits only for a piece that another is working on, and takes it over if that one dies."""

    def __init__(self, folder: Path, worker: int, workers: int) -> None:
        self._folder, self._worker, self._workers = folder, worker, workers

    def results(self, topic: Any, work: Work) -> Mapping[str, Any]:
        """As JSON holds them. Each worker starts with another piece."""
        names, found = list(work), {}
        name = hashlib.sha256(repr([topic, names]).encode()).hexdigest()[:16]
        (folder := self._folder.with_suffix(f".{name}")).mkdir(parents=True, exist_ok=True)
        first = self._worker * len(names) // self._workers
        for number in [*range(first, len(names)), *range(first)]:
            result = folder / f"{number}.json"
            with FileLock(folder / f"{number}.lock"):
                if not result.exists():
                    text = json.dumps(work[names[number]](None))
                    write_atomically(str(result), text.encode(), is_durable=False)
            found[names[number]] = json.loads(result.read_bytes())
        (folder / f"{self._worker}.done").touch()
        if len(list(folder.glob("*.done"))) == self._workers:
            shutil.rmtree(folder, ignore_errors=True)
        return found
