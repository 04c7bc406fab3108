"""Two real executors on this machine. The tests share them, so they are in one file."""

import functools
import json
import os
import re
import runpy
import shutil
import signal
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pyspark
import pytest
from pyspark.sql import SparkSession

import tfrecord_stream as tfs
from tests import data
from tests.cli.running import refusal, run
from tests.processes import ROOT
from tests.processes import run as run_process
from tests.spark import faults
from tests.spark.driving import contents, write
from tests.storage.conftest import bucket, dummy_login, s3_server, short_pauses  # noqa: F401
from tfrecord_stream.spark import _cluster, _tasks, register

MASTER = "local-cluster[2,1,1024]"
LOOPBACK = {"SPARK_LOCAL_IP": "127.0.0.1", "SPARK_LOCAL_HOSTNAME": "localhost"}
# These runs are too short to repay Java's second compiler.
QUICK = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"
# Whichever test comes first also waits for three JVMs to start.
pytestmark = pytest.mark.timeout(400)


@pytest.fixture(scope="module")
def session(tmp_path_factory, dummy_login):  # noqa: F811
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
        "spark.sql.execution.arrow.maxRecordsPerBatch": "100",
        "spark.task.maxFailures": "2",
        "spark.sql.warehouse.dir": str(home / "warehouse"),
    }
    handler = signal.getsignal(signal.SIGINT)
    with pytest.MonkeyPatch.context() as patch:
        for name, value in variables.items():
            patch.setenv(name, value)
        session = SparkSession.builder.master(MASTER).config(map=settings).getOrCreate()
    register(session)
    session.dataSource.register(faults.Dying)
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


def ids(table):
    return [row.id for row in table.collect()]


def test_tasks_that_die_once_add_and_lose_no_record(session, tmp_path):
    out, deaths = tmp_path / "out", tmp_path / "deaths"
    deaths.mkdir()
    rows = (
        session.range(0, 900, 1, 3).where("id < 600").selectExpr("id", "repeat('x', 600) AS text")
    )
    rows.write.save(str(out), "dying", "overwrite", deaths=str(deaths), max_records=80)
    assert len(os.listdir(deaths)) == 3
    shards = [f"part-0000{n}-of-00008" for n in range(8)]
    assert sorted(os.listdir(out)) == [".tfrecord-index", *shards, "part.schema.json"]
    assert "8 with an index or count): 600 intact records, no faults" in run("verify", out).stdout
    assert data.ids(tfs.TFRecordStream(out, batch_size=100)) == list(range(600))


def test_partition_folders_are_written_and_read_as_those_of_parquet(session, tmp_path):
    columns = {
        "day": ["date'2026-01-01'", "null"],
        "text": ["'a/b: 100%=é'", "''"],
        "month": ["'01'", "'+2'"],
        "long": ["1L", "3000000000L"],
        "huge": ["'1'", f"'{2**64}'"],
        "real": ["'1'", "'2.5'"],
        "mixed": ["'3000000000'", "'2.5'"],
        "ok": ["true", "false"],
    }
    rows = session.range(0, 2, 1, 1).selectExpr(
        "id", *(f"if(id = 0, {a}, {b}) AS {name}" for name, (a, b) in columns.items())
    )
    ours, theirs = tmp_path / "ours", tmp_path / "theirs"
    rows.write.partitionBy(*columns).parquet(str(theirs))
    writer = rows.write.format("tfrecord_stream").mode("overwrite")
    writer.option("partitionBy", ",".join(columns)).save(str(ours))
    folders = [
        {p.parent.relative_to(d) for p in d.rglob("part-*") if ".idx" not in p.name}
        for d in (ours, theirs)
    ]
    assert folders[0] == folders[1]
    found, expected = (
        session.read.load(str(ours), "tfrecord_stream"),
        session.read.parquet(str(theirs)),
    )
    assert found.dtypes == expected.dtypes
    assert sorted(found.collect()) == sorted(expected.collect())


def test_one_querys_filter_takes_no_rows_from_the_next(session, tmp_path):
    """It would, if the reader left out folders for the filters that Spark pushes down."""
    write(tmp_path, {"id": [0, 1], "day": [1, 2]}, partitionBy="day")
    session.conf.set("spark.sql.python.filterPushdown.enabled", "true")
    try:
        table = session.read.load(str(tmp_path), "tfrecord_stream", "ID long, Day int")
        assert list(map(tuple, table.where("day = 2").union(table).collect())) == [
            *((1, 2), (0, 1), (1, 2))
        ]
    finally:
        session.conf.unset("spark.sql.python.filterPushdown.enabled")


def test_a_table_is_created_over_the_files_and_follows_them(session, tmp_path):
    folder = tmp_path / "100%25 clicks"
    write(folder, {"id": [0], "day": [1]}, partitionBy="day")
    options = f"OPTIONS (path '{folder}', on_error 'skip') COMMENT 'c' TBLPROPERTIES (a = 'b')"
    session.sql(f"CREATE TABLE clicks USING tfrecord_stream {options}")
    write(folder, {"id": [1, 2], "day": [2, 2]}, mode="append", partitionBy="day")
    (shard,) = folder.glob("day=2/part-*-of-*")
    shard.write_bytes(shard.read_bytes()[:-1] + b"?")
    assert list(map(tuple, session.table("clicks").collect())) == [(0, 1), (1, 2)]
    view = f"(ID int) USING tfrecord_stream OPTIONS (path '{folder}/day=1')"
    session.sql(f"CREATE TEMPORARY VIEW first {view}")
    assert session.table("first").first().asDict() == {"ID": 0}
    # Its columns name the first table's folder, which must not get these rows.
    with pytest.raises(Exception, match="passes none for an INSERT into a table, or for AS SELECT"):
        session.sql("CREATE TABLE copy USING tfrecord_stream AS SELECT * FROM clicks")


