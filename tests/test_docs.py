"""Every Python example in the README and the manual runs."""

import re
import subprocess
import sys
from pathlib import Path

import matplotlib
import pytest

import jaxreg

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    matplotlib.use("agg")
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for number, example in enumerate(examples(page)):
        exec(compile(example, f"{page.name}, example {number + 1}", "exec"), namespace)


def test_links_lead_somewhere():
    links = [
        (page, link)
        for page in PAGES
        for link in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8"))
    ]
    assert [(page.name, link) for page, link in links if not (page.parent / link).exists()] == []
    assert {page for page in PAGES[1:]} <= {ROOT / link for page, link in links if page == PAGES[0]}


def test_reference_has_every_public_name():
    reference = (ROOT / "docs" / "reference.md").read_text(encoding="utf-8")
    assert [name for name in jaxreg.__all__ if not re.search(rf"`{name}\b", reference)] == []
    assert all(getattr(jaxreg, name) is not None for name in jaxreg.__all__)


def test_importing_the_package_or_the_command_waits_for_no_heavy_library():
    code = "import sys, jaxreg.command; print(sorted({'jax', 'numpy', 'polars'} & sys.modules.keys()))"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True) == "[]\n"
