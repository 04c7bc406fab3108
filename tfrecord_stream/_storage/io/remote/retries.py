"""A source's client, and the attempts that are made with it."""

from __future__ import annotations

import concurrent.futures
import functools
import random
import time
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import CancelledError
from typing import Any, ClassVar, TypeVar

from ...._core.cached import cached_property
from ...._core.errors import ConfigError, TFRecordError, placed
from ...._core.extras import install_command
from ...._core.threads import Pool
from ...._core.warn import warn
from ..credentials import WITHHELD, lacking_secrets, masked
from ..source import ByteSource
from .clients import drop_client, login_state, note_login, shared_client
from .failures import Kind, final_error, kind_of, messages_of, quoted, retry_after
from .web import has_web_settings

_T = TypeVar("_T")
_VERSION_OPTIONS = {"generation", "revision", "version_id"}
_POLL_SECONDS = 0.05
# A longer pause would look like a hang.
_SILENT_SECONDS = 60
_UNRELATED_TO_SECRETS = (ConnectionError, FileNotFoundError, ImportError)
# It has no state, which a forked worker would share.
_RANDOM = random.SystemRandom()


class RetryingSource(ByteSource):
    # The extra of this package that installs the client.
    extra: ClassVar[str | None] = None
    # Whether a URL names the server or account that a client must be made for.
    names_hosts: ClassVar[bool] = True
    version_example: ClassVar[str | None] = None
    # How the environment variables start from which the client takes its credentials.
    login_variables: ClassVar[tuple[str, ...]] = ()
    _has_told_of_pause = False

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

    def remedy(self, error: BaseException) -> str | None:
        """For a failure that has a better one than the others of its kind."""
        return None

    def spoils_client(self, error: BaseException) -> bool:
        """Whether this client would fail so for ever, though a new one might not."""
        return False

    def login_files(self) -> Sequence[str]:
        """The files from which the client takes its credentials."""
        return ()

    @cached_property
    def _client_key(self) -> Hashable:
        options, tuning = repr(sorted(self.options.items())), self.tuning
        key = self.origin, options, tuning.stall_seconds, tuning.retry_pauses, has_web_settings()
        self._note_login(key)
        return key

    def _note_login(self, key: Hashable) -> None:
        note_login(key, login_state(self.login_variables, self.login_files()))

    @property
    def client(self) -> Any:
        try:
            return shared_client(self._client_key, lambda: self.connect(self.client_options()))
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

    def retry(
        self, url: str, attempt: Callable[[], _T], verb: str = "read", is_retried: bool = False
    ) -> _T:
        """Every request goes through it. Its errors show no secret, and say if one is missing.

        A call that `is_retried` by the client itself is made again only if logging in has failed.
        """
        name = self.shown(url)
        if url.endswith(WITHHELD):
            raise lacking_secrets(OSError(f"{name} cannot be {verb}"), name, self.withheld)
        try:
            return self._attempts(url, attempt, verb, is_retried)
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

    def _attempts(self, url: str, attempt: Callable[[], _T], verb: str, is_retried: bool) -> _T:
        pauses, renewals = iter(self.tuning.retry_pauses), iter(self.tuning.retry_pauses)
        while not self.is_closed:
            # What is wrong with the options or the installation is no failed request.
            client = self.client
            try:
                return attempt()
            except TFRecordError:
                raise
            except Exception as error:
                (kind, summary), status = self.classify(error), self.status(error)
                if kind == "bug":
                    raise
                asked, remedy = retry_after(error, status), self.remedy(error)
                if is_spoilt := self.spoils_client(error):
                    drop_client(self._client_key, client)
            may_be_login = kind not in ("missing", "transient") and not is_spoilt
            if may_be_login and self._is_renewed(client) and next(renewals, None) is not None:
                continue
            may_pass = kind == "login outage" or (kind == "transient" and not is_retried)
            if not may_pass or (pause := next(pauses, None)) is None:
                # The client's error is not chained, as its text may hold the URL's signature.
                made = len(self.tuning.retry_pauses) + 1 if may_pass else 0
                summary = masked(summary, url, self.options)
                final = final_error(kind, self.shown(url), summary, made, verb, remedy)
                # A failed login says nothing of whether the name exists.
                vars(final)["status"] = 401 if kind in ("no login", "login outage") else status
                raise final
            self._pause(url, asked, pause)
        raise CancelledError

    def _is_renewed(self, client: Any) -> bool:
        """Whether the credentials have changed since this client was made."""
        if not self.login_variables:
            return False
        self._note_login(self._client_key)
        return self.client is not client

    def _pause(self, url: str, asked: float, pause: float) -> None:
        if asked > _SILENT_SECONDS and not self._has_told_of_pause:
            self._has_told_of_pause = True
            warn(
                f"{self.shown(url)}: the server limits requests, and asks to wait {asked:.0f} s. "
                "A login often raises the limit, and cache=FOLDER saves requests."
            )
        # At random, or all the readers that were throttled together would come back together.
        end = time.monotonic() + asked + pause * _RANDOM.uniform(0.5, 1.5)
        while not self.is_closed and (left := end - time.monotonic()) > 0:
            time.sleep(min(left, _POLL_SECONDS))
