"""What the name of a file or folder says about whether it holds data."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable

INDEX_SUFFIXES = (".idx", ".index", ".tfindex")
# Regular expressions for a data file's suffix, and for that of a compression.
DATA_SUFFIX = "tfrecords?|tfrec|tfr|records?"
CODEC_SUFFIX = "gz|gzip|zlib|deflate|snappy|lz4|lzo|lzo_deflate|zst|zstd|bz2|xz|br"
# What Hadoop, Spark and Databricks leave when a job starts and ends.
MARKER = re.compile(r"_SUCCESS|_(started|committed)_(vacuum)?[0-9]+")
WORKING_FOLDER = re.compile(
    r"_(temporary|tmp|temp|task_tmp|staging|scratch)([-_.].*)?|_delta_log|_spark_metadata|_logs"
    r"|__magic.*|(beam-temp|temp-beam)-.*|incomplete\..*|.*\.incomplete\w*"
    r"|__pycache__|__MACOSX|lost\+found|@eaDir|\$RECYCLE\.BIN|System Volume Information"
)

# The rest are for names in lower case.
METADATA = re.compile(
    r"(?s)(readme|licen[sc]e|notice|(md5|sha256)sums|thumbs\.db|desktop\.ini)"
    r"|.*\.(json|txt|md|[ct]sv|ya?ml|pbtxt|crc|md5|sha1|sha256|log|lock)"
)
UNFINISHED = re.compile(
    r"(?s).*(~|\.(tmp|temp|part|partial|crdownload|download|filepart|gstmp|_copying_|inprogress"
    r"|incomplete|tempstate[0-9]*|bak|orig))"
)
# Such a file is opened like any other. If it holds no records, that needs no warning.
FAMILIAR = re.compile(
    r"(?s)(makefile|dockerfile|checkpoint|version|changelog|authors|copying|citation|manifest|notes"
    r"|_.*metadata|\w*spec|\w*sums?|.*\.(jsonl?|txt|[ct]sv|pdf|html?|xml|svg|out|err|py|pyc|ipynb|sh"
    r"|pkl|pickle|joblib|np[yz]|pb|pt|pth|model|spec|tfidx|png|jpe?g|gif))(\.gz)?"
)
# These tools write their side files as TFRecords: TensorBoard, and TensorFlow Data Validation.
EVENTS = re.compile(r"(?s)events\.out\.tfevents\..*")
STATISTICS = re.compile(r"(?<![a-z])(feature)?stat(istic)?s(?![a-z])")

_NUMBERING = re.compile(rf"([-_.][0-9]+([-_]of[-_][0-9]+)?)?(\.({CODEC_SUFFIX}))*\Z")
_SUFFIX = re.compile(r"\.([a-z_][a-z0-9_]*)\Z|(~)\Z")
_DIGITS_TO_ZERO = bytes.maketrans(b"123456789", b"0" * 9)


def suffix_of(name: str) -> str:
    """In lower case, and apart from a shard's number and a compression."""
    found = _SUFFIX.search(_NUMBERING.sub("", name.lower()))
    return found[1] or found[2] if found else ""


def has_data_suffix(name: str) -> bool:
    return re.fullmatch(DATA_SUFFIX, suffix_of(name)) is not None


def by_form(paths: Iterable[str]) -> list[list[str]]:
    """Groups the paths that differ only in their digits. Even 100,000 shards make few groups."""
    listed = list(paths)
    forms = os.fsencode("\0".join(listed)).translate(_DIGITS_TO_ZERO).split(b"\0")
    if len(set(forms)) == 1:
        return [listed] if listed else []
    groups: dict[bytes, list[str]] = {}
    for form, path in zip(forms, listed, strict=True):
        groups.setdefault(form, []).append(path)
    return list(groups.values())
