import csv
import json
import os
import random
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import jaxreg
from jaxreg.command import execute
from jaxreg.frontend.choices import parse_grid

RNG = np.random.default_rng(0)
X = RNG.normal(size=(60, 2)) * [1, 100]
Z = X @ [1, -0.01] + RNG.normal(size=60)
FRAME = pd.DataFrame(
    {
        "a": X[:, 0],
        "b": X[:, 1],
        "y": Z,
        "y2": RNG.normal(size=60),
        "sick": np.where(Z > 0, "yes", "no"),
        "kind": np.array(["=1+1", "low", "mid"])[np.digitize(Z, [-1, 1])],
        "count": RNG.poisson(np.exp(Z / 2)),
        "site": np.arange(60) % 6,
    }
)
TABLE = "t.csv --features a,b"
OWN = """
import jax.numpy as jnp
print("loading")
def loss(z, y):
    return jnp.sqrt(1 + (z - y) ** 2)
"""


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    FRAME.to_csv("t.csv", index=False)

    def command(line, status=0):
        actual = execute(line.split())
        out, err = capsys.readouterr()
        assert actual == status, err
        assert not (status and out)
        return err if status else json.loads(out) if "--json" in line else out

    return command


def columns_of(text):
    header, *rows = csv.reader(text.splitlines())
    return dict(zip(header, map(list, zip(*rows, strict=True)), strict=True))


@pytest.mark.parametrize(("flag", "scale"), [("", X.std(axis=0)), ("--no-standardize", np.ones(2))])
def test_fit_gives_the_normal_equations_answer(flag, scale, run):
    centred = X - X.mean(axis=0)
    w = np.linalg.solve(centred.T @ centred + 30 * np.diag(scale**2), centred.T @ Z)
    result = run(f"fit {TABLE} --target Y --lam 30 --json {flag}")
    assert (result["model"], result["rows"], result["lam"]) == ("linear", 60, 30)
    assert result["coefficients"] == pytest.approx({"a": w[0], "b": w[1]})
    assert (
        result["intercept"] == pytest.approx(Z.mean() - X.mean(axis=0) @ w) and result["solver_error"] < 1e-6
    )


@pytest.mark.parametrize(
    ("target", "options", "model"),
    [
        ("sick", "", jaxreg.logistic()),
        ("kind", "", jaxreg.softmax()),
        ("count", "--model poisson", jaxreg.poisson()),
        ("y", "--model huber --delta 0.5", jaxreg.huber(0.5)),
        ("y", "--penalty l1", jaxreg.linear(jaxreg.l1())),
        ("y", "--penalty elastic-net --ratio 0.2", jaxreg.linear(jaxreg.elastic_net(0.2))),
        ("y", "--penalty-weight b=0 --no-intercept", jaxreg.linear(jaxreg.l2([1, 0]), False)),
    ],
)
def test_each_model_is_fitted_saved_and_used_as_in_python(target, options, model, run):
    expected = jaxreg.fit(model, X, FRAME[target], standardize=True).predict(X)
    run(f"fit {TABLE} --target {target} {options} --out out")
    saved, printed = jaxreg.load("out/model.json"), columns_of(run("predict out/model.json t.csv"))
    assert saved.model == model and np.allclose(saved.predict(FRAME), expected)
    if model.classifies:
        assert list(printed) == ["prediction", *(f"p_{label}" for label in sorted(set(FRAME[target])))]
        assert [label.lstrip("'") for label in printed["prediction"]] == saved.classify(FRAME).tolist()
        assert "=1+1" not in printed["prediction"]
    assert np.allclose(np.array([*printed.values()][-1], float), expected.reshape(60, -1)[:, -1])


