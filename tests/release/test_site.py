"""Builds the manual's site, and checks what its strict mode does not."""

import re
import shutil
from dataclasses import is_dataclass

import pytest
import tomllib

import tfrecord_stream as tfs
from tests.processes import ROOT, python
from tfrecord_stream import vision

API = (ROOT / "tests/release/api.txt").read_text().splitlines()
COMMANDS = [line for line in API if line.startswith("tfrecord-stream ")]
NAMES = [re.match(r"[\w.]+", line)[0] for line in API if line not in COMMANDS]
DATACLASSES = {"Feature": tfs.Feature} | {
    f"vision.{name}": value for name, value in vars(vision).items() if is_dataclass(value)
}


def build(root, **options):
    source = "import pathlib, sys, docs; sys.exit(docs.build(pathlib.Path(sys.argv[1])))"
    return python(source, root, PYTHONPATH=str(ROOT / "scripts"), **options)


@pytest.fixture(scope="module")
def site():
    build(ROOT)
    return ROOT / "build/site/html"


def test_the_navigation_lists_every_page_once():
    groups = tomllib.loads((ROOT / "zensical.toml").read_text())["project"]["nav"]
    listed = re.findall(r"[\w/.-]+\.md", str(groups))
    pages = [f"docs/{page.name}" for page in (ROOT / "docs").glob("*.md")]
    assert sorted(listed) == sorted(["README.md", "CHANGELOG.md", *pages])


def test_nothing_is_loaded_from_another_host(site):
    loads = r"""<(?:link|script|img)\b[^>]*\b(?:href|src)="(?:https?:)?//[^"]*|class="mermaid"""
    assert [found for page in site.rglob("*.html") for found in find(loads, page)] == []


def find(pattern, page):
    return re.findall(pattern, page.read_text(encoding="utf-8"))


def test_a_linked_example_is_a_page(site):
    assert "StreamLoader" in (site / "examples/pretraining.py.html").read_text(encoding="utf-8")


def test_the_reference_has_every_public_name(site):
    shown = set(find(r'id="tfrecord_stream\.([\w.]+)"', site / "docs/api.html"))
    # These stand once: under the base class, and as the arguments of the constructor.
    shown |= {f"TFRecord{name}" for name in shown if name.startswith("Stream.")}
    for name, value in DATACLASSES.items():
        shown |= {f"{name}.{each}" for each in re.findall(r"^ +(\w+):", value.__doc__, re.M)}
    assert [name for name in NAMES if name not in shown] == []


def test_every_command_and_option_is_described():
    page = (ROOT / "docs/cli.md").read_text(encoding="utf-8")
    for line in COMMANDS:
        _, command, *options = line.split()
        assert re.search(rf"^#+ .*\b{command}\b", page, re.MULTILINE), command
        for spellings in (option.split("/") for option in options if option[0] == "-"):
            assert set(spellings) & set(re.findall(r"--?[\w-]+", page)), spellings


@pytest.mark.parametrize(
    ("link", "is_broken"),
    [
        ("docs/a.md#weights--stop_at", False),
        ("docs/a.md#absent", True),
        ("docs/absent.md", True),
        ("examples/", False),
        ("examples/absent.py", True),
    ],
)
def test_a_broken_link_or_anchor_fails_the_build(tmp_path, link, is_broken):
    shutil.copy(ROOT / "zensical.toml", tmp_path)
    files = {
        "README.md": f"`a[0](b)` [A]({link})",
        "docs/a.md": "# Weights & `stop_at`",
        "examples/a.py": "",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    result = build(tmp_path, check=False)
    assert (result.returncode != 0, "not exist" in result.stderr) == (is_broken, is_broken)
