"""How many programs a sweep compiles on an accelerator, how often it waits for it, and for what."""

import threading
from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxreg
from jaxreg.design import rows
from jaxreg.design.cache.executables import LOADED

pytestmark = pytest.mark.filterwarnings("ignore:the best lam")
MOST_PROGRAMS, MOST_WAITS = 12, 100
LAMS = np.geomspace(1e3, 1e-2, 100)
MODELS = {
    "ridge": jaxreg.linear(),
    "lasso": jaxreg.linear(jaxreg.l1()),
    "logistic": jaxreg.logistic(),
    "logistic-net": jaxreg.logistic(jaxreg.elastic_net(0.5)),
}
SHAPES = {"tall": (5000, 40), "wide": (60, 500)}


@dataclass
class Counts:
    programs: list = field(default_factory=list)  # their names
    waits: list = field(default_factory=list)  # for each, the shapes of the arrays that came back

    @property
    def fetched(self):
        return [shape for shapes in self.waits for shape in shapes]


@pytest.fixture
def counted(accelerator, monkeypatch):
    """A function that runs a job, with no program compiled unless it is `warm`, and gives its `Counts`."""
    array, counts, thread = type(jax.device_put(0.0)), Counts(), threading.local()

    def waiting(function, fetches=True):
        def call(tree, *arguments, **options):
            shapes = [leaf.shape for leaf in jax.tree.leaves(tree) if isinstance(leaf, array)]
            if not shapes or getattr(thread, "waits", False):
                return function(tree, *arguments, **options)
            counts.waits.append(shapes if fetches else [])
            thread.waits = True
            try:
                return function(tree, *arguments, **options)
            finally:
                thread.waits = False

        return call

    def compiled(event, seconds, fun_name=None, **_):
        if event in ("/jax/core/compile/backend_compile_duration", LOADED):
            counts.programs.append(fun_name)

    def no_buffer(*_):
        raise BufferError("NumPy reads a CPU's arrays in place, unseen. On an accelerator it cannot.")

    def run(job, warm=False):
        nonlocal counts
        if not warm:
            jax.clear_caches()
        counts = mine = Counts()
        job()
        counts = Counts()
        return mine

    monkeypatch.setattr(array, "__buffer__", no_buffer)
    monkeypatch.setattr(array, "_value", property(waiting(array._value.fget)))  # behind every conversion
    monkeypatch.setattr(array, "block_until_ready", waiting(array.block_until_ready, fetches=False))
    monkeypatch.setattr(jax, "block_until_ready", waiting(jax.block_until_ready, fetches=False))
    monkeypatch.setattr(jax, "device_get", waiting(jax.device_get))
    jax.monitoring.register_event_duration_secs_listener(compiled)
    yield run
    jax.monitoring.unregister_event_duration_listener(compiled)


def test_the_counter_sees_every_program_and_every_wait(counted):
    x, double = jax.device_put(np.ones((2, 3))), jax.jit(lambda x: 2 * x)
    double(x)

    def job():
        double(double(x)), double(x.T), jnp.sin(x)  # the transpose is a program too
        one = jax.device_put(1)
        np.asarray(x), np.array(x), np.add(np.ones(3), x), x.tolist(), jax.device_get([x, one])
        float(one), int(one), bool(one), one.item(), x.block_until_ready(), jax.block_until_ready([x, one])

    counts = counted(job)
    assert len(counts.programs) == 4
    assert counts.waits == [*[[(2, 3)]] * 4, [(2, 3), ()], *[[()]] * 4, [], []]


def data(model, m, n, resident):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(m, n)) + 3
    z = X[:, :3] - 3 + rng.normal(size=(m, 3))
    y = z.argmax(axis=1) if model.family.output_per_class else z[:, 0] > 0 if model.classifies else z[:, 0]
    with jax.enable_x64(True):
        return jax.device_put(X) if resident else X, y


@pytest.mark.parametrize(("resident", "standardize"), [(False, False), (True, True)])
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("name", MODELS)
def test_a_sweep_compiles_little_waits_seldom_and_leaves_x_there(counted, name, shape, resident, standardize):
    X, y = data(MODELS[name], *SHAPES[shape], resident)
    counts = counted(lambda: jaxreg.sweep(MODELS[name], X, y, LAMS, standardize=standardize))
    assert len(counts.programs) <= MOST_PROGRAMS
    assert len(counts.waits) <= MOST_WAITS
    assert max(map(np.prod, counts.fetched)) < X.size


@pytest.mark.parametrize(("m", "n", "dependent"), [(523, 6, False), (523, 6, True), (40, 2000, False)])
def test_more_rows_add_no_wait_and_no_part_of_x_comes_back(counted, monkeypatch, m, n, dependent):
    """A dependent column sends every fold through a new basis. Only a kernel may grow with the rows."""
    monkeypatch.setattr(rows, "DEVICE_BLOCK_ENTRIES", 2**15)

    def fetched(m):
        X, y = data(jaxreg.linear(), m, n, resident=False)
        X[:, 0] = X[:, 1] if dependent else X[:, 0]
        counts = counted(lambda: jaxreg.sweep(jaxreg.linear(), X, y, LAMS / 100), warm=True)
        assert len(counts.programs) <= MOST_PROGRAMS
        return len(counts.waits), sum(np.prod(shape) for shape in counts.fetched if m > n or shape[-1] > m)

    (few, small), (many, large) = fetched(m), fetched(3 * m)
    assert few == many
    assert large - small < m * n / 2