@pytest.mark.parametrize(
    ("options", "settings"),
    [
        ("--seed 3 --score mae", {"seed": 3, "score": "mae"}),
        ("--cv 3 --groups site --fold-lam per-row", {"cv": 3, "groups": FRAME.site, "fold_lam": "per_row"}),
        ("--folds site --weights count", {"cv": FRAME.site.to_numpy(), "weights": FRAME["count"]}),
        ("--cv loo --one-se", {"cv": "loo"}),
        ("--validation new.csv", {"validation": (X[:9], -Z[:9])}),
    ],
)
@pytest.mark.filterwarnings("ignore:the best lam")
def test_sweep_options_reach_the_sweep(options, settings, run):
    FRAME[:9].assign(y=-Z[:9]).to_csv("new.csv")
    sweep = jaxreg.sweep(jaxreg.linear(), X, Z, np.geomspace(0.01, 100, 9), standardize=True, **settings)
    result = run(f"sweep {TABLE} --target y --lam 0.01:100:9 --json {options}")
    lam = sweep.one_se_lam if "--one-se" in options else sweep.best_lam
    assert (result["lam"], result["one_se_lam"]) == (lam, sweep.one_se_lam)
    assert result["score"] == pytest.approx(sweep.mean_score[sweep.lams == lam][0])
    assert bool(result["warnings"]) == (sweep.best_lam in (0.01, 100))


def test_the_summary_gives_the_score_in_familiar_units(run):
    for target, score, shown in [
        ("y", "mse", lambda mse: f"RMSE {mse**0.5:.4g}"),
        ("sick", "accuracy", lambda share: f"accuracy {share:.1%}"),
    ]:
        line = f"sweep {TABLE} --target {target} --lam 2"
        summary = run(line)
        assert shown(run(f"{line} --score {score} --json")["score"]) in summary
        assert "standardized" in summary and "Worst solver error" in summary


def test_several_targets_get_a_lam_and_a_prediction_each(run):
    result = run(f"sweep {TABLE} --target y,y2 --per-target --out out --json")
    assert result["lam"][0] < result["lam"][1] and len(result["coefficients"]["a"]) == 2
    assert list(columns_of(run("predict out/model.json t.csv"))) == ["prediction_y", "prediction_y2"]
    assert (
        len(pd.read_csv("out/sweep.csv")) == 2 * result["lams"] and os.path.getsize("out/sweep.png") > 10_000
    )
    assert "RMSE" in run(f"sweep {TABLE} --target y --target y2 --per-target")


def test_a_users_loss_is_run_only_when_it_is_named(run, tmp_path):
    (tmp_path / "own.py").write_text(OWN)
    assert run(f"fit {TABLE} --target y --model own.py:loss --out out --json")["model"] == "custom"
    assert "holds no code" in run("predict out/model.json t.csv", 2)
    assert len(columns_of(run("predict out/model.json t.csv --model own.py:loss"))["prediction"]) == 60
    (tmp_path / "own.py").write_text(OWN.replace("1 +", "2 +"))
    assert "another loss" in run("predict out/model.json t.csv --model own.py:loss", 2)


def test_predict_takes_a_model_saved_from_python(run):
    fit = jaxreg.fit(jaxreg.linear(), FRAME[["b", "a"]], Z)
    fit.save("model.json")
    assert np.allclose(
        np.array(columns_of(run("predict model.json t.csv"))["prediction"], float), fit.predict(FRAME)
    )


def test_a_bundled_set_has_its_own_model_and_names(run):
    result = run("fit --dataset wine --features alcohol,hue --json")
    assert (result["model"], result["rows"], result["classes"]) == ("softmax", 178, [0, 1, 2])


