import subprocess

import numpy as np
import pytest
from sklearn import linear_model

import jaxreg
from experiments.benchmark import environments
from experiments.benchmark.oracle import Oracle
from jaxreg import InputError, convert_lam, elastic_net
from jaxreg.jobs.conversion import recover_lam

pytestmark = pytest.mark.filterwarnings("error::FutureWarning")

M, LAM = 60, 3.0
rng = np.random.default_rng(0)
X = rng.standard_normal((M, 4)) * [1, 2, 0.5, 1] + 0.5
z = X @ [1, -0.5, 0, 0.1] + rng.standard_normal(M)
Y = {
    "linear": 5 * z + 2,
    "logistic": (z > 0) * 1.0,
    "softmax": np.digitize(z, [-0.5, 0.7]) * 1.0,
    "poisson": rng.poisson(np.exp(z / 2)) * 1.0,
}
P = np.array([0.5, 4.0, 1.0, 0.0])


def arguments(library, name, ratio, p=None, intercept=True, weights=None):
    model = getattr(jaxreg, name)(elastic_net(ratio, p), intercept)
    m = M if weights is None else weights.sum()
    return convert_lam(LAM, library, model=model, m=m, y=Y[name], weights=weights)


def assert_optimal_for_least_squares(w, b, ratio, s):
    gradient = X.T @ (s * (X @ w + b - Y["linear"])) + LAM * (1 - ratio) * P * w
    assert w.all()
    np.testing.assert_allclose(gradient, -LAM * ratio * P * np.sign(w), atol=1e-4)


@pytest.mark.parametrize(
    ("name", "ratio", "estimator", "settings"),
    [
        ("linear", 0, "Ridge", {}),
        ("linear", 0.3, "ElasticNet", {}),
        ("linear", 1, "ElasticNet", {}),
        ("logistic", 0, "LogisticRegression", {"solver": "newton-cholesky"}),
        ("logistic", 0.3, "LogisticRegression", {"solver": "saga", "random_state": 0}),
        ("softmax", 0, "LogisticRegression", {"solver": "newton-cg"}),
        ("poisson", 0.3, "PoissonRegressor", {}),
        ("poisson", 0, "PoissonRegressor", {"solver": "newton-cholesky"}),
    ],
)
def test_scikit_learn_finds_the_same_minimizer(name, ratio, estimator, settings):
    given = arguments("scikit-learn", name, ratio)
    peer = getattr(linear_model, estimator)(**given, **settings, tol=1e-10, max_iter=10_000).fit(X, Y[name])
    assert Oracle(X, Y[name], name, ratio).error(LAM, peer.coef_.T, peer.intercept_) < 1e-6


@pytest.mark.parametrize("ratio", [0, 0.3, 1])
@pytest.mark.parametrize(
    ("name", "family"), [("linear", "normal"), ("logistic", "binomial"), ("poisson",) * 2]
)
def test_glum_finds_the_same_minimizer(name, family, ratio):
    glum = pytest.importorskip("glum")
    peer = glum.GeneralizedLinearRegressor(
        family=family, gradient_tol=1e-10, **arguments("glum", name, ratio)
    )
    peer.fit(X, Y[name])
    assert Oracle(X, Y[name], name, ratio).error(LAM, peer.coef_, peer.intercept_) < 1e-6


def test_glum_is_given_the_penalty_weights():
    glum = pytest.importorskip("glum")
    peer = glum.GeneralizedLinearRegressor(gradient_tol=1e-10, **arguments("glum", "linear", 0.3, P))
    peer.fit(X, Y["linear"])
    assert_optimal_for_least_squares(peer.coef_, peer.intercept_, 0.3, 1)


