"""The dataset that a StreamLoader's workers really run."""

from __future__ import annotations

import functools
import multiprocessing
import os
import pickle
import threading
import traceback
from collections.abc import Callable, Iterator
from multiprocessing.sharedctypes import RawArray
from typing import Any, NoReturn, TypeAlias

from torch.utils.data import IterableDataset, get_worker_info

from .._order.state import Marks, State
from .._pipeline.stats import Amounts
from .ipc.transport import Envelope
from .parts import StreamParts
from .stream_iterator import StreamIterator

# A step's number, how many rows it has, its record or batch, its marks and its statistics.
Delivery: TypeAlias = tuple[int, int, Any, Marks | None, Amounts]


def unchanged(value: Any) -> Any:
    return value


class WorkerDataset(IterableDataset[Any]):
    """Yields every step of the pass that was posted last."""

    def __init__(self, parts: StreamParts, collate_fn: Callable[[Any], Any]) -> None:
        self._parts, self._collate_fn = parts, collate_fn
        self._posted: Any = None

    def post(self, start: State, ranks: tuple[int, int]) -> bool:
        """Says whether workers that are running already can see it.

        The rank is posted too: persistent workers may be older than the process group.
        """
        message = pickle.dumps((start, ranks))
        if not (has_room := len(message) <= len(self._posted or ())):
            self._posted = RawArray("c", 8 * (len(message) + 1024))  # Marks grow.
        self._posted.raw = message
        return has_room

    def steps(self, start: State, ranks: tuple[int, int], is_sent: bool) -> Iterator[Delivery]:
        parts, collate_fn = self._parts, self._collate_fn
        is_only_sent = is_sent and collate_fn is unchanged
        items = StreamIterator(parts, start, parts.ranks.reader(ranks), is_only_sent=is_only_sent)
        for item in iter(items.next_item, None):
            value = collate_fn(item.value) if item.size else None
            yield item.step, item.size, value, item.marks, item.amounts

    def __iter__(self) -> Iterator[Any]:
        # A copy now, parsed later: an error in __iter__ itself would kill a persistent worker.
        return self._run(self._posted.raw)

    def _run(self, message: bytes) -> Iterator[Any]:
        start, ranks = pickle.loads(message)
        worker = get_worker_info()
        is_sent = bool(worker and worker.dataset is self)
        steps = self.steps(start, ranks, is_sent)
        if not worker or not is_sent:
            yield from steps
            return
        _end_with_the_training_process()
        try:
            yield from map(Envelope, steps)
        except Exception as error:
            if not _survives_pickling(error):
                raise
            # DataLoader would rebuild it from its text, which loses its attributes or its type.
            shown = "".join(traceback.format_exception(error))
            yield Failure(error, f"Caught in DataLoader worker process {worker.id}.\n{shown}")


class Failure:
    """A worker's exception, on its way to the training process."""

    def __init__(self, error: Exception, shown: str) -> None:
        self._error, self._shown = error, shown

    def reraise(self) -> NoReturn:
        try:
            raise self._error from RuntimeError(self._shown)
        finally:
            del self._error  # A cycle with its traceback would keep the workers alive.


@functools.cache
def _end_with_the_training_process() -> None:
    """torch's workers end when their parent does. But a fork server outlives its workers.

    So they would stay for ever after the training process was killed, as it is when out of memory.
    """
    trainer = multiprocessing.parent_process()
    if trainer is None or trainer.pid == os.getppid():
        return

    def watch() -> None:
        trainer.join()
        os._exit(1)

    threading.Thread(target=watch, name="tfrecord_stream watchdog", daemon=True).start()


def _survives_pickling(error: Exception) -> bool:
    try:
        copy = pickle.loads(pickle.dumps(error))
    except Exception:
        return False
    return (type(copy), str(copy), vars(copy).keys()) == (
        type(error),
        str(error),
        vars(error).keys(),
    )
