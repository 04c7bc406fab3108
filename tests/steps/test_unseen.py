"""resume="unseen": another order, in which nothing is lost."""

import contextlib
import copy
import pickle
import random
import warnings
from collections import Counter
from functools import partial
from itertools import islice

import pytest

import tfrecord_stream as tfs
from tests.steps.documents import FEATURES, SPAN, Job, all_rows, random_documents

pytestmark = pytest.mark.filterwarnings("ignore:This epoch repeats")
Unseen = partial(Job, resume="unseen")


def is_kept(row):
    return row["id"] % 5 > 0


def halves(row):
    middle = len(row["tokens"]) // 2
    return [
        {"tokens": part} for part in (row["tokens"][:middle], row["tokens"][middle:]) if len(part)
    ]


class Corpus:
    """Three sets of documents, of which "c" is compressed."""

    def __init__(self, folder, counts=(150, 90, 60)):
        self.paths, self.documents = {}, {}
        for number, name in enumerate("abc"):
            compression = "gzip" if name == "c" else "none"
            self.paths[name], self.documents[name] = random_documents(
                folder / name, counts, seed=number, first=100_000 * number, compression=compression
            )

    def stream(self, name, **options):
        options = {"shuffle": True, "shuffle_buffer": 16, **options}
        return tfs.TFRecordStream(
            self.paths.get(name, name) if isinstance(name, str) else name, FEATURES, **options
        )

    def tokens(self, names, keeps=lambda row: True):
        documents = (each for name in names for each in self.documents[name].items())
        return sorted(n for number, tokens in documents if keeps({"id": number}) for n in tokens)


@pytest.fixture
def corpus(tmp_path):
    return Corpus(tmp_path)


def mixed(corpus, own, inner=lambda stream: stream, **options):
    streams = {name: inner(corpus.stream(name, **own)) for name in "ac"}
    return tfs.mix(streams, {"a": 1, "c": 1}, **options)


def weighted(corpus, own, **options):
    files = {f"{corpus.paths[name][0][:-5]}*": 1 for name in "ab"}
    return corpus.stream(files, **own, **options)


# Each takes the options of its files and those of the whole. Also its sets, and what it keeps.
PIPELINES = {
    "plain": (lambda c, own, **o: c.stream("a", **own, **o), "a", None),
    "filter": (lambda c, own, **o: c.stream("a", **own, **o).filter(is_kept), "a", is_kept),
    "gzip": (lambda c, own, **o: c.stream("c", **own, **o).filter(is_kept), "c", is_kept),
    "sources": (lambda c, own, **o: weighted(c, own, **o).filter(is_kept), "ab", is_kept),
    "flat_map": (lambda c, own, **o: c.stream("a", **own, **o).flat_map(halves), "a", None),
    "pack": (lambda c, own, **o: c.stream("a", **own, **o).pack("tokens", 16), "a", None),
    "mix": (mixed, "ac", None),
    "mix of packs": (partial(mixed, inner=lambda s: s.pack("tokens", 16)), "ac", None),
    "packed mix": (
        lambda c, own, **o: mixed(c, own, lambda s: s.filter(is_kept), **o).pack("tokens", 16),
        "ac",
        is_kept,
    ),
}


def maker(corpus, name, size, **own):
    def make(**options):
        rows = PIPELINES[name][0](corpus, own, last_batch="pad", **options)
        return rows.batch(size)

    return make


def expected(corpus, name):
    _, names, keeps = PIPELINES[name]
    return corpus.tokens(names, keeps or bool)


def tokens_in(rows):
    return [token for row in rows for token in row]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", PIPELINES)
def test_an_epoch_gives_each_token_once_through_jobs_on_any_hardware(corpus, tune, name, seed):
    rng, state, seen = random.Random(seed), None, []
    tune(window_bytes=rng.choice([1 << 11, 1 << 27]))
    own = {"shuffle_buffer": rng.choice([None, 7, 30])}
    for steps in (3, 2, 2, 2, None):
        job = Unseen(maker(corpus, name, rng.randint(1, 4), **own), rng.randint(1, 5), state=state)
        left = None if steps else len(job.loaders[0])
        seen += tokens_in(job.rows(steps))
        state = job.states()
    assert sorted(seen) == expected(corpus, name)
    assert state[0]["epoch"] == 1 and left
    assert sorted(tokens_in(job.rows())) == expected(corpus, name)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("name", PIPELINES)
