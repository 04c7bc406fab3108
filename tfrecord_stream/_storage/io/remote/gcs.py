"""gs://, through gcsfs."""

from __future__ import annotations

from .base import RemoteSource


class GcsSource(RemoteSource):
    protocols = ("gs", "gcs")
    extra = "gcs"

    def status(self, error: BaseException) -> int:
        # gcsfs turns a 403 into a bare OSError, and no other status.
        is_forbidden = type(error) is OSError and error.errno is None
        return 403 if is_forbidden else super().status(error)
