"""gs://, through gcsfs."""

from __future__ import annotations

from .base import RemoteSource


class GcsSource(RemoteSource):
    protocols = ("gs", "gcs")
    extra = "gcs"

    def status(self, error: BaseException) -> int:
        # gcsfs turns a 403 into a bare OSError, which says so only in its text.
        is_forbidden = isinstance(error, OSError) and str(error).startswith("Forbidden")
        return 403 if is_forbidden else super().status(error)
