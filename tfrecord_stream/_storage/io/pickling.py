"""Keeps secrets out of the pickles that users store, and still gets them to workers."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from multiprocessing.reduction import ForkingPickler
from typing import Any

from .credentials import WITHHELD, public_options, without_secrets
from .names import is_local


class Secrets(dict[str, Any]):
    """It is whole in a copy and in a process of multiprocessing's, and empty in any other pickle.

    That module has a pickler of its own, which serves its workers, pools and queues.
    """

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, ()

    def __deepcopy__(self, memo: object) -> Secrets:
        return self


ForkingPickler.register(Secrets, lambda secrets: (dict, (dict(secrets),)))


def guarded(access: dict[str, Any]) -> dict[str, Any]:
    """Moves what is secret in "paths", "index_paths" and "storage_options" into `Secrets`."""
    options, secret = public_options(access["storage_options"])
    urls = {key: list(map(storable, access[key])) for key in ("paths", "index_paths")}
    withheld = [f"{name!r} in storage_options" for name in secret]
    if any(urls[key] != access[key] for key in urls):
        withheld.append("the password or query of its URLs")
    if not withheld:
        return access
    whole = Secrets({"withheld": (), **access})
    return {**urls, "storage_options": options, "withheld": withheld, "secrets": whole}


def restored(plain: Mapping[str, Any], others: Iterable[dict[str, Any]]) -> Mapping[str, Any]:
    """The reverse. Where a pickle has lost the secrets, another dataset of its files lends them."""
    plain = {**plain, **plain.get("secrets", {})}
    for other in map(guarded, others) if plain.get("withheld") else ():
        keys = "paths", "index_paths", "storage_options"
        if "secrets" in other and all(other[key] == plain[key] for key in keys):
            plain = {**plain, **other["secrets"]}  # The latest has the freshest signatures.
    return plain


def storable(path: str) -> str:
    may_be_secret = ("?" in path or "@" in path) and not is_local(path)
    return without_secrets(path, WITHHELD) if may_be_secret else path
