import sys

from PIL import Image

import tfrecord_stream as tfs
from tests.data import shards
from tests.processes import ROOT, run

DEMO = [sys.executable, ROOT / "scripts/demo.py"]


def test_the_demo_prints_the_features_the_count_and_the_rate(tmp_path):
    output = run([*DEMO, *shards(tmp_path, [300, 0, 45], "gzip")]).stdout
    assert "id  int64 (1,)" in output
    assert "345 records in" in output and "records/s (num_workers=0, " in output


def test_a_feature_that_only_a_late_record_has_is_listed(tmp_path):
    with tfs.TFRecordWriter(tmp_path / "data") as writer:
        for n in range(1000):
            writer.write({"id": n, **({"note": b"late"} if n == 900 else {})})
    assert "note  1 x 4 bytes" in run([*DEMO, tmp_path / "data"]).stdout


def test_a_mistake_gives_one_line_and_no_traceback(tmp_path):
    result = run([*DEMO, tmp_path / "absent"], check=False)
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert "absent does not exist" in result.stderr


def test_without_files_it_decodes_shards_of_photographs_into_a_contact_sheet():
    sheet = ROOT / "build/demo/contact-sheet.png"
    sheet.unlink(missing_ok=True)
    output = run(DEMO).stdout
    assert "Wrote 8 ImageNet-format shards" in output and "4,096 records in" in output
    assert "uint8 (32, 3, 224, 224)" in output and "num_workers=0" in output
    with Image.open(sheet) as image:
        assert image.size == (8 * 224, 4 * 224) and image.entropy() > 7