def test_an_endless_stream_gives_the_unseen_first(corpus, name, seed):
    rng, state, seen = random.Random(seed), None, Counter()
    everything, own = expected(corpus, name), {"shuffle_buffer": rng.choice([None, 8])}
    if name == "packed mix":  # Its default window would be longer than a filtered cycle.
        own["shuffle_buffer"] = 8
    for part in (0.2, 0.4, 0.6, 1.3, 2.5):
        size, ranks = rng.randint(1, 3), rng.randint(1, 5)
        job = Unseen(maker(corpus, name, size, stop="never", **own), ranks, state=state)
        for step in zip(*job.loaders, strict=True):
            seen.update(tokens_in(all_rows(step)))
            if seen.total() >= part * len(everything):
                break
        state = job.states()
        assert part > 0.6 or max(seen.values()) == 1
        assert part < 2 or sorted(seen) == everything


@pytest.mark.parametrize("name", ["filter", "packed mix"])
def test_workers_and_one_ranks_state_do_too(corpus, name):
    first = Job(maker(corpus, name, 2), 2, workers=2)
    seen = tokens_in(first.rows(9))
    second = Unseen(maker(corpus, name, 3), 1, workers=3, state=first.states()[0])
    assert sorted(seen + tokens_in(second.rows())) == expected(corpus, name)


def test_batches_by_length_come_once(corpus):
    def make(**options):
        return corpus.stream("a", **options).batch_by_length("tokens", max_tokens=40)

    state, seen = None, []
    for ranks, steps in (3, 5), (4, 3), (2, 4), (3, None):
        job = Unseen(make, ranks, state=state)
        seen += tokens_in(job.rows(steps))
        state = job.states()
    assert sorted(seen) == corpus.tokens("a")


def test_file_order_stays(corpus):
    def make(length, **options):
        return corpus.stream("a", shuffle=False, shuffle_buffer=None, **options).pack(
            "tokens", length
        )

    first = Job(partial(make, 16), 3)
    seen = tokens_in(first.rows(20))
    second = Unseen(partial(make, 16), 1, state=first.states())
    assert seen + tokens_in(second.rows()) == corpus.tokens("a")


