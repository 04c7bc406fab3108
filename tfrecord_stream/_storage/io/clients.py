"""One fsspec client for each process, protocol and set of options."""

from __future__ import annotations

import os
import sys
import threading
from typing import Any

S3_PROTOCOLS = ("s3", "s3a")
HTTP_PROTOCOLS = ("http", "https")
# A server that is silent for this long counts as a failed attempt.
STALL_SECONDS = 20.0
_EXTRAS = {"s3": "s3", "s3a": "s3", "gs": "gcs", "gcs": "gcs", "http": "http", "https": "http"}

# A child process keeps its parent's clients but never uses them: closing one would disturb the
# parent's connections.
_clients: dict[tuple[int, str, str], Any] = {}
_locks: dict[int, threading.Lock] = {}


def client_for(url: str, options: dict[str, Any]) -> Any:
    protocol = url.partition("://")[0]
    key = (os.getpid(), protocol, repr(sorted(options.items())))
    with _locks.setdefault(os.getpid(), threading.Lock()):
        if key not in _clients:
            try:
                _clients[key] = _connect(protocol, options)
            except ImportError as error:
                extra = _EXTRAS.get(protocol)
                package = f"'tfrecord-stream[{extra}]'" if extra else "fsspec and its plug-in"
                raise ImportError(
                    f"Reading {protocol}:// needs: pip install {package} ({error})"
                ) from error
        return _clients[key]


def _connect(protocol: str, options: dict[str, Any]) -> Any:
    import fsspec

    options = {"use_listings_cache": False, "skip_instance_cache": True, **options}
    if protocol in HTTP_PROTOCOLS:
        import aiohttp

        # aiohttp's default limits a whole transfer to five minutes, and lets a stall last as long.
        timeout = aiohttp.ClientTimeout(sock_connect=STALL_SECONDS, sock_read=STALL_SECONDS)
        options["client_kwargs"] = {"timeout": timeout, **(options.get("client_kwargs") or {})}
    if protocol in S3_PROTOCOLS:
        # The retries of botocore and of s3fs would multiply with ours, into hundreds.
        options["config_kwargs"] = {
            "retries": {"total_max_attempts": 1},
            "read_timeout": STALL_SECONDS,
            "max_pool_connections": 64,
            **(options.get("config_kwargs") or {}),
        }
    client = fsspec.filesystem(protocol, **options)
    if protocol in S3_PROTOCOLS:
        client.retries = 1
    return client


def _forget_event_loop() -> None:
    """Older fsspec waits for its parent's loop for ever, and newer may inherit its lock held."""
    if reset := getattr(sys.modules.get("fsspec.asyn"), "reset_lock", None):
        reset()


os.register_at_fork(after_in_child=_forget_event_loop)
