"""Runs a job of several ranks, one rank after the other, and digests each training step."""

import hashlib
import json
from itertools import islice

import tfrecord_stream as tfs

from .streams import STREAMS

BY_LENGTH = "by length"
DIGITS = 6


class Job:
    """`steps` limits the last of `epochs`. An epoch of None is wherever the loader stands.

    `size` is the batch size, None for single rows, or BY_LENGTH. `load` is what a rank gets of the
    ranks' states: the "list", its "own" or the "first". The options go to the stream.
    """

    def __init__(
        self, ranks, steps=None, *, size=4, workers=0, epochs=(None,), load="list", **options
    ):
        self.ranks, self.steps, self.size, self.workers = ranks, steps, size, workers
        self.epochs, self.load, self.options = epochs, load, options

    def __str__(self):
        usual = vars(Job(0))
        given = {k: v for k, v in vars(self).items() if v != usual[k] and k != "options"}
        return " ".join(f"{key}={value}" for key, value in (given | self.options).items())

    def stream(self, name, folder, rank):
        # Threads change no order. One rank shows that, and the others are quicker without.
        place = {"rank": rank, "world_size": self.ranks, "threads": 0 if rank else 2}
        stream = STREAMS[name](folder, **place, **self.options)
        if self.size == BY_LENGTH:
            return stream.batch_by_length("tokens", max_tokens=40, max_rows=9)
        return stream.batch(self.size) if self.size else stream

    def loaders(self, name, folder, states=None):
        for rank in range(self.ranks):
            loader = tfs.StreamLoader(self.stream(name, folder, rank), num_workers=self.workers)
            if states:
                loader.load_state_dict(
                    states if self.load == "list" else states[rank if self.load == "own" else 0]
                )
            yield loader

    def stateful_loaders(self, name, folder, states=None):
        from torchdata.stateful_dataloader import StatefulDataLoader

        for rank in range(self.ranks):
            stream = self.stream(name, folder, rank)
            loader = StatefulDataLoader(stream, batch_size=None, num_workers=self.workers)
            if states:
                loader.load_state_dict(states[rank])
            yield loader

    def batches(self, loader):
        """The rows of each of one rank's batches."""
        found = []
        for turn, epoch in enumerate(self.epochs, 1):
            if epoch is not None:
                (loader if hasattr(loader, "set_epoch") else loader.dataset).set_epoch(epoch)
            items = islice(loader, self.steps if turn == len(self.epochs) else None)
            found += map(rows_in, items)
        return found

    def run(self, loaders, saves=False):
        """Each training step's batches, and each rank's state after them."""
        taken, states = [], []
        for loader in loaders:
            taken.append(self.batches(loader))
            if saves:
                states.append(json.loads(json.dumps(loader.state_dict())))
        assert len(set(map(len, taken))) == 1, "The ranks took unequal steps"
        return list(zip(*taken, strict=True)), states


def listed(value):
    if hasattr(value, "tolist"):
        return value.tolist()
    return value if isinstance(value, bytes | int) else list(map(listed, value))


def rows_in(item):
    """As text. Any row may be copied to pad a batch, so all padding is the same here."""
    columns = {name: listed(item[name]) for name in sorted(item)}
    if isinstance(columns.get("id"), int):
        return [repr(tuple(columns.values()))]
    rows = list(map(repr, zip(*columns.values(), strict=True)))
    valid = columns.get(tfs.VALID, [True] * len(rows))
    return [row if is_valid else "padding" for row, is_valid in zip(rows, valid, strict=True)]


def digest(value):
    return hashlib.sha256(repr(value).encode()).hexdigest()[:DIGITS]


def by_rank(steps):
    """For each step, a digest of every rank's rows, in their order."""
    return list(map(digest, steps))


def over_all_ranks(steps):
    """For each step, a digest of its rows and its batches' sizes, whichever rank has them."""
    return [
        digest((sorted(map(len, step)), sorted(row for batch in step for row in batch)))
        for step in steps
    ]


def fresh(name, folder, job):
    return by_rank(job.run(job.loaders(name, folder))[0])


def resumed(name, folder, states, jobs):
    """Each job goes on from the states of the one before."""
    steps = []
    for job in jobs:
        own, states = job.run(job.loaders(name, folder, states), saves=job is not jobs[-1])
        steps += own
    return over_all_ranks(steps)


def continued(iterables, steps):
    """For one loader or iterator of each rank, which knows where it stands."""
    return over_all_ranks(Job(len(iterables), steps).run(iterables)[0])
