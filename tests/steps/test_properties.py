"""Random pipelines on random data keep every promise, on any ranks and workers."""

import functools
import itertools
import os
import random

import pytest

import tfrecord_stream as tfs
from tests.steps.documents import FEATURES, Job, rows_in, write_documents
from tfrecord_stream._core.tuning import tuned

LONGEST = 12


def keep_by_id(modulus, row):
    return row["id"] % modulus != 0


def keep_by_token(row):
    return len(row["tokens"]) > 0 and row["tokens"].max() % 5 != 0


def keep_long(batch):
    return batch["tokens"].lengths >= 4


def keep_none(row):
    return False


def pieces(row):
    for start in range(0, len(row["tokens"]), 3):
        yield {"id": row["id"], "tokens": row["tokens"][start : start + 3]}


def copied(batch):
    return dict(batch)


class Drawn:
    """A pipeline, and what it must give as worked out with plain lists."""

    def __init__(self, seed, folder, is_endless=False):
        self.rng = rng = random.Random(seed)
        self.folder, self.first = folder, 0
        self.is_endless = rng.random() < 0.25 or is_endless
        self.shuffle = rng.choice([False, True, True])
        self.lanes = rng.choice([None, None, 1, 2, 5])
        self.last_batch = rng.choice(["smaller", "smaller", "pad"])
        self.threads = rng.choice([0, 2])
        # Small ones cut a window into several chunks and groups.
        self.window_bytes = rng.choice([128 << 20, 20_000, 3000, 500])
        # The tokens of each source, and whether steps after a mix may mingle its cycles.
        self.sources, self.mingles = [], False
        packs = rng.choice(["nowhere", "nowhere", "before", "after"])
        self.make_rows, rows = self.draw_stream(
            depth := rng.choice([0, 0, 1, 1, 2]), packs == "before"
        )
        self.is_packed = packs != "nowhere"
        self.last_steps = [self.draw_pack()] if packs == "after" else []
        self.by_length = not self.is_packed and rng.random() < 0.4
        if not self.by_length and not self.is_packed:
            self.last_steps.append(lambda stream: stream.filter(len))
        self.mingles |= bool(depth) and (self.by_length or packs == "after")
        self.rows = rows
        self.tokens = sorted(token for _, row in rows for token in row)

    def draw_pack(self):
        split = self.rng.random() < 0.6
        return lambda stream: stream.pack("tokens", 16, split=split)

    def draw_stream(self, depth, packs):
        rng = self.rng
        if depth:
            drawn = {
                name: self.draw_stream(rng.randrange(depth), packs)
                for name in "abc"[: rng.randint(1, 3)]
            }
            weights = {name: rng.choice([1, 2, 7]) for name in drawn}
            rows = [row for _, own in drawn.values() for row in own]

            def make(**options):
                return tfs.mix(
                    {name: own() for name, (own, _) in drawn.items()}, weights, **options
                )

            steps = []
        else:
            make, rows = self.draw_source()
            steps = [self.draw_pack()] if packs else []
        for _ in range(0 if depth and packs else rng.choice([0, 1, 1, 2])):
            step, after = self.draw_step(rows)
            if not self.is_endless or any(row for _, row in after):
                steps.insert(len(steps) - bool(packs), step)
                self.mingles |= bool(depth) and len(after) > len({n for n, _ in after})
                rows = after
        steps += [lambda stream: stream.map(dict, parallel=True)] * rng.randint(0, 1)
        return lambda **options: functools.reduce(lambda s, f: f(s), steps, make(**options)), rows

    def draw_source(self):
        rng = self.rng
        counts = [rng.choice([0, 1, 7, 30]) for _ in range(rng.randint(1, 4))]
        files = [[rng.randint(0, LONGEST) for _ in range(count)] for count in counts]
        files += [[5, 6, 9]] * self.is_endless
        compression = rng.choice(["none", "none", "gzip"])
        paths, documents = write_documents(
            self.folder, files, compression, self.first, f"f{self.first}"
        )
        self.first += len(documents) + 1
        options = {
            "shuffle": self.shuffle,
            "shuffle_buffer": rng.choice([None, None, 1, 4, 9, 100]) if self.shuffle else None,
            "stop": "never" if self.is_endless else "all",
            "seed": rng.randrange(100),
            "window_bytes": self.window_bytes,
        }
        self.sources.append({token for row in documents.values() for token in row})
        options["uncounted"] = compression == "gzip" and rng.random() < 0.6
        return functools.partial(_source, paths, **options), list(documents.items())

    def draw_step(self, rows):
        kind = self.rng.choice(
            ["id", "id", "token", "long", "pieces", "pieces", "map", "map", "none"]
        )
        if kind == "id":
            keep = functools.partial(keep_by_id, modulus := self.rng.choice([2, 3]))
            return lambda s: s.filter(keep), [(n, row) for n, row in rows if n % modulus]
        if kind == "token":
            return lambda s: s.filter(keep_by_token), [(n, r) for n, r in rows if r and max(r) % 5]
        if kind == "long":
            kept = [(n, row) for n, row in rows if len(row) >= 4]
            return lambda s: s.filter(keep_long, batched=True), kept
        if kind == "pieces":
            cut = [(n, row[at : at + 3]) for n, row in rows for at in range(0, len(row), 3)]
            return lambda s: s.flat_map(pieces), cut
        if kind == "none" and self.rng.random() < 0.5:
            return lambda s: s.filter(keep_none), []
        return lambda s: s.map(copied, batched=True), rows

    def maker(self, size):
        def make(**ranks):
            options = {"lanes": self.lanes, "last_batch": self.last_batch, "threads": self.threads}
            stream = self.make_rows(**ranks, **options)
            stream = functools.reduce(lambda stream, step: step(stream), self.last_steps, stream)
            if self.by_length:
                return stream.batch_by_length("tokens", max_tokens=3 * LONGEST, max_rows=5)
            return stream.batch(size)

        return make


