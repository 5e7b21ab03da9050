"""Plain descent on all rows, against the hand-derived formulas and published answers."""

import pickle
import signal
import threading
import time

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy.special import expit

import jaxreg
from jaxreg import JaxregWarning, formulas, train

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(60, 4))
Y = X @ [1.0, -2, 0, 0] + 1 + RANDOM.normal(size=60)
WEIGHTS = RANDOM.integers(0, 4, 60)
TARGETS = {
    "linear": Y,
    "logistic": 1.0 * (Y > 1),
    "softmax": np.digitize(Y, [0, 2]),
    "poisson": np.abs(Y).round(),
}


def iterates(step, gradient, X, y, lam, rate, steps, outputs=()):
    path = [formulas.Pair(np.zeros((X.shape[1], *outputs)), np.zeros(outputs))]
    for _ in range(steps):
        path.append(step(gradient, path[-1], X, y, lam, rate))
    return path


@pytest.mark.parametrize("name", ["linear", "logistic"])
def test_both_forms_of_the_lectures_update_are_reproduced_step_for_step(name):
    y, cost, gradient = TARGETS[name], *(getattr(formulas, f"{name}_{part}") for part in ("cost", "gradient"))
    model = getattr(jaxreg, name)()
    run = train(model, X, y, [3, 0], decay=[0, 3 / 60], learning_rate=0.01, steps=1500, record_params=True)
    for step, at in [(formulas.descent_step, (0, 0)), (formulas.weight_decay_step, (1, 1))]:
        path = iterates(step, gradient, X, y, 3.0, 0.01, 1500)
        np.testing.assert_allclose(run.path.w[at], [p.w for p in path], rtol=0, atol=1e-12)
        np.testing.assert_allclose(run.path.b[at], [p.b for p in path], rtol=0, atol=1e-12)
    np.testing.assert_allclose(run.cost[0, 0], [cost(p, X, y, 3.0) for p in path], rtol=0, atol=1e-12)


@pytest.mark.parametrize(
    ("name", "y", "outputs"),
    [
        ("linear", np.c_[Y, -Y], (2,)),
        ("softmax", TARGETS["softmax"], (3,)),
        ("poisson", TARGETS["poisson"], ()),
    ],
)
def test_weighted_rows_descend_as_repeated_ones_do(name, y, outputs):
    model, free = getattr(jaxreg, name)(jaxreg.l2([0, 1, 2, 3])), {"penalty_weights": [0, 1, 2, 3]}
    run = train(model, X, y, 2.0, learning_rate=0.05, steps=40, weights=WEIGHTS)
    repeated = X.repeat(WEIGHTS, axis=0), y.repeat(WEIGHTS, axis=0)

    def gradient(*arguments):
        return getattr(formulas, f"{name}_gradient")(*arguments, **free)

    last = iterates(formulas.descent_step, gradient, *repeated, 2.0, 0.05, 40, outputs)[-1]
    np.testing.assert_allclose(run.params.w, last.w, atol=1e-12)
    np.testing.assert_allclose(run.params.b, last.b, atol=1e-12)


@pytest.mark.parametrize("m", [5003, 40_003])
def test_many_rows_give_the_same_steps(m):
    X = np.random.default_rng(1).normal(size=(m, 2))
    y = 1.0 * (X[:, 0] > X[::-1, 1])
    last = iterates(formulas.descent_step, formulas.logistic_gradient, X, y, 50.0, 1.0, 3)[-1]
    run = train(jaxreg.logistic(), X, y, 50.0, learning_rate=1.0, steps=3)
    np.testing.assert_allclose(np.hstack(run.params), np.hstack(last), atol=1e-13)


