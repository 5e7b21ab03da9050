"""`argmin` and its derivatives, against `fit`, differences of refits, and the closed form of ridge."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxreg
from jaxreg import InputError

LINEAR, LOGISTIC, POISSON = jaxreg.linear(), jaxreg.logistic(), jaxreg.poisson()
STEPS = np.arange(6.0)


@pytest.fixture(autouse=True)
def double_precision():
    with jax.enable_x64(True):
        yield


def flat(params):
    return jnp.concatenate([jnp.ravel(params.b), jnp.ravel(params.w)])


def solve(model, columns, y, lam, weights=None):
    """Rows of weight 0 pad the cases to one shape, so that they share a compiled program."""
    X, extra = np.column_stack(columns).astype(float), 7 - len(y)
    weights = np.pad(np.ones(len(y)) if weights is None else np.array(weights, float), (0, extra))
    y = np.pad(np.array(y, float), (0, extra))
    return np.array(flat(jaxreg.argmin(model, np.pad(X, ((0, extra), (0, 0))), y, float(lam), weights)))


def case(name, m, n):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(m, n)) + 1
    z = X[:, 0] - X[:, 1]
    y = {
        "logistic": z + rng.logistic(size=m) > 0,
        "softmax": np.arange(m) % 3,
        "poisson": 1 + rng.poisson(np.exp(z / 2)),
        "targets": np.c_[z, z**2] + rng.normal(size=(m, 2)),
    }.get(name, z + rng.normal(size=m))
    return X, y.astype(float), rng.uniform(0.5, 2, m), rng.uniform(0.5, 2, n)


def student(z, y):
    return jnp.log1p((z - y) ** 2 / 4)


MODELS = {
    "targets": LINEAR,
    "softmax": replace(jaxreg.softmax(), outputs=3),
    "poisson": jaxreg.poisson(intercept=False),
    "student": jaxreg.Model(student),
}


@pytest.mark.parametrize(
    ("name", "m", "n"),
    [
        ("targets", 30, 3),
        ("softmax", 30, 3),
        ("poisson", 30, 3),
        ("student", 30, 3),
    ],
)
def test_derivatives_in_everything_match_differences_of_refits(name, m, n):
    X, y, weights, p = case(name, m, n)
    point = X, y, np.array([2.0, 5.0]) if name == "targets" else np.array(2.0), weights, p
    moving = 1, name in ("targets", "poisson", "student"), 1, 1, 1
    rng = np.random.default_rng(1)
    direction = tuple(
        rng.normal(size=a.shape) * on + np.zeros(()) for a, on in zip(point, moving, strict=True)
    )

    def answer(solver, X, y, lam, weights, p):
        found = solver(replace(MODELS[name], penalty=jaxreg.l2(p)), X, y, lam, weights=weights)
        return flat(getattr(found, "params", found))

    def refit(h):
        return answer(
            lambda *a, **k: jaxreg.fit(*a, **k, tol=1e-11),
            *(a + h * d for a, d in zip(point, direction, strict=True)),
        )

    value, slope = jax.jit(lambda *d: jax.jvp(lambda *a: answer(jaxreg.argmin, *a), point, d))(*direction)
    assert np.array(value) == pytest.approx(np.array(refit(0)), abs=1e-9)
    assert np.array(slope) == pytest.approx(np.array(refit(1e-5) - refit(-1e-5)) / 2e-5, abs=1e-5)


def ridge(X, y, lam, weights, p):
    A = jnp.c_[jnp.ones(len(X)), X]
    return jnp.linalg.solve(A.T * weights @ A + lam * jnp.diag(jnp.r_[0, p]), A.T @ (weights * y))


def test_gradients_and_second_derivatives_match_the_closed_form():
    X, y, weights, p = case("linear", 6, 30)
    X[1], weights[2], p[0] = X[0], 0, 0  # a repeated row, an unused one and a free column
    point = X, y, 0.7, weights, p

    def implicit(X, y, lam, weights, p):
        return flat(jaxreg.argmin(jaxreg.linear(jaxreg.l2(p)), X, y, lam, weights))

    def derivatives(f):
        gradient = jax.grad(lambda a: jnp.sum(jnp.sin(f(*a))))
        return jax.tree.leaves(jax.jit(lambda a: jax.jvp(gradient, (a,), (jax.tree.map(jnp.cos, a),)))(point))

    for found, expected in zip(derivatives(implicit), derivatives(ridge), strict=True):
        assert np.array(found) == pytest.approx(np.array(expected), rel=1e-7, abs=1e-9)


def test_reverse_over_reverse_under_vmap():
    X, y, _, _ = case("logistic", 30, 3)
    slope = jax.grad(lambda lam: jnp.sum(jaxreg.argmin(LOGISTIC, X, y, lam).w ** 2))
    slopes, bends = jax.jit(jax.vmap(jax.value_and_grad(slope)))(jnp.array([1 - 1e-4, 1, 1 + 1e-4, -1]))
    sizes = [np.sum(jaxreg.fit(LOGISTIC, X, y, lam, tol=1e-11).params.w ** 2) for lam in (1 - 1e-4, 1 + 1e-4)]
    assert float(slopes[1]) == pytest.approx((sizes[1] - sizes[0]) / 2e-4, rel=1e-6)
    assert float(bends[1]) == pytest.approx(float(slopes[2] - slopes[0]) / 2e-4, rel=1e-6)
    assert np.isnan(slopes[3])


def test_single_precision_stays_single_even_for_wide_data_of_mixed_scales():
    X, y, _, _ = case("logistic", 12, 40)
    X = ((X + 100) * np.r_[np.ones(39), 1e7]).astype(np.float32)
    found = jaxreg.argmin(LOGISTIC, X, y.astype(int), 1.0)
    assert found.w.dtype == found.b.dtype == np.float32
    assert np.array(found.w) == pytest.approx(jaxreg.fit(LOGISTIC, X, y).params.w, abs=2e-5)


TIMES, SMALL = 1.7e9 + np.array([0, 100, 250, 300, 420, 600]), np.array([0.1, 0.7, 0.3, 0.9, 0.2, 0.6])
FLAGS, FOUR = np.array([0, 1, 0, 1, 1, 0]), np.arange(1.0, 5)
DOSES, COUNTS = [100, 500, 1000, 2000, 3000, 4000], [0, 12, 30, 70, 160, 400]


@pytest.mark.parametrize(
    ("model", "columns", "y", "lam", "answer"),
    [
        (LINEAR, [1e7 * (STEPS + 1), FLAGS], 3 + 2 * STEPS + 3 * FLAGS, 0, [1, 2e-7, 3]),
        (LINEAR, [np.full(7, 0.1), np.arange(1, 8)], 1 + 2 * np.arange(1, 8), 0, [1, 0, 2]),
        (LINEAR, [FOUR, 2 * FOUR], 1 + 5 * FOUR, 0, [1, 1, 2]),
        (LINEAR, [FOUR, 2 * FOUR], 1 + 5 * FOUR + [1, -1, -1, 1], 1e-14, [1, 1, 2]),
        (LINEAR, [STEPS, STEPS, 1e-9 * FLAGS], 2 * STEPS + FLAGS + 1, 0, [1, 1, 1, 1e9]),
        (LINEAR, [TIMES, SMALL, TIMES + SMALL], [1, 3, 2, 5, 1, 4], 0, [-1.576716, 3.154670, 1.577953]),
        (LINEAR, [1.7e9 + STEPS, 0 * STEPS], 1 + 2 * STEPS, 1, [35 / 18.5, 0]),
        (LOGISTIC, [1.7e9 + STEPS], [0, 0, 1, 0, 1, 1], 1, [0.7670537228]),
        (LOGISTIC, [FOUR], [0, 0, 1, 1], 1, [-2.39571487, 0.95828595]),
        (LOGISTIC, [FOUR], [0, 0, 1, 1], 1e-8, [-75.0913303, 30.0365321]),
        (LOGISTIC, [[0, 0, 0, 0, 1, 1]], [0, 1, 0, 1, 1, 1], 1, [0.53078311, 0.51866297]),
        (LOGISTIC, [[1, 2, 3, 3.000001, 4, 5]], [0, 0, 1, 0, 1, 1], 0, [-45.60541171, 15.20180137]),
        (POISSON, [DOSES], COUNTS, 1, [2.16995934, 9.60938119e-4]),
        (POISSON, [[0, 0, 1, 1]], [2, 4, 0, 0], 1, [0.85600139, -1.29253960]),
    ],
)
def test_hard_inputs(model, columns, y, lam, answer):
    assert solve(model, columns, y, lam)[-len(answer) :] == pytest.approx(answer, rel=2e-6)


def test_an_unused_row_that_overflows_spoils_neither_answer_nor_derivative():
    X, y, weights = np.c_[[*DOSES, 1e9]], np.r_[COUNTS, 0.0], np.r_[np.ones(6), 0]
    assert solve(POISSON, X.T, y, 1, weights) == pytest.approx([2.16995934, 9.60938119e-4], rel=1e-7)
    in_X, in_y = jax.grad(lambda X, y: jaxreg.argmin(POISSON, X, y, 1.0, weights).b, (0, 1))(X, y)
    assert np.isfinite(np.c_[in_X, in_y]).all()
    assert in_X[-1] == in_y[-1] == 0


@pytest.mark.parametrize(
    ("model", "x", "y", "lam"),
    [
        (LOGISTIC, FOUR, [0, 0, 1, 1], 0),
        (LOGISTIC, [0, 0, 0, 0, 1, 1], [0, 1, 0, 1, 1, 1], 0),
        (LOGISTIC, FOUR, [1, 1, 1, 1], 1),
        (LOGISTIC, FOUR, [0, 1, 0, 1], -0.01),
        (LOGISTIC, [1, 2, np.nan, 4], [0, 1, 0, 1], 1),
        (POISSON, [0, 0, 1, 1], [2, 4, 0, 0], 0),
        (POISSON, FOUR, [0, 0, 0, 0], 1),
        (POISSON, FOUR, [1, np.inf, 0, 0], 1),
    ],
)
def test_no_minimizer_gives_nan(model, x, y, lam):
    assert np.isnan(solve(model, [x], y, lam)).all()


def test_huber_from_a_start_where_every_row_is_an_outlier():
    model, y = jaxreg.huber(0.5), 1e4 * np.array([1, 3, 2, 9, 5, 60, 7])
    expected = jaxreg.fit(model, np.c_[np.arange(7)], y, 1e-4, tol=1e-10).params
    assert solve(model, [np.arange(7)], y, 1e-4) == pytest.approx(np.array(flat(expected)))


def test_dependent_columns_have_derivatives_except_in_x():
    def first(X, y, p):
        return jaxreg.argmin(jaxreg.linear(jaxreg.l2(p)), X, y, 0.0).w[0]

    in_X, in_y, in_p = jax.grad(first, (0, 1, 2))(np.c_[FOUR, FOUR], 2 * FOUR, np.ones(2))
    assert np.isnan(in_X).all()
    assert np.array(in_y) == pytest.approx((FOUR - 2.5) / 10)
    assert np.array(in_p) == pytest.approx([-0.5, 0.5])  # of 2 p₂ / (p₁ + p₂)


def test_wide_data_without_a_penalty_gives_the_smallest_weights():
    X, y, _, _ = case("linear", 6, 30)
    expected = np.linalg.pinv(X - X.mean(axis=0), rcond=1e-10) @ y
    assert np.array(jaxreg.argmin(LINEAR, X, y, 0.0).w) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda X, y: jaxreg.argmin(jaxreg.linear(jaxreg.group_lasso([0])), X, y, 1.0), "one label per"),
        (lambda X, y: jaxreg.argmin(student, X, y, 1.0), "Give a model"),
        (lambda X, y: jaxreg.argmin(LINEAR, X, y[1:], 1.0), "one target for each row"),
        (lambda X, y: jaxreg.argmin(LINEAR, X[:, 0], y, 1.0), "rows × features"),
        (lambda X, y: jaxreg.argmin(LINEAR, X, y, [1.0, 2.0]), "vmap"),
        (lambda X, y: jaxreg.argmin(LINEAR, X, y, 1.0, y[1:]), "weights has shape"),
        (lambda X, y: jaxreg.argmin(jaxreg.softmax(), X, y.astype(str), 1.0), "not an array of numbers"),
        (lambda X, y: jaxreg.argmin(jaxreg.linear(jaxreg.l2([1])), X, y, 1.0), "one weight per column"),
        (jax.jit(lambda X, y: jaxreg.argmin(jaxreg.softmax(), X, y, 1.0)), "outputs=k"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(InputError, match=message):
        call(*case("softmax", 30, 3)[:2])
