"""The errors of gcsfs, which no test server gives, as its source spells them."""

import pytest

from tfrecord_stream._storage.io.filesystem import FileSystem


class HttpError(Exception):
    def __init__(self, code):
        self.code = code


@pytest.mark.parametrize(
    ("error", "kind"),
    [
        (OSError("Forbidden: b/bucket/o\nno permission"), "denied"),
        (HttpError(401), "denied"),
        (FileNotFoundError("b/bucket/o"), "missing"),
        (ValueError("Bucket is requester pays."), "refused"),
        (HttpError(416), "refused"),
        (HttpError(429), "transient"),
        (HttpError(503), "transient"),
        (TimeoutError(), "transient"),
    ],
)
def test_only_passing_failures_of_gcsfs_are_retried(error, kind):
    assert FileSystem().source("gs://bucket").classify(error)[0] == kind
