"""The batches of one evaluation, whose sizes may differ among processes."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain, pairwise
from typing import Any

import torch
from accelerate.data_loader import DataLoaderStateMixin
from accelerate.utils import recursively_apply

from .._torch.loader import StreamLoader


class EvaluationBatches(DataLoaderStateMixin):  # type: ignore[misc]
    def __init__(self, loader: StreamLoader, accelerator: Any) -> None:
        self._loader, self._accelerator = loader, accelerator
        self.gradient_state = accelerator.gradient_state
        # The real rows in each process's current batch, and in all batches so far.
        self._rows: list[int] = []
        self.total_rows = 0
        self.is_loss_next = False

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[Any]:
        self._loader.set_epoch(0)
        self.total_rows = 0
        self.begin()
        try:
            for (inputs, rows), following in pairwise(chain(self._loader, [None])):  # type: ignore[misc]
                # batch_eval_metrics asks Accelerate whether a batch is the last.
                self.end_of_dataloader = following is None
                self._rows = self._gathered_number(rows)
                self.total_rows += sum(self._rows)
                yield inputs
        finally:
            self.end()

    def gather(self, values: Any) -> Any:
        """The results of all processes' real rows, in the stream's order."""
        rows = self._rows[self._accelerator.process_index]
        if self.is_loss_next:  # The Trainer repeats it for a batch size that may not be this one's.
            values, self.is_loss_next = values[:1].repeat(rows), False
        return recursively_apply(lambda each: self._joined(each, bool(rows)), values)

    def _joined(self, tensor: torch.Tensor, is_real: bool) -> torch.Tensor:
        own = torch.atleast_1d(tensor)[: None if is_real else 0]  # type: ignore[no-untyped-call]
        sizes = self._gathered_number(len(own))
        filled = torch.cat([own, own.new_zeros(max(sizes) - len(own), *own.shape[1:])])
        parts = self._accelerator.gather(filled).tensor_split(len(sizes))
        return torch.cat([part[:size] for part, size in zip(parts, sizes, strict=True)])

    def _gathered_number(self, number: int) -> list[int]:
        accelerator = self._accelerator
        return list(accelerator.gather(torch.tensor([number], device=accelerator.device)).tolist())
