import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxreg
from jaxreg import InputError, Model, Params
from jaxreg.results.fit import Fit, Inference


def fit_of(model, w, b, **more):
    return Fit(model, Params(np.array(w, float), np.array(b, float)), 1.0, 0.5, 1e-9, 10, False, **more)


@pytest.mark.parametrize(
    ("model", "outputs"),
    [
        (jaxreg.linear(), (2,)),
        (jaxreg.logistic(), ()),
        (jaxreg.softmax(), (3,)),
        (jaxreg.poisson(), ()),
        (Model(lambda z, y: z @ z, inverse_link=jnp.cumsum, outputs=3), (3,)),
    ],
    ids=repr,
)
def test_predict_agrees_with_the_pure_model(model, outputs):
    rng = np.random.default_rng(0)
    fit = fit_of(model, rng.normal(size=(2, *outputs)), rng.normal(size=outputs))
    X = (rng.normal(size=(300, 2)) * np.geomspace(1e-3, 1e3, 300)[:, None]).astype(np.float32)
    with jax.enable_x64(True):
        expected = np.array(model.predict(fit.params, X.astype(float)))
    for rows in (X, X.astype(float)):
        np.testing.assert_allclose(fit.predict(rows), expected, rtol=1e-11, atol=1e-300)


def test_a_users_link_is_not_compiled_for_each_row_count(caplog):
    fit = fit_of(Model(lambda z, y: z, inverse_link=lambda z: jax.lax.cbrt(z)), [1], 0)
    with jax.log_compiles():
        for m in (0, 1, 2, 255, 256, 257, 5000, 40_000):
            assert np.allclose(fit.predict(np.arange(m)[:, None]), np.cbrt(np.arange(m)), rtol=1e-13)
    assert sum(line.startswith("Compiling") and "cbrt" in line for line in caplog.messages) == 2


def test_the_table_has_a_row_for_each_feature_and_class():
    labelled = {"feature_names": ("a",), "classes": np.array(["u", "v"]), "feature_sd": np.array([10.0])}
    np.testing.assert_equal(
        fit_of(jaxreg.softmax(), [[1, -1]], [3, -3], **labelled).table(),
        {
            "feature": ["(intercept)", "(intercept)", "a", "a"],
            "class": ["u", "v", "u", "v"],
            "coefficient": [3, -3, 1, -1],
            "per_sd": [np.nan, np.nan, 10, -10],
        },
    )


def test_the_printed_form_is_short_and_leads_with_the_largest_effect():
    names = ("\x1b[31mred", *(f"f{j}" for j in range(999)))
    fit = fit_of(jaxreg.linear(), np.ones(1000), 2, feature_names=names, feature_sd=np.r_[5, np.ones(999)])
    lines = str(fit).splitlines()
    assert len(lines) < 20 and "red" in lines[4] and "988 more" in lines[-1] and "\x1b" not in str(fit)


def test_inference_runs_once_and_only_when_asked():
    calls = []
    fit = fit_of(jaxreg.linear(), [1], 0, _infer=lambda: calls.append(1) or Inference(1.5, None))
    assert str(fit) and fit.table() and not calls
    with pytest.raises(InputError, match="do not determine"):
        fit.standard_errors()
    assert fit.dof == 1.5 and len(calls) == 1
