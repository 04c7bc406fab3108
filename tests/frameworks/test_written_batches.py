import sys

from tests.processes import run


def test_tensorflow_reads_every_kind_of_column_with_every_compression(tmp_path):
    result = run([sys.executable, "-m", "tests.frameworks.batches_job", tmp_path])
    assert result.stdout.split() == ["True"] * 6
