from collections import Counter

import jax
import numpy as np
import pytest
from jax.experimental.compilation_cache.compilation_cache import reset_cache

from jaxreg.design import pointwise
from jaxreg.design.cache.executables import LOADED
from jaxreg.design.compiling import compiled
from jaxreg.inputs.snapshot import _trace

EVENTS = {LOADED: "loaded", "/jax/core/compile/backend_compile_duration": "compiled"}


@pytest.fixture
def folder(tmp_path, monkeypatch, setting):
    """An empty cache in the default place, which is not made yet."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    setting("jax_compilation_cache_dir", None)
    reset_cache()  # JAX's own, which reads its folder once
    yield tmp_path / "jaxreg"
    reset_cache()


@pytest.fixture
def events():
    """How many programs have been compiled, and how many loaded."""
    counts = Counter()

    def count(event, *_, **__):
        if event in EVENTS:
            counts[EVENTS[event]] += 1

    jax.monitoring.register_event_duration_secs_listener(count)
    yield counts
    jax.monitoring.unregister_event_duration_listener(count)


@pytest.fixture
def anew(folder, events):
    """Run a function at z = 1, 2, 3 as a new process would. Gives the values and the program's source."""

    def run(function=lambda z: 2 * z, as_snapshot=True):
        own = _trace(function, "loss", np.float32, ()) if as_snapshot else jax.tree_util.Partial(function)
        events.clear()
        values = compiled(0)(pointwise._mapped.__wrapped__)(own, np.float32([1, 2, 3]))
        [source] = events.elements()
        return values.tolist(), source

    return run


@pytest.fixture
def setting():
    """Change one of JAX's settings until the test ends."""
    before = jax.config.values
    changed = []
    yield lambda name, value: changed.append(name) or jax.config.update(name, value)
    for name in changed:
        jax.config.update(name, before[name])
