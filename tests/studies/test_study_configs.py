import random
import subprocess
import sys
from pathlib import Path

import pytest

from jaxreg import InputError
from jaxreg.command import execute
from jaxreg.studies.config import read_config

DATA = 'data = { path = "rows.csv", target = "y" }\n'
SWEEP = DATA + 'job.kind = "sweep"\n'
TRAIN = DATA + 'job.kind = "train"\n'
MISTAKES = [
    (
        SWEEP + "job.standardise = true",
        "job.standardise is not a setting here. Did you mean job.standardize?",
    ),
    (SWEEP + "modle.name = 'linear'", "modle is not a setting here. Did you mean model?"),
    (SWEEP + "grid.model.penalti = ['l1']", "Did you mean model.penalty?"),
    (SWEEP + "grid.penalty = ['l1']", "Did you mean model.penalty?"),
    (SWEEP + "grid.seed = [1]", "Did you mean data.seed or job.seed?"),
    ("data.pth = 'rows.csv'\njob.kind = 'sweep'", "data.pth is not a setting. Did you mean data.path?"),
    (DATA + "job.knd = 'sweep'", "Did you mean job.kind?"),
    (DATA + "job.kind = 'learning-curve'", "Did you mean 'learning_curve'?"),
    (DATA, "[job] needs a kind"),
    (SWEEP + "job.cv = '5'", "job.cv is '5'. Give an integer or 'loo' or 'alo'"),
    (SWEEP + "job.standardize = 1", "Give a boolean"),
    (SWEEP + "job.lams = [1, -1]", "job.lams holds -1. Give a number greater than or equal to 0"),
    (SWEEP + "job.lams = '1:2'", "not a grid of λ"),
    (SWEEP + "job.dtype = 'float16'", "'float64' or 'float32'"),
    (TRAIN + "job.lam = nan", "finite"),
    (TRAIN + "job.lam = [1, 2]", "put job.lam under [grid]"),
    (TRAIN + "job.optimizer = 'adamm'", "Did you mean 'adam'?"),
    (TRAIN + "job.optimizer_arguments.momentun = 0.9", "Did you mean momentum"),
    (SWEEP + "grid.job.cv = [5, 1]", "job.cv is 1"),
    (SWEEP + "grid.job.cv = 5", "Give a list of values"),
    (SWEEP + "grid.job.cv = []", "Give a list of values"),
    (SWEEP + "grid.job.kind = ['train']", "one kind of job"),
    (SWEEP + "grid.job.cv = [3]\ngrid.'job.cv' = [4]", "twice"),
    (SWEEP + "grid.job.seed = { count = 1_000_000_000_000 }", "1,000,000,000,000 points"),
    (SWEEP + "model.ratio = 0.5", "elastic-net"),
    (SWEEP + "model.name = 'huber'", "needs a delta"),
    (SWEEP + "model.name = 'absent.py:loss'", "there is no file"),
    (SWEEP.replace("rows.csv", "absent.csv"), "there is no file"),
    (TRAIN.replace(" }", ", groups = 'a' }"), "a train job does not use data.groups"),
    (SWEEP.replace(" }", ", folds = 'a' }") + "job.cv = 3", "job.cv and data.folds"),
    ("data = { generator = 'logistic', noise = 2 }\njob.kind = 'sweep'", "only the linear generator"),
    ("[data", "Write it as TOML"),
]


@pytest.mark.parametrize(("text", "message"), MISTAKES, ids=[message for _, message in MISTAKES])
def test_a_mistake_is_named_before_any_work(rows, capsys, text, message):
    Path("study.toml").write_text(text)
    assert execute(["run", "study.toml"]) == 2
    assert message in capsys.readouterr().err
    assert not Path("out").exists()


def test_a_mistake_does_not_wait_for_jax(rows):
    Path("study.toml").write_text(SWEEP + "job.sed = 1")
    code = (
        "import sys, jaxreg.command as c; assert c.execute(['run', 'study.toml']) == 2; print(*sys.modules)"
    )
    loaded = subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True).stdout
    assert not {"jax", "polars", "matplotlib"} & set(loaded.split())


def test_a_grid_is_a_product_and_several_grids_add_up(rows):
    Path("study.toml").write_text(
        TRAIN
        + """
        [[grid]]
        job.lam = "0.1:10:3"
        "job.seed" = { count = 2 }
        [[grid]]
        model.penalty_weights.a = [0, 5]
        """
    )
    config = read_config(Path("study.toml"))
    assert config.axes == ["job.lam", "job.seed", "model.penalty_weights.a"]
    found = [(round(p.job.lam, 9), p.job.seed, p.model.penalty_weights) for p in config.points]
    product = [(lam, seed, {}) for lam in (0.1, 1, 10) for seed in (0, 1)]
    assert found == [*product, (1, 0, {"a": 0}), (1, 0, {"a": 5})]


def test_any_config_gives_points_or_an_input_error(rows):
    keys = "data data.path data.generator data.rows data.arguments model model.name model.init job job.kind"
    keys += " job.lams job.cv job.sizes model.penalty_weights.a grid title out depends"
    values = (
        "1 -1 1.5 inf true '' 'sweep' 'a.py:b' '1:2:3' [] [1] [[]] ['a'] [{}] {} {count=0} {a=[1]} 2020-01-01"
    )
    rng, read = random.Random(0), 0
    for _ in range(1000):
        chosen = {"data.path": "'rows.csv'", "data.target": "'y'", "job.kind": "'sweep'"}
        for key in rng.sample(keys.split(), rng.choice([1, 1, 2])):
            if "." not in key:
                chosen = {name: value for name, value in chosen.items() if not name.startswith(key)}
            chosen[rng.choice(["", "grid."]) + key] = rng.choice(values.split())
        Path("study.toml").write_text("\n".join(f"{key} = {value}" for key, value in chosen.items()))
        try:
            read += bool(read_config(Path("study.toml")).points)
        except InputError as error:
            assert str(error).startswith("in study.toml, ")
    assert 0 < read < 1000