def test_glmnet_finds_the_same_minimizer():
    if environments.version("glmnet") is None:
        pytest.skip("R's glmnet is not installed")

    def r(value):
        if isinstance(value, bool):
            return str(value).upper()
        return f"c({','.join(map(repr, np.ravel(value, order='F').tolist()))})"

    def line(name, given):
        family = {"linear": "gaussian", "logistic": "binomial", "softmax": "multinomial"}.get(name, name)
        rest = ",\n".join(f"{key}={r(value)}" for key, value in given.items())
        fit = f"glmnet(X,\n{r(Y[name])}, '{family}',\n{rest})"
        return f"cat(unlist(lapply(c(coef({fit})), as.vector)), '\\n')"

    plain = [(name, ratio) for name in Y for ratio in (0, 0.3, 1)]
    s = np.arange(M) % 3 + 1.0
    script = [
        "library(glmnet); options(digits=15); glmnet.control(thresh=1e-20)",
        f"X <- matrix({r(X)}, {M})",
    ]
    script += [line(name, arguments("glmnet", name, ratio)) for name, ratio in plain]
    script += [
        line("linear", arguments("glmnet", "linear", 0.3, P, b, s) | {"weights": s}) for b in (True, False)
    ]
    text = "\n".join(script).replace(",", ",\n")
    output = subprocess.run(
        [environments.rscript(), "-"], input=text, capture_output=True, text=True, check=True
    )
    *fits, weighted, through_origin = (np.array(row.split(), float) for row in output.stdout.splitlines())
    for (name, ratio), fit in zip(plain, fits, strict=True):
        theta = fit.reshape(-1, 5).T
        assert Oracle(X, Y[name], name, ratio).error(LAM, theta[1:], theta[0]) < 1e-6, (name, ratio)
    for fit in (weighted, through_origin):
        assert_optimal_for_least_squares(fit[1:], fit[0], 0.3, s)
    assert through_origin[0] == 0


@pytest.mark.parametrize("library", ["sklearn", "glmnet", "glum"])
@pytest.mark.parametrize("name", ["linear", "logistic"])
@pytest.mark.parametrize("ratio", [0, 0.3, 1])
def test_recovering_undoes_converting(library, name, ratio):
    family, p = getattr(jaxreg, name), None if library == "sklearn" else P
    given = convert_lam([0, 0.1, 7], library, model=family(elastic_net(ratio, p)), m=M, y=Y[name])
    back = recover_lam(given, library, model=family(jaxreg.l2(p)), m=M, y=Y[name])
    np.testing.assert_allclose(back["lam"], [0, 0.1, 7])
    assert back["model"].penalty.ratio == pytest.approx(ratio)


@pytest.mark.parametrize("ratio", [0, 0.3])
def test_softmax_of_two_classes_is_one_vector_in_scikit_learn(ratio):
    context = {"model": jaxreg.softmax(elastic_net(ratio)), "m": M, "y": Y["logistic"]}
    given = convert_lam(LAM, "sklearn", **context)
    peer = linear_model.LogisticRegression(**given, tol=1e-12, max_iter=10_000).fit(X, Y["logistic"])
    ours = jaxreg.fit(context["model"], X, Y["logistic"], LAM)
    np.testing.assert_allclose(peer.predict_proba(X), ours.predict(X), atol=1e-6)
    back = recover_lam(given, "sklearn", **context | {"model": jaxreg.softmax()})
    assert (back["lam"], back["model"].penalty.ratio) == pytest.approx((LAM, ratio))


@pytest.mark.parametrize(
    ("estimator", "model", "lam", "ratio"),
    [
        (linear_model.LogisticRegression(alpha=4), jaxreg.logistic(), 4, 0),
        (linear_model.LogisticRegression(C=4, l1_ratio=1), jaxreg.logistic(), 0.25, 1),
        (linear_model.PoissonRegressor(alpha=0.1, l1_ratio=0.5), jaxreg.poisson(), 0.1 * M, 0.5),
    ],
)
def test_an_estimators_own_parameters_are_recovered(estimator, model, lam, ratio):
    back = recover_lam(estimator.get_params(), "sklearn", model=model, m=M)
    assert (back["lam"], back["model"].penalty.ratio) == pytest.approx((lam, ratio))


