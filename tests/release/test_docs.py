"""Runs the examples of each page in order, in an empty folder."""

import re

import pytest

from tests.processes import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, info):
    return re.findall(rf"^```{info}\n(.*?)^```$", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.name)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for block in blocks(page, "python"):
        exec(compile(block, page.name, "exec"), namespace)


def test_links_lead_somewhere_and_the_readme_lists_every_page():
    linked = {
        page: {
            (page.parent / to).resolve()
            for to in re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text("utf-8"))
        }
        for page in PAGES
    }
    assert [path for paths in linked.values() for path in paths if not path.exists()] == []
    assert {page.resolve() for page in PAGES[1:]} <= linked[PAGES[0]]
