"""A `cached_property` that takes no lock.

Before Python 3.12, that of functools locks for all instances while it computes. A worker that is
forked meanwhile by another thread would wait for that lock for ever.
"""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    cached_property = functools.cached_property  # noqa: TID251
else:

    class cached_property(functools.cached_property):  # noqa: TID251
        def __get__(self, instance: Any, owner: type | None = None) -> Any:
            """Threads may compute it at once, but all get the first result."""
            if instance is None:
                return self
            return vars(instance).setdefault(self.attrname, self.func(instance))
