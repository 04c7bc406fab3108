"""The batches of one call of `Trainer.train`, and their place in its checkpoints.

A Trainer takes every epoch to be as long as the first, and works out its place from its step. So
it is told of epochs that are longer than the whole run, and each ends when the stream's pass does.
"""

from __future__ import annotations

import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from transformers import TrainerCallback, TrainerState

from .._core.errors import ConfigError, Remedy, reworded
from .._torch.loader import StreamLoader

STATE_NAME = "stream_state.json"
_WORDING = {
    Remedy.RESUME_UNSEEN: 'set trainer.stream_resume = "unseen", to go on with the unseen rows'
}


class TrainingBatches:
    """It has no length, and no `set_epoch`: the loader knows its epoch."""

    def __init__(self, loader: StreamLoader, checkpoint: str | None, skips_data: bool) -> None:
        self.loader, self.dataset = loader, loader.dataset
        # With the part of it that has been delivered, if its length is known.
        self.epoch = 0.0
        self.steps_before, self._is_restored = 0, bool(checkpoint) and skips_data
        if checkpoint:
            saved = TrainerState.load_from_json(str(Path(checkpoint, "trainer_state.json")))
            self.steps_before = saved.global_step
            if skips_data:
                state = _read_state(Path(checkpoint, STATE_NAME))
                try:
                    loader.load_state_dict(state)
                except ConfigError as error:
                    raise reworded(error, _WORDING) from None
        self.note_update()

    def note_update(self) -> None:
        """The weights now hold every batch so far. The Trainer fetches a step's batches ahead."""
        self._trained = self.loader._state = self.loader._state.used()

    def __iter__(self) -> Iterator[Any]:
        self.loader._state = self.loader._state.before_pass()
        epoch, done, left = self._place()
        for step, batch in enumerate(self.loader, done + 1):
            self.epoch = epoch + (step / (done + left) if left else 0)
            yield batch

    def total_steps(self, epochs: float, accumulated: int) -> int:
        """The optimizer's steps at the end of so many epochs."""
        first, done, left = self._place()
        if left is None:
            raise ConfigError(
                "The stream has no length, so the Trainer cannot count in epochs",
                remedy=("Pass max_steps", "give the stream steps_per_epoch or count=True"),
            )
        steps = self.steps_before * self._is_restored
        probe = StreamLoader(self.dataset, num_workers=self.loader.num_workers)  # type: ignore[arg-type]
        for epoch in range(first, math.ceil(epochs)):
            if epoch > first:
                probe.set_epoch(epoch)
                done, left = 0, len(probe)
            past, rest = math.ceil(done / accumulated), math.ceil(left / accumulated)
            steps += max(0, math.ceil(min(1, epochs - epoch) * (past + rest)) - past)
        return steps

    def save(self, folder: str) -> None:
        Path(folder).mkdir(parents=True, exist_ok=True)
        Path(folder, STATE_NAME).write_text(json.dumps(self.loader._saved(self._trained)))

    def _place(self) -> tuple[int, int, int | None]:
        """The epoch, and the steps that it has taken and has left."""
        state = self.loader.state_dict()
        try:
            len(self.loader)
        except TypeError:
            return state["epoch"], state["step"], None
        return state["epoch"], state["step"], self.loader._steps_left()


class StreamCallback(TrainerCallback):  # type: ignore[misc]
    """Keeps the stream and the Trainer in step. It must come before any callback that saves."""

    def on_optimizer_step(self, args: Any, state: Any, control: Any, **parts: Any) -> None:
        if isinstance(batches := parts["train_dataloader"], TrainingBatches):
            batches.note_update()

    def on_step_end(self, args: Any, state: Any, control: Any, **parts: Any) -> None:
        if isinstance(batches := parts["train_dataloader"], TrainingBatches):
            state.epoch = batches.epoch


def _read_state(path: Path) -> Any:
    remedy = "To start the data afresh, pass ignore_data_skip=True"
    try:
        return json.loads(path.read_text())
    except FileNotFoundError:
        problem = f"{path} does not exist, so the stream cannot go on where it was"
    except ValueError as error:
        problem = f"{path} is damaged ({error})"
    raise ConfigError(problem, remedy=remedy, path=str(path))
