"""Pools, and the threads that help in `map_parallel`."""

import gc
import threading
import time
import weakref

import pytest

from tfrecord_stream._core.threads import Pool, map_parallel


@pytest.fixture
def pool():
    pool = Pool(4)
    yield pool
    pool.stop()
    pool.join()


def threads_that_meet(count):
    barrier = threading.Barrier(count, timeout=20)
    return set(
        map_parallel(lambda _: (barrier.wait(), threading.current_thread())[1], range(count), count)
    )


def test_a_pool_starts_a_thread_only_when_none_is_idle(pool):
    assert len({pool.submit(threading.current_thread).result() for _ in range(50)}) == 1
    barrier = threading.Barrier(4, timeout=20)
    assert {each.result() for each in [pool.submit(barrier.wait) for _ in range(4)]} == {0, 1, 2, 3}


def test_the_helpers_of_a_pool_last_until_it_stops(pool):
    rounds = [pool.submit(lambda: threads_that_meet(5)).result() for _ in range(10)]
    assert len(rounds[0]) == 5 and all(each == rounds[0] for each in rounds)
    pool.stop()
    pool.join()
    assert not any(thread.is_alive() for thread in rounds[0])


def test_join_waits_for_a_thread_that_another_is_just_starting(monkeypatch):
    pool, start, started, is_starting = Pool(1), threading.Thread.start, [], threading.Event()
    submitter = threading.Thread(target=pool.submit, args=[int])

    def start_late(thread):
        is_starting.set()
        time.sleep(0.2)
        start(thread)
        started.append(thread)

    monkeypatch.setattr(threading.Thread, "start", start_late)
    start(submitter)
    assert is_starting.wait(20)
    pool.stop()
    pool.join(20)
    assert [thread.is_alive() for thread in started] == [False]
    submitter.join()


def test_helpers_can_have_helpers(pool):
    barrier = threading.Barrier(9, timeout=20)

    def spread(work):
        return map_parallel(lambda _: work(), range(3), 3)

    arrivals = pool.submit(lambda: spread(lambda: spread(barrier.wait))).result()
    assert sorted(place for each in arrivals for place in each) == list(range(9))


def test_outside_a_pool_no_helper_outlives_the_call():
    helpers = threads_that_meet(4) - {threading.current_thread()}
    assert len(helpers) == 3 and not any(thread.is_alive() for thread in helpers)


def test_the_failure_of_the_earliest_item_is_raised():
    barrier = threading.Barrier(3, timeout=20)

    def fail(item):
        barrier.wait()
        time.sleep(0.05 * (2 - item))
        raise ValueError(item)

    with pytest.raises(ValueError, match="0"):
        map_parallel(fail, range(3), 3)


def interrupted(work, items):
    """Ctrl-C ends a call while its helper waits to `work`. The result lets that helper finish."""
    started, released, helpers = threading.Event(), threading.Event(), []

    def held_up(item):
        if threading.current_thread() is threading.main_thread():
            started.wait(20)
            raise KeyboardInterrupt
        helpers.append(threading.current_thread())
        started.set()
        released.wait(20)
        work(item)

    def finish():
        released.set()
        helpers[0].join(20)
        assert not helpers[0].is_alive()

    with pytest.raises(KeyboardInterrupt):
        map_parallel(held_up, items, 2)
    return finish


def test_ctrl_c_waits_for_no_helper_and_leaves_the_other_items_undone():
    done = []
    finish = interrupted(done.append, range(100))
    assert not done
    finish()
    assert len(done) == 1


def test_a_helper_that_fails_after_the_call_has_ended_keeps_nothing_alive():
    def fail(item):
        raise OSError

    items = [set(), set()]
    held = [weakref.ref(item) for item in items]
    gc.disable()
    try:
        finish = interrupted(fail, items)
        del items
        finish()
        assert [item() for item in held] == [None, None]
    finally:
        gc.enable()
