"""A source's client, and the attempts that are made with it."""

from __future__ import annotations

import concurrent.futures
import functools
import random
import time
from collections.abc import Callable
from concurrent.futures import CancelledError
from typing import Any, ClassVar, TypeVar

from ...._core.cached import cached_property
from ...._core.errors import ConfigError, TFRecordError, placed
from ...._core.extras import install_command
from ...._core.threads import Pool
from ..credentials import WITHHELD, lacking_secrets, masked
from ..source import ByteSource
from .clients import shared_client
from .failures import Kind, final_error, kind_of, messages_of, quoted, retry_after
from .web import has_web_settings

_T = TypeVar("_T")
_VERSION_OPTIONS = {"generation", "revision", "version_id"}
_POLL_SECONDS = 0.05
_UNRELATED_TO_SECRETS = (ConnectionError, FileNotFoundError, ImportError)
# It has no state, which a forked worker would share.
_RANDOM = random.SystemRandom()


class RetryingSource(ByteSource):
    # The extra of this package that installs the client.
    extra: ClassVar[str | None] = None
    # Whether a URL names the server or account that a client must be made for.
    names_hosts: ClassVar[bool] = True
    version_example: ClassVar[str | None] = None

    def connect(self, options: dict[str, Any]) -> Any:
        """A new fsspec client, which takes its host, port and login from the URL."""
        import fsspec

        if not self.names_hosts:
            return fsspec.filesystem(self.protocol, **options)
        return fsspec.core.url_to_fs(f"{self.origin}/", **options)[0]

    def timed(self, call: Callable[..., _T], *arguments: Any, **options: Any) -> _T:
        """For a client that may have no time limit of its own."""
        pool = Pool(1)
        try:
            running = pool.submit(functools.partial(call, *arguments, **options))
            deadline = time.monotonic() + self.tuning.call_seconds
            while not concurrent.futures.wait([running], _POLL_SECONDS).done:
                if self.is_closed or time.monotonic() > deadline:
                    raise ConnectionError(f"no answer within {self.tuning.call_seconds:g} s")
            return running.result()
        finally:
            pool.stop()

    def status(self, error: BaseException) -> int:
        """The HTTP status in an error of the client, or 0."""
        for each in (error, error.__cause__):
            response = getattr(each, "response", None)
            if isinstance(response, dict):  # botocore, which several clients build on
                return int(response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0))
        numbers = (getattr(error, name, None) for name in ("status", "code"))
        return next((number for number in numbers if isinstance(number, int)), 0)

    def classify(self, error: BaseException) -> tuple[Kind, str]:
        """The kind of a failure, and a few words for the message."""
        status = self.status(error)
        return kind_of(error, status), f"HTTP status {status}, " * bool(status) + quoted(error)

    @cached_property
    def _has_web_settings(self) -> bool:
        return has_web_settings()

    @property
    def client(self) -> Any:
        options = repr(sorted(self.options.items()))
        key = self.origin, options, self.tuning.stall_seconds, self._has_web_settings
        try:
            return shared_client(key, lambda: self.connect(self.client_options()))
        except ImportError as error:
            plug_in = f"pip install fsspec, and its plug-in for {self.protocol}://"
            remedy = install_command(self.extra) if self.extra else plug_in
            message = f"Reading {self.protocol}:// needs: {remedy} ({error})"
            raise placed(ImportError(message), remedy=remedy, path=None) from error

    def client_options(self) -> dict[str, Any]:
        if self.version_example and (names := self.options.keys() & _VERSION_OPTIONS):
            raise ConfigError(
                f"The client of {self.protocol}:// would ignore {min(names)!r} in storage_options, "
                "and read the newest version",
                remedy=f"Put the version into the URL instead, as in {self.version_example}",
                path=None,
            )
        return {"use_listings_cache": False, "skip_instance_cache": True, **self.options}

    def retry(self, url: str, attempt: Callable[[], _T], verb: str = "read") -> _T:
        """Every request goes through it. Its errors show no secret, and say if one is missing."""
        name = self.shown(url)
        if url.endswith(WITHHELD):
            raise lacking_secrets(OSError(f"{name} cannot be {verb}"), name, self.withheld)
        try:
            return self._attempts(url, attempt, verb)
        except Exception as error:
            failure = error
            if not hasattr(error, "remedy"):  # A client's own, from its options or from a bug.
                said = "\n".join(messages_of(error))
                if self.withheld or masked(said, url, self.options) != said:
                    summary = masked(quoted(error), url, self.options)
                    failure = final_error("refused", name, summary, 1, verb)
            if self.withheld and not isinstance(error, _UNRELATED_TO_SECRETS):
                failure = lacking_secrets(failure, name, self.withheld)
            if failure is error or isinstance(error, CancelledError):
                raise
        raise failure  # Out here, the client's error is not its context.

    def _attempts(self, url: str, attempt: Callable[[], _T], verb: str) -> _T:
        _ = self.client  # What is wrong with the options or the installation is no failed request.
        pauses = iter(self.tuning.retry_pauses)
        while not self.is_closed:
            try:
                return attempt()
            except TFRecordError:
                raise
            except Exception as error:
                (kind, summary), asked = self.classify(error), retry_after(error)
                status = self.status(error)
                if kind == "bug":
                    raise
            # The client's error is not chained, as its text may hold the URL's signature.
            if kind != "transient" or (pause := next(pauses, None)) is None:
                summary, made = (
                    masked(summary, url, self.options),
                    len(self.tuning.retry_pauses) + 1,
                )
                final = final_error(kind, self.shown(url), summary, made, verb)
                vars(final)["status"] = status
                raise final
            # At random, or all the readers that were throttled together would come back together.
            end = time.monotonic() + asked + pause * _RANDOM.uniform(0.5, 1.5)
            while not self.is_closed and (left := end - time.monotonic()) > 0:
                time.sleep(min(left, _POLL_SECONDS))
        raise CancelledError
