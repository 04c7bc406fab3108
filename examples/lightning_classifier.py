"""Trains a tiny classifier with Lightning, stops in the middle of an epoch, and resumes.

The data is made up: each record is a point, and its label says which coordinate is the largest.
"""

import tempfile

import lightning
import numpy as np
import torch
import torchmetrics
from lightning.pytorch.callbacks import ModelCheckpoint
from torch import nn

import tfrecord_stream as tfs

CLASSES, BATCH_SIZE, EPOCHS = 4, 32, 2


class Classifier(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.layer = nn.Linear(CLASSES, CLASSES)
        self.accuracy = torchmetrics.MeanMetric()
        self.trained_on: list[int] = []

    def training_step(self, batch: dict) -> torch.Tensor:
        self.trained_on += batch["id"].tolist()
        return nn.functional.cross_entropy(self.layer(batch["point"]), batch["label"])

    def validation_step(self, batch: dict) -> None:
        is_right = self.layer(batch["point"]).argmax(dim=1) == batch["label"]
        self.accuracy.update(is_right[batch[tfs.VALID]])  # Leaves out the padding.
        self.log("accuracy", self.accuracy, batch_size=BATCH_SIZE)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), lr=0.1)


def write_points(prefix: str, count: int, seed: int) -> None:
    points = np.random.default_rng(seed).normal(size=(count, CLASSES)).astype(np.float32)
    with tfs.ShardWriter(prefix, max_records=250) as writer:
        for n, point in enumerate(points):
            writer.write({"id": n, "point": point, "label": point.argmax()})


def make_loader(files: str, **options) -> tfs.StreamLoader:
    return tfs.StreamLoader(tfs.TFRecordStream(files, batch_size=BATCH_SIZE, **options))


def fit(folder: str, checkpoint: str | None = None, **limits) -> lightning.Trainer:
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    saver = ModelCheckpoint(folder, "latest", every_n_train_steps=10, enable_version_counter=False)
    trainer = lightning.Trainer(
        accelerator="cpu", max_epochs=EPOCHS, callbacks=[saver], **quiet, **limits
    )
    trainer.fit(
        Classifier(),
        make_loader(f"{folder}/train-*", shuffle=True),
        make_loader(f"{folder}/validation-*", last_batch="pad"),
        ckpt_path=checkpoint,
    )
    return trainer


def main() -> None:
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as folder:
        write_points(f"{folder}/train", 1000, seed=0)
        write_points(f"{folder}/validation", 100, seed=1)
        stopped = fit(folder, max_steps=10)
        resumed = fit(folder, f"{folder}/latest.ckpt")
    before, after = stopped.lightning_module.trained_on, resumed.lightning_module.trained_on
    uses = np.bincount(before + after)
    print(f"Trained on {len(before)} records before the stop, and {len(after)} after it.")
    print(f"Each was used between {uses.min()} and {uses.max()} times.")
    print(f"Accuracy: {resumed.callback_metrics['accuracy']:.0%}")


if __name__ == "__main__":
    main()
