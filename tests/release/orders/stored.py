"""The files that release 0.1.0 wrote. An entry in them never changes."""

import gzip
import json
from pathlib import Path

FOLDER = Path(__file__).parent / "0.1.0"
# A pickle holds absolute paths. This one is the same on every machine that has it.
HERE = "/proc/self/cwd"


def read(name):
    data = (FOLDER / name).read_bytes()
    return json.loads(gzip.decompress(data) if name.endswith(".gz") else data)
