"""What the jobs of this folder share. Each test module is also its own torchrun program."""

import json
import multiprocessing
import sys
import warnings
from pathlib import Path

import torch.distributed as dist

from tests.processes import torchrun
from tests.start_methods import preload


class Counted:
    """A filter that drops every fifth id, and counts its calls here and in the workers."""

    def __init__(self):
        self._calls = multiprocessing.get_context("spawn").Value("q", 0)

    def __call__(self, batch):
        with self._calls.get_lock():
            self._calls.value += len(batch["id"])
        return batch["id"] % 5 > 0

    @property
    def calls(self):
        return self._calls.value


def launch(ranks, module, folder, *arguments, **options):
    """What each rank's job returned, or wrote before it was killed."""
    for old in folder.glob("rank-*.json"):
        old.unlink()
    cache = str(folder / "cache")
    torchrun(ranks, module, folder, *arguments, TFRECORD_STREAM_CACHE=cache, **options)
    return [json.loads((folder / f"rank-{rank}.json").read_text()) for rank in range(ranks)]


def report(folder, result):
    (folder / f"rank-{dist.get_rank()}.json").write_text(json.dumps(result))
    dist.barrier()


def main(job):
    warnings.simplefilter("ignore")
    preload()
    dist.init_process_group("gloo")
    report(folder := Path(sys.argv[1]), job(folder, *sys.argv[2:]))
    dist.destroy_process_group()
