import json
import logging
import sys
from pathlib import Path

import lightning
import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint

import tfrecord_stream as tfs
from tests.data import ID, shards
from tests.processes import torchrun

pytestmark = pytest.mark.filterwarnings("ignore")


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(()))
        self.trained, self.validated = [], []

    def training_step(self, batch):
        self.trained.append([self.current_epoch, batch["id"].tolist()])
        return (self.weight - batch["id"]).square().mean()

    def validation_step(self, batch):
        if not self.trainer.sanity_checking:
            self.validated += batch["id"][batch[tfs.VALID]].tolist()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


def fit(folder, workers, resume=None, saving=None, **options):
    logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
    train = tfs.TFRecordStream(folder / "train", ID, batch_size=4, shuffle=True, lanes=2)
    val = tfs.TFRecordStream(folder / "val", ID, batch_size=2, last_batch="pad")
    callbacks = (
        [ModelCheckpoint(folder / "saved", "{step}", save_top_k=-1, **saving)] if saving else []
    )
    model = Model()
    lightning.Trainer(
        accelerator="cpu",
        max_epochs=3,
        logger=False,
        callbacks=callbacks,
        enable_checkpointing=bool(callbacks),
        enable_progress_bar=False,
        enable_model_summary=False,
        **options,
    ).fit(
        model, tfs.StreamLoader(train, num_workers=workers), tfs.StreamLoader(val), ckpt_path=resume
    )
    return model


@pytest.fixture
def folder(tmp_path):
    shards(tmp_path / "train", [13, 0, 6])
    shards(tmp_path / "val", [7])
    return tmp_path


def epochs(trained):
    return [tuple(n for e, batch in trained if e == epoch for n in batch) for epoch in range(3)]


def test_each_epoch_is_reshuffled_and_validated(folder):
    model = fit(folder, 2)
    assert [sorted(epoch) for epoch in epochs(model.trained)] == [list(range(19))] * 3
    assert len(set(epochs(model.trained))) == 3
    assert model.validated == list(range(7)) * 3


@pytest.mark.parametrize(
    "saving",
    [
        {"every_n_train_steps": 1},
        {"save_on_train_epoch_end": True},
        {"save_on_train_epoch_end": False},
    ],
    ids=["every step", "after the epoch", "after validation"],
)
def test_training_resumes_from_any_checkpoint(folder, saving):
    whole = fit(folder, 2, saving=saving)
    steps = [step for step in range(1, 15) if (folder / f"saved/step={step}.ckpt").exists()]
    assert {5, 10} <= set(steps)
    for step in steps:
        resumed = fit(folder, 0, resume=folder / f"saved/step={step}.ckpt")
        assert resumed.trained == whole.trained[step:]
        assert resumed.weight.item() == whole.weight.item()


def test_two_ranks_resume_from_rank_zeros_state(folder):
    torchrun(2, __name__, folder)
    ranks = [json.loads((folder / f"rank-{rank}.json").read_text()) for rank in range(2)]
    for rank in ranks:
        assert rank["resumed"] == rank["whole"][4:]
    together = epochs(ranks[0]["whole"] + ranks[1]["whole"])
    assert [sorted(epoch) for epoch in together] == [list(range(19))] * 3
    assert sorted(ranks[0]["validated"] + ranks[1]["validated"]) == sorted(list(range(7)) * 3)


def test_an_endless_stream_that_the_saved_state_does_not_fit_warns(folder):
    def run(epochs, **options):
        stream = tfs.TFRecordStream(folder / "train", ID, batch_size=4, stop="never", seed=epochs)
        trainer = lightning.Trainer(
            default_root_dir=folder, logger=False, max_epochs=epochs, limit_train_batches=2
        )
        trainer.fit(Model(), tfs.StreamLoader(stream), **options)
        return trainer.checkpoint_callback.best_model_path

    saved = run(1)
    with pytest.warns(UserWarning, match="starts afresh in epoch 1.*no state"):
        run(2, ckpt_path=saved)


if __name__ == "__main__":
    data, ddp = Path(sys.argv[1]), {"devices": 2, "strategy": "ddp"}
    first = fit(data, 1, saving={"every_n_train_steps": 4}, **ddp)
    second = fit(data, 0, resume=data / "saved/step=4.ckpt", **ddp)
    seen = {"whole": first.trained, "resumed": second.trained, "validated": first.validated}
    (data / f"rank-{first.global_rank}.json").write_text(json.dumps(seen))
    torch.distributed.barrier()