def test_a_large_file_is_split_among_tasks_that_die_once(session, tmp_path):
    (path,) = data.shards(tmp_path / "data", [900], padding=1000)
    run("index", path)
    table = session.read.load(path, "dying", deaths=str(tmp_path), partition_bytes=400_000)
    rows = table.selectExpr("id", "spark_partition_id()").collect()
    assert list(map(tuple, rows)) == [(n, n // 300) for n in range(900)]
    assert len(list(tmp_path.glob("died-*"))) == 3


def test_a_job_that_fails_leaves_the_old_shards_and_nothing_else(session, tmp_path):
    with tfs.ShardWriter(tmp_path / "part") as writer:
        writer.write({"id": 1})
    before = contents(tmp_path)
    rows = session.range(0, 600, 1, 2).selectExpr("if(id = 550, raise_error('bad row'), id) AS id")
    with pytest.raises(Exception, match="bad row"):
        rows.write.save(str(tmp_path), "tfrecord_stream", "overwrite", max_records=50)
    assert contents(tmp_path) == before


def test_a_bucket_takes_an_append_and_a_job_that_replaces_its_own_input(session, bucket):  # noqa: F811
    place = {"path": f"{bucket.root}/d", "format": "tfrecord_stream"}
    bucket.only_key, options = "mine", {**bucket.options, "key": "mine"}
    place["storage_options"] = json.dumps(options)
    with tfs.ShardWriter(f"{bucket.root}/d/part", storage_options=options) as writer:
        writer.write({"id": 1})
    session.range(2, 6, 1, 2).write.save(**place, mode="append")
    session.read.load(**place).selectExpr("id * 10 AS id").write.save(**place, mode="overwrite")
    assert ids(session.read.load(**place)) == [10, 20, 30, 40, 50]
    with pytest.raises(Exception, match='"Append" or "Overwrite"'):
        session.range(1).write.save(**place)


def test_the_tasks_of_the_commands_get_the_secrets(session, bucket, tmp_path):  # noqa: F811
    bucket.only_key, options = "mine", {**bucket.options, "key": "mine"}
    (source,), out = data.shards(tmp_path, [5]), f"{bucket.root}/d"
    for command in ("convert", source, out), ("index", out, "--force"), ("verify", out):
        result = run(*command, "--spark", MASTER, "--storage-options", json.dumps(options))
        assert result.exit_code == 0, result
    assert data.ids(tfs.TFRecordStream(out, data.ID, storage_options=options)) == list(range(5))


def test_types_and_nulls_come_back_through_spark(session, tmp_path):
    values = ["id = 0", "tinyint(-3)", "smallint(-300)", "70000", "id", "float(0.5)", "0.1D"]
    values += ["'é'", "x'ff'"]
    forms = ["{}", "array({0}, {0})", "array_repeat({}, int(id))", "array(array({}), array())"]
    columns = [f"if(id = 1, null, {form.format(value)})" for value in values for form in forms]
    table = session.range(0, 3, 1, 1).selectExpr(*(f"{c} AS c{n}" for n, c in enumerate(columns)))
    table.write.save(str(tmp_path), "tfrecord_stream", "overwrite")
    again = session.read.load(str(tmp_path), "tfrecord_stream")
    assert (again.dtypes, again.collect()) == (table.dtypes, table.collect())


def test_partition_by_is_refused_and_not_ignored(session, tmp_path):
    table = session.range(4).selectExpr("id", "id % 2 AS day")
    with pytest.raises(Exception, match="partitioning"):
        table.write.partitionBy("day").save(str(tmp_path), "tfrecord_stream", "overwrite")
    assert os.listdir(tmp_path) == []


def test_the_code_of_the_guide_runs(session, tmp_path):
    page = (ROOT / "docs/spark.md").read_text(encoding="utf-8")
    code = "".join(re.findall(r"^```python.*?\n(.*?)^```$", page, re.DOTALL | re.MULTILINE))
    exec(code.replace('= "clicks"', f"= {str(tmp_path)!r}"), {})
    assert len(tfs.TFRecordStream(tmp_path)) == 1000


def test_the_example_runs(session, capsys, monkeypatch):
    monkeypatch.setenv("PYSPARK_PYTHON", sys.executable)
    runpy.run_path(str(ROOT / "examples/spark_etl.py"), run_name="__main__")
    printed = capsys.readouterr().out
    assert "Read 18,000 of 20,000 views in 36 batches" in printed
    assert "price: torch.float32 (500,)" in printed and "label: torch.int64" in printed


def test_convert_gives_the_same_as_on_one_machine_when_tasks_die(tmp_path, deaths):
    for n in range(3):
        table = pa.table({"id": range(50 * n, 50 * n + 50), "items": [[n] * n, None] * 25})
        pq.write_table(table, tmp_path / f"part-{n}.parquet", row_group_size=20)
    arguments = ["convert", tmp_path / "*.parquet", tmp_path / "out", "--shard-size", "3kB"]
    alone, expected = run(*arguments), contents(tmp_path / "out")
    shutil.rmtree(tmp_path / "out")
    assert run(*arguments, "--spark", MASTER) == alone
    assert contents(tmp_path / "out") == expected
    assert "150 records into 2 shards" in alone.stdout
    assert deaths() >= 4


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
