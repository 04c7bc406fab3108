"""Has a release write the states and digests of the cases that have none yet.

    python -m tests.release.orders.write [FOLDER]

FOLDER is a built checkout of commit f440a1d. Without it, this checkout writes the orders of fresh
streams with steps. Entries that exist are left as they are.
"""

import base64
import contextlib
import gzip
import importlib
import json
import os
import pickle
import sys
import tempfile
from pathlib import Path

from . import stored


def import_release(folder):
    sys.path.insert(0, str(folder))
    found = Path(importlib.import_module("tfrecord_stream").__file__).resolve().parents[1]
    assert found == folder != Path(__file__).resolve().parents[3], f"{found} is not the release"


def add(file, cases, make, folder=stored.FOLDER):
    path = folder / file
    known = stored.read(file, folder) if path.exists() else {}
    if missing := [name for name in cases if name not in known]:
        known |= {name: make(name) for name in missing}
        lines = (f"{json.dumps(name)}: {json.dumps(value)}" for name, value in known.items())
        data = ("{\n" + ",\n".join(lines) + "\n}\n").encode()
        path.write_bytes(gzip.compress(data, mtime=0) if file.endswith(".gz") else data)
    return known


def write_all(folder, is_release):
    from . import cases, data, jobs

    def fresh(table):
        return lambda case: " ".join(jobs.fresh(table[case][0], folder, table[case][1]))

    def states_of(name):
        states, (stream, history, _) = None, cases.SAVED[name]
        for job in history:
            steps, states = job.run(job.loaders(stream, folder, states), saves=True)
            assert not job.steps or len(steps) >= job.steps, f"{name} ended before it was saved"
        return states

    def resumed(case):
        name, future = cases.RESUMES[case]
        return " ".join(jobs.resumed(cases.SAVED[name].stream, folder, states[name], future))

    def stateful(stream):
        job, steps = cases.STATEFUL[stream]
        saved = job.run(job.stateful_loaders(stream, folder), saves=True)[1]
        following = jobs.continued(list(job.stateful_loaders(stream, folder, saved)), steps)
        return {"states": saved, "following": " ".join(following)}

    def pickled(stream):
        job, steps = cases.PICKLED[stream]
        iterators, loaders = [], list(job.loaders(stream, stored.HERE))
        for rank, state in enumerate(job.run(loaders, saves=True)[1]):
            loaders[rank].load_state_dict(state)  # Or else its next loop would be the next epoch.
            own = job.stream(stream, stored.HERE, rank)
            own.set_epoch(job.epochs[0] or 0)
            iterators.append(iter(own))
        jobs.continued(iterators, job.steps)
        saved = {
            kind: base64.b64encode(pickle.dumps(each, protocol=4)).decode()
            for kind, each in {"iterators": iterators, "loaders": loaders}.items()
        }
        following = jobs.continued(iterators, steps)
        assert following == jobs.continued(loaders, steps)
        return {**saved, "following": " ".join(following)}

    content = data.lay_out(folder)
    assert add("data.json", ["sha256"], lambda _: content)["sha256"] == content
    if not is_release:
        table = cases.FRESH_WITH_STEPS
        add("fresh-with-steps.json", table, fresh(table), stored.WITH_STEPS)
        return
    add("fresh-plain.json", cases.FRESH_PLAIN, fresh(cases.FRESH_PLAIN))
    states = add("states.json.gz", cases.SAVED, states_of)
    add("resumes.json", cases.RESUMES, resumed)
    add("torchdata.json.gz", cases.STATEFUL, stateful)
    add("pickles.json.gz", cases.PICKLED, pickled)


if __name__ == "__main__":
    for release in sys.argv[1:]:
        import_release(Path(release).resolve())
    with tempfile.TemporaryDirectory() as temporary, contextlib.chdir(temporary):
        os.environ["TFRECORD_STREAM_CACHE"] = f"{temporary}/cache"
        write_all(temporary, len(sys.argv) > 1)
