"""The files that releases wrote. An entry in them never changes."""

import gzip
import json
from pathlib import Path

FOLDER = Path(__file__).parent / "0.1.0"
# Fresh streams with steps have had another order since this release.
WITH_STEPS = FOLDER.with_name("0.2.0")
# A pickle holds absolute paths. This one is the same on every machine that has it.
HERE = "/proc/self/cwd"


def read(name, folder=FOLDER):
    data = (folder / name).read_bytes()
    return json.loads(gzip.decompress(data) if name.endswith(".gz") else data)
