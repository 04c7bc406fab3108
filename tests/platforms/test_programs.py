"""Whole programs, in processes of their own, with the spawned workers that Windows has."""

import hashlib
import json
import sys
import textwrap

import pytest

import tfrecord_stream as tfs
from tests.data import ID, ids, shards
from tests.processes import ROOT, run

# Starting an interpreter with torch is slow under emulation.
pytestmark = pytest.mark.timeout(600)
not_on_linux = pytest.mark.skipif(sys.platform == "linux", reason="Other tests cover it there")


def program(folder, source):
    """With the guard that spawned workers need."""
    start = f"import multiprocessing, os\nos.chdir({str(folder)!r})\n"
    body = textwrap.indent(f'multiprocessing.set_start_method("spawn")\n{source}', "    ")
    (folder / "job.py").write_text(f'{start}if __name__ == "__main__":\n{body}', encoding="utf-8")
    return run([sys.executable, folder / "job.py"], timeout=590).stdout


@not_on_linux
def test_the_readmes_example_runs_with_spawned_workers(tmp_path):
    example = (ROOT / "README.md").read_text("utf-8").split("```python\n")[1].split("```")[0]
    source = example.replace("StreamLoader(stream)", "StreamLoader(stream, num_workers=2)")
    assert source != example
    assert program(tmp_path, f"{source}    print(len(batch['label']))").split() == ["50"] * 20


@not_on_linux
def test_a_pass_resumes_through_shared_memory_on_another_number_of_workers(tmp_path):
    with tfs.ShardWriter(tmp_path / "a", max_records=7) as writer:
        for n in range(40):  # Batches of every size: piped, copied out and mapped.
            writer.write({"id": n, "data": bytes([n]) * [10, 20_000, 200_000][n // 14]})

    def loader(workers):
        stream = tfs.TFRecordStream(tmp_path, {**ID, "data": "byte"}, batch_size=2)
        context = "spawn" if workers else None
        return tfs.StreamLoader(stream, num_workers=workers, multiprocessing_context=context)

    def contents(batches):
        return [(batch["id"].tolist(), batch["data"]) for batch in batches]

    first, second = loader(2), loader(1)
    seen = [batch for _, batch in zip(range(11), first, strict=False)]
    second.load_state_dict(json.loads(json.dumps(first.state_dict())))
    assert contents([*seen, *second]) == contents(loader(0))


# Digests of the ids in two epochs, as Linux gives them.
ORDERS = {True: "b446ae4cab888311", "global": "4d8d5627f216c5e9"}


@pytest.mark.parametrize("shuffle", ORDERS)
def test_a_seed_gives_the_same_order_on_every_system(tmp_path, backend, shuffle):
    for number, name in enumerate(["b10", "b9", "b9/x", "b9-x", "B2", "a", "é", "Z"]):
        shards(tmp_path / "one" / name, [30, 7], first=100 * number)
    shards(tmp_path / "two", [200], first=1000)
    files = {tmp_path / "one": 2, tmp_path / "tw*": 1}
    stream = tfs.TFRecordStream(files, ID, batch_size=16, shuffle=shuffle, seed=2**40 + 3)
    loader = tfs.StreamLoader(stream)
    order = ids(loader) + ids(loader)
    assert hashlib.sha256(str(order).encode()).hexdigest()[:16] == ORDERS[shuffle]


@not_on_linux
def test_the_commands_work_on_names_that_a_code_page_lacks(tmp_path):
    def command(*arguments):
        return run([sys.executable, "-m", "tfrecord_stream", *arguments], timeout=300).stdout

    shards(tmp_path / "数据", [3, 4], name="训练")
    everything, out = (tmp_path / "数据" / "*").__fspath__(), (tmp_path / "副本").__fspath__()
    command("index", everything)
    assert "7 records" in command("inspect", everything)
    # It is escaped only where the output's encoding lacks it.
    listed = command("head", everything)
    assert "训练" in listed or ascii("训练")[1:-1] in listed
    command("convert", everything, out)
    assert "7 intact records" in command("verify", out)
    assert ids(tfs.TFRecordStream(out, ID)) == list(range(7))