@pytest.mark.parametrize(
    "model", [jaxreg.linear(), jaxreg.logistic(), jaxreg.huber(0.5, intercept=False)], ids=str
)
def test_the_default_rate_never_raises_the_cost_and_ends_at_the_fit(model):
    y = TARGETS.get(model.name, Y)
    for lam in (0.1, 300.0):
        run = train(model, 3 * X + 1, y, lam, steps=50_000, tol=1e-11)
        assert run.status == "converged" and run.steps < 50_000
        assert np.diff(run.cost).max() < 1e-14
        assert (run.cost[run.steps :] == run.final_cost).all() and len(run.cost) == 50_001
        fit = jaxreg.fit(model, 3 * X + 1, y, lam)
        np.testing.assert_allclose(np.hstack(run.params), np.hstack(fit.params), atol=2e-6)


def test_tol_is_met_at_the_last_step_and_not_before():
    def norm(params):
        return np.linalg.norm(np.hstack(formulas.linear_gradient(params, X, Y, 1.0)))

    run = train(jaxreg.linear(), X, Y, learning_rate=0.1, tol=1e-3)
    path = iterates(formulas.descent_step, formulas.linear_gradient, X, Y, 1.0, 0.1, run.steps)
    assert norm(path[-1]) <= 1e-3 * norm(path[0]) < norm(path[-2])
    np.testing.assert_allclose(run.params.w, path[-1].w)


def test_the_course_answers_hold(reference_data):
    table = np.loadtxt(reference_data / "course" / "ex1data1.txt", delimiter=",")
    run = train(jaxreg.linear(), table[:, :1], table[:, 1], lam=0, learning_rate=0.01, steps=1500)
    assert run.cost[0] == pytest.approx(32.0727338775, abs=1e-10)
    np.testing.assert_allclose([run.params.b, *run.params.w], [-3.6302914394, 1.1663623503], atol=1e-10)

    table = np.loadtxt(reference_data / "course" / "ex2data2.txt", delimiter=",")
    X, y = jaxreg.polynomial(table[:, :2], 6), table[:, 2]
    start = train(jaxreg.logistic(), X, y, 10, init=(np.ones(27), 1.0), steps=0)
    assert start.cost == pytest.approx([3.1645093316], abs=1e-10)
    assert train(jaxreg.logistic(), X, y, 1, steps=3000).final_cost == pytest.approx(0.5290027297, abs=1e-10)


def test_divergence_gives_the_step_and_the_safe_rate_and_spares_the_other_runs():
    design = np.c_[np.ones(60), X]
    limit = 2 / np.linalg.eigvalsh(design.T @ design / 60).max()
    rates = [0.99 * limit, 1.002 * limit, 2 * limit, 1e99]
    with pytest.warns(JaxregWarning, match=r"3 of 4 runs diverged.* step \d+.* safe learning rate is 1.354"):
        run = train(jaxreg.linear(), X, Y, lam=0, learning_rate=rates, steps=2000)
    assert 1.354 < limit < 1.355
    assert list(run.status) == ["stopped", "diverged", "diverged", "diverged"]
    assert list(run.steps[[0, 1, 3]]) == [2000, 2000, 1] and f"at step {run.steps[2]}:" in run.message[2]
    assert np.isfinite(run.cost).all() and np.isfinite(run.params.w).all()
    np.testing.assert_allclose(run.params.w[0], formulas.normal_equation(X, Y, 0).w, atol=1e-12)
    assert formulas.linear_cost((run.params.w[2], run.params.b[2]), X, Y, 0) == pytest.approx(
        run.final_cost[2]
    )
    assert "3 diverged" in str(run)


