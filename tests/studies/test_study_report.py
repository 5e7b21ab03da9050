"""The page, as a browser shows it."""

import html
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from jaxreg.command import execute
from jaxreg.studies import run_study

NAMES = ["<script>", "=1+1", "$a_$"]
TITLE = "</title><img src=x onerror=alert(1)> {{ 1 + 1 }}"
FLAGS = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
FLAGS += " --disable-component-update --disable-sync --dump-dom"
# The report runs in a frame. This clicks twice on one heading of its last table, and notes what shows.
PROBE = """
<meta charset="utf-8"><iframe srcdoc="%s"></iframe><pre id="found"></pre>
<script>
onload = () => {
  const page = frames[0].document, table = [...page.querySelectorAll("table")].pop();
  const heading = [...table.querySelectorAll("th")].find((cell) => cell.textContent === "%s");
  const sorted = () => {
    heading.firstChild.click();
    return [...table.tBodies[0].rows].map((row) => row.cells[heading.cellIndex].textContent);
  };
  found.textContent = JSON.stringify({
    title: page.title,
    cells: [...page.querySelectorAll("td")].map((cell) => cell.textContent),
    scripts: page.scripts.length,
    widths: [...page.images].map((image) => image.naturalWidth),
    links: [...page.querySelectorAll("[src], [href]")].map((node) => (node.src || node.href).slice(0, 5)),
    up: sorted(),
    down: sorted(),
  });
};
</script>
"""


@pytest.fixture
def awkward_names(rows):
    Path("rows.csv").write_text(Path("rows.csv").read_text().replace("a,b,c", ",".join(NAMES), 1))


@pytest.fixture
def browse(tmp_path):
    chromium = shutil.which("chromium")
    if chromium is None:
        pytest.skip("chromium is not on PATH")

    def browse(report, column):
        probe = tmp_path / "probe.html"
        probe.write_text(PROBE % (html.escape(Path(report).read_text("utf-8")), column), "utf-8")
        as_root = ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
        command = [
            chromium,
            *FLAGS.split(),
            *as_root,
            f"--user-data-dir={tmp_path / 'profile'}",
            probe.as_uri(),
        ]
        shown = subprocess.run(command, check=True, capture_output=True, encoding="utf-8", timeout=600).stdout
        found = json.loads(html.unescape(re.findall(r'<pre id="found">(.*?)</pre>', shown)[-1]))
        assert found["scripts"] == 1 and set(found["links"]) == {"data:"} and min(found["widths"]) > 0
        assert set(NAMES) <= set(found["cells"])
        return found

    return browse


@pytest.fixture
def awkward_study(awkward_names):
    Path("study.toml").write_text(
        f"""
        title = "{TITLE}"
        data.path = "rows.csv"
        job.kind = "sweep"
        grid.job.lams = [[0.5], [2e-5]]
        grid.data.target = {json.dumps([*NAMES, "y", "absent"])}
        """
    )
    return run_study("study.toml", "run")


def test_a_studys_page_shows_names_as_text_and_sorts_numbers_by_value(awkward_study, browse):
    found = browse("run/report.html", "lam")
    assert found["title"] == TITLE and len(found["widths"]) == 3
    small, large, gaps = ["2e-05"] * 4, ["0.5"] * 4, [""] * 2
    assert (found["up"], found["down"]) == (small + large + gaps, large + small + gaps)


def test_a_name_in_results_csv_is_not_a_formula(awkward_study):
    assert ",'=1+1," in Path("run/results.csv").read_text("utf-8")


def test_sweep_writes_the_same_page(awkward_names, browse):
    assert execute(["sweep", "rows.csv", "--target", "y", "--out", "one"]) == 0
    found = browse("one/report.html", "lam")
    assert len(found["up"]) >= 100 and found["up"] == sorted(found["up"], key=float) == found["down"][::-1]
