import json
import pickle
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest

import jaxreg
from jaxreg import Fit, InputError, Params, Penalty, group_lasso, l1, l2

PARAMS = Params(np.array([1.0, 0, 2]), np.float64(0.5))
MIXED = jaxreg.linear(
    group_lasso(["b", "a", "b"], {"a": np.inf, "b": 1}) / 3 + l1([1, np.inf, 0]), bounds=([0, None, 1], None)
)


def saved(model):
    Fit(model, PARAMS, 1.0, 1.0, 1e-9, 7, False).save("model.json")
    return "model.json"


def smoothness(power):
    return Penalty(lambda w: jnp.sum(jnp.diff(w) ** power))


@pytest.mark.parametrize(
    "model",
    [MIXED, jaxreg.huber(2.0, group_lasso() + 0.5 * l2(), bounds=(-1, 2)), jaxreg.gamma(0 * l1())],
    ids=repr,
)
def test_built_in_penalties_and_bounds_come_back_equal(model):
    assert jaxreg.load(saved(model)).model == model == pickle.loads(pickle.dumps(model))
    assert "Infinity" not in Path("model.json").read_text()


def test_a_users_penalty_is_given_again_and_recognized():
    path = saved(jaxreg.linear(3 * smoothness(2) + l1(), bounds=(0, None)))
    loaded = jaxreg.load(path, model=jaxreg.linear(smoothness(2)))
    assert loaded.model.penalty(PARAMS.w) == 3 * 5 + 3 and loaded.model.bounds.lower == 0
    for model, message in [
        (None, r"holds no code.*Penalty\(value\)"),
        (jaxreg.linear(), "holds no code"),
        (jaxreg.linear(smoothness(4)), "another penalty"),
        (jaxreg.gamma(smoothness(2)), "whose name is 'linear'"),
    ]:
        with pytest.raises(InputError, match=message):
            jaxreg.load(path, model=model)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("penalty", []),
        ("penalty", [{"name": "group_lasso", "groups": [0, 1], "weights": None, "scale": 1}]),
        ("penalty", [{"name": "elastic_net", "ratio": 1, "weights": None, "scale": -1}]),
        ("penalty", [{"name": "os.system", "scale": 1}]),
        ("bounds", {"lower": 2, "upper": 1}),
        ("bounds", {"lower": [0, 0], "upper": "inf"}),
    ],
)
def test_damage_is_refused(key, value):
    document = json.loads(Path(saved(MIXED)).read_text())
    document["model"][key] = value
    Path("model.json").write_text(json.dumps(document))
    with pytest.raises(InputError, match="damaged at model"):
        jaxreg.load("model.json")
