import sys

from PIL import Image

from tests.data import shards
from tests.processes import ROOT, run

DEMO = [sys.executable, ROOT / "scripts/demo.py"]


def test_the_demo_prints_the_features_the_count_and_the_rate(tmp_path):
    output = run([*DEMO, *shards(tmp_path, [300, 0, 45], "gzip")]).stdout
    assert "id  int64 (1,)" in output
    assert "345 records in" in output and "records/s" in output


def test_a_mistake_gives_one_line_and_no_traceback(tmp_path):
    result = run([*DEMO, tmp_path / "absent"], check=False)
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert "absent does not exist" in result.stderr


def test_without_files_it_decodes_shards_of_photographs_into_a_contact_sheet():
    sheet = ROOT / "build/demo/contact-sheet.png"
    sheet.unlink(missing_ok=True)
    output = run(DEMO).stdout
    assert "Wrote 8 ImageNet-format shards" in output and "4,096 records in" in output
    with Image.open(sheet) as image:
        assert image.size == (8 * 224, 4 * 224) and image.entropy() > 7
