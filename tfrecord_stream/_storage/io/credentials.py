"""Which parts of a URL and of `storage_options` are secret."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any
from urllib.parse import parse_qsl, unquote

from ..._core.errors import TFRecordError, error_of, problem_of

# In a stored pickle, it stands for a query. Without that, the URL may name another file.
WITHHELD = "?withheld-from-pickle"
# A password may hold a slash, as Amazon's keys do. What follows a port is a path, and an ARN is
# the name of a bucket.
_PASSWORD = re.compile(
    r"(?<=://)(?!arn:aws[\w-]*:s3)([^/:\[]*):(?![0-9]*(?:/|\Z))([^@]*(?:@[^/@]*)*)@"
)
# On the web, a token may stand in place of the user's name.
_WEB_USER = re.compile(r"(?i)(\Ahttps?://)([^/?]*)@")
_WEB_QUERY, _QUERY = re.compile(r"(?s)\?.*"), re.compile(r"(?s)\?[\w.-]+=.*")
_PUBLIC_QUERY = re.compile(r"(?i)([?&](versionid|generation|download|dl|raw|alt|ref|rev)=[^&]*)*")
# Plug-ins have names of their own for secrets, so text is secret unless one of these names it.
_PUBLIC_OPTION = re.compile(
    r"(?i)(\w*_)?(endpoint|url|host|region|location|project|profile|bucket|root|path|file|dir|proxy"
    r"|protocol|scheme|timeout|type|style|mode|version|encoding)(_?name|_url|_id)?|account_name"
    r"|tenant_id|user(name|-agent)?|accept|https?|requester_pays|access|consistency|verify|acl"
)
_GROUP_OF_OPTIONS = re.compile(r"\w*(kwargs|options|config)|headers|proxies|retries|s3")
_SECRET_NUMBER = re.compile(r"(?i).*(password|passphrase|passwd|pwd|secret|token|key|pin)")
# gcsfs takes as its token a way to log in, or the path of a key.
_WAY_TO_LOG_IN = re.compile(r"anon|browser|cache|cloud|google_default|.*\.json")
_SHORTEST_WORD = 4


def without_login(url: str) -> str:
    """Outside the web, the user's name stays."""
    return _WEB_USER.sub(r"\1", _PASSWORD.sub(r"\1@", url, count=1))


def without_secrets(url: str, mark: str = "") -> str:
    """`mark` takes the place of a query that may hold a signature."""
    url = without_login(url)
    query = (_WEB_QUERY if url.lower().startswith("http") else _QUERY).search(url)
    return url[: query.start()] + mark if query and not _PUBLIC_QUERY.fullmatch(query[0]) else url


def public_options(options: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Those that hold no secret, and by name the others."""
    public: dict[str, Any] = {}
    secret: dict[str, Any] = {}
    for name, value in options.items():
        if isinstance(value, Mapping) and _GROUP_OF_OPTIONS.fullmatch(name):
            public[name], inner = public_options(value)
            secret |= inner
        # Half a login would hide that of the environment.
        elif (name == "username" and "password" in options) or not _is_public(str(name), value):
            secret[name] = value
        elif isinstance(value, str) and without_secrets(value) != value:
            public[name], secret[name] = without_secrets(value), _secrets_in(value)
        else:
            public[name] = value
    return public, secret


def masked(text: str, url: str, options: Mapping[str, Any]) -> str:
    """A client's message, which may quote any part of what the client was given."""
    secrets = _strings([_secrets_in(url), public_options(options)[1]])
    words = {word for each in secrets for word in re.split(r"[\s/:@?#]", f"{each} {unquote(each)}")}
    for word in sorted(words, key=len, reverse=True):
        text = text.replace(word, "***") if len(word) >= _SHORTEST_WORD else text
    return text


def lacking_secrets(error: Exception, url: str, withheld: Sequence[str]) -> Exception:
    """For a failure of a dataset that was unpickled without its secrets."""
    return error_of(
        type(error) if isinstance(error, TFRecordError) else PermissionError,
        f"{problem_of(error)}. This dataset comes from a pickle, which keeps no secrets, and lacks "
        + ", ".join(withheld or ["those of its URL"]),
        remedy="Create it again, with them. To go on where the pickle stopped, load that while the "
        "new dataset exists, and it takes the secrets from there",
        path=url,
    )


def _is_public(name: str, value: Any) -> bool:
    if value is None or isinstance(value, bool | os.PathLike):
        return True
    if isinstance(value, int | float):
        return not _SECRET_NUMBER.fullmatch(name)
    if isinstance(value, str) and name == "token":
        return bool(_WAY_TO_LOG_IN.fullmatch(value))
    if isinstance(value, str) and "@" in value and "://" not in value:  # Such as a proxy's login.
        return False
    return bool(_PUBLIC_OPTION.fullmatch(name))


def _secrets_in(url: str) -> list[str]:
    logins = [found[2] for each in (_PASSWORD, _WEB_USER) if (found := each.search(url))]
    query = without_login(url)[len(without_secrets(url)) + 1 :]
    return [*logins, query, *(value for _, value in parse_qsl(query))]


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for each in value.values() if isinstance(value, Mapping) else value:
            yield from _strings(each)
