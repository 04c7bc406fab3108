"""ftp://, whose client has one connection."""

from __future__ import annotations

import ftplib
from collections.abc import Callable
from typing import Any

from .base import RemoteSource
from .failures import Kind


class FtpSource(RemoteSource):
    protocols = ("ftp",)

    @property
    def client(self) -> Any:
        """A new one, as threads cannot share a connection, and a server closes an idle one."""
        return _Connection(lambda: self.connect(self.client_options()))

    def whole(self, url: str) -> bytes:
        """For a whole file, the client would ask the server for the URL, and find nothing."""
        return super().whole(url.removeprefix(self.origin))

    def classify(self, error: BaseException) -> tuple[Kind, str]:
        kind, summary = super().classify(error)
        if isinstance(error, ftplib.error_perm):
            kind = "denied" if str(error).startswith("530") else "refused"
        return kind, summary


class _Connection:
    """It connects when a method is called, so that a failure to do so is retried too."""

    def __init__(self, connect: Callable[[], Any]) -> None:
        self._connect = connect

    def __getattr__(self, name: str) -> Callable[..., Any]:
        return lambda *arguments, **options: getattr(self._connect(), name)(*arguments, **options)
