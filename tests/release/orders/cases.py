"""The jobs whose rows are stored. A job is known by its arguments, so these never change."""

from typing import NamedTuple

from .jobs import BY_LENGTH, Job
from .streams import IN_ORDER


def named(jobs):
    return {f"{stream}: {job}": (stream, job) for stream, own in jobs.items() for job in own}


FRESH_PLAIN = named(
    {
        "shuffled": [
            Job(1, size=32),
            Job(64),
            Job(7, size=9, epochs=(3,)),
            Job(2, size=16, workers=2),
            Job(4, size=16, lanes=64, epochs=(1,)),
            Job(3, 60, lanes=8),
            Job(5, size=16, last_batch="drop", seed=2**40 + 1),
            Job(5, size=16, last_batch="pad"),
        ],
        "long windows": [Job(3, size=16, epochs=(0, 1))],
        "global": [Job(6, size=16, epochs=(2,))],
        "in order": [Job(6, size=16)],
        "endless": [Job(5, 100, size=8), Job(2, 60, size=32, lanes=32, epochs=(4,))],
        "endless, tiny": [Job(3, 100, size=8)],
        "endless, in order": [Job(3, 60, size=16)],
        "weighted": [Job(1, size=64), Job(24, epochs=(1,))],
        "weighted, global": [Job(5, size=16)],
        "weighted, in order": [Job(5, size=16)],
        "weighted, first": [Job(6), Job(6, size=None, epochs=(9,))],
        "weighted, first, global": [Job(3, size=8)],
        "weighted, first, in order": [Job(3, size=8)],
        "weighted, endless": [Job(16, 80)],
        "weighted, endless, global": [Job(4, 100, size=32)],
        "weighted, endless, in order": [Job(4, 60, size=16)],
        "epochs of 20": [Job(4, epochs=(0, 1, 2)), Job(4, epochs=(100_000, 100_001))],
        "subset": [Job(6, size=8)],
        "subset, weighted gzip": [Job(3, size=16)],
        "gzip": [Job(2, size=16), Job(20, epochs=(2,))],
        "gzip, in order": [Job(5, size=8)],
        "gzip, endless": [Job(4, 80, size=16)],
        "uncounted": [Job(1, size=32), Job(1, size=16, lanes=6), Job(1, size=16, lanes=48)],
        "uncounted, weighted": [Job(1, size=32, lanes=4, epochs=(1,))],
        "uncounted, in order": [Job(1, size=16, lanes=3)],
        "uncounted, endless": [Job(6, 100, size=8)],
        "default window": [Job(1, size=1024)],
        "default window by bytes": [Job(2, size=16)],
        "draws": [Job(3, size=8, epochs=(2,))],
        "draws of batches": [Job(5, size=None, epochs=(2,))],
    }
)

FRESH_WITH_STEPS = named(
    {
        "filter": [
            Job(1, size=16),
            Job(3, epochs=(2,), last_batch="pad"),
            Job(1, size=8, workers=2),
            Job(2, size=8, lanes=16, last_batch="drop"),
            Job(3, size=8, lanes=16),
        ],
        "filter, wide": [Job(1, size=32, lanes=64)],
        "filter, endless": [Job(32, 24)],
        "filter, empty windows": [Job(3, 20, size=2)],
        "filter, global": [Job(3, size=8)],
        "filter, in order": [Job(1, size=16)],
        "filter, first": [Job(2, size=8)],
        "filter, subset": [Job(2, size=8)],
        "filter, gzip": [Job(2, size=16)],
        "filter, uncounted": [Job(1, size=16, lanes=5)],
        "filter, default window": [Job(2, size=16)],
        "flat_map": [Job(2, size=16, epochs=(1,))],
        "pack": [Job(3)],
        "pack, whole": [Job(3)],
        "pack, endless": [Job(8, 40)],
        "pack, epochs of 20": [Job(2, epochs=(3, 4))],
        "pack, uncounted": [Job(4, 60)],
        "several steps": [Job(2)],
        "unroll": [Job(3, size=16)],
        "frames": [Job(2, size=8)],
        "frames, in parts": [Job(16, 30, size=8)],
        "documents": [Job(7, size=BY_LENGTH), Job(3, size=BY_LENGTH, last_batch="pad")],
        "documents, endless": [Job(4, 60, size=BY_LENGTH)],
        "draws in windows": [Job(2, epochs=(1,))],
        "mix": [Job(3, size=8)],
        "mix, first": [Job(2, size=8, lanes=4)],
        "mix, then pack": [Job(2)],
        "mix, endless": [Job(8, 50), Job(4, 30, lanes=6)],
        "mix, endless, then pack": [Job(3, 40)],
        "mix of packs": [Job(4, 50)],
        "mix, nested": [Job(4, 50)],
        "mix, epochs of 20": [Job(2, epochs=(2, 3))],
        "mix, default windows": [Job(2)],
    }
)


