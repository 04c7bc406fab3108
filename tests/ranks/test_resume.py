"""A job of 3 ranks is killed, and goes on from one rank's state with each way of saving that."""

import contextlib
import os
import signal
from functools import partial
from itertools import chain, islice

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp

import tfrecord_stream as tfs
from tests.data import ID, shards
from tests.ranks.group import Counted, launch, main, report

pytestmark = pytest.mark.timeout(600)
WINDOW, SIZE, SAVED, LATER = 20, 12, 100, 6


class Stop(Exception):
    pass


def make(folder, keep, **options):
    def rows(name):
        own = {"shuffle": True, "shuffle_buffer": WINDOW, "stop": "never"}
        return tfs.TFRecordStream(folder / name, ID, **own).filter(keep, batched=True)

    streams = {name: rows(name) for name in ("web", "code")}
    return tfs.mix(streams, {"web": 2, "code": 1}, threads=0, **options).batch(SIZE)


def by_hand(save, load, workers, stream, path, resume, note):
    loader = tfs.StreamLoader(stream, num_workers=workers, resume=resume or "exact")
    if resume:
        load(loader, path)
    for step, batch in enumerate(loader, 1):
        dist.all_reduce(torch.ones(1))
        note(batch)
        if step == SAVED:
            save(loader, path)


def save_on_rank_0(loader, path):
    if not dist.get_rank():
        torch.save(loader.state_dict(), path)


def accelerator_of(loader):
    from accelerate import Accelerator

    (accelerator := Accelerator(cpu=True)).register_for_checkpointing(loader)
    return accelerator


def with_lightning(stream, path, resume, note):
    import lightning

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.zeros(()))

        def training_step(self, batch):
            note(batch)
            return self.weight * 0

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.1)

    saver = lightning.pytorch.callbacks.ModelCheckpoint(path, "last", every_n_train_steps=SAVED)
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    where = {"accelerator": "cpu", "devices": dist.get_world_size(), "strategy": "ddp"}
    trainer = lightning.Trainer(max_steps=10 * SAVED, callbacks=[saver], **where, **quiet)
    loader = tfs.StreamLoader(stream, resume=resume or "exact")
    trainer.fit(Model(), loader, ckpt_path=resume and path / "last.ckpt")


def with_trainer(stream, path, resume, note):
    os.environ["HF_HUB_OFFLINE"] = "1"
    import transformers

    from tfrecord_stream.huggingface import StreamTrainerMixin

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.zeros(1))

        def forward(self, id):
            note({"id": id})
            return {"loss": self.weight.sum() * 0}

    class Trainer(StreamTrainerMixin, transformers.Trainer):
        stream_resume = resume or "exact"

        def _load_rng_state(self, checkpoint):
            """It fails for ranks that the saved job lacked."""

    options = {"max_steps": 10 * SAVED, "save_steps": SAVED, "use_cpu": True, "report_to": []}
    arguments = transformers.TrainingArguments(
        path, ddp_backend="gloo", disable_tqdm=True, **options
    )
    Trainer(Model(), arguments, train_dataset=stream).train(bool(resume) or None)


WAYS = {
    "torch.save": partial(
        by_hand, save_on_rank_0, lambda loader, path: loader.load_state_dict(torch.load(path)), 2
    ),
    "DCP": partial(
        by_hand,
        lambda loader, path: dcp.save({"loader": loader}, checkpoint_id=path),
        lambda loader, path: dcp.load({"loader": loader}, checkpoint_id=path),
        0,
    ),
    "Lightning": with_lightning,
    "Trainer": with_trainer,
    "Accelerate": partial(
        by_hand,
        lambda loader, path: accelerator_of(loader).save_state(path),
        lambda loader, path: accelerator_of(loader).load_state(path),
        0,
    ),
}


def job(folder, *resumes):
    found = {}
    for resume in resumes or [None]:
        for name, way in WAYS.items():
            keep, seen = Counted(), []

            def note(batch, seen=seen, resume=resume):
                seen.append(batch["id"].tolist())
                if len(seen) == (LATER if resume else SAVED + 3):
                    raise Stop

            with contextlib.suppress(Stop):
                way(make(folder, keep), folder / name, resume, note)
            found[f"{name}, {resume}"] = seen, keep.calls
            dist.barrier()
    if not resumes:
        report(folder, found)
        os.kill(os.getpid(), signal.SIGKILL)
    return found


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("resume")
    shards(folder / "web", [3000, 3000])
    shards(folder / "code", [3000], "gzip", first=10_000)
    return folder


@pytest.fixture(scope="module")
def killed(folder):
    return launch(3, __name__, folder, check=False, timeout=280)


@pytest.fixture(scope="module", params=[2, 4])
def resumed(request, folder, killed):
    return launch(request.param, __name__, folder, "exact", "unseen", timeout=280)


def steps_of(ranks, key):
    return [sorted(chain(*step)) for step in zip(*(rank[key][0] for rank in ranks), strict=True)]


@pytest.mark.parametrize("way", WAYS)
def test_each_step_has_the_rows_that_follow_in_the_saved_order(folder, killed, resumed, way):
    lanes = 6 if way == "torch.save" else 3
    whole = make(folder, Counted(), rank=0, world_size=1, lanes=lanes)
    rows = [n for batch in islice(whole, 3 * SAVED + 4 * LATER) for n in batch["id"].tolist()]
    size, saved = len(resumed) * SIZE, 3 * SAVED * SIZE
    assert sorted(chain(*steps_of(killed, f"{way}, None")[:SAVED])) == sorted(rows[:saved])
    expected = [sorted(rows[saved + n * size :][:size]) for n in range(LATER)]
    assert steps_of(resumed, f"{way}, exact") == expected


@pytest.mark.parametrize("way", WAYS)
def test_unseen_rows_are_new(killed, resumed, way):
    before = [*chain(*steps_of(killed, f"{way}, None")[:SAVED])]
    after = [*chain(*steps_of(resumed, f"{way}, unseen"))]
    assert len(after) == LATER * len(resumed) * SIZE
    assert len({*before, *after}) == len(before) + len(after)


@pytest.mark.parametrize("resume", ["exact", "unseen"])
@pytest.mark.parametrize("way", WAYS)
def test_no_rank_runs_its_past_again(killed, resumed, way, resume):
    replay = SAVED * SIZE * 5 // 4
    assert all(rank[f"{way}, None"][1] >= replay for rank in killed)
    calls = [rank[f"{way}, {resume}"][1] for rank in resumed]
    assert max(calls) < replay / 2, calls


if __name__ == "__main__":
    main(job)
