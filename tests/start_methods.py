"""Fixtures for how workers start. From Python 3.14 on, Linux's default is a fork server."""

import multiprocessing
import multiprocessing.spawn
import os

import pytest


def preload():
    """Has a fork server import torch once for all workers, as a user's script would."""
    if multiprocessing.get_start_method() == "forkserver":
        multiprocessing.set_forkserver_preload([__name__, "tfrecord_stream._torch.loader"])


def adopt(variables):
    os.environ.clear()
    os.environ.update(variables)


class Environment:
    """Gives this process's variables to the one that unpickles it."""

    def __reduce__(self):
        return adopt, (dict(os.environ),)


@pytest.fixture(scope="session", autouse=True)
def fork_server():
    """One server starts the workers of all tests, and would give them the first test's variables.

    They would then use another cache and another backend than their test has chosen.
    """
    with pytest.MonkeyPatch.context() as patch:
        if multiprocessing.get_start_method() == "forkserver":
            preload()
            prepare = multiprocessing.spawn.get_preparation_data
            patch.setattr(
                multiprocessing.spawn,
                "get_preparation_data",
                lambda name: {**prepare(name), "environment": Environment()},
            )
        yield


@pytest.fixture
def forked():
    """For a test whose workers need what only a fork gives them: its closures and its patches."""
    if "fork" not in multiprocessing.get_all_start_methods():
        pytest.skip("this system cannot fork")
    before = multiprocessing.get_start_method()
    multiprocessing.set_start_method("fork", force=True)
    yield
    multiprocessing.set_start_method(before, force=True)
