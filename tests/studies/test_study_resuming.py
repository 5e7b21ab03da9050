"""What a second run does again, and what it leaves alone."""

import os
import shutil
from pathlib import Path

import pytest
from numpy.testing import assert_allclose

import jaxreg
from jaxreg import InputError
from jaxreg.studies import load_study, run_study

STORED = Path(__file__).parent / "format-1"
SCORED = 'data = { path = "rows.csv", target = "y" }\njob = { kind = "sweep", score = "mine.py:score" }\n'
MAE = "abs(y - prediction).mean()"


def edit(name, old, new):
    """An edit that keeps the file's size and time, as the hardest case."""
    path, status = Path(name), os.stat(name)
    path.write_text(path.read_text().replace(old, new, 1))
    assert path.stat().st_size == status.st_size
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def test_a_second_run_does_only_what_is_missing(run):
    first = run()
    results = Path("run/results.csv").read_bytes()
    assert (first.computed, run().computed) == (3, 0)
    Path(f"run/models/{first.records[0].id}.json").unlink()
    Path(f"run/points/{first.records[1].id}.json").write_text('{"id": ')
    assert run().computed == 2
    assert Path("run/results.csv").read_bytes() == results
    config = Path("study.toml").read_text()
    assert run(config.replace("[0, 1, 2]", "[2, 3, 3]").replace("[job]", "[job]\ncv = 5")).computed == 1
    assert load_study("run").table()["job.seed"].tolist() == [2, 3]


@pytest.mark.parametrize("kept", [0, 200])
def test_a_truncated_model_is_computed_again(run, kept):
    path = Path(f"run/models/{run().records[0].id}.json")
    whole = path.read_bytes()
    path.write_bytes(whole[:kept])
    with pytest.raises(InputError, match="Run its config again"):
        load_study("run")
    assert run().computed == 1 and path.read_bytes() == whole


@pytest.mark.parametrize(
    ("top", "inside"), [("lazy import parts.late", "pass"), ("", "import parts.late")], ids=["lazy", "inside"]
)
def test_a_neighbour_that_is_imported_late_is_found_and_its_edit_is_seen(run, top, inside):
    Path("parts").mkdir()
    Path("parts/late.py").write_text("FACTOR = 1")
    Path("mine.py").write_text(
        f"{top}\ndef score(y, prediction, weights):\n {inside}\n return parts.late.FACTOR * {MAE}"
    )
    before = run(SCORED).table()["score"]
    edit("parts/late.py", "1", "3")
    assert_allclose(run().table()["score"], 3 * before)


def test_a_moved_project_keeps_its_results(run, tmp_path, tmp_path_factory):
    run()
    moved = shutil.copytree(tmp_path, tmp_path_factory.mktemp("moved") / "copy")
    assert run_study(moved / "study.toml", moved / "run").computed == 0


def test_changed_data_or_a_new_version_is_run_again(run, monkeypatch):
    before = run().table()["score"]
    edit("rows.csv", "e+00\n", "e+01\n")
    assert (run().table()["score"] > before).all()
    monkeypatch.setattr(jaxreg, "__version__", "99")
    assert run().computed == 3


@pytest.mark.parametrize("file", ["mine.py", "study_neighbour.py", "factor.txt"])
def test_changed_code_is_run_again(run, file):
    Path("study_neighbour.py").write_text("FACTOR = 1")
    Path("factor.txt").write_text("1")
    Path("mine.py").write_text(
        "from pathlib import Path\nfrom study_neighbour import FACTOR\n"
        f"def score(y, prediction, weights): return 1 * FACTOR * int(Path('factor.txt').read_text()) * {MAE}"
    )
    before = run('depends = "factor.txt"\n' + SCORED).table()["score"]
    edit(file, "1", "3")
    assert_allclose(run().table()["score"], 3 * before)


def test_a_generator_is_known_by_the_rows_that_it_gives(run):
    Path("made.py").write_text(
        "import numpy as np\n"
        "def rows(seed, m):\n"
        "    table = np.loadtxt('rows.csv', delimiter=',', skiprows=1)[:m]\n"
        "    return table[:, :3], table[:, 3]\n"
        "def unseeded(seed, m): return np.random.rand(m, 3), np.random.rand(m)\n"
    )
    config = """
        data = { generator = "made.py:rows", arguments.m = 30 }
        model.name = "linear"
        job.kind = "sweep"
        """
    assert (run(config).computed, run().computed) == (1, 0)
    edit("rows.csv", "e+00\n", "e+01\n")
    assert run().computed == 1
    assert "Draw them all from its seed" in run(config.replace(":rows", ":unseeded")).failed[0].error


def test_data_that_changes_during_a_run_is_not_filed_under_its_old_hash(run):
    shutil.copy("rows.csv", "second.csv")
    Path("mine.py").write_text(
        "from pathlib import Path\n"
        "def score(y, prediction, weights):\n"
        "    Path('second.csv').write_text(Path('rows.csv').read_text().replace('e+00', 'e+01'))\n"
        f"    return {MAE}"
    )
    [failed] = run(SCORED + 'grid.data.path = ["rows.csv", "second.csv"]').failed
    assert "second.csv changed while the study ran" in failed.error


def test_a_failed_point_is_tried_again(run):
    Path("mine.py").write_text(f"def score(y, prediction, weights):\n open('ready').close()\n return {MAE}")
    assert run(SCORED).failed[0].error.startswith("FileNotFoundError")
    Path("ready").touch()
    assert not run().failed


@pytest.mark.parametrize("name", ["results.csv", "report.html", "provenance.json", "study.json", "models"])
def test_a_folder_with_a_users_file_in_the_way_is_refused(run, name):
    Path("run").mkdir()
    Path("run", name).write_text("mine")
    with pytest.raises(InputError, match=r"Choose another"):
        run()
    assert [(path.name, path.read_text()) for path in Path("run").iterdir()] == [(name, "mine")]


def test_edited_results_are_never_replaced_and_other_files_are_left(run):
    Path("run").mkdir()
    Path("run/notes.txt").write_text("mine")
    run()
    Path("run/results.csv").write_text("annotated")
    with pytest.raises(InputError, match="was changed since"):
        run()
    assert (Path("run/results.csv").read_text(), Path("run/notes.txt").read_text()) == ("annotated", "mine")


def test_a_folder_of_format_1_opens_and_resumes(tmp_path, monkeypatch, no_figures):
    folder = shutil.copytree(STORED, tmp_path / "copy")
    study = load_study(folder / "run")
    table = study.table()
    assert table["status"].tolist() == ["done", "failed"]
    # Ridge by hand: x is 0…5 and y = 1 + 2x, so at λ = 1, w = 35 / (17.5 + 1).
    assert_allclose(study.fit(table["id"][0]).params.w, [35 / 18.5])
    monkeypatch.setattr(jaxreg, "__version__", study.records[0].versions["jaxreg"])
    assert run_study(folder / "study.toml", folder / "run").computed == 1
    now, then = ((root / "run/results.csv").read_text("utf-8").splitlines() for root in (folder, STORED))
    assert now[:2] == then[:2]  # the failed point was tried again, and its message may be worded anew


def test_a_newer_format_is_refused(run):
    run()
    edit("run/study.json", "1", "2")
    for attempt in (run, lambda: load_study("run")):
        with pytest.raises(InputError, match="has format 2"):
            attempt()