def test_axes_come_in_the_order_lam_decay_rate_seed():
    def init(key):
        return jax.random.normal(key, (4,)), 0.0

    grid = dict(lam=[0, 5], decay=[0, 0.1, 0.2], learning_rate=[0.1], seed=[7, 8])
    common = dict(init=init, steps=25, record_every=10, validation=(X[:9], Y[:9]), record_params=True)
    run = train(jaxreg.linear(), X, Y, **grid, **common)
    one = train(jaxreg.linear(), X, Y, lam=5, decay=0.1, learning_rate=0.1, seed=8, **common)
    assert run.cost.shape == run.validation_cost.shape == (2, 3, 1, 2, 3)
    assert run.params.w.shape == (2, 3, 1, 2, 4) and run.status.shape == run.steps.shape == (2, 3, 1, 2)
    np.testing.assert_allclose(run.path.w[1, 1, 0, 1], one.path.w)
    assert not np.allclose(run.path.w[1, 1, 0, 0], one.path.w)

    held_out = [formulas.linear_cost(params, X[:9], Y[:9], 0) for params in zip(*one.path, strict=True)]
    np.testing.assert_allclose(one.validation_cost, held_out)
    assert list(one.recorded_steps) == [0, 10, 20] and one.steps == 25
    assert one.final_cost == pytest.approx(formulas.linear_cost(one.params, X, Y, 5))

    row = pd.DataFrame(run.table()).query("lam == 5 and decay == 0.1 and seed == 8")
    assert row["final_cost"].item() == pytest.approx(one.final_cost)
    assert len(pickle.loads(pickle.dumps(run)).plot(Figure().subplots()).lines) == 24


def test_a_loss_that_is_not_finite_at_zero_targets_is_not_poisoned_by_padding():
    gamma = jaxreg.Model(lambda z, y: y * jnp.exp(-z) + z - jnp.log(y))
    run = train(gamma, X, np.exp(Y / 3), lam=0, learning_rate=0.3, steps=300)
    slopes = 1 - np.exp(Y / 3 - X @ run.params.w - run.params.b)
    np.testing.assert_allclose([*slopes @ X, slopes.sum()], 0, atol=1e-9)


def test_labels_frames_and_precision():
    frame, labels = pd.DataFrame(X, columns=list("abcd")), np.where(Y > 1, "yes", "no")
    run = train(jaxreg.logistic(), frame, labels, steps=200, dtype="float32", device="cpu")
    assert run.params.w.dtype == run.cost.dtype == np.float32 and not jax.config.jax_enable_x64
    assert run.feature_names == tuple("abcd") and list(run.classes) == ["no", "yes"]
    errors = expit(X @ run.params.w + run.params.b) - (Y > 1)
    np.testing.assert_allclose(errors @ X + run.params.w, 0, atol=1e-4)


def test_new_values_data_and_lengths_compile_nothing(caplog):
    train(jaxreg.logistic(jaxreg.l2([1, 2, 3, 4])), X, Y > 1, [1, 2], learning_rate=0.1, steps=5)
    with jax.log_compiles():
        train(
            jaxreg.logistic(jaxreg.l2([4, 3, 2, 0])), -X, Y > 0, [3, 0], learning_rate=0.2, steps=3000, seed=4
        )
        assert "Compiling" not in caplog.text
        jax.jit(lambda x: x)(1)
        assert "Compiling" in caplog.text


@pytest.mark.skipif(threading.current_thread() is not threading.main_thread(), reason="needs signals")
def test_a_long_run_can_be_interrupted():
    train(jaxreg.linear(), X, Y, steps=100)
    timer, start = threading.Timer(0.3, signal.raise_signal, [signal.SIGINT]), time.process_time()
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            timer.start()
            train(jaxreg.linear(), X, Y, steps=10**8, record_every=10**8)
    finally:
        timer.cancel()
        signal.signal(signal.SIGINT, previous)
    assert time.process_time() - start < 20  # the whole run takes minutes


def test_the_table_gives_the_validation_cost_of_the_last_step_even_between_records():
    run = train(jaxreg.linear(), X, Y, learning_rate=0.1, steps=10, record_every=7, validation=(X[:9], Y[:9]))
    expected = formulas.linear_cost(run.params, X[:9], Y[:9], 0)
    assert run.table()["validation_cost"] == pytest.approx([expected], rel=1e-12)
    assert f"validation {expected:.6g}" in str(run) and run.validation_cost[-1] > expected


def test_a_run_that_climbs_a_hand_derived_gradient_points_to_the_check():
    def uphill(*arguments):
        return [-part for part in formulas.linear_gradient(*arguments)]

    with pytest.warns(JaxregWarning, match="check_gradient"):
        train(jaxreg.linear(), X, Y, steps=10, gradient=uphill)
