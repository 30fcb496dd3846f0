"""The manual's examples run, its links lead somewhere, and generated files are fresh."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FRAGMENTS = {"architecture.md"}  # its examples are excerpts from the source
DOCTEST = "import doctest, sys; sys.exit(doctest.testfile(sys.argv[1], False).failed)"


def run(*arguments, folder=ROOT):
    done = subprocess.run([sys.executable, *arguments], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize(
    "page", [page for page in PAGES if page.name not in FRAGMENTS], ids=lambda page: page.name
)
def test_examples_run(page, tmp_path):
    for language, name, command in (
        ("python", "page.py", ()),
        ("pycon", "page.txt", ("-c", DOCTEST)),
    ):
        blocks = re.findall(
            rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE
        )
        if blocks:
            (tmp_path / name).write_text("\n".join(blocks))
            run(*command, name, folder=tmp_path)


def test_links_lead_somewhere():
    for page in PAGES:
        for target in re.findall(
            r"\]\((?!http)([^)#]+)", re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
        ):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"


@pytest.mark.parametrize(
    ("tool", "files"),
    [("stubs", "stubs.stubs()"), ("api_index", "{api_index.PAGE: api_index.page()}")],
)
def test_generated_files_are_fresh(tool, files):
    fresh = f"all(path.read_text() == text for path, text in {files}.items())"
    run("-c", f"import {tool}; assert {fresh}, 'run python tools/{tool}.py'", folder=ROOT / "tools")
