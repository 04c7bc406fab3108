"""A StreamLoader, whose place is a `LoaderState`, against a model of plain numbers."""

import functools
import json
import pickle

import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

import tfrecord_stream as tfs
from tests.data import ID, batches, shards

STEPS = 3
PLACE = ("step", "has_delivered", "is_loaded", "follows_whole_pass")
KINDS = {
    "finite": {},
    "steps": {"stop": "never", "steps_per_epoch": STEPS},
}


class Machine(RuleBasedStateMachine):
    """The model's place is an epoch and a step. A plain stream says what is delivered there."""

    def __init__(self, stream, batch_at, is_endless):
        super().__init__()
        self.stream, self.batch_at, self.is_endless = stream, batch_at, is_endless
        self.loader, self.running, self.saved = tfs.StreamLoader(stream()), None, []
        self.go_to(0)

    def go_to(self, epoch, step=0, lag=0, follows_whole_pass=False, is_loaded=False):
        self.epoch, self.step = epoch, step
        self.follows_whole_pass, self.is_loaded = follows_whole_pass, is_loaded
        self.has_delivered = self.is_next_pass_empty = self.follows_look = False
        self.running = self.before_look = None
        # Whether the place was reached by reading, so that an endless order carries on from it.
        self.is_carried_on = is_loaded and epoch * STEPS + step > lag
        # How many steps of broken-off passes an endless order has yet to make up for.
        self.lag = lag

    def move_on(self, epochs=1):
        follows_look, lag = self.follows_look, self.lag + epochs * STEPS - self.step
        self.go_to(self.epoch + epochs, lag=self.is_endless * lag)
        self.follows_look, self.is_carried_on = follows_look, True

    def take_back_look(self):
        if self.before_look:
            vars(self).update(self.before_look, follows_look=True, running=None, before_look=None)

    def choose(self, epoch):
        self.take_back_look()
        is_behind = self.follows_whole_pass and epoch == self.epoch - 1
        if self.is_loaded and (epoch == self.epoch or is_behind):
            self.is_next_pass_empty, self.running, self.follows_look = is_behind, None, False
        elif self.is_endless and epoch > self.epoch and (self.step or self.is_carried_on):
            self.move_on(epoch - self.epoch)
        elif epoch == self.epoch and not self.step:
            self.running, self.follows_look = None, False
        else:
            self.go_to(epoch)

    @rule()
    def begin(self):
        running = iter(self.loader)
        if self.is_next_pass_empty:
            assert list(running) == []
            self.is_next_pass_empty = False
            return
        self.take_back_look()
        if self.has_delivered:
            self.move_on()
        self.running = running

    @precondition(lambda self: self.running)
    @rule(count=st.integers(1, STEPS))
    def take(self, count):
        for _ in range(min(count, STEPS - self.step)):
            place = divmod(self.epoch * STEPS + self.step - self.lag, STEPS)
            assert next(self.running)["id"].tolist() == self.batch_at(*place)
            before = {name: getattr(self, name) for name in PLACE}
            self.before_look = None if self.has_delivered or self.follows_look else before
            self.follows_look = not self.has_delivered
            self.step, self.has_delivered, self.is_loaded = self.step + 1, True, False
            self.follows_whole_pass = False
        if self.step == STEPS:
            assert list(self.running) == []
            self.go_to(self.epoch + 1, 0, self.lag, follows_whole_pass=True)
            self.is_carried_on = True

    @rule(change=st.integers(-1, 2), on_stream=st.booleans())
    def set_epoch(self, change, on_stream):
        epoch = max(0, self.epoch + change)
        (self.loader.dataset if on_stream else self.loader).set_epoch(epoch)
        self.choose(epoch)
        if on_stream:  # The loader hears of it when a pass begins.
            self.begin()

    @rule(change=st.integers(-1, 1))
    def tell_the_sampler(self, change):
        self.loader.sampler.set_epoch(max(0, self.epoch + change))
        if change > 0:
            self.choose(self.epoch + change)

    @rule()
    def save(self):
        state = json.dumps(self.loader.state_dict())
        self.saved.append((state, self.epoch, self.step, self.lag, self.follows_whole_pass))

    @precondition(lambda self: self.saved)
    @rule(which=st.integers(0, 9), is_new_process=st.booleans())
    def load(self, which, is_new_process):
        state, *place = self.saved[which % len(self.saved)]
        if is_new_process:
            self.loader = tfs.StreamLoader(self.stream())
        self.loader.load_state_dict(json.loads(state))
        self.go_to(*place, is_loaded=True)

    @rule()
    def go_through_a_pickle(self):
        self.loader, self.running = pickle.loads(pickle.dumps(self.loader)), None

    @invariant()
    def the_state_is_the_models_place(self):
        state = self.loader.state_dict()
        assert (state["epoch"], state["step"], len(self.loader)) == (self.epoch, self.step, STEPS)


@pytest.mark.filterwarnings("ignore:This epoch repeats")
@pytest.mark.parametrize("kind", KINDS)
def test_any_sequence_of_calls_leaves_the_loader_where_the_model_is(tmp_path, kind):
    files = shards(tmp_path, [7, 4])

    def stream():
        return tfs.TFRecordStream(files, ID, batch_size=4, shuffle=True, threads=0, **KINDS[kind])

    @functools.cache
    def batch_at(epoch, step):
        (plain := stream()).set_epoch(epoch)
        return batches(plain)[step]

    seeded = settings(
        max_examples=40,
        stateful_step_count=30,
        derandomize=True,
        deadline=None,
        database=None,
        phases=[Phase.generate],
    )
    run_state_machine_as_test(lambda: Machine(stream, batch_at, kind == "steps"), settings=seeded)


def test_an_epoch_that_was_set_on_the_stream_does_not_undo_a_later_one_of_the_sampler(tmp_path):
    loader = tfs.StreamLoader(tfs.TFRecordStream(shards(tmp_path, [4]), ID))
    loader.dataset.set_epoch(0)
    loader.sampler.set_epoch(3)
    assert loader.state_dict()["epoch"] == 3
