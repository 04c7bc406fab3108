"""Warnings that point at the user's own line."""

from __future__ import annotations

import inspect
import os
import traceback
import warnings

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Attributes it to the first caller outside this package and torch's DataLoader."""
    level = 1
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        is_loader = frame.f_globals.get("__name__", "").startswith("torch.utils.data.")
        if not is_loader and not frame.f_code.co_filename.startswith(_PACKAGE):
            break
        level += 1
    warnings.warn(message, category, stacklevel=level)