def test_out_replaces_only_its_own_unchanged_files(run, tmp_path):
    line, model = f"fit {TABLE} --target y --out . --lam", tmp_path / "model.json"
    model.write_text("mine")
    assert "Move it" in run(f"{line} 1", 2) and model.read_text() == "mine"
    model.unlink()
    run(f"{line} 1")
    run(f"{line} 2")
    (tmp_path / "coefficients.csv").write_text("my notes")
    assert "coefficients.csv" in run(f"{line} 3", 2) and jaxreg.load(model).lam == 2
    assert "folder" in run(f"fit {TABLE} --target y --out t.csv", 2)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit", "either a table"),
        ("fit none.csv --target y", "no file"),
        ("fit t.csv", "--target"),
        ("fit t.csv --target z", "no column 'z'"),
        ("fit t.csv --target y --model ridge", "no model 'ridge'"),
        ("fit t.csv --target y --model huber", "delta"),
        ("fit t.csv --target y --model softmax", "too many to be classes"),
        ("fit t.csv --target y --model poisson", "at least 0"),
        ("fit t.csv --target kind --model logistic", "3 classes"),
        ("fit t.csv --target y --ratio 0.3", "elastic net"),
        ("fit t.csv --target y --lam -1", "at least 0"),
        ("fit t.csv --target y --lam 1,2", "one for each target"),
        ("fit t.csv --target y --penalty-weight c=1", "no feature 'c'"),
        ("fit t.csv --target y --encoding hex", "not a text encoding"),
        ("sweep t.csv --target y --cv 61", "folds"),
        ("sweep t.csv --target y --cv many", "loo"),
        ("sweep t.csv --target y --cv 3 --folds site", "one of them"),
        ("sweep t.csv --target y --lam 0:1:5", "cannot reach 0"),
        ("sweep t.csv --target y --lam 1:2:1e9", "10,000"),
        ("predict t.csv t.csv", "damaged"),
    ],
)
def test_bad_input_exits_with_2_and_a_message(line, message, run):
    assert message in run(line, 2)


def test_a_fit_with_no_answer_exits_with_1(run):
    assert "separa" in run("fit t.csv --features y,a --target sick --lam 0", 1)


def test_any_grid_text_gives_valid_values_or_an_input_error():
    rng, parsed = random.Random(0), 0
    pieces = [*"::,,0123-. ", "1e308", "5e-324", "nan", "inf", "1e4"]
    for _ in range(3000):
        try:
            lams = parse_grid("".join(rng.choices(pieces, k=rng.randrange(7))))
        except jaxreg.InputError:
            continue
        parsed += 1
        assert 1 <= len(lams) <= 10_000 and np.all(np.isfinite(lams) & (lams >= 0))
    assert parsed > 100


def test_help_and_version_import_nothing_heavy():
    code = """
import sys
from jaxreg.command import execute
assert [execute(line.split()) for line in ("--version", "--help", "sweep --help")] == [0, 0, 0]
assert not {"jax", "numpy", "polars", "sklearn", "matplotlib"} & set(sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True)
    assert done.stdout.startswith(f"jaxreg {jaxreg.__version__}".encode())


def test_a_fit_removes_an_earlier_sweeps_files_unless_they_were_edited(run, tmp_path):
    run(f"sweep {TABLE} --target y --out out --json")
    (tmp_path / "out/sweep.csv").write_text("mine")
    run(f"fit {TABLE} --target y --out out")
    left = {path.name for path in (tmp_path / "out").glob("[!.]*")}
    assert left == {"model.json", "coefficients.csv", "summary.json", "sweep.csv"}


def test_a_row_of_gaps_gets_the_mean_prediction(run, tmp_path):
    run(f"fit {TABLE} --target y --out out")
    (tmp_path / "new.csv").write_text("a,b\n1,2\nNA,NA\n3,4\n")
    predicted = columns_of(run("predict out/model.json new.csv"))["prediction"]
    assert len(predicted) == 3 and float(predicted[1]) == pytest.approx(Z.mean())


def test_a_process_keeps_a_private_cache_and_survives_an_ascii_terminal(run, tmp_path):
    settings = {"XDG_CACHE_HOME": str(tmp_path), "PYTHONIOENCODING": "ascii"}
    inherited = {name: value for name, value in os.environ.items() if "_CACHE" not in name}
    line = [sys.executable, "-X", "importtime", "-m", "jaxreg", *f"fit {TABLE} --target sick".split()]
    done = subprocess.run(line, capture_output=True, text=True, check=True, env=inherited | settings)
    assert "60 rows" in done.stdout and not any(name in done.stderr for name in ("sklearn", "matplotlib"))
    assert any((tmp_path / "jaxreg").iterdir()) and (tmp_path / "jaxreg").stat().st_mode & 0o077 == 0
