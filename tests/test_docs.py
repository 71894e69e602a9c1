"""Every `sh` and `python` block of the README and docs runs, and every link leads somewhere."""

import re
import runpy
import shlex
import shutil
import subprocess
import sys
from contextlib import chdir
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(sh|python)\n(.*?)^```", re.MULTILINE | re.DOTALL)
# Stands in for the command, and prints its arguments as bash has split them.
RECORDER = """simstudy() { printf '%s\\0' "$@"; printf '\\1'; }"""


def commands(block):
    """Let bash do the rest of a block, such as writing files, and return the calls of `simstudy` in it.

    They are then made in this process, which saves loading the libraries and kernels for each.
    """
    python = f'python() {{ {shlex.quote(sys.executable)} "$@" >&2; }}'
    printed = subprocess.check_output(["bash", "-ec", f"{RECORDER}\n{python}\n{block}"], encoding="utf-8")
    return [call.split("\0")[:-1] for call in printed.split("\1")[:-1]]


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """The folders that the examples use, with the data that the README generates."""
    folder = tmp_path_factory.mktemp("project")
    shutil.copytree(ROOT / "examples", folder / "examples")
    with chdir(folder):
        runpy.run_path("examples/make_data.py", run_name="__main__")
    return folder


@pytest.mark.parametrize(
    "page", [p for p in PAGES if BLOCK.search(p.read_text("utf-8"))], ids=lambda p: p.name
)
def test_the_examples_run(page, project, cli, tmp_path, monkeypatch):
    if page.name == "r.md" and not shutil.which("Rscript"):
        pytest.skip("needs R")
    shutil.copytree(project, tmp_path, dirs_exist_ok=True)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")  # one worker by default, since more take seconds to start
    variables = {"__name__": "__main__"}  # which the page's Python blocks share
    for language, code in BLOCK.findall(page.read_text("utf-8")):
        if language == "python":
            exec(code, variables)
            continue
        for arguments in commands(code):
            printed = cli(*arguments)
            assert printed.status == 0, printed.err


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_the_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]
