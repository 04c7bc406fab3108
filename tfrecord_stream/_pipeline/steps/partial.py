"""How a dry run finds out which features a function needs."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn


class NeedsFeatures(BaseException):
    """The dry run starts again with these. No `except Exception` of a user's catches it."""

    def __init__(self, names: frozenset[str]) -> None:
        self.names = names


class Partial(dict[str, Any]):
    """A record or batch that lacks some features, and says so as soon as that could show."""

    def __init__(self, values: dict[str, Any], unread: frozenset[str]) -> None:
        super().__init__(values)
        self._unread = unread

    def __missing__(self, name: str) -> NoReturn:
        raise NeedsFeatures(self._unread & {name} or self._unread)

    def _need_all(self, *_: Any) -> NoReturn:
        raise NeedsFeatures(self._unread)

    @staticmethod
    def _by_name(method: Callable[..., Any]) -> Any:
        def checked(self: Partial, name: str, *rest: Any) -> Any:
            self[name]
            return method(self, name, *rest)

        return checked

    __iter__ = __reversed__ = __len__ = __eq__ = __ne__ = _need_all
    keys = values = items = copy = popitem = __or__ = __ror__ = _need_all
    get, pop, setdefault = map(_by_name, (dict.get, dict.pop, dict.setdefault))
    __contains__, __delitem__ = map(_by_name, (dict.__contains__, dict.__delitem__))
