"""Decides which failures of a request are worth another attempt."""

from __future__ import annotations

import email.utils
import re
import time
import traceback
from collections.abc import Iterator
from typing import Literal, TypeAlias

from ...._core.errors import error_of

# A "bug" is raised as it is, with its traceback. With "no login" the credentials are missing or
# have expired, and in a "login outage" getting new ones has failed, perhaps only this once.
Kind: TypeAlias = Literal[
    "missing", "denied", "no login", "login outage", "refused", "transient", "bug"
]

# Twice the window of the Hub's rate limits.
_LONGEST_PAUSE = 600.0
# One limit in a RateLimit header: no request remains, for this many seconds.
_SPENT_LIMIT = re.compile(r";\s*r\s*=\s*0\s*;\s*t\s*=\s*([0-9]+)")
_BUGS = (
    *(ArithmeticError, AssertionError, AttributeError, ImportError, LookupError, MemoryError),
    *(NameError, ReferenceError, RuntimeError, StopIteration, SyntaxError, SystemError, Warning),
)


def kind_of(error: BaseException, status: int) -> Kind:
    """`status` is the HTTP status, or 0."""
    if type(error).__name__.endswith("CredentialsError"):
        return "no login"
    if isinstance(error, PermissionError) or status in (401, 403):
        return "denied"
    if isinstance(error, FileNotFoundError) or status in (404, 410):
        return "missing"
    is_refusal = 300 <= status < 500 and status not in (408, 429)
    # Clients raise these for options and URLs that they do not understand.
    if is_refusal or isinstance(error, TypeError | ValueError | NotImplementedError):
        return "refused"
    is_network = status or isinstance(error, OSError)
    return "bug" if isinstance(error, _BUGS) and not is_network else "transient"


def final_error(
    kind: Kind, url: str, summary: str, attempts: int, verb: str, remedy: str | None = None
) -> OSError:
    """For a request that is not made again. `attempts` is 0 if the client has made them."""
    after = f"after {attempts} attempts" if attempts else "after the client's retries"
    check_login = "Check your credentials, or pass them in storage_options"
    error, problem, usual = {
        "missing": (FileNotFoundError, " does not exist", "Check the URL"),
        "denied": (PermissionError, f": access is denied ({summary})", check_login),
        "no login": (
            PermissionError,
            f": access is denied ({summary})",
            "Log in again, check the profile, or pass your credentials in storage_options",
        ),
        "login outage": (
            PermissionError,
            f": access is denied, as logging in still fails {after} ({summary})",
            check_login,
        ),
        "refused": (OSError, f" cannot be {verb} ({summary})", "Check the URL and storage_options"),
        "transient": (
            ConnectionError,
            f" cannot be {verb} {after} ({summary})",
            "Check the server, the network and storage_options",
        ),
    }[kind]
    return error_of(error, url + problem, remedy=remedy or usual, path=url)


def retry_after(error: BaseException, status: int) -> float:
    """The seconds that the server has asked for, within reason."""
    for each in (error, error.__cause__):
        reply = getattr(each, "response", each)
        if isinstance(reply, dict):  # botocore's
            headers = reply.get("ResponseMetadata", {}).get("HTTPHeaders") or {}
        else:
            headers = getattr(reply, "headers", None) or {}
        if status == 429 and (resets := _SPENT_LIMIT.findall(headers.get("ratelimit") or "")):
            return min(max(map(float, resets)) + 1, _LONGEST_PAUSE)  # The seconds are rounded down.
        if asked := headers.get("retry-after"):
            date = email.utils.parsedate_tz(asked)
            seconds = email.utils.mktime_tz(date) - time.time() if date else 0
            return min(max(0, float(asked) if asked.isdecimal() else seconds), _LONGEST_PAUSE)
    return 0


def messages_of(error: BaseException) -> Iterator[str]:
    """Its own and its notes, and those of the errors that led to it."""
    chain = [error]
    for each in chain:
        chain += [
            cause for cause in (each.__cause__, each.__context__) if cause and cause not in chain
        ]
        yield from traceback.format_exception_only(each)


def quoted(error: BaseException) -> str:
    """A client's error, without the queries of its URLs, which may hold signatures."""
    text = re.sub(r"(://[^\s?]*)\?[^\s'\"]*", r"\1", str(error))
    return type(error).__name__ + f": {text}" * bool(text)