class Saved(NamedTuple):
    stream: str
    # The jobs of the release, each of which went on from the one before.
    history: list[Job]
    # Ways to go on from the last one's states. A list is a job that is saved and resumed in turn.
    futures: list[Job | list[Job]]


# A stream that a mix gains starts a fresh order, so streams are added only in a history.
HEAVY_CODE = {"web": 1, "code": 6, "tiny": 1}
WITHOUT_CODE = {"web": 2, "gzip": 3, "tiny": 0.5}
ALL_FOUR = {"web": 1, "code": 1, "gzip": 1, "tiny": 1}
LESS_WEB = {"web": 1, "code": 4, "gzip": 1}
NO_GZIP = {"web": 2, "code": 1, "gzip": 0}
MORE_CODE = {"code": 5, "gzip": 1, "tiny": 1}

SAVED = {
    "64 lanes": Saved(
        "shuffled",
        [Job(64, 11)],
        [
            Job(64, load="own"),
            Job(16, load="first"),
            Job(63, 3, load="first"),
            Job(7, size=9, last_batch="pad"),
            Job(5, size=16, last_batch="drop"),
            Job(2, size=8, workers=2),
            [Job(6, 9), Job(3, 7, size=5), Job(4, size=16)],
        ],
    ),
    "after two resumes": Saved(
        "shuffled",
        [Job(6, 30, workers=2, epochs=(4,)), Job(5, 41, size=7), Job(3, 53, size=5)],
        [Job(12), Job(9, size=None), Job(4, size=16, epochs=(4, 5))],
    ),
    "the end of an epoch": Saved("long windows", [Job(8, epochs=(1,))], [Job(3, size=32)]),
    "long windows": Saved("long windows", [Job(4, 150)], [Job(9), Job(1, size=32)]),
    "global": Saved("global", [Job(16, 40, epochs=(3,))], [Job(5, size=9)]),
    "in order": Saved("in order", [Job(16, 40)], [Job(5, size=9)]),
    "endless": Saved("endless", [Job(24, 3000)], [Job(24, 15), Job(9, 30, size=6), Job(36, 6)]),
    "endless, in order": Saved("endless, in order", [Job(6, 900)], [Job(4, 50, size=9)]),
    "weighted": Saved("weighted", [Job(32, 25, epochs=(2,))], [Job(8), Job(7, size=9)]),
    "weighted, global": Saved("weighted, global", [Job(12, 70)], [Job(5, size=8)]),
    "weighted, in order": Saved("weighted, in order", [Job(12, 70)], [Job(5, size=8)]),
    "weighted, first": Saved("weighted, first", [Job(6, 20)], [Job(4, size=3)]),
    "weighted, endless": Saved("weighted, endless", [Job(48, 1000)], [Job(12, 30), Job(5, 40)]),
    "weighted, endless, global": Saved(
        "weighted, endless, global", [Job(8, 2000)], [Job(3, 40, size=16)]
    ),
    "epochs of 20": Saved(
        "epochs of 20",
        [Job(8, 13, epochs=(50, 51, 52))],
        [Job(8, epochs=(52, 53)), Job(3, size=9, epochs=(None, 53, 54))],
    ),
    "subset": Saved("subset", [Job(10, 40)], [Job(3, size=8)]),
    "subset, weighted gzip": Saved("subset, weighted gzip", [Job(6, 80)], [Job(4, size=6)]),
    "gzip": Saved("gzip", [Job(16, 25, epochs=(1,))], [Job(8), Job(3, size=7)]),
    "gzip, in order": Saved("gzip, in order", [Job(6, 60)], [Job(4, size=8)]),
    "gzip, endless": Saved("gzip, endless", [Job(12, 700)], [Job(5, 30, size=6)]),
    "uncounted": Saved(
        "uncounted", [Job(1, 110, size=16, lanes=12)], [Job(1, size=16), Job(1, size=16, workers=2)]
    ),
    "uncounted, lanes that ended": Saved(
        "uncounted, weighted", [Job(1, 470, size=8, lanes=48)], [Job(1, size=8)]
    ),
    "uncounted, then counted": Saved(
        "uncounted", [Job(1, 100, size=16, lanes=3)], [Job(1, size=16, count=True)]
    ),
    "uncounted, endless": Saved(
        "uncounted, endless", [Job(6, 200)], [Job(6, 30), Job(2, 30, size=9)]
    ),
    "default window": Saved("default window", [Job(1, 55, size=1024)], [Job(3, size=200)]),
    "draws": Saved("draws", [Job(8, 20, epochs=(3,))], [Job(8), Job(3, size=7)]),
    "draws of batches": Saved("draws of batches", [Job(8, 20, size=None)], [Job(5, size=None)]),
    "filter": Saved(
        "filter",
        [Job(6, 22, epochs=(2,))],
        [
            Job(6, load="own"),
            Job(6, load="first"),
            Job(4, last_batch="pad"),
            Job(3, size=7, last_batch="drop"),
            Job(2, workers=2),
            Job(7, size=None),
            [Job(4, 5), Job(5, 4, size=3, load="first"), Job(2, size=8)],
        ],
    ),
    "filter, 64 lanes": Saved("filter, wide", [Job(64, 9)], [Job(8), Job(3, size=16)]),
    "filter, after two resumes": Saved(
        "filter, wide",
        [Job(4, 50, workers=2), Job(3, 61, size=7), Job(5, 33, size=3)],
        [Job(4, size=8)],
    ),
    "filter, one lane without a dry run": Saved("filter", [Job(1, 130)], [Job(3, size=5)]),
    "filter, the end of an epoch": Saved("filter", [Job(4)], [Job(2, size=16)]),
    "filter, endless": Saved(
        "filter, endless", [Job(64, 300)], [Job(64, 4, load="own"), Job(6, 20), Job(4, 12, size=24)]
    ),
    "filter, empty windows": Saved("filter, empty windows", [Job(4, 60, size=2)], [Job(2, 15)]),
    "filter, global": Saved("filter, global", [Job(5, 25)], [Job(3)]),
    "filter, in order": Saved("filter, in order", [Job(6, 20)], [Job(4)]),
    "filter, first": Saved("filter, first", [Job(4, 20)], [Job(3)]),
    "filter, subset": Saved("filter, subset", [Job(4, 30)], [Job(3)]),
    "filter, gzip": Saved("filter, gzip", [Job(8, 40)], [Job(3, size=6)]),
    "filter, uncounted": Saved(
        "filter, uncounted", [Job(1, 80, size=16, lanes=6)], [Job(1, size=16), Job(1, size=7)]
    ),
    "flat_map": Saved("flat_map", [Job(5, 50)], [Job(2, size=9)]),
    "flat_map, endless": Saved(
        "flat_map, endless", [Job(12, 400)], [Job(8, 15), Job(18, 8), Job(2, 20, size=None)]
    ),
    "pack": Saved("pack", [Job(6, 10, epochs=(1,))], [Job(6, load="first"), Job(4, size=3)]),
    "pack, whole": Saved("pack, whole", [Job(4, 14)], [Job(3, last_batch="pad")]),
    "pack, endless": Saved(
        "pack, endless",
        [Job(32, 200), Job(24, 31, size=6)],
        [Job(16, 10), Job(5, 16), [Job(8, 9), Job(3, 10, size=8)]],
    ),
    "pack, in order": Saved("pack, in order", [Job(4, 300)], [Job(3, 40)]),
    "pack, epochs of 20": Saved(
        "pack, epochs of 20",
        [Job(4, 7, epochs=(5, 6))],
        [Job(4, epochs=(6, 7), load="own"), Job(3, size=2, epochs=(None, 7))],
    ),
    "pack, uncounted": Saved(
        "pack, uncounted", [Job(6, 80)], [Job(4, 20), Job(2, 12, load="first")]
    ),
    "several steps": Saved("several steps", [Job(4, 8)], [Job(3, size=2)]),
    "unroll": Saved("unroll", [Job(6, 80)], [Job(4, size=9)]),
    "unroll, in order": Saved("unroll", [Job(6, 80, **IN_ORDER)], [Job(4, size=16, **IN_ORDER)]),
    "unroll, endless": Saved("unroll, endless", [Job(16, 900)], [Job(6, 20, size=16)]),
    "frames": Saved("frames", [Job(4, 30)], [Job(3)]),
    "frames, in parts": Saved("frames, in parts", [Job(16, 120)], [Job(4, 30, size=16)]),
    "by length": Saved(
        "documents",
        [Job(8, 20, size=BY_LENGTH)],
        [
            Job(8, size=BY_LENGTH, load="own"),
            Job(5, size=BY_LENGTH),
            Job(3, size=BY_LENGTH, last_batch="pad", load="first"),
        ],
    ),
    "by length, in order": Saved(
        "documents", [Job(4, 50, size=BY_LENGTH, **IN_ORDER)], [Job(3, size=BY_LENGTH, **IN_ORDER)]
    ),
    "by length, before the split batches": Saved(
        "documents", [Job(13, 20, size=BY_LENGTH)], [Job(4, size=BY_LENGTH)]
    ),
    "by length, among the split batches": Saved(
        "documents", [Job(13, 25, size=BY_LENGTH)], [Job(3, size=BY_LENGTH)]
    ),
    "by length, endless": Saved(
        "documents, endless", [Job(12, 300, size=BY_LENGTH)], [Job(5, 30, size=BY_LENGTH)]
    ),
    "draws in windows": Saved("draws in windows", [Job(4, 18, epochs=(2,))], [Job(3, size=5)]),
    "mix": Saved(
        "mix",
        [Job(8, 30)],
        [
            Job(8, load="own"),
            Job(3, size=8, load="first"),
            Job(2, size=8, weights=MORE_CODE),
            Job(2, size=8, weights={"code": 1, "tiny": 1}),
        ],
    ),
    "mix, in its second phase": Saved(
        "mix", [Job(6, 20), Job(4, 33, weights=MORE_CODE)], [Job(3, size=8, weights=MORE_CODE)]
    ),
    "mix, in order": Saved("mix, in order", [Job(4, 90)], [Job(3, size=16)]),
    "mix, first": Saved("mix, first", [Job(6, 25)], [Job(4)]),
    "mix, then pack": Saved("mix, then pack", [Job(4, 15)], [Job(3), Job(2, weights=MORE_CODE)]),
    "mix, endless": Saved(
        "mix, endless",
        [Job(32, 250)],
        [
            Job(32, 6, load="own"),
            Job(3, 20),
            [Job(4, 20, weights=HEAVY_CODE), Job(2, 20, size=8, weights={"web": 1, "tiny": 1})],
        ],
    ),
    "mix, after gaining and losing streams": Saved(
        "mix, endless",
        [Job(8, 90), Job(6, 47, weights=HEAVY_CODE), Job(4, 55, size=7, weights=WITHOUT_CODE)],
        [Job(4, 25, weights=WITHOUT_CODE), Job(3, 25, weights=ALL_FOUR)],
    ),
    "mix, then pack, in several phases": Saved(
        "mix, endless, then pack",
        [Job(6, 40), Job(3, 5, weights=LESS_WEB), Job(2, 2, size=3, weights=NO_GZIP)],
        [
            Job(6, 15, weights=NO_GZIP),
            Job(2, 20, weights=NO_GZIP, load="first"),
            Job(3, 20, weights=LESS_WEB),
        ],
    ),
    "mix, then pack, with lanes in different phases": Saved(
        "mix, endless, then pack",
        [Job(6, 40), Job(1, 9, weights=LESS_WEB), Job(1, 2, size=1, weights=NO_GZIP)],
        [Job(3, 20, weights=NO_GZIP)],
    ),
    "mix of packs": Saved(
        "mix of packs", [Job(16, 150)], [Job(6, 16), Job(2, 30, size=8, workers=2)]
    ),
    "mix, nested": Saved(
        "mix, nested",
        [Job(6, 60), Job(4, 21, inner={"code": 1, "tiny": 1, "web": 2})],
        [
            Job(4, 20, inner={"code": 1, "tiny": 1, "web": 2}),
            Job(3, 20, weights={"inner": 1, "web": 3}, inner={"code": 4, "tiny": 0, "web": 1}),
        ],
    ),
    "mix, epochs of 20": Saved(
        "mix, epochs of 20", [Job(6, epochs=(3, 4))], [Job(4, epochs=(5, 6))]
    ),
}
RESUMES = {
    f"{name}: {', then '.join(map(str, jobs))}": (name, jobs)
    for name, saved in SAVED.items()
    for jobs in (each if isinstance(each, list) else [each] for each in saved.futures)
}

# These go on with unchanged ranks: the stream, the job that was saved, and the steps that follow.
STATEFUL = {
    "shuffled": (Job(8, 70, epochs=(2,)), None),
    "weighted, endless": (Job(2, 1001, workers=2), 40),
    "uncounted": (Job(1, 101, size=16, lanes=6), None),
    "filter": (Job(2, 61, workers=2, epochs=(1,)), None),
    "pack, endless": (Job(6, 300), 25),
    "documents": (Job(5, 30, size=BY_LENGTH), None),
    "mix, nested": (Job(3, 150), 25),
}
PICKLED = {
    "weighted": (Job(4, 100, size=8, lanes=16, epochs=(2,)), None),
    "uncounted, endless": (Job(3, 200), 30),
    "draws in windows": (Job(3, 25, lanes=6, epochs=(1,)), None),
    "documents": (Job(5, 30, size=BY_LENGTH), None),
    "mix, endless, then pack": (Job(4, 100), 20),
}
