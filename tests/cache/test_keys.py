"""An entry serves only the very program that it was made from, and holds none of the user's rows."""

import functools
import gc
import weakref
import zlib
from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import jaxreg
from jaxreg.design.cache import environment
from jaxreg.design.cache.describing import Undescribable, describe
from jaxreg.design.cache.folder import CHECKSUM
from jaxreg.design.compiling import compiled
from jaxreg.design.pointwise import _mapped
from jaxreg.inputs.arrays import _largest
from jaxreg.inputs.snapshot import _trace

SCALE = 2.0
both_keys = pytest.mark.parametrize("as_snapshot", [True, False], ids=["described", "traced"])


def snapshot(function):
    return _trace(function, "loss", np.float32, ())


def with_slope(slope):
    f = jax.custom_jvp(lambda z: z)
    f.defjvps(lambda dz, *_: slope * dz)
    return f


@both_keys
def test_an_equal_function_is_loaded_and_an_edited_one_is_compiled(anew, as_snapshot):
    assert anew(lambda z: z * z, as_snapshot) == ([1, 4, 9], "compiled")
    assert anew(lambda x: x * x, as_snapshot) == ([1, 4, 9], "loaded")
    assert anew(lambda z: z + z, as_snapshot) == ([2, 4, 6], "compiled")


@both_keys
def test_a_changed_global_is_seen_to_its_last_digit(anew, monkeypatch, as_snapshot):
    for scale in (2.0, float(np.nextafter(np.float32(2), 3))):
        monkeypatch.setitem(globals(), "SCALE", scale)
        values, source = anew(lambda z: SCALE * z, as_snapshot)
        assert (values[0], source) == (scale, "compiled")


def test_functions_with_equal_values_differ_by_their_derivatives():
    def second_rule(slope):
        f = jax.custom_jvp(lambda z: z)
        f.defjvps(lambda dz, _, z: with_slope(slope)(z) * dz)
        return f

    functions = [lambda z: z, jax.lax.stop_gradient, *map(with_slope, (2, 3)), *map(second_rule, (2, 3))]
    assert len(set(map(snapshot, functions))) == len(functions)
    assert snapshot(second_rule(2)) == snapshot(second_rule(2))


@pytest.mark.parametrize(
    "function",
    [
        lambda z: jnp.logaddexp(0, z) + jax.nn.softplus(z) + jax.nn.relu(z) + jax.nn.log_sigmoid(z),
        lambda z: jax.scipy.special.gammaln(z) + jax.scipy.special.xlogy(z, z) + jnp.clip(z, 0, 1) ** 1.5,
        lambda z: jax.nn.logsumexp(jnp.sort(v := z * jnp.arange(3.0))) + v[z.astype(int)] + v @ jnp.cumsum(v),
        lambda z: jax.lax.cond(z > 0, jnp.sin, jnp.cos, jax.lax.fori_loop(0, 3, lambda _, x: x * z, z)),
        lambda z: (
            jnp.linalg.norm(jnp.diff(jnp.full(3, z).at[1].add(1))) + jnp.linalg.norm(z * jnp.eye(2), "nuc")
        ),
    ],
)
def test_ordinary_functions_are_known_by_what_they_compute(function):
    first, second = snapshot(function), snapshot(lambda z: function(z))
    assert first == second and not first.digest.may_hold_rows


def test_an_opaque_function_equals_only_itself_and_stays_off_the_disk(anew, folder):
    def own_primitive(factor):
        primitive = Primitive("scale")
        primitive.def_abstract_eval(lambda z: z)
        batching.defvectorized(primitive)
        mlir.register_lowering(primitive, mlir.lower_fun(lambda z: factor * z, multiple_results=False))
        return lambda z: primitive.bind(z)

    def calling_back(factor):
        return lambda z: jax.pure_callback(lambda z: factor * np.asarray(z), z, z, vmap_method="expand_dims")

    for make in (own_primitive, calling_back):
        function = make(2)
        assert snapshot(function) == snapshot(function) != snapshot(other := make(3))
        assert [anew(f)[0] for f in (function, other)] == [[2, 4, 6], [3, 6, 9]]
    assert not any(folder.iterdir())


@both_keys
@pytest.mark.parametrize("count", [3, 1000])
@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit], ids=["directly", "in a jit"])
def test_a_function_that_closes_over_rows_leaves_nothing(anew, folder, setting, wrap, count, as_snapshot):
    setting("jax_compilation_cache_dir", str(folder))  # so that JAX's own cache would write there too
    setting("jax_persistent_cache_min_compile_time_secs", 0)
    for rows in np.arange(count, dtype="f4") + np.float32([[0], [1]]):
        assert anew(wrap(lambda z, rows=rows: (z * rows).max()), as_snapshot)[0][0] == rows[-1]
    assert not any(folder.iterdir())


def test_rows_written_into_a_function_one_by_one_leave_nothing(anew, folder):
    anew(lambda z: sum(jnp.abs(z - value) for value in np.linspace(0, 1, 40).tolist()))
    assert not any(folder.iterdir())