@pytest.mark.parametrize(("library", "key"), [("glmnet", "standardize"), ("glum", "scale_predictors")])
def test_standardizing_is_passed_on_and_back(library, key):
    context = {"model": jaxreg.logistic(), "m": M}
    given = convert_lam(LAM, library, standardize=True, **context)
    assert given[key] is True and recover_lam(given, library, **context)["standardize"] is True


def test_a_sum_of_multiples_within_bounds():
    model = jaxreg.linear(2 * jaxreg.l1() + jaxreg.l2() / 2, bounds=(0, None))
    given = convert_lam(LAM, "sklearn", model=model, m=M)
    peer = linear_model.ElasticNet(**given, tol=1e-12).fit(X, Y["linear"])
    w, slope = peer.coef_, X.T @ (peer.predict(X) - Y["linear"])
    assert w[0] > w[1] == 0
    np.testing.assert_allclose(slope[w > 0], -LAM * (2 + w[w > 0] / 2))
    back = recover_lam(peer.get_params(), "sklearn", model=jaxreg.linear(), m=M)
    assert back["lam"] * back["model"].penalty(P) == pytest.approx(LAM * model.penalty(P))
    assert back["model"].bounds == model.bounds


def test_the_multi_task_elastic_net():
    model, targets = jaxreg.linear(3 * jaxreg.group_lasso() + jaxreg.l2()), np.c_[Y["linear"], z**2]
    given = convert_lam(LAM, "sklearn", model=model, m=M)
    peer = linear_model.MultiTaskElasticNet(**given, tol=1e-13).fit(X, targets)
    w, slope = peer.coef_.T[0], X[:, 0] @ (peer.predict(X) - targets)
    np.testing.assert_allclose(slope, -LAM * (3 * w / np.linalg.norm(w) + w), rtol=1e-6)
    back = recover_lam(given, "sklearn", model=model, m=M)
    assert back["lam"] * back["model"].penalty(X[:4]) == pytest.approx(LAM * model.penalty(X[:4]))


def test_elastic_net_without_l1_is_not_taken_for_ridge():
    context = {"model": jaxreg.linear(), "m": M}
    assert recover_lam({"alpha": 2}, "sklearn", **context)["lam"] == 2
    assert recover_lam({"alpha": 2, "l1_ratio": 0}, "sklearn", **context)["lam"] == pytest.approx(2 * M)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"to": "spss"}, "Give one of"),
        ({"lam": -1}, "at least 0"),
        ({"m": 0}, "training rows"),
        ({"model": "linear"}, "Give a model"),
        ({"model": jaxreg.huber(1.0)}, "no loss equal"),
        ({"model": jaxreg.softmax()}, "two classes. Give y"),
        ({"standardize": True}, "StandardScaler"),
        ({"model": jaxreg.linear(jaxreg.l2(P))}, "no per-feature"),
        ({"model": jaxreg.linear(jaxreg.group_lasso([0, 0, 1, 1]))}, "cannot be converted"),
        ({"model": jaxreg.logistic(jaxreg.group_lasso())}, "cannot be converted"),
        ({"model": jaxreg.linear(jaxreg.Penalty(np.sum))}, "cannot be converted"),
        ({"to": "glum", "model": jaxreg.linear(jaxreg.l1(P) + jaxreg.l2())}, "one set of weights"),
        ({"to": "glum", "model": jaxreg.linear(jaxreg.l1([1, np.inf]))}, "Drop its column"),
        ({"model": jaxreg.linear(bounds=(0, 1))}, "without its bounds"),
        ({"to": "glmnet", "model": jaxreg.linear(jaxreg.l1(), bounds=(1, 2))}, "allow 0"),
        ({"to": "glmnet"}, "Give y"),
        ({"to": "glmnet", "y": [0.1] * 7}, "constant"),
        ({"to": "glmnet", "y": X}, "one target"),
    ],
)
def test_a_penalty_with_no_equal_is_refused(changes, message):
    with pytest.raises(InputError, match=message):
        convert_lam(**{"lam": 1, "to": "sklearn", "model": jaxreg.linear(), "m": M} | changes)
