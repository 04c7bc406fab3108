"""Skips for tests that need what a system does not have."""

import sys

import pytest

IS_WINDOWS = sys.platform == "win32"


def not_on_windows(reason):
    return pytest.mark.skipif(IS_WINDOWS, reason=reason)


only_on_windows = pytest.mark.skipif(not IS_WINDOWS, reason="It is about Windows")
needs_fork = not_on_windows("Windows cannot fork")
needs_limits = not_on_windows("Windows has no resource limits, and counts no descriptors")