@pytest.mark.parametrize(("before", "after", "size"), [(2, 8, 4), (8, 7, 4), (8, 3, 4), (4, 4, 1)])
def test_it_runs_the_steps_as_often_as_a_fresh_job(tmp_path, before, after, size):
    corpus, calls = Corpus(tmp_path, [2000] * 3), []

    def make(size, **options):
        rows = corpus.stream("a", stop="never", threads=0, **options)
        return rows.filter(lambda row: calls.append(1) or is_kept(row)).batch(size)

    (first := Job(partial(make, 4), before)).run(30)
    work = []
    for job in (
        Unseen(partial(make, size), after, state=first.states()),
        Job(partial(make, size), after),
    ):
        calls.clear()
        job.run(3000 // (after * size))
        work.append(len(calls))
    assert work[0] < 1.15 * work[1]


def documents_in(rows):
    return {token // SPAN for row in rows for token in row}


CHANGED_STEPS = {
    "a longer pack": (lambda s: s.pack("tokens", 16), lambda s: s.pack("tokens", 40)),
    "a new pack": (lambda s: s, lambda s: s.pack("tokens", 40)),
    "no pack": (lambda s: s.pack("tokens", 16), lambda s: s),
    "another function": (lambda s: s.filter(is_kept), lambda s: s.filter(bool)),
}


@pytest.mark.parametrize("stop", ["all", "never"])
@pytest.mark.parametrize("place", ["alone", "in a mix", "after a mix"])
@pytest.mark.parametrize("change", CHANGED_STEPS)
def test_with_other_steps_only_the_open_windows_come_again(tmp_path, tune, change, place, stop):
    corpus = Corpus(tmp_path, [500, 300])
    tune(window_records=20, window_bytes=1 << 12)

    def make(steps, **options):
        own = {"stop": stop, "shuffle_buffer": 10}
        if place == "alone":
            return steps(corpus.stream("a", **own, **options)).batch(2)
        is_inside = place == "in a mix"
        rows = mixed(corpus, own, steps if is_inside else lambda s: s, **options)
        return (rows if is_inside else steps(rows)).batch(2)

    old, new = CHANGED_STEPS[change]
    first = Job(partial(make, old), 3)
    before = first.rows(40)
    with pytest.raises(tfs.ConfigError, match='resume="unseen"'):
        Job(partial(make, new), 3, state=first.states()).rows(5)
    second = Unseen(partial(make, new), 2, state=first.states())
    after = second.rows(None if stop == "all" else 30)
    assert len(documents_in(before)) > 200
    window = (
        10
        if place == "alone"
        else 20
        if change == "another function" or place == "in a mix"
        else 300
    )
    assert len(documents_in(before) & documents_in(after)) <= 3 * window * (change != "a new pack")
    if stop == "all":
        keeps = is_kept if change == "another function" else bool
        assert set(tokens_in(before + after)) >= set(
            corpus.tokens("a" if place == "alone" else "ac", keeps)
        )


@pytest.mark.parametrize("name", ["pack", "packed mix"])
def test_windows_that_were_left_over_are_not_lost_to_a_later_change(corpus, name):
    first = Job(maker(corpus, name, 1), 5)
    seen = tokens_in(first.rows(3))
    second = Unseen(maker(corpus, name, 1), 2, state=first.states())
    seen += tokens_in(second.rows(2))

    def longer(**options):
        rows = (
            corpus.stream("a", **options)
            if name == "pack"
            else mixed(corpus, {}, lambda s: s.filter(is_kept), **options)
        )
        return rows.pack("tokens", 50).batch(2)

    seen += tokens_in(Unseen(longer, 3, state=second.states()).rows())
    assert sorted(set(seen)) == expected(corpus, name)


@pytest.mark.parametrize("steps", [lambda s: s, lambda s: s.pack("tokens", 16)])
@pytest.mark.parametrize(
    "options",
    [{}, {"shuffle": False, "shuffle_buffer": None}, {"shuffle": "global", "shuffle_buffer": None}],
)
def test_a_corpus_grows_by_a_mix_and_shrinks_again(corpus, steps, options):
    def alone(**ranks):
        return steps(corpus.stream("a", **options, **ranks)).batch(2)

    def grown(names, **ranks):
        streams = {
            f"set {n}": steps(corpus.stream(n, **(options if n == "a" else {}))) for n in names
        }
        return tfs.mix(streams, dict.fromkeys(streams, 1), last_batch="pad", **ranks).batch(2)

    first = Job(alone, 3)
    seen = tokens_in(first.rows(8))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        second = Unseen(partial(grown, "ab"), 2, state=first.states())
        seen += tokens_in(second.rows(9))
        third = Unseen(partial(grown, "abc"), 4, state=second.states())
    assert sorted(seen + tokens_in(third.rows())) == corpus.tokens("abc")
    with pytest.warns(UserWarning, match="'set b' is gone"):
        last = Unseen(alone, 1, state=second.states())
    own = [n for n in seen + tokens_in(last.rows()) if n < 100_000 * SPAN]
    assert sorted(own) == corpus.tokens("a")


@pytest.mark.parametrize("names", [["de", "en"], ["en", "de"]])
def test_of_two_streams_of_its_files_the_one_with_its_rows_goes_on(corpus, names):
    def language(name, **options):
        return corpus.stream("a", **options).filter(lambda row: row["id"] % 2 == (name == "en"))

    def both(**options):
        streams = {name: language(name) for name in names}
        return tfs.mix(streams, dict.fromkeys(names, 1), last_batch="pad", **options).batch(2)

    seen = tokens_in((first := Job(partial(language, "en"), 2)).rows(40))
    assert sorted(seen + tokens_in(Unseen(both, 3, state=first.states()).rows())) == corpus.tokens(
        "a"
    )


def test_ranks_of_an_unshuffled_endless_stream_get_different_records(corpus):
    def make(shuffle, **options):
        streams = {"a": corpus.stream("a", shuffle=shuffle, shuffle_buffer=None, stop="never")}
        return tfs.mix(streams, {"a": 1}, **options).batch(5)

    (first := Job(partial(make, False), 2)).run(7)
    for step in zip(*Unseen(partial(make, False), 4, state=first.states()).run(100), strict=True):
        assert len(set(all_rows(step))) == 20
    with pytest.warns(UserWarning, match="shuffle=False for good"):
        Unseen(partial(make, True), 4, state=first.states())


@pytest.mark.parametrize("steps", range(3, 60, 9))
def test_rows_that_are_now_shuffled_in_other_groups_are_neither_lost_nor_repeated(
    corpus, tune, steps
):
    tune(window_bytes=1 << 14)

    def make(key, **options):
        rows = corpus.stream("a", shuffle_buffer=None, record_key=key, **options)
        return rows.flat_map(
            lambda row: [{**row, "tokens": row["tokens"] + n} for n in (0, 500)]
        ).batch(4)

    seen, whole = (
        (first := Job(partial(make, None), 1)).rows(steps),
        Job(partial(make, None), 1).rows(),
    )
    with contextlib.suppress(tfs.ConfigError):
        rest = Job(partial(make, "number"), 1, state=first.states()).rows()
        assert sorted(seen + rest) == sorted(whole)
    assert set(seen + Unseen(partial(make, "number"), 1, state=first.states()).rows()) == set(whole)


def test_a_stream_with_other_files_starts_afresh_and_says_so(corpus):
    def make(second, **options):
        streams = {"one": corpus.stream("a"), "two": corpus.stream(second)}
        return tfs.mix(streams, {"one": 1, "two": 1}, last_batch="pad", **options).batch(2)

    first = Job(partial(make, "b"), 2)
    seen = [n for n in tokens_in(first.rows(20)) if n < 100_000 * SPAN]
    with pytest.warns(UserWarning, match="'two' differs.*starts afresh.*the size of the files"):
        second = Unseen(partial(make, "c"), 3, state=first.states())
    assert sorted(seen + tokens_in(second.rows())) == corpus.tokens("ac")

    with pytest.warns(UserWarning, match="'one' differs.*starts afresh"):
        other = Unseen(lambda **o: corpus.stream("c", **o).batch(5), 2, state=first.states())
    assert sorted(tokens_in(other.rows())) == corpus.tokens("c")


@pytest.mark.parametrize("stop", ["all", "never"])
@pytest.mark.parametrize("steps", [lambda s: s, lambda s: s.pack("tokens", 16)])
def test_files_without_counts_go_on_in_their_lanes(corpus, steps, stop):
    state, seen = None, []
    for size, count in (2, 10), (3, 7), (1, 20), (4, None if stop == "all" else 5):
        loader = tfs.StreamLoader(
            steps(corpus.stream("c", count=False, stop=stop, lanes=2)).batch(size), resume="unseen"
        )
        if state:
            loader.load_state_dict(state)
        seen += tokens_in(all_rows(islice(loader, count)))
        state = loader.state_dict()
    assert sorted(seen) == (corpus.tokens("c") if stop == "all" else sorted(set(seen)))


@pytest.mark.parametrize("name", ["pack", "mix of packs", "packed mix"])
def test_its_new_order_resumes_exactly(corpus, name):
    make = maker(corpus, name, 2, stop="never")
    (first := Job(make, 3)).run(11)
    whole = Unseen(make, 4, state=first.states()).rows(60)
    for steps in (0, 1, 25):
        second = Unseen(make, 4, state=first.states())
        head = second.rows(steps) if steps else []
        for state in second.states(), second.states()[0]:
            assert head + Job(make, 4, state=state).rows(60 - steps) == whole
        second.loaders = [copy.deepcopy(each) for each in second.loaders]
        assert steps == 1 or head + second.rows(60 - steps) == whole


def test_a_plain_stream_keeps_its_keys_and_pickles(corpus):
    (first := Job(maker(corpus, "pack", 2), 2)).run(5)
    loader = tfs.StreamLoader(corpus.stream("a").batch(4), resume="unseen")
    keys = loader.state_dict().keys()
    loader.load_state_dict(first.states())
    list(islice(loader, 3))
    assert loader.state_dict().keys() == keys
    again = tfs.StreamLoader(corpus.stream("a").batch(4))
    again.load_state_dict(loader.state_dict())
    assert again.state_dict() == loader.state_dict()
    loader.load_state_dict(loader.state_dict())
    assert all_rows(pickle.loads(pickle.dumps(loader))) == all_rows(loader)


def test_other_steps_need_every_lanes_place_and_the_remedy_works(corpus):
    (first := Job(maker(corpus, "pack", 2), 2)).run(35)

    def longer(**options):
        return corpus.stream("a", **options).pack("tokens", 50)

    with pytest.raises(tfs.ConfigError, match=r"how far lane 1 had got.*list of all"):
        Unseen(longer, 1, state=first.states()[0])
    assert Unseen(longer, 1, state=first.states()).rows()


@pytest.mark.parametrize(
    ("before", "after", "size", "warns"),
    [
        (4, 4, 4, False),
        (8, 4, 4, False),
        (8, 7, 4, False),
        (2, 4, 4, False),
        (2, 8, 4, True),
        (4, 4, 1, True),
    ],
)
def test_an_exact_resume_warns_of_over_two_and_a_half_times_the_work(
    corpus, before, after, size, warns
):
    (first := Job(maker(corpus, "filter", 4, stop="never"), before)).run(3)
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        Job(maker(corpus, "filter", size, stop="never"), after, state=first.states())
        assert [
            "4.0 times" in str(w.message) and 'resume="unseen"' in str(w.message) for w in warned
        ] == [True] * after * warns
        warned.clear()
        Unseen(maker(corpus, "filter", size, stop="never"), after, state=first.states())
    assert not warned


def test_resume_takes_one_of_two_words(corpus):
    with pytest.raises(ValueError, match="resume must be one of 'exact', 'unseen'"):
        tfs.StreamLoader(corpus.stream("a"), resume=True)
