"""Jobs for torchrun. Each rank writes what it saw as JSON, for the tests to judge."""

import json
import os
import signal
import sys
import warnings
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.nn  # Imported later, it would keep the process group alive until exit.
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader

import tfrecord_stream as tfs
from tests.data import ID, batches
from tests.start_methods import preload
from tests.steps.documents import FEATURES, all_rows


class Trainer:
    def __init__(self):
        torch.manual_seed(0)
        self.model = DistributedDataParallel(torch.nn.Linear(2, 1))
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=0.01, momentum=0.9)

    def step(self, batch):
        inputs = torch.stack(
            [batch["id"] / 100, batch.get("noise", batch["id"] * 0)], dim=1
        ).float()
        self.optimizer.zero_grad()
        (self.model(inputs)[:, 0] - batch["id"] % 3).square().mean().backward()
        self.optimizer.step()
        return batch

    def weights(self):
        return [each.detach().numpy().tobytes().hex() for each in self.model.parameters()]


def add_noise(record, rng):
    return {**record, "noise": rng.random()}


def is_no_fifth(batch):
    return batch["id"] % 5 > 0


def splitting(folder):
    early = tfs.TFRecordStream(folder / "uneven", ID, batch_size=4, shuffle=True)
    dist.init_process_group("gloo")
    # Only the process group may tell the workers their rank.
    del os.environ["RANK"], os.environ["WORLD_SIZE"]
    trainer, seen = Trainer(), {}

    def train(name, loader):
        seen[name] = batches(map(trainer.step, loader))

    train(
        "spawned",
        DataLoader(early, batch_size=None, num_workers=1, multiprocessing_context="spawn"),
    )
    for workers in range(4):
        for name, size in [("nine", 2), ("uneven", 4), ("one gzip", 4)]:
            stream = tfs.TFRecordStream(folder / name, ID, batch_size=size, shuffle=True)
            train(f"{name}, {workers} workers", tfs.StreamLoader(stream, num_workers=workers))
    damaged = tfs.TFRecordStream(folder / "damaged", ID, batch_size=2, on_error="skip")
    train("damaged", tfs.StreamLoader(damaged, num_workers=2))
    totals = torch.zeros(2)
    for batch in tfs.TFRecordStream(folder / "seven", ID, batch_size=2, last_batch="pad"):
        step = torch.stack([batch["id"][batch[tfs.VALID]].square().sum(), batch[tfs.VALID].sum()])
        dist.all_reduce(step)
        totals += step
    return {
        "seen": seen,
        "totals": totals.tolist(),
        "skipped": damaged.skipped,
        "weights": trainer.weights(),
    }


def pairs(folder):
    dist.init_process_group("gloo")
    options = {"rank": dist.get_rank() // 2, "world_size": 2}
    return batches(tfs.TFRecordStream(folder / "uneven", ID, batch_size=4, shuffle=True, **options))


def training(folder, workers, fate):
    """Two epochs. The fate is "whole", "killed" or "resumed"."""
    dist.init_process_group("gloo")
    files = {folder / "uneven": 3, folder / "more": 1}
    stream = tfs.TFRecordStream(files, ID, batch_size=4, shuffle=True, transform=add_noise)
    loader, trainer, seen = tfs.StreamLoader(stream, num_workers=int(workers)), Trainer(), []
    parts = {"model": trainer.model, "optimizer": trainer.optimizer, "loader": loader}
    if fate == "resumed":
        for name, state in torch.load(folder / "checkpoint.pt").items():
            parts[name].load_state_dict(state)
    for epoch in range(loader.state_dict()["epoch"], 2):
        for step, batch in enumerate(loader, 1):
            seen.append([epoch, trainer.step(batch)["id"].tolist()])
            if fate == "killed" and (epoch, step, dist.get_rank()) == (1, 3, 0):
                torch.save(
                    {name: part.state_dict() for name, part in parts.items()},
                    folder / "checkpoint.pt",
                )
            if fate == "killed" and (epoch, step, dist.get_rank()) == (1, 5, 1):
                os.kill(os.getpid(), signal.SIGKILL)
    return {"seen": seen, "weights": trainer.weights()}


def packing(folder, fate):
    """One epoch of a filtered, packed mix. A killed job leaves all ranks' states of step 4."""
    dist.init_process_group("gloo")
    streams = {
        name: tfs.TFRecordStream(folder / name, FEATURES, shuffle=True, shuffle_buffer=8)
        .filter(is_no_fifth, batched=True)
        .pack("tokens", 16)
        for name in ("web", "code")
    }
    loader = tfs.StreamLoader(tfs.mix(streams, {"web": 3, "code": 1}).batch(2), num_workers=1)
    trainer, seen = Trainer(), []
    if fate != "killed":
        states = json.loads((folder / "states.json").read_text())["states"]
        loader.load_state_dict(states if fate == "all states" else states[-1])
    for step, batch in enumerate(loader, 1):
        trainer.step({"id": batch["tokens"][:, 0] % 100})
        seen += all_rows([batch])
        if fate == "killed" and step == 4:
            dist.all_gather_object(each := [None] * 3, (loader.state_dict(), seen))
            if not dist.get_rank():
                saved = dict(zip(("states", "seen"), zip(*each, strict=True), strict=True))
                (folder / "states.json").write_text(json.dumps(saved))
        if fate == "killed" and (step, dist.get_rank()) == (6, 2):
            os.kill(os.getpid(), signal.SIGKILL)
    return seen


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    preload()
    job, folder, *arguments = sys.argv[1:]
    result = globals()[job](Path(folder), *arguments)
    Path(folder, f"rank-{dist.get_rank()}.json").write_text(json.dumps(result))
    dist.barrier()
    dist.destroy_process_group()
