"""Pretrains a tiny language model on a filtered, packed mix of two corpora.

Halfway, it saves its place and goes on with other weights. It also runs under torchrun, with any
number of processes. Its documents are made up: "web" counts upwards, and "code" downwards.
"""

import json
import os
import tempfile
from itertools import islice

import numpy as np
import torch
import torch.distributed as dist
import torch.distributed.nn  # Imported later, it would keep the process group alive until exit.
from torch import nn
from torch.nn import functional as F

import tfrecord_stream as tfs

VOCABULARY, END, LENGTH, STEPS = 64, 0, 64, 60
# Each corpus has the step from one token to the next, and the median length of its documents.
CORPORA = {"web": (1, 12), "code": (-1, 90)}


def write_corpus(prefix: str, stride: int, median: int) -> None:
    rng = np.random.default_rng(0)
    with tfs.ShardWriter(prefix, max_records=250) as writer:
        for length in rng.lognormal(np.log(median), 0.8, 1000).astype(int):
            counted = rng.integers(VOCABULARY) + stride * np.arange(length)
            writer.write({"tokens": counted % (VOCABULARY - 1) + 1})


def is_long_enough(batch: dict) -> torch.Tensor:
    return batch["tokens"].lengths >= 8


def add_targets(batch: dict) -> dict:
    """Each token predicts the next, but not across documents or into padding."""
    targets = batch["tokens"].masked_fill(batch["position_ids"] == 0, -100)
    return {**batch, "targets": F.pad(targets[:, 1:], (0, 1), value=-100)}


def make_loader(folder: str, weights: dict[str, float]) -> tfs.StreamLoader:
    features = {"tokens": tfs.Feature("int", (None,))}
    corpora = {
        name: tfs.TFRecordStream(f"{folder}/{name}-*", features, shuffle=True, stop="never")
        .filter(is_long_enough, batched=True)
        .pack("tokens", LENGTH, separator=END)
        for name in weights
    }
    # The weights count packed rows, so they are shares of the tokens.
    rows = tfs.mix(corpora, weights, source_key="corpus")
    return tfs.StreamLoader(rows.batch(8).map(add_targets, batched=True))


class Model(nn.Module):
    def __init__(self, width: int = 32) -> None:
        super().__init__()
        self.tokens, self.positions = nn.Embedding(VOCABULARY, width), nn.Embedding(LENGTH, width)
        self.layer = nn.TransformerEncoderLayer(width, 1, 2 * width, dropout=0, batch_first=True)
        self.head = nn.Linear(width, VOCABULARY)

    def forward(self, batch: dict) -> torch.Tensor:
        segments = batch["segment_ids"]
        is_visible = (segments[:, :, None] == segments[:, None, :]).tril()
        embedded = self.tokens(batch["tokens"]) + self.positions(batch["position_ids"])
        return self.head(self.layer(embedded, src_mask=~is_visible))


def train(model: nn.Module, optimizer: torch.optim.Optimizer, loader: tfs.StreamLoader) -> str:
    rows, losses = torch.zeros(len(CORPORA)), []
    for batch in islice(loader, STEPS):
        loss = F.cross_entropy(model(batch).flatten(0, 1), batch["targets"].flatten())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        rows += batch["corpus"].bincount(minlength=len(CORPORA))
        losses.append(loss.item())
    return f"{rows[0] / rows.sum():.0%} web, loss {losses[0]:.2f} to {losses[-1]:.2f}"


def main() -> None:
    torch.manual_seed(0)
    model: nn.Module = Model()
    if dist.is_initialized():
        model = nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
    with tempfile.TemporaryDirectory() as folder:
        for name, (stride, median) in CORPORA.items():
            write_corpus(f"{folder}/{name}", stride, median)
        loader = make_loader(folder, {"web": 4, "code": 1})
        print("First half:", train(model, optimizer, loader))
        saved = json.dumps(loader.state_dict())

        loader = make_loader(folder, {"web": 1, "code": 1})
        loader.load_state_dict(json.loads(saved))
        print("Second half:", train(model, optimizer, loader))


if __name__ == "__main__":
    if "RANK" in os.environ:
        dist.init_process_group("gloo")
    main()
    if dist.is_initialized():
        dist.destroy_process_group()