def test_every_field_that_a_snapshot_compares_is_in_the_key(folder):
    loss, rows = _trace(lambda z, y: z * y, "loss", np.float32, (), ()), np.ones(3, "f4")
    for branches in (False, True):
        compiled(0)(_mapped.__wrapped__)(replace(loss, branches=branches), rows, rows)
    assert len(list(folder.iterdir())) == 2


def test_a_snapshot_keeps_an_array_as_it_was():
    values = np.ones(1000, np.float32)
    fixed = snapshot(lambda z: (z * values).sum())
    values[:] = 2
    assert fixed(1.0) == 1000


def test_no_entry_holds_the_arguments(folder):
    rows = np.random.default_rng(0).normal(size=(50, 3)).astype("f4")
    compiled(0)(_largest.__wrapped__)(rows)
    [entry] = folder.iterdir()
    content = zlib.decompress(entry.read_bytes()[CHECKSUM:])
    assert b"_largest" in content and not any(row.tobytes() in content for row in rows)


def test_traced_programs_differ_by_the_argument_they_use_and_keep_their_own_structure(folder, events):
    one, two = np.float32(1), np.float32(2)
    assert compiled(0)(lambda a, b: {"x": -a})(one, two) == {"x": -1}
    assert compiled(0)(lambda a, b: {"x": -b})(one, two) == {"x": -2}
    events.clear()
    assert compiled(0)(lambda a, b: {"y": -b})(one, two) == {"y": -2}
    assert events == {"loaded": 1}


def test_a_loaded_program_gives_ordinary_arrays(folder, events):
    first, second = (compiled(0)(_largest.__wrapped__)(np.ones(2, "f4")) for _ in range(2))
    assert events == {"compiled": 1, "loaded": 1}
    assert jax.typeof(first) == jax.typeof(second) and first.committed == second.committed


def test_machines_that_share_a_home_folder_keep_their_own_entries(anew, monkeypatch):
    """The other machine's topology is this one's, with a feature turned off."""
    here = environment.get_topology_for_devices(jax.local_devices(backend="cpu"))
    other = type(here).deserialize(here.serialize().replace(b",+", b",-", 1))
    for expected in ("compiled", "loaded"):
        for topology in (here, other):
            monkeypatch.setattr(environment, "get_topology_for_devices", lambda _, own=topology: own)
            assert anew()[1] == expected


def test_the_key_covers_versions_and_settings_but_not_logging(anew, monkeypatch, setting):
    anew()
    with jax.log_compiles():
        assert anew()[1] == "loaded"
    with jax.default_matmul_precision("highest"):
        assert anew()[1] == "compiled"
    setting("jax_optimization_level", "O1")
    assert anew()[1] == "compiled"
    monkeypatch.setattr(jax, "__version__", "99")
    assert anew()[1] == "compiled"


def test_each_device_and_mesh_has_its_own_entry(folder, events):
    devices, x = jax.devices("cpu"), np.arange(8, dtype="f4")
    meshes = [Mesh(np.array(order), ("rows",)) for order in (devices, devices[::-1])]
    arrays = [
        jax.device_put(x, at)
        for at in [*devices[:2], *(NamedSharding(m, PartitionSpec("rows")) for m in meshes)]
    ]
    for expected in ("compiled", "loaded"):
        events.clear()
        largest = compiled(0)(_largest.__wrapped__)
        for array in arrays:
            assert (found := largest(array)).item() == 7 and found.devices() == array.devices()
        with jax.default_device(devices[2]):
            assert largest(x).devices() == {devices[2]}
        assert events == {expected: 5}


def test_static_values_are_told_apart_or_refused():
    models = [
        jaxreg.logistic(),
        jaxreg.binomial(),
        jaxreg.logistic(jaxreg.l1()),
        jaxreg.logistic(intercept=False),
    ]
    values = [1, 1.0, True, "1", np.float32(1), (1,), [1], {1: 1}, 0.0, -0.0, np.dtype("f4"), np.float32]
    values += [jnp.exp, jnp.log, functools.partial(jnp.exp, 1), *map(jax.tree.structure, models)]
    assert len(set(map(describe, values))) == len(values)

    @dataclass(frozen=True)
    class Own(jaxreg.Model):
        pass

    disguised = functools.wraps(jnp.exp)(lambda z: z)
    for value in (
        lambda z: z,
        snapshot,
        disguised,
        np.ones(2),
        object(),
        Own(jnp.add),
        jaxreg.linear().predict,
    ):
        with pytest.raises(Undescribable):
            describe((value,))


@pytest.mark.filterwarnings("ignore:the best lam")
def test_a_hundred_sweeps_with_equal_losses_compile_once_and_keep_nothing(events):
    rng = np.random.default_rng(0)
    X, y, losses = rng.normal(size=(40, 2)), rng.integers(2, size=40), []

    def sweep():
        def loss(z, y):
            return jnp.logaddexp(0, z) - y * z

        losses.append(weakref.ref(loss))
        jaxreg.sweep(jaxreg.Model(loss), X, y, [10, 1], cv=2)

    def objects_after(count):
        for _ in range(count):
            sweep()
        gc.collect()
        return len(gc.get_objects())

    sweep()
    events.clear()
    before = objects_after(9)
    assert objects_after(90) - before < 5 * 90  # a kept trace would be hundreds
    assert not events and not any(loss() for loss in losses[1:])
