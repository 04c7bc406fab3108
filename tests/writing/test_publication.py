"""`close()` leaves the old files or the new ones, whichever of its steps fails."""

import errno
import functools
import itertools
import os
import shutil
import warnings

import pytest
from PIL import Image

import tfrecord_stream as tfs
from tests.cli.running import run
from tests.data import ID, ids
from tests.platforms.marks import needs_limits
from tests.storage.helpers import run_python

CALLS = ["replace", "link", "unlink", "fsync", "mkdir", "open"]


def shards(folder, first=100, count=3, overwrite=True):
    with tfs.ShardWriter(folder / "t", max_records=1, overwrite=overwrite) as writer:
        for n in range(first, first + count):
            writer.write({"id": n, f"key{first}": 1})


def two_shards(folder):
    shards(folder, count=2)


def a_new_set(folder):
    with tfs.ShardWriter(folder / "u", max_records=1) as writer:
        writer.write({"id": 100})
        writer.write({"id": 101})


def one_file(folder):
    with tfs.TFRecordWriter(folder / "t-00000-of-00002", overwrite=True) as writer:
        writer.write({"id": 100})


def images(folder):
    if run("convert", folder.parent / "images", folder, "--name", "t", "--overwrite").exit_code:
        raise OSError


def contents(folder):
    return {
        p.relative_to(folder).as_posix(): p.read_bytes() for p in folder.rglob("*") if p.is_file()
    }


def visible(folder):
    """Without the manifest, which holds times, and old files that could not be deleted."""
    return {n: c for n, c in contents(folder).items() if not n.startswith(".") and "/" not in n}


@pytest.fixture
def fresh(tmp_path):
    """Gives a folder that holds the old set, of the ids 0 and 1."""
    shards(tmp_path / "old", 0, 2)
    (tmp_path / "images/cat").mkdir(parents=True)
    Image.new("RGB", (2, 2)).save(tmp_path / "images/cat/a.png")
    numbers = itertools.count()
    return lambda: shutil.copytree(tmp_path / "old", tmp_path / f"{next(numbers)}")


def sabotage(patch, step, error, calls=CALLS, is_late=False):
    """The call of that number fails, before or after its effect. Gives the calls made."""
    made = []

    def failing(original):
        def call(*arguments, **options):
            made.append(original)
            if len(made) - 1 != step:
                return original(*arguments, **options)
            if is_late:
                original(*arguments, **options)
            raise error

        return call

    for name in calls:
        patch.setattr(os, name, failing(getattr(os, name)))
    return made


@pytest.mark.parametrize("write", [shards, two_shards, a_new_set, one_file, images])
@pytest.mark.parametrize("failure", ["full disk", "Ctrl-C"])
def test_a_failure_at_any_step_leaves_the_old_files_or_all_the_new(fresh, write, failure):
    old = contents(whole := fresh())
    write(whole)
    outcomes = set()
    for step in itertools.count():
        folder, has_failed = fresh(), False
        with pytest.MonkeyPatch.context() as patch, warnings.catch_warnings():
            warnings.simplefilter("ignore")
            if failure == "Ctrl-C":
                made = sabotage(patch, step, KeyboardInterrupt(), CALLS[:2], is_late=True)
            else:
                made = sabotage(patch, step, OSError(errno.ENOSPC, "No space left on device"))
            try:
                write(folder)
            except (OSError, KeyboardInterrupt):
                has_failed = True
        is_old = contents(folder) == old
        # Only an interruption can come after the last step.
        assert is_old == has_failed or (failure == "Ctrl-C" and step == len(made) - 1), step
        if not is_old:
            assert visible(folder) == visible(whole) and run("verify", folder).exit_code == 0
        outcomes.add(is_old)
        if len(made) <= step:
            break
    assert outcomes == {True, False}


@pytest.mark.parametrize("write", [shards, two_shards])
def test_a_kill_at_any_step_gives_no_mixture_and_no_silent_gap(fresh, write):
    folder, snapshots = fresh(), []

    def snapshot(rename, *arguments):
        rename(*arguments)
        snapshots.append(shutil.copytree(folder, f"{folder}-{len(snapshots)}"))

    with pytest.MonkeyPatch.context() as patch:
        for name in "replace", "link":
            patch.setattr(os, name, functools.partial(snapshot, getattr(os, name)))
        write(folder)
    new = ids(tfs.TFRecordStream(folder, ID))
    assert len(snapshots) > 8
    for each in snapshots:
        try:
            assert ids(tfs.TFRecordStream(each, ID)) in ([0, 1], new)
        except FileNotFoundError:
            continue
        except tfs.TFRecordError as error:
            assert "and lacks" in str(error)
            got = ids(tfs.TFRecordStream(error.remedy.split("'")[1], ID))
            assert set(got) <= {0, 1} or set(got) <= set(new)


def test_old_files_that_cannot_be_put_back_are_named(fresh, monkeypatch):
    folder, replace, calls = fresh(), os.replace, itertools.count()

    def failing(*arguments):
        if next(calls):
            raise OSError(errno.EROFS, "Read-only file system")
        replace(*arguments)

    monkeypatch.setattr(os, "replace", failing)
    warned = pytest.warns(UserWarning, match=r"\.replaced was .*t-00000-of-00002")
    with warned, pytest.raises(OSError, match="Read-only"):
        shards(folder)


@needs_limits
def test_a_manifest_beyond_a_real_limit_leaves_the_old_set(fresh):
    old = contents(folder := fresh())
    script = """
        import resource, signal, sys, tfrecord_stream as tfs
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))
        try:
            with tfs.ShardWriter(sys.argv[1], max_records=1, overwrite=True) as writer:
                for n in range(40):
                    writer.write({"id": n})
        except OSError as error:
            print(error.path)
    """
    assert run_python(script, folder / "t") == f"{folder}/.tfrecord-index/manifest.json\n"
    assert contents(folder) == old


def test_a_manifest_of_a_later_release_stops_the_writer_before_any_change(fresh):
    manifest = (folder := fresh()) / ".tfrecord-index/manifest.json"
    manifest.write_text(manifest.read_text().replace('"version": 1', '"version": 9'))
    old = contents(folder)
    for write in (shards, one_file):
        with pytest.raises(tfs.TFRecordError, match="has version 9"):
            write(folder)
        assert contents(folder) == old
