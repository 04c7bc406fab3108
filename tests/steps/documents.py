"""Documents whose tokens are all different, and a job of several ranks in one process."""

import itertools
import json
from pathlib import Path

import numpy as np

import tfrecord_stream as tfs
from tests.data import write

FEATURES = {"id": "int", "tokens": tfs.Feature("int", (None,))}
# A token is its document's id times this, plus its place in the document, plus 1.
SPAN = 1000


def tokens_of(number, length):
    return [number * SPAN + place + 1 for place in range(length)]


def write_documents(folder, files, compression="none", first=0, name="part"):
    """`files` lists the lengths of each file's documents. Gives the paths, and the tokens by id."""
    paths, documents, numbers = [], {}, itertools.count(first)
    for index, lengths in enumerate(files):
        own = {next(numbers): length for length in lengths}
        documents.update({n: tokens_of(n, length) for n, length in own.items()})
        records = ({"id": n, "tokens": documents[n] or int} for n in own)
        paths.append(write(Path(folder) / f"{name}-{index:05}", records, compression))
    return paths, documents


def random_documents(folder, counts, longest=20, seed=0, **options):
    rng = np.random.default_rng(seed)
    files = [rng.integers(1, longest + 1, count).tolist() for count in counts]
    return write_documents(folder, files, **options)


def rows_in(item):
    """Each row's tokens without padding, for a row or a batch."""
    tokens = item["tokens"]
    if isinstance(tokens, np.ndarray):
        tokens = [tokens]
    valid = item[tfs.VALID].tolist() if tfs.VALID in item else [True] * len(tokens)
    return [
        tuple(n for n in row.tolist() if n) for row, ok in zip(tokens, valid, strict=True) if ok
    ]


def all_rows(items):
    return [row for item in items for row in rows_in(item)]


def all_tokens(items):
    return sorted(token for row in all_rows(items) for token in row)


def through_json(state):
    return json.loads(json.dumps(state))


class Job:
    """A loader for each rank. `make(rank=, world_size=)` gives the stream."""

    def __init__(self, make, ranks, workers=0, state=None, **options):
        self.loaders = [
            tfs.StreamLoader(make(rank=rank, world_size=ranks), num_workers=workers, **options)
            for rank in range(ranks)
        ]
        for loader in self.loaders if state else ():
            loader.load_state_dict(through_json(state))

    def run(self, steps=None):
        """For each rank, its items."""
        return [list(itertools.islice(loader, steps)) for loader in self.loaders]

    def rows(self, steps=None):
        """The rows of all ranks, step by step. The ranks must take equal steps."""
        return all_rows(item for step in zip(*self.run(steps), strict=True) for item in step)

    def states(self):
        return [through_json(loader.state_dict()) for loader in self.loaders]
