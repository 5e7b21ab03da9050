"""The code for a GPU or TPU. It runs on one if JAX has it, and otherwise on the CPU."""

import importlib
import pkgutil
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxreg
from experiments.benchmark.cases import CASES
from experiments.benchmark.oracle import Oracle
from jaxreg.design import placement, rows, shards
from jaxreg.design.compiling import _Programs
from jaxreg.solvers.iterative import strategy

pytestmark = pytest.mark.filterwarnings("ignore:the best lam")
LAMS = np.geomspace(1e2, 1e-2, 20)


@pytest.mark.parametrize(
    ("name", "penalty"), [("linear", jaxreg.l2()), ("logistic", jaxreg.l2()), ("logistic", jaxreg.l1())]
)
def test_array_on_the_device_stays_there(request, monkeypatch, sample, assert_same, name, penalty):
    X, y, model = sample[0][:512], sample[1][name][:512], getattr(jaxreg, name)(penalty)
    expected = jaxreg.sweep(model, X, y, LAMS, cv=2, device="cpu")
    device, fetch, fetched = request.getfixturevalue("accelerator"), shards.Shards.__getitem__, []
    monkeypatch.setattr(shards.Shards, "__getitem__", lambda *key: fetched.append(fetch(*key)) or fetched[-1])
    with jax.enable_x64(True):
        resident = jax.device_put(X, device)
    monkeypatch.setattr(type(resident), "__array__", refusing(type(resident).__array__, X.shape))
    assert_same(jaxreg.sweep(model, resident, y, LAMS, cv=2), expected)
    assert max(map(len, fetched)) <= shards.SAMPLE


def refusing(to_host, shape):
    def guarded(array, *arguments, **options):
        assert array.shape != shape, "X went to the host"
        return to_host(array, *arguments, **options)

    return guarded


@pytest.mark.parametrize(
    ("shape", "streams", "options"),
    [
        ((300, 7), False, {"score": "mae"}),
        ((300, 7), True, {"cv": [(np.arange(500) % 200, np.arange(200, 300))] * 2}),  # repeated rows
        ((30, 301), False, {"standardize": True, "score": lambda y, p, weights: np.abs(y - p).max()}),
        ((30, 301), True, {"cv": "loo"}),
    ],
)
def test_padded_blocks_give_the_hosts_answers(request, monkeypatch, assert_same, shape, streams, options):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=shape) + 5, rng.normal(size=(shape[0], 2))
    X[:, 0] = X[:, 1]  # at the small λ, tall data then takes a new basis
    arguments = jaxreg.linear(), X, y, np.geomspace(1e2, 1e-6, 70)
    options = {"cv": 3, "weights": np.arange(len(y)) % 7} | options
    expected = jaxreg.sweep(*arguments, device="cpu", **options)
    request.getfixturevalue("accelerator")
    monkeypatch.setattr(rows, "DEVICE_BLOCK_ENTRIES", 2**14)
    monkeypatch.setattr(placement, "_is_too_large", lambda *_: streams)
    assert_same(jaxreg.sweep(*arguments, **options), expected)


def test_bad_entry_on_the_device_is_named(accelerator):
    with pytest.raises(jaxreg.InputError, match="NaN in row 2, column 1"):
        jaxreg.fit(jaxreg.linear(), jnp.ones((4, 2)).at[2, 1].set(jnp.nan), np.arange(4))


def test_absent_device_says_how_to_install_it():
    with pytest.raises(jaxreg.InputError, match=r'pip install "\.\[tpu\]"'):
        jaxreg.fit(jaxreg.linear(), np.eye(3), np.arange(3), device="tpu")


def test_rows_too_large_for_the_device_are_streamed(accelerator, monkeypatch, sample):
    X, y = sample[0][:512], sample[1]["logistic"][:512]
    expected = jaxreg.fit(jaxreg.logistic(), X, y).params.w
    monkeypatch.setattr(placement.Placement, "free_bytes", 2.9 * X.nbytes)
    with placement.placed(X) as where:
        assert where.streams
    assert jaxreg.fit(jaxreg.logistic(), X, y).params.w == pytest.approx(expected)


@pytest.mark.parametrize(
    "case", ["logistic-tall", "logistic-wide", "linear-tall", "linear-wide", "lasso-tall"]
)
def test_float32_reports_its_true_error(case):
    problem = CASES[case].problem(10)
    name, ratio = problem.job.model, problem.job.ratio
    sweep = jaxreg.sweep(
        getattr(jaxreg, name)(jaxreg.elastic_net(ratio)),
        problem.X,
        problem.y,
        np.geomspace(*problem.lams[[0, -1]], 100),
        dtype="float32",
    )
    oracle = Oracle(problem.X, problem.y, name, ratio)
    assert (sweep.dtype, sweep.converged.all()) == ("float32", True)
    for i in range(9, 100, 30):
        assert oracle.error(sweep.lams[i], sweep.params.w[i], sweep.params.b[i]) <= 1e-3
    assert 1e-9 < sweep.solver_error.max() <= 1e-3


