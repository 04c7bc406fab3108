"""What one rank's state knows of the others, when they are ahead, behind or gone."""

import json
import random
from itertools import islice

import pytest
import torch.distributed as dist
from msgspec.structs import replace

import tfrecord_stream as tfs
from tests.data import ID, batches, shards
from tests.processes import LOOPBACK, python
from tests.ranks.group import Counted, launch, main
from tfrecord_stream._order.state import Mark
from tfrecord_stream._pipeline import state_formats

pytestmark = pytest.mark.timeout(300)
WINDOW, SAVED, LEADS = 10, 600, [0, 1, -1, 30, -30, 200]


def make(folder, keep, **options):
    own = {"shuffle": True, "shuffle_buffer": WINDOW, "stop": "never", "threads": 0}
    records = tfs.TFRecordStream(folder / "ids", ID, **own, **options)
    return tfs.StreamLoader(records.filter(keep, batched=True).batch(8))


def job(folder):
    """Rank 0's states. A batch takes about one window."""
    rank, states = dist.get_rank(), []
    for lead in LEADS:
        loader = make(folder, Counted())
        for steps in (SAVED // 2, SAVED // 2 + lead * rank):
            list(islice(loader, steps))
        dist.barrier()
        states.append(loader.state_dict())
    return states


def test_the_work_of_a_resume_follows_how_far_apart_the_ranks_were(tmp_path):
    shards(tmp_path / "ids", [1000])
    second = {"rank": 1, "world_size": 2}
    expected = batches(islice(make(tmp_path, Counted(), **second), SAVED, SAVED + 1))
    for lead, state in zip(LEADS, launch(2, __name__, tmp_path)[0], strict=True):
        (loader := make(tmp_path, keep := Counted(), **second)).load_state_dict(state)
        assert batches(islice(loader, 1)) == expected
        assert keep.calls <= (5 + 2 * abs(lead)) * WINDOW, lead


def test_a_rank_goes_on_when_the_one_with_the_store_has_finished(tmp_path):
    shards(tmp_path / "ids", [1000])
    source = """
        import multiprocessing, os, sys
        from itertools import islice
        from pathlib import Path
        import torch.distributed as dist
        import torch.testing._internal.distributed.fake_pg
        from tests.ranks.test_marks import make

        server = dist.TCPStore("127.0.0.1", 0, is_master=True)
        store = dist.TCPStore("127.0.0.1", server.port)
        dist.init_process_group("fake", store=store, rank=1, world_size=2)
        loader = make(Path(sys.argv[1]), lambda batch: batch["id"] >= 0)
        list(islice(loader, 5))
        del server
        list(islice(loader, 5))
        print(loader.state_dict()["position"])
    """
    assert python(source, tmp_path, GLOO_SOCKET_IFNAME=LOOPBACK).stdout.split() == ["160"]


def test_a_state_of_4096_ranks_with_4_workers_and_20_streams_is_under_5_mb(tmp_path):
    """With marks as they are after some 100,000 steps."""
    shards(tmp_path, [20_000])
    rng, lanes, names = random.Random(0), 4 * 4096, [f"corpus {n}" for n in range(20)]

    def loader():
        own = {"shuffle": True, "stop": "never"}
        streams = {name: tfs.TFRecordStream(tmp_path, ID, **own).filter(bool) for name in names}
        options = {"rank": 0, "world_size": 4096, "lanes": lanes}
        return tfs.StreamLoader(tfs.mix(streams, dict.fromkeys(names, 1), **options).batch(8))

    def mark():
        rows = rng.randrange(3000)
        first, digest = 200_000 - rng.randrange(rows + 1), rng.getrandbits(32)
        return Mark(rng.randrange(90, 110), first, rows, None, rng.random() < 0.5, digest)

    marks = {f"corpus%20{n}/{lane}": mark() for n in range(20) for lane in range(lanes)}
    state = replace(state_formats.opened(loader().state_dict()), marks=marks)
    (resumed := loader()).load_state_dict(state_formats.stored(state, False))
    saved = resumed.state_dict()
    assert len(json.dumps(saved)) < 5_000_000
    kept = state_formats.opened(saved).marks
    assert all(kept[name][:5] == each[:5] for name, each in marks.items())


if __name__ == "__main__":
    main(job)
