"""Two real executors on this machine. The tests share them, so they are in one file."""

import functools
import json
import os
import shutil
import signal
import sys
from pathlib import Path

import pyspark
import pytest
from pyspark.sql import SparkSession

from tests import data
from tests.cli.running import refusal, run
from tests.processes import ROOT
from tests.processes import run as run_process
from tests.spark import faults
from tfrecord_stream.spark import _cluster, _tasks

MASTER = "local-cluster[2,1,1024]"
LOOPBACK = {"SPARK_LOCAL_IP": "127.0.0.1", "SPARK_LOCAL_HOSTNAME": "localhost"}
# These runs are too short to repay Java's second compiler.
QUICK = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"
# Whichever test comes first also waits for three JVMs to start.
pytestmark = pytest.mark.timeout(400)


@pytest.fixture(scope="module")
def session(tmp_path_factory):
    home = tmp_path_factory.mktemp("spark")  # Executors keep their logs in SPARK_HOME.
    for name in ("bin", "jars", "python"):
        (home / name).symlink_to(Path(pyspark.__file__).with_name(name))
    (home / "hidden").mkdir()
    (home / "hidden/torch.py").write_text("raise AssertionError('Spark must not need torch')")
    variables = {
        **LOOPBACK,
        "SPARK_HOME": str(home),
        "SPARK_SCALA_VERSION": "2.13",
        "PYSPARK_PYTHON": sys.executable,
        "PYTHONPATH": os.pathsep.join([str(home / "hidden"), str(ROOT)]),
        "TFRECORD_STREAM_CACHE": str(home / "cache"),
    }
    settings = {
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.driver.extraJavaOptions": QUICK,
        "spark.executor.extraJavaOptions": QUICK,
        "spark.task.maxFailures": "2",
        "spark.sql.warehouse.dir": str(home / "warehouse"),
    }
    handler = signal.getsignal(signal.SIGINT)
    with pytest.MonkeyPatch.context() as patch:
        for name, value in variables.items():
            patch.setenv(name, value)
        session = SparkSession.builder.master(MASTER).config(map=settings).getOrCreate()
    gateway = session.sparkContext._gateway
    yield session
    session.stop()
    gateway.shutdown()
    gateway.proc.communicate()  # It ends when its input does.
    signal.signal(signal.SIGINT, handler)


@pytest.fixture
def deaths(session, tmp_path_factory, monkeypatch):
    """Each task of a command does all its work, dies, and is run again. It gives their number."""
    folder = tmp_path_factory.mktemp("deaths")
    monkeypatch.setattr(_cluster, "_run_task", functools.partial(faults.run_and_die_once, folder))
    monkeypatch.setattr(_tasks, "LEAST_TASK_BYTES", 1)
    return lambda: len(os.listdir(folder))


def contents(folder):
    paths = sorted(Path(folder).rglob("*"))
    return {str(p.relative_to(folder)): p.is_file() and p.read_bytes() for p in paths}


def damaged_set(folder):
    paths = data.shards(folder, [30, 0, 20, 10])
    data.shards(folder, [15], "gzip", name="packed")
    data.flip(paths[0], 100)
    os.truncate(paths[2], 90)


def test_index_gives_the_same_as_on_one_machine_when_tasks_die(tmp_path, deaths):
    damaged_set(tmp_path)
    alone = run("index", tmp_path, "--json")
    expected = contents(tmp_path)
    shutil.rmtree(tmp_path / ".tfrecord-index")
    assert run("index", tmp_path, "--json", "--spark", MASTER) == alone
    assert contents(tmp_path) == expected
    assert {each["status"] for each in alone.json["files"]} == {"indexed", "failed"}
    assert deaths() >= 2


def test_verify_gives_the_same_as_on_one_machine_when_tasks_die(tmp_path, deaths):
    damaged_set(tmp_path)
    run("index", tmp_path)
    (tmp_path / ".tfrecord-index/part-00003.idx").write_text("0 1\n")
    alone = run("verify", tmp_path, "--json")
    assert run("verify", tmp_path, "--json", "--spark", MASTER) == alone
    kinds = {fault["kind"] for each in alone.json["files"] for fault in each["faults"]}
    assert kinds == {"record", "index"}
    assert deaths() >= 2


def test_a_job_that_fails_for_good_ends_in_one_line(tmp_path, session, monkeypatch):
    monkeypatch.setattr(_cluster, "_run_task", faults.always_raise)
    (line,) = refusal("verify", *data.shards(tmp_path, [1]), "--spark", MASTER).splitlines()
    assert line.startswith("Error: The Spark job failed: RuntimeError: the disk is on fire. Check")


def command(*arguments, **variables):
    options = f"--conf spark.ui.enabled=false --driver-java-options '{QUICK}' pyspark-shell"
    variables = {**LOOPBACK, "PYSPARK_SUBMIT_ARGS": options, **variables}
    program = [sys.executable, "-m", "tfrecord_stream", *arguments]
    return run_process(program, check=False, timeout=300, **variables)


def test_a_command_starts_spark_itself_and_prints_only_its_result(tmp_path):
    data.shards(tmp_path, [3, 4])
    result = command("index", tmp_path, "--json", "--spark", "local[1]")
    assert result.returncode == 0, result.stderr
    assert [each["records"] for each in json.loads(result.stdout)["files"]] == [3, 4]


def test_without_java_a_command_says_what_it_needs(tmp_path):
    data.shards(tmp_path, [1])
    result = command("verify", tmp_path, "--spark", "local[1]", JAVA_HOME=str(tmp_path))
    assert result.returncode == 1
    assert "Java 17" in result.stderr and "Traceback" not in result.stderr
