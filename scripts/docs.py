"""Builds the manual's site from README.md, CHANGELOG.md and docs/, as zensical.toml says.

Zensical reads one folder, while the pages link all over the repository. So they are copied to a
folder with the repository's layout, in which each source file that they link to becomes a page.
"""

from __future__ import annotations

import re
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SITE = Path("build/site")
# Code comes first, so that a call such as `steps[0](row)` is not taken for a link.
CODE_OR_LINK = re.compile(r"(`+).+?\1|(?<=\]\()(?!\w+:)[^)#\s]+", re.DOTALL)
IMAGES = {".png", ".svg"}
LANGUAGES = {".py": "python", ".toml": "toml", ".sh": "sh", ".cpp": "cpp", ".h": "cpp"}
UNSEARCHED = "---\nsearch:\n  exclude: true\n---\n\n"


def write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")


def show_file(root: Path, path: Path, staged: Path) -> None:
    name, text = path.relative_to(root).as_posix(), path.read_text(encoding="utf-8")
    code = f"`````{LANGUAGES.get(path.suffix, 'text')}\n{text.rstrip()}\n`````\n"
    write(staged / f"{name}.md", f"{UNSEARCHED}# `{name}`\n\n{code}")


def show_folder(root: Path, path: Path, staged: Path) -> None:
    name = path.relative_to(root).as_posix()
    files = sorted(each for each in path.iterdir() if each.suffix in LANGUAGES)
    for each in files:
        show_file(root, each, staged)
    links = "".join(f"- [`{each.name}`]({each.name}.md)\n" for each in files)
    write(staged / name / "index.md", f"{UNSEARCHED}# `{name}/`\n\n{links}")


def stage_page(root: Path, page: Path, staged: Path) -> None:
    def relink(link: re.Match[str]) -> str:
        if link[1] or link[0].endswith(".md"):
            return link[0]
        target = (page.parent / link[0]).resolve()
        if not target.exists():  # Zensical checks only the links to pages.
            sys.exit(f"{page.relative_to(root)} links to {link[0]}, which does not exist.")
        if target.suffix in IMAGES:
            return link[0]
        if target.is_dir():
            show_folder(root, target, staged)
            return f"{link[0].rstrip('/')}/index.md"
        show_file(root, target, staged)
        return f"{link[0]}.md"

    text = page.read_text(encoding="utf-8")
    write(staged / page.relative_to(root), CODE_OR_LINK.sub(relink, text))


def build(root: Path) -> int:
    shutil.rmtree(root / SITE, ignore_errors=True)
    staged = root / SITE / "pages"
    shutil.copytree(root / "docs", staged / "docs")
    for page in [*root.glob("*.md"), *(root / "docs").glob("*.md")]:
        stage_page(root, page, staged)
    shutil.copy(root / "zensical.toml", root / SITE)  # Its cache then lies under build/ too.
    command = [sys.executable, "-m", "zensical", "build", "--strict"]
    return subprocess.run(command, cwd=root / SITE, check=False).returncode


if __name__ == "__main__":
    if status := build(ROOT):
        sys.exit(status)
    print(f"To read it: python3 -m http.server --bind 127.0.0.1 --directory {SITE / 'html'}")
