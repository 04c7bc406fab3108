"""Takes a click log from a DataFrame to shards, looks at it with DuckDB, and trains on it.

It makes its own log, in which each user likes one genre and clicks are rare. It needs pandas and
duckdb, and the `arrow` extra.
"""

import math
import tempfile

import duckdb
import numpy as np
import pandas as pd
import torch
from torch import nn
from torch.nn import functional as F

import tfrecord_stream as tfs
from tfrecord_stream import arrow

GENRES = ["comedy", "drama", "horror", "western"]
USERS, BUCKETS, BATCH = 200, 4096, 256
NEGATIVES_KEPT = 0.2
FEATURES = {
    "user": tfs.Feature("byte", hash_buckets=BUCKETS),
    "genre": tfs.Feature("byte", vocabulary=GENRES),
    "price": tfs.Feature("float", default=1.0),
    "clicked": tfs.Feature("int", dtype="float32"),
}


def make_log(rows: int, seed: int) -> pd.DataFrame:
    rng = np.random.default_rng(seed)
    user, genre = rng.integers(USERS, size=rows), rng.integers(len(GENRES), size=rows)
    price = pd.Series(rng.uniform(0, 2, rows), dtype="Float32").mask(rng.random(rows) < 0.1)
    chance = np.where(user % len(GENRES) == genre, 0.3, 0.01) * (1.5 - price.fillna(1) / 2)
    return pd.DataFrame(
        {
            "user": [f"user-{n}" for n in user],
            "genre": pd.Categorical.from_codes(genre, GENRES),
            "price": price,
            "clicked": rng.random(rows) < chance.to_numpy(),
        }
    )


def sample_negatives(batch: dict, rng: np.random.Generator) -> torch.Tensor:
    """Keeps every click, and other rows by chance. `rng` gives new draws in each epoch."""
    draws = torch.from_numpy(rng.random(len(batch["clicked"])))
    return (batch["clicked"] == 1) | (draws < NEGATIVES_KEPT)


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.taste = nn.Embedding.from_pretrained(torch.zeros(BUCKETS, len(GENRES)), freeze=False)
        self.price = nn.Linear(1, 1)

    def forward(self, batch: dict) -> torch.Tensor:
        taste = self.taste(batch["user"]).gather(1, batch["genre"][:, None])
        return (taste + self.price(batch["price"][:, None]))[:, 0]


def main() -> None:
    torch.manual_seed(0)
    model = Model()
    optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
    with tempfile.TemporaryDirectory() as folder:
        for seed, (name, rows) in enumerate({"train": 200_000, "test": 40_000}.items()):
            with tfs.ShardWriter(f"{folder}/{name}", max_records=25_000) as writer:
                writer.write_batch(make_log(rows, seed))

        log = duckdb.from_arrow(arrow.read(f"{folder}/train-*"))
        [(rows, rate, priced)] = log.select("count(*), avg(clicked::INT), count(price)").fetchall()
        print(f"The log has {rows} rows: {rate:.1%} are clicks, and {rows - priced} lack a price.")

        train = tfs.TFRecordStream(f"{folder}/train-*", FEATURES, shuffle=True, last_batch="drop")
        # Batching after the filter keeps every batch full.
        loader = tfs.StreamLoader(train.filter(sample_negatives, batched=True).batch(BATCH))
        sizes, clicks = [], 0
        for _ in range(3):
            for batch in loader:
                loss = F.binary_cross_entropy_with_logits(model(batch), batch["clicked"])
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                sizes.append(len(batch["clicked"]))
                clicks += batch["clicked"].sum()
        print(f"Batches had {min(sizes)} to {max(sizes)} rows, {clicks / sum(sizes):.1%} clicks.")

        (test,) = tfs.TFRecordStream(f"{folder}/test-*", FEATURES, batch_size=40_000)
    # Dropping negatives raised the odds of a click by a known factor, which this takes out again.
    chance = (model(test) + math.log(NEGATIVES_KEPT)).sigmoid().detach()
    clicked = test["clicked"] == 1
    print(
        f"On the test, it expects {chance.mean():.1%} clicks and there are "
        f"{test['clicked'].mean():.1%}. It gave them a chance of {chance[clicked].mean():.1%}."
    )


if __name__ == "__main__":
    main()
