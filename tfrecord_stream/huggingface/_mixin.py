"""`StreamTrainerMixin`. With one exception, it overrides only what the Trainer offers for that."""

from __future__ import annotations

import math
import sys
from typing import TYPE_CHECKING, Any

from transformers import Trainer
from transformers.trainer_utils import get_last_checkpoint

from .._core.extras import install_command
from .._core.ragged import Ragged, convert
from .._pipeline.resuming import Resume
from .._torch.dataset import Stream
from ._batches import loader_for, train_batch_size
from ._evaluation import EvaluationBatches
from ._training import StreamCallback, TrainingBatches

if TYPE_CHECKING:
    _Base: Any
else:
    _Base = object

if not hasattr(Trainer, "get_resumed_dataloader"):
    raise ImportError(
        "This release of transformers would pass over batches a second time when it resumes. "
        f"Upgrade it: {install_command('huggingface')}"
    )


class StreamTrainerMixin(_Base):  # type: ignore[misc]
    """Makes Hugging Face's `Trainer` read streams, and save their position in its checkpoints.

    Put it before the Trainer among the base classes, and pass streams as the datasets.

    ```python
    class StreamTrainer(StreamTrainerMixin, Trainer):
        pass
    ```

    If a stream gives batches, they reach the model as they are. If it gives single rows, they are
    batched with the Trainer's batch size and `data_collator`. Other datasets work as usual.

    Attributes:
        stream_resume: The `resume` of the `StreamLoader` that reads the training stream.
    """

    __module__ = "tfrecord_stream.huggingface"
    stream_resume: Resume = "exact"
    _stream_checkpoint: str | None = None
    _training_batches: TrainingBatches | None = None
    _evaluation_batches: EvaluationBatches | None = None

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        order = cls.__mro__
        if Trainer in order and order.index(Trainer) < order.index(StreamTrainerMixin):
            raise TypeError(
                "StreamTrainerMixin has no effect after the Trainer. Put it first: "
                f"class {cls.__name__}(StreamTrainerMixin, Trainer)."
            )

    def train(self, resume_from_checkpoint: Any = None, *arguments: Any, **options: Any) -> Any:
        found = resume_from_checkpoint
        self._stream_checkpoint = (
            get_last_checkpoint(self.args.output_dir) if found is True else found
        )
        self.callback_handler.callbacks.insert(0, StreamCallback())
        try:
            return super().train(resume_from_checkpoint, *arguments, **options)
        finally:
            self.remove_callback(StreamCallback)
            self._stream_checkpoint = self._training_batches = None

    def get_train_dataloader(self) -> Any:
        if not isinstance(stream := self.train_dataset, Stream):
            return super().get_train_dataloader()
        loader = loader_for(self, stream, train_batch_size(self), is_training=True)
        return TrainingBatches(loader, self._stream_checkpoint, not self.args.ignore_data_skip)

    def set_initial_training_values(self, args: Any, dataloader: Any) -> Any:
        if not isinstance(dataloader, TrainingBatches):
            return super().set_initial_training_values(args, dataloader)
        self._training_batches, accumulated = dataloader, args.gradient_accumulation_steps
        epochs, steps = sys.maxsize, args.max_steps
        if steps <= 0:
            epochs = math.ceil(args.num_train_epochs)
            steps = dataloader.total_steps(args.num_train_epochs, accumulated)
        size, beyond = self.get_total_train_batch_size(args), steps + 1
        epochs *= dataloader.steps_before < steps
        return epochs, beyond, steps * size, steps * size, size, beyond * accumulated, steps

    def get_resumed_dataloader(self, dataloader: Any, num_batches: int) -> Any:
        if isinstance(dataloader, TrainingBatches):
            return dataloader
        return super().get_resumed_dataloader(dataloader, num_batches)

    def get_batch_samples(self, *arguments: Any, **options: Any) -> Any:
        batches, items = super().get_batch_samples(*arguments, **options)
        if self._training_batches and not batches:
            self.control.should_epoch_stop = True
            self._training_batches.note_update()  # Its place has moved on to the next epoch.
        return batches, items

    def save_model(self, output_dir: str | None = None, _internal_call: bool = False) -> None:
        # A checkpoint starts with this call, so none is complete without the stream's state.
        if self._training_batches and output_dir and _internal_call and self.args.should_save:
            self._training_batches.save(output_dir)
        super().save_model(output_dir, _internal_call)

    def get_eval_dataloader(self, eval_dataset: Any = None) -> Any:
        given = self.eval_dataset if eval_dataset is None else eval_dataset
        if isinstance(
            stream := self.eval_dataset[given] if isinstance(given, str) else given, Stream
        ):
            return self._batches_to_evaluate(stream)
        return super().get_eval_dataloader(eval_dataset)

    def get_test_dataloader(self, test_dataset: Any) -> Any:
        if isinstance(test_dataset, Stream):
            return self._batches_to_evaluate(test_dataset)
        return super().get_test_dataloader(test_dataset)

    def evaluation_loop(self, dataloader: Any, *arguments: Any, **options: Any) -> Any:
        if not isinstance(dataloader, EvaluationBatches):
            return super().evaluation_loop(dataloader, *arguments, **options)
        self._evaluation_batches, self.gather_function = dataloader, dataloader.gather
        # Each loss is then of its own batch alone, and can be weighted by its rows.
        averages = self.args.average_tokens_across_devices
        self.args.average_tokens_across_devices = False
        try:
            output = super().evaluation_loop(dataloader, *arguments, **options)
        finally:
            self._evaluation_batches = None
            self.gather_function = self.accelerator.gather_for_metrics
            self.args.average_tokens_across_devices = averages
        return output._replace(num_samples=dataloader.total_rows)

    def prediction_step(self, *arguments: Any, **options: Any) -> Any:
        results = super().prediction_step(*arguments, **options)
        if self._evaluation_batches is not None:
            self._evaluation_batches.is_loss_next = results[0] is not None
        return results

    def _prepare_input(self, data: Any) -> Any:
        """The Trainer moves only tensors, dicts and lists, and has no public hook for more."""
        prepare = super()._prepare_input
        return convert(data, prepare) if isinstance(data, Ragged) else prepare(data)

    def _batches_to_evaluate(self, stream: Stream) -> EvaluationBatches:
        loader = loader_for(self, stream, self.args.eval_batch_size, is_training=False)
        return EvaluationBatches(loader, self.accelerator)
