"""Streams in Hugging Face's `Trainer`."""

from ._mixin import StreamTrainerMixin

__all__ = ["StreamTrainerMixin"]
