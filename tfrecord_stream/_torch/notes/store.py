"""`Notes`: the process group's key-value store, used only in ways that never block."""

from __future__ import annotations

import secrets
import weakref
from collections.abc import Callable
from datetime import timedelta
from typing import Any, NamedTuple, TypeVar

import torch.distributed

from ..._core.machine import number_in
from ..._core.system import at_fork
from ..._pipeline.stats import log

_T = TypeVar("_T")
# Its stubs lack the stores.
distributed: Any = torch.distributed
_CONNECTING = timedelta(seconds=10)
_of_groups = weakref.WeakKeyDictionary[Any, "Notes | None"]()


class Address(NamedTuple):
    """With it, a DataLoader's worker gets to the notes of its rank."""

    # A host and a port, or the path of a file.
    place: tuple[str, int] | str
    prefix: str
    rank: int
    ranks: int


class Notes:
    """Notes only save work or find mistakes. So once the store fails, there just are none."""

    def __init__(self, store: Any, prefix: str, rank: int, ranks: int) -> None:
        """`rank` and `ranks` are those of the process group."""
        self._store, self.prefix, self.rank, self.ranks = store, prefix, rank, ranks

    @classmethod
    def at(cls, address: Address) -> Notes:
        """A worker needs a connection of its own, even if it was forked."""
        notes, place = cls(object(), *address[1:]), address.place
        notes._store = notes._try(
            lambda _: (
                distributed.FileStore(place)
                if isinstance(place, str)
                else distributed.TCPStore(*place, timeout=_CONNECTING, wait_for_workers=False)
            ),
            None,
        )
        return notes

    @property
    def address(self) -> Address | None:
        store, rest = self._store, (self.prefix, self.rank, self.ranks)
        if isinstance(store, distributed.TCPStore):
            return Address((store.host, store.port), *rest)
        return Address(store.path, *rest) if isinstance(store, distributed.FileStore) else None

    def count(self, key: str) -> int:
        """How often any rank has counted it, including this time."""
        return self._try(lambda store: int(store.add(self._key(key), 1)), 0)

    def put(self, values: dict[str, bytes]) -> None:
        keys = list(map(self._key, values))
        self._try(lambda store: store.multi_set(keys, list(values.values())), None)

    def put_first(self, key: str, value: bytes) -> bytes:
        """The value that stays: this one, unless another rank was earlier."""
        return self._try(lambda store: bytes(store.compare_set(self._key(key), "", value)), value)

    def has(self, key: str) -> bool:
        return self._try(lambda store: bool(store.check([self._key(key)])), False)

    def get(self, keys: list[str]) -> list[bytes]:
        """All the values, or none. Each key must be known to exist, or the store would wait."""
        full = list(map(self._key, keys))
        return self._try(lambda store: list(store.multi_get(full)), []) if keys else []

    def add_line(self, key: str, line: str) -> None:
        self._try(lambda store: store.append(self._key(key), f"{line}\n"), None)

    def lines(self, key: str) -> list[str]:
        return b"".join(self.get([key] * self.has(key))).decode().splitlines()

    def _key(self, key: str) -> str:
        return f"{self.prefix}/{key}"

    def _try(self, call: Callable[[Any], _T], otherwise: _T) -> _T:
        try:
            return otherwise if self._store is None else call(self._store)
        except RuntimeError as error:  # Rank 0 may hold the store, and have finished.
            log.debug("the process group's store has failed: %s", error)
            self._store = None
            return otherwise


def group_notes() -> Notes | None:
    """Those of this process's own group, if it has several ranks."""
    if (group := _group()) is None:
        return None
    try:
        if group not in _of_groups:
            _of_groups[group] = _join()
        if notes := _of_groups[group]:
            notes.prefix = _attempt()
    except RuntimeError as error:
        log.debug("the process group's store has failed: %s", error)
        notes = _of_groups[group] = None
    return notes


def _join() -> Notes:
    """torchrun keeps its store when it restarts the ranks, and each machine counts restarts apart.

    So a rank that finds that the notes are of an earlier attempt starts new ones, and all follow.
    """
    store, rank, attempt = _store(), distributed.get_rank(), _attempt()
    key = f"{_root()}/attempt of {rank}"
    if store.check([key]):
        is_old = store.get(key).decode() == attempt
    else:
        is_old = int(attempt.rpartition("/")[2]) < _restarts()
    store.set(key, _attempt(replacing=attempt) if is_old else attempt)
    while isinstance(store, distributed.PrefixStore):  # A worker cannot learn the prefixes.
        store = store.underlying_store
    return Notes(store, "", rank, distributed.get_world_size())


def _attempt(replacing: str = "") -> str:
    """The prefix of the current one's notes."""
    new = f"{_root()}/{secrets.token_hex(6)}/{_restarts()}"
    return str(_store().compare_set(f"{_root()}/attempt", replacing, new).decode())


def _root() -> str:
    return f"tfrecord_stream/{distributed.get_world_size()}"


def _restarts() -> int:
    return number_in("TORCHELASTIC_RESTART_COUNT")


def _group() -> Any:
    is_running = distributed.is_available() and distributed.is_initialized()
    return distributed.group.WORLD if is_running and distributed.get_world_size() > 1 else None


def _store() -> Any:
    return distributed.distributed_c10d._get_default_store()  # noqa: SLF001


def _after_fork() -> None:
    """The connection of a group that it has inherited belongs to the parent."""
    if (group := _group()) is not None:
        _of_groups[group] = None


at_fork(after_in_child=_after_fork)