def is_program(value):
    return isinstance(value, jax.stages.Wrapped | _Programs)


def compiled_functions():
    names = [
        m.name
        for m in pkgutil.walk_packages(jaxreg.__path__, "jaxreg.")
        if re.search(r"\.(design|solvers|training|jobs)\b", m.name)
    ]
    for module in map(importlib.import_module, names):
        for name, value in vars(module).items():
            if is_program(value) and value.__module__.startswith("jaxreg"):
                yield module, name, value


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_every_program_lowers_for_cuda_and_tpu_with_exact_products(
    accelerator, monkeypatch, tmp_path, sample, dtype
):
    lowered, called = {}, set()

    def spy(function):
        def call(*arguments, **options):
            called.add(function)
            concrete = not any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(arguments))
            if concrete and function not in lowered:
                traced = function.trace(*arguments, **options)
                lowered[function] = [traced.lower(lowering_platforms=(p,)).as_text() for p in ("cuda", "tpu")]
            return function(*arguments, **options)

        return call

    functions = list(compiled_functions())
    for module, name, function in functions:
        monkeypatch.setattr(module, name, spy(function))
    monkeypatch.setattr(strategy, "LARGEST_FORMED", 0)
    X, y = (
        (sample[0][:64, :5] - sample[0][0, :5]) / sample[0].std(axis=0)[:5],
        {name: y[:64] for name, y in sample[1].items()},
    )
    jax.config.update("jax_dump_ir_to", str(tmp_path))  # also catches the operations that run one by one
    try:
        jaxreg.fit(jaxreg.linear(), X, y["linear"], dtype=dtype)
        jaxreg.fit(jaxreg.logistic(jaxreg.l1()), X, y["logistic"], dtype=dtype)
        jaxreg.fit(jaxreg.softmax(), X, y["softmax"], dtype=dtype)
        wide = jax.device_put(np.random.default_rng(0).normal(size=(5, 500)).astype("f4"))
        jaxreg.sweep(jaxreg.softmax(jaxreg.l1()), wide, [0, 1, 0, 2, 1], cv=None, dtype=dtype)
        mixed = jaxreg.group_lasso() + jaxreg.Penalty(lambda w: (w**4).sum())
        path = jaxreg.sweep(jaxreg.linear(mixed), X, y["linear"], cv=None, dtype=dtype)
        assert path.at(path.lams[50]).dof > 1
        model = jaxreg.logistic()
        rows = X, y["logistic"]
        scoring = dict(validation=rows, score="accuracy", patience=1)
        jaxreg.train(model, *rows, lambda step: step, steps=2, init=model.init(*rows), dtype=dtype, **scoring)
        with jax.enable_x64(dtype == "float64"):
            jaxreg.argmin(model, X.astype(dtype), y["logistic"].astype(dtype), 1.0)
            jaxreg.path(model, X.astype(dtype), y["logistic"].astype(dtype), [1.0])
            jaxreg.argmin(lambda w, X, y, lam: lam * (w - 1) ** 2, None, None, 1.0, init=0.0)
    finally:
        jax.config.update("jax_dump_ir_to", "")

    programs = [text for pair in lowered.values() for text in pair] + [
        p.read_text() for p in tmp_path.glob("*.mlir")
    ]
    products = [line for text in programs for line in text.splitlines() if "dot_general" in line]
    assert len(products) > 20
    assert [
        line for line in products if "stablehlo.dot_general" in line and "[HIGHEST, HIGHEST]" not in line
    ] == []
    assert [
        text[:200] for text in programs if re.search(r"bf16|f16" + "|f64" * (dtype == "float32"), text)
    ] == []
    assert {name for _, name, function in functions if function not in called} == {
        "_hand_gradient"
    }  # only traced


@pytest.mark.parametrize("dtype", [np.uint8, np.int32, np.float16, bool])
def test_integers_on_the_device_are_centred_without_wrapping_round(dtype, accelerator):
    X = np.array([[10, 200], [20, 3], [250, 40], [5, 90], [130, 130], [60, 7]])
    X = X > 50 if dtype is bool else X
    fit = jaxreg.fit(jaxreg.linear(), jax.device_put(X.astype(dtype)), X @ [1, 2], 0)
    assert [fit.params.b, *fit.params.w] == pytest.approx([0, 1, 2], abs=1e-9)