def _source(paths, window_bytes, uncounted=False, **options):
    small = {"unshuffled_window_bytes": 700, "task_records": 12, "window_bytes": window_bytes}
    with tuned(cheap_scan_bytes=-1 if uncounted else 1 << 30, **small):
        return tfs.TFRecordStream(paths, FEATURES, **options)


def run_checked(job, steps, drawn, size):
    """Each step's rows for each rank. The ranks must take equal steps, with full batches."""
    taken = [list(map(rows_in, step)) for step in zip(*job.run(steps), strict=True)]
    for step in taken if not drawn.by_length else ():
        is_full = [len(batch) for batch in step] == [size] * len(step)
        assert is_full or (not drawn.is_endless and any(step is last for last in taken[-2:]))
    return taken


def flat(steps):
    return [row for step in steps for batch in step for row in batch]


def without_repeats(steps, total, drawn):
    """Ranks may repeat rows only in a last step where there is at most one left for each."""
    rows = flat(steps)
    if len(rows) > total:
        assert drawn.last_batch == "smaller"
        assert 0 < total - len(flat(steps[:-1])) < len(steps[-1])
    return rows[:total]


def require_order(steps, order, drawn):
    """Each step has the rows that come next in the order."""
    rows = flat(steps) if drawn.is_endless else without_repeats(steps, len(order), drawn)
    assert len(rows) <= len(order) if drawn.is_endless else len(rows) == len(order)
    edges = itertools.accumulate((len(flat([step])) for step in steps), initial=0)
    for start, end in itertools.pairwise(edges):
        assert sorted(rows[start:end]) == sorted(order[start:end])


SEEDS = range(int(os.environ.get("TFRECORD_STREAM_SEEDS", "100")))


@pytest.mark.parametrize("seed", SEEDS[::2])
def test_a_lane_of_a_random_endless_pipeline_gives_all_of_a_source_before_any_again(seed, tmp_path):
    for attempt in itertools.count():
        (folder := tmp_path / str(attempt)).mkdir()
        drawn = Drawn(f"{seed}.{attempt}", folder, is_endless=True)
        if not drawn.mingles:
            break
    drawn.lanes = 1
    rows = flat(run_checked(Job(drawn.maker(1), 1), 300, drawn, 1))
    for source in drawn.sources:
        times = dict.fromkeys(source & set(drawn.tokens), 0)
        for row in rows if times else ():
            for token in filter(times.__contains__, row):
                times[token] += 1
            # The row that pack has begun when a cycle ends is shuffled with those of the next.
            late = [token for token, count in times.items() if count < max(times.values()) - 1]
            assert len(late) <= 2 * 16 * drawn.is_packed


@pytest.mark.filterwarnings("ignore:This epoch repeats")
@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_pipeline_keeps_its_promises(seed, tmp_path):
    drawn = Drawn(seed, tmp_path)
    rng = drawn.rng

    def topology():
        workers = rng.choice([1, 2, 3]) if seed % 10 == 0 else 0
        return rng.randint(1, 2 if workers else 4), workers, rng.choice([1, 2, 3, 5])

    ranks, workers, size = topology()
    job = Job(drawn.maker(size), ranks, workers)
    # One rank gets the rows in their order. Several divide each step's rows as it suits them.
    alone = Job(drawn.maker(size), 1, state=job.states()[0])
    order = flat(run_checked(alone, 200 if drawn.is_endless else None, drawn, size))
    if drawn.is_endless:
        steps = run_checked(job, -(-90 // (ranks * (1 if drawn.by_length else size))), drawn, size)
        whole = flat(steps)
        assert {token for row in whole for token in row} <= set(drawn.tokens)
    else:
        length, steps = len(job.loaders[0]), run_checked(job, None, drawn, size)
        assert len(steps) == length
        total = len(set(flat(steps))) if drawn.is_packed else len(drawn.rows)
        whole = without_repeats(steps, total, drawn)
        assert sorted(token for row in whole for token in row) == drawn.tokens
        assert drawn.is_packed or sorted(whole) == sorted(tuple(row) for _, row in drawn.rows)
    require_order(steps, order, drawn)
    if len(steps) < 2:
        return

    for uses_list in (False, True):
        job, seen = Job(drawn.maker(size), ranks, workers), []
        now, stop = size, rng.randrange(1, min(len(steps), 5 if drawn.is_endless else 99))
        for turn in range(3):
            seen += run_checked(job, stop, drawn, now)
            states = job.states()
            if turn == 2 or states[0]["epoch"]:
                break
            new_ranks, new_workers, now = topology()
            state = states if uses_list else rng.choice(states)
            job = Job(drawn.maker(now), new_ranks, new_workers, state)
            stop = rng.randint(1, 3) if turn == 0 or drawn.is_endless else None
        require_order(seen, order, drawn)
